from itertools import accumulate

import pytest
import torch
from catlass_mx_reference import E4M3, assert_matches, cdiv, operand, strided
from catlass_seeding import seeded  # noqa: F401

import opreg_catlass as catlass

DTYPES = [torch.float16, torch.bfloat16, torch.float32]
HEADS = {"num_heads": 4, "num_key_value_heads": 2}
NO_MASK = torch.empty(0)
# Decoding, a sequence without queries, one without keys, and chunks that cross pages.
QUERIES, KEYS = [1, 0, 2, 5, 1, 8], [9, 3, 0, 21, 1, 8]
ROWS = sum(QUERIES) + 2


def shuffled_table(keys, slots):
    """A table with a spare column, whose unused entries are no pages, and the number of pages."""
    pages = torch.randperm(sum(cdiv(length, slots) for length in keys) + 1).tolist()
    count, width = len(pages), cdiv(max(keys), slots) + 1
    rows = [[pages.pop() if column * slots < length else -7 for column in range(width)] for length in keys]
    return torch.tensor(rows, dtype=torch.int32), count


def softmax_mean(scores, values):
    return scores.softmax(0) @ values


def reference(query, key, value, queries, keys, table, causal=False, mask=None, mean=softmax_mean):
    """One query row and head at a time, over pages (P, S, Hkv, D)."""
    query, key, value = query.double(), key.double(), value.double()
    out = query.new_zeros(*query.shape[:2], value.shape[3])
    owners = [(sequence, index) for sequence, count in enumerate(queries) for index in range(count)]
    for row, (sequence, index) in enumerate(owners):
        seen = (
            min(index + 1 + keys[sequence] - queries[sequence], keys[sequence]) if causal else keys[sequence]
        )
        tokens = torch.arange(max(seen, 0))
        where = table[sequence, tokens // key.shape[1]].long(), tokens % key.shape[1]
        for head in range(query.shape[1] if keys[sequence] else 0):
            shared = head // (query.shape[1] // key.shape[2])
            scores = key[where][:, shared] @ query[row, head] / query.shape[2] ** 0.5
            if mask is not None:
                scores[mask[row, :seen] != 0] = -3e38
            out[row, head] = mean(scores, value[where][:, shared])
    return out


def paged_call(dtype=torch.float16, width=16, value_width=16):
    table, pages = shuffled_table(KEYS, 4)
    query = torch.randn(ROWS, 4, width).to(dtype)
    key, value = (torch.randn(pages, 4, 2, size).to(dtype) for size in (width, value_width))
    return query, key, value, table


def lengths(dtype=torch.int64):
    return torch.tensor(QUERIES, dtype=dtype), torch.tensor(KEYS, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("name", ["flash_attention_infer", "flash_attention_infer_tla"])
def test_flash_attention_is_causal_from_the_bottom_right(name, mode, dtype):
    *tensors, table = paged_call(dtype)
    got = getattr(catlass, name)(*map(strided, tensors), *lengths(), NO_MASK, table, "TND", 4, 2, mode)
    assert_matches(got, reference(*tensors, QUERIES, KEYS, table, causal=mode == 1), dtype)


@pytest.mark.parametrize("mask_dtype", [torch.uint8, torch.bool, torch.float16])
@pytest.mark.parametrize("mode", [0, 1])
def test_the_950_op_applies_a_dense_mask(mode, mask_dtype):
    *tensors, table = paged_call()
    mask = (torch.rand(ROWS, max(KEYS)) < 0.5).to(mask_dtype)
    mask[:, 0] = 0
    got = catlass.ascend950_flash_attention_infer(
        *tensors, *lengths(), mask, table, **HEADS, sparse_mode=mode
    )
    assert_matches(got, reference(*tensors, QUERIES, KEYS, table, mask=mask if mode else None), torch.float16)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", [0, 1])
def test_mla_never_masks(mode, dtype):
    query, key, _, table = paged_call(dtype, width=24)
    parts = (*query.split(16, -1), *key.split(16, -1))
    got = catlass.mla(*parts, *lengths(torch.int32), table, **HEADS, sparse_mode=mode)
    assert_matches(got, reference(query, key, parts[2], QUERIES, KEYS, table), dtype)


@pytest.mark.parametrize("layout", ["nd", "nz"])
@pytest.mark.parametrize("value_width", [48, 32])
@pytest.mark.parametrize("mode", [0, 1])
def test_chunked_prefill_is_always_causal(mode, value_width, layout):
    query, key, value, table = paged_call(torch.bfloat16, 48, value_width)
    result = reference(query, key, value, QUERIES, KEYS, table, causal=True).flatten()
    want = torch.cat([result, result.new_zeros(query.numel() - len(result))]).view(query.shape)
    caches = [pages.transpose(1, 2) for pages in (key, value)]
    if layout == "nz":
        caches = [torch.stack(pages.split(16, 3), 2).reshape(pages.shape) for pages in caches]
    batch = torch.tensor([0, *accumulate(QUERIES)]), torch.tensor(KEYS), NO_MASK, table
    options = {"block_size": 4, "cache_layout": layout, "sparse_mode": mode}
    got = catlass.ascend950_flash_attention_chunk_prefill(query, *caches, *batch, **HEADS, **options)
    assert_matches(got, want, torch.bfloat16)


def running_fp8_mean(factor):
    def mean(scores, values):
        peak, total, out = torch.tensor(-3e38, dtype=torch.float64), 0, 0
        for tile, part in zip(scores.split(128), values.split(128), strict=True):
            new_peak = torch.maximum(peak, tile.max())
            weights, decay = factor * (tile - new_peak).exp(), (peak - new_peak).exp()
            total, out = decay * total + weights.sum(), decay * out + weights.to(E4M3).double() @ part
            peak = new_peak
        return out / total

    return mean


@pytest.mark.parametrize(("mode", "factor", "slots", "width"), [(0, None, 128, 64), (1, 100.0, 64, 128)])
def test_mx_attention_rounds_probabilities_tile_by_tile(mode, factor, slots, width):
    queries, keys = [3, 1, 2], [300, 128, 41]
    table, pages = shuffled_table(keys, slots)
    query, q_scale, real_query = operand(E4M3, 6, 4, depth=width)
    key, k_scale, real_key = operand(E4M3, pages, slots, 2, depth=width)
    value, v_scale, real_value = operand(E4M3, pages, 2 * width, depth=slots, depth_first=True)
    mask = (torch.rand(6, 300) < 0.3).to(torch.uint8)
    mask[0, :128] = mask[1, 128:] = 1
    real = real_query, real_key, real_value.mT.reshape(key.shape)
    want = reference(
        *real, queries, keys, table, mask=mask if mode else None, mean=running_fp8_mean(factor or 1)
    )
    tensors = (query, key, value.view(key.shape), torch.tensor(queries), torch.tensor(keys), mask, table)
    op, scales = catlass.ascend950_fp8_mx_flash_attention_infer, (q_scale, k_scale, v_scale)
    got = op(*map(strided, (*tensors, *scales)), factor and torch.tensor([factor]), **HEADS, sparse_mode=mode)
    assert_matches(got, want, torch.float16)
    with pytest.raises(RuntimeError, match="p_scale must be positive"):
        op(*tensors, *scales, torch.zeros(1), **HEADS)
    with pytest.raises(RuntimeError, match="v_scale must have"):
        op(*tensors, q_scale, k_scale, v_scale[1:], **HEADS)


def named_call():
    query, key, value, table = paged_call()
    call = {"query": query, "key": key, "value": value, "atten_mask": NO_MASK, "block_table": table, **HEADS}
    return call | dict(zip(("actual_seq_lengths", "actual_seq_lengths_kv"), lengths(), strict=True))


@pytest.mark.parametrize(
    ("argument", "change", "message"),
    [
        ("num_heads", lambda _: 0, "be 4"),
        ("num_key_value_heads", lambda _: 0, "be 2"),
        ("input_layout", lambda _: "BSND", "be 'TND'"),
        ("sparse_mode", lambda _: 2, "be 0 or 1"),
        ("query", torch.Tensor.double, "have dtype"),
        ("key", torch.Tensor.bfloat16, "have dtype float16"),
        ("value", lambda value: value[1:], "have shape"),
        ("actual_seq_lengths", lambda lengths: lengths[1:], "have shape"),
        ("actual_seq_lengths", lambda lengths: lengths + 1, "cover at most the query's 19 rows"),
        ("actual_seq_lengths", lambda lengths: lengths - 1, "hold no negative length"),
        ("actual_seq_lengths_kv", lambda lengths: lengths + 8, "fit in a row of block_table"),
        ("actual_seq_lengths_kv", lambda lengths: lengths // 2, "give causal attention a key for each query"),
        ("block_table", lambda table: table + 1000, "hold block ids in"),
        ("block_table", lambda table: table.new_empty(0), "be 2-D"),
    ],
)
def test_bad_calls_name_the_argument(argument, change, message):
    call = named_call() | {"sparse_mode": 1}
    with pytest.raises(RuntimeError, match=f"flash_attention_infer: {argument} must {message}"):
        catlass.flash_attention_infer(**call | {argument: change(call.get(argument))})


@pytest.mark.parametrize("shape", [(ROWS, 20), (ROWS - 1, 21), (0,)])
def test_a_dense_mask_must_cover_the_batch(shape):
    with pytest.raises(RuntimeError, match="atten_mask must have"):
        catlass.ascend950_flash_attention_infer(
            **named_call() | {"atten_mask": torch.zeros(shape)}, sparse_mode=1
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actual_seq_lengths": torch.tensor([1, 2, 3, 4, 5, 6, 7])}, "running totals that start at 0"),
        ({"actual_seq_lengths": torch.tensor([0, 1, 0, 0, 0, 0, 0])}, "never decrease"),
        ({"block_size": 128}, "block_size must be 4"),
        ({"value": torch.zeros(14, 2, 4, 32).half()}, "value must have from 1 to D = 16 channels"),
        (
            {"value": torch.zeros(14, 2, 4, 8).half(), "cache_layout": "nz"},
            "value must have a multiple of 16",
        ),
    ],
)
def test_bad_prefill_calls(changes, message):
    call = named_call() | {"actual_seq_lengths": torch.tensor([0, *accumulate(QUERIES)]), "block_size": 4}
    call |= {name: call[name].transpose(1, 2) for name in ("key", "value")}
    with pytest.raises(RuntimeError, match=message):
        catlass.ascend950_flash_attention_chunk_prefill(**call | changes)
