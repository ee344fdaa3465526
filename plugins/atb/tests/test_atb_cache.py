import pytest
import torch
from atb_cache_support import assert_refused, ints, randn, strided, to_nz
from hypothesis import given
from hypothesis import strategies as st

import opreg_atb as atb

F16, BF16, F32, I8 = torch.float16, torch.bfloat16, torch.float32, torch.int8
DTYPES = st.sampled_from([(F16, F16), (BF16, BF16), (F32, F32), (I8, I8), (I8, F16)])


def stored(cache, tokens, slots):
    cache = cache.clone()
    for token, slot in zip(tokens, slots, strict=True):
        if slot >= 0:
            cache[slot // cache.shape[1], slot % cache.shape[1]] = token
    return cache


def laid_out(cache, is_nz):
    return to_nz(cache.flatten(2)) if is_nz else cache.clone()


def tagged(cache):
    cache.untyped_storage().npu_format = 29
    return cache


@given(DTYPES, st.lists(st.integers(-3, 89), unique=True, max_size=80), st.booleans(), st.booleans())
def test_tokens_reach_their_slots_and_nothing_else_changes(dtypes, slots, is_nz, is_strided):
    torch.manual_seed(0)
    arrange = strided if is_strided else torch.clone
    tokens = [randn(dtype, len(slots), 2, size) for dtype, size in zip(dtypes, (48, 16), strict=True)]
    plain = [randn(part.dtype, 18, 5, *part.shape[1:]) for part in tokens]
    caches = [arrange(laid_out(cache, is_nz)) for cache in plain]
    assert atb._npu_reshape_and_cache(*map(arrange, tokens), *caches, arrange(ints(slots))) is None
    for cache, before, part in zip(caches, plain, tokens, strict=True):
        assert torch.equal(cache, laid_out(stored(before, part, slots), is_nz))


@pytest.mark.parametrize("offset", [0, 1, 4])
@pytest.mark.parametrize("is_nz", [False, True])
def test_a_long_prefill_from_a_fused_projection_keeps_every_bit(offset, is_nz):
    torch.manual_seed(0)
    bits = torch.randint(-(2**15), 2**15, (60, 264), dtype=torch.int16)
    key, value = bits.view(F16)[:, offset : offset + 256].unflatten(1, (2, 2, 64)).unbind(1)
    slots, empty = torch.randperm(80)[:60].tolist(), torch.zeros(10, 8, 2, 64, dtype=F16)
    caches = laid_out(empty, is_nz), laid_out(empty, is_nz)
    atb._npu_reshape_and_cache(key, value, *caches, ints(slots))
    for cache, tokens in zip(caches, (key, value), strict=True):
        expected = laid_out(stored(empty, tokens, slots), is_nz)
        assert torch.equal(cache.view(torch.int16), expected.view(torch.int16))


@given(st.lists(st.integers(-2, 11), unique=True), st.booleans())
def test_one_cache(slots, is_strided):
    torch.manual_seed(0)
    key, before = randn(I8, len(slots), 2, 3), randn(I8, 3, 4, 2, 3)
    cache = strided(before) if is_strided else before.clone()
    atb._npu_reshape_and_cache_siso(key, cache, ints(slots))
    assert torch.equal(cache, stored(before, key, slots))


@pytest.mark.parametrize("is_nz", [False, True])
def test_the_format_tag_settles_shapes_that_fit_both_layouts(is_nz):
    torch.manual_seed(0)
    key, empty = randn(F16, 2, 16, 16), torch.zeros(2, 16, 16, 16, dtype=F16)
    caches = [tagged(empty.clone()) if is_nz else empty.clone() for _ in range(2)]
    atb._npu_reshape_and_cache(key, key, *caches, ints([3, 20]))
    for cache in caches:
        assert torch.equal(cache, laid_out(stored(empty, key, [3, 20]), is_nz))


@pytest.mark.parametrize(
    ("culprit", "value"),
    [
        ("slot_indices", ints([0, 12])),
        ("slot_indices", ints([0])),
        ("slot_indices", torch.zeros(2)),
        ("key", torch.ones(2, 16)),
        ("value", torch.ones(2, 3, 8)),
        ("key_cache", torch.zeros(3, 4, 3, 8)),
        ("key_cache", torch.zeros(3, 4, 2, 8, dtype=F16)),
        ("value_cache", torch.zeros(2, 4, 2, 8)),
        ("value_cache", torch.zeros(1, 4, 2, 8).expand(3, -1, -1, -1)),
    ],
)
def test_bad_stores(culprit, value):
    arguments = {
        "key": torch.ones(2, 2, 8),
        "value": torch.ones(2, 2, 8),
        "key_cache": torch.zeros(3, 4, 2, 8),
        "value_cache": torch.zeros(3, 4, 2, 8),
        "slot_indices": ints([0, 5]),
    }
    assert_refused(atb._npu_reshape_and_cache, arguments | {culprit: value}, culprit)


def gathered(cache, table, lengths, starts):
    size = cache.shape[1]
    tokens = [
        cache[table[sequence][start // size + token // size], token % size]
        for sequence, (length, start) in enumerate(zip(lengths, starts, strict=True))
        for token in range(length)
    ]
    return torch.stack(tokens) if tokens else cache[0, :0]


@given(
    DTYPES,
    st.lists(st.tuples(st.integers(0, 11), st.integers(0, 9)), max_size=4),
    st.sampled_from(["new", "out", "strided", "nz"]),
    st.none() | st.integers(0, 2),
    st.booleans(),
)
def test_loading_sequences(dtypes, sequences, mode, first_offset, with_starts):
    torch.manual_seed(0)
    lengths = [length for length, _ in sequences]
    starts = [start * with_starts for _, start in sequences]
    table = torch.randint(0, 7, (len(sequences), 5), dtype=torch.int32)
    for row, length, start in zip(table, lengths, starts, strict=True):
        row[: start // 4] = -7
        row[start // 4 + -(-length // 4) :] = 1000
    plain = [randn(dtype, 7, 4, 2, size) for dtype, size in zip(dtypes, (32, 16), strict=True)]
    arrange = strided if mode == "strided" else torch.clone
    caches = [arrange(laid_out(cache, mode == "nz")) for cache in plain]
    options = {"seq_starts": ints(starts) if with_starts else None, "cumsum": first_offset is not None}
    context_lens = ints(lengths) if first_offset is None else ints([first_offset, *lengths]).cumsum(0).int()
    rows = slice(first_offset or 0, (first_offset or 0) + sum(lengths))

    expected = [cache.new_zeros(rows.stop, *cache.shape[2:]) for cache in plain]
    if mode != "new":
        expected = [randn(cache.dtype, rows.stop + 2, *cache.shape[2:]) for cache in plain]
        outs = [arrange(out.flatten(1) if mode == "nz" else out) for out in expected]
        options["key"], options["value"] = outs
    results = atb.npu_paged_cache_load(*caches, table, context_lens, **options)

    for result, wanted, cache in zip(results, expected, plain, strict=True):
        wanted[rows] = gathered(cache, table.tolist(), lengths, starts)
        torch.testing.assert_close(result, wanted.flatten(1) if mode == "nz" else wanted, rtol=0, atol=0)
    if mode != "new":
        assert results[0] is options["key"]
        assert results[1] is options["value"]


@pytest.mark.parametrize(
    ("culprit", "changes"),
    [
        ("context_lens", {"context_lens": ints([5, -1])}),
        ("context_lens", {"context_lens": ints([9, 0])}),
        ("context_lens", {"seq_starts": ints([4, 0])}),
        ("context_lens", {"cumsum": True}),
        ("context_lens", {"context_lens": ints([0, 5, 3]), "cumsum": True}),
        ("seq_starts", {"seq_starts": ints([0, -4])}),
        ("seq_starts", {"seq_starts": ints([0])}),
        ("block_table", {"block_table": ints([[0, 3], [1, 1]])}),
        ("block_table", {"block_table": ints([[0, 1], [-1, 1]])}),
        ("value", {"value": torch.zeros(6, 2, 8)}),
        ("value", {"value": torch.zeros(7, 2, 8, dtype=F16)}),
        ("value_cache", {"value_cache": torch.ones(3, 5, 2, 8)}),
        ("key", {"key_cache": tagged(torch.ones(3, 4, 2, 8))}),
    ],
)
def test_bad_loads(culprit, changes):
    arguments = {
        "key_cache": torch.ones(3, 4, 2, 8),
        "value_cache": torch.ones(3, 4, 2, 8),
        "block_table": ints([[0, 1], [2, 2]]),
        "context_lens": ints([5, 2]),
        "key": torch.zeros(7, 2, 8),
        "value": torch.zeros(7, 2, 8),
    }
    assert_refused(atb.npu_paged_cache_load, arguments | changes, culprit)


def test_tokens_may_come_from_the_caches_that_they_go_to():
    caches = torch.randn(2, 3, 4, 2, 8)
    key_cache, value_cache = caches[0].clone(), caches[1].clone()
    wanted = caches.flatten(1, 2).clone()
    wanted[0, 2:6] = wanted[1, 2:6] = caches[0, 0]
    atb._npu_reshape_and_cache(key_cache[0], key_cache[0], key_cache, value_cache, ints([2, 3, 4, 5]))
    assert torch.equal(torch.stack([key_cache, value_cache]).flatten(1, 2), wanted)
    atb._npu_reshape_and_cache_siso(caches[0, 0], caches[0], ints([2, 3, 4, 5]))
    assert torch.equal(caches[0], key_cache)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_8_bit_floats_are_stored_bit_for_bit(dtype):
    key, cache = randn(torch.int8, 3, 2, 8), torch.zeros(2, 4, 2, 8, dtype=torch.int8)
    atb._npu_reshape_and_cache_siso(key.view(dtype), cache.view(dtype), ints([5, -1, 0]))
    assert torch.equal(cache.flatten(0, 1)[[5, 0]], key[[0, 2]])
