"""The attention core against a naive float64 softmax, on every route that it can take."""

import random

import pytest
import torch

from opreg_core.errors import ArgumentError
from opreg_core.maths import nz
from opreg_core.maths.attention import (
    Joined,
    Packed,
    Paged,
    PageTable,
    attend,
    decode_plan,
    pack,
    read_lengths,
    sequence,
    short,
)

SCALE = 0.3
LAYOUTS = ("packed", "paged", "heads_first", "interleaved", "narrowed", "nz", "joined")


class SameDevice(torch.overrides.TorchFunctionMode):
    """Notes the calls that mix devices, most of which the meta device would let pass."""

    def __init__(self):
        self.mixed = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        tensors = [value for value in (*args, *(kwargs or {}).values()) if torch.is_tensor(value)]
        if len({tensor.device for tensor in tensors}) > 1:
            self.mixed.append(func)
        return func(*args, **(kwargs or {}))


def naive(query, key, value, bias, scale):
    """One sequence's output and log-sum-exp."""
    group = query.shape[1] // key.shape[1]
    key, value = (tokens.double().repeat_interleave(group, 1) for tokens in (key, value))
    scores = torch.einsum("ihd,jhd->hij", query.double(), key) * scale + bias
    return torch.einsum("hij,jhd->ihd", scores.softmax(-1), value), scores.logsumexp(-1).T


def source(layout, sequences, table, ids, page_size):
    """Store tokens in a layout, with NaN wherever no token lies."""
    if layout == "packed":
        return Packed(torch.cat(sequences))
    if layout == "joined":
        halves = zip(*(tokens.split([tokens.shape[2] - 4, 4], -1) for tokens in sequences), strict=True)
        return Joined(*(source("paged", half, table, ids, page_size) for half in halves))
    heads, width = sequences[0].shape[1:]
    pages = sequences[0].new_full((ids.numel(), page_size, heads, width), torch.nan)
    for row, tokens in zip(ids, sequences, strict=True):
        positions = torch.arange(len(tokens))
        pages[row[positions // page_size], positions % page_size] = tokens
    if layout == "heads_first":
        pages = pages.transpose(1, 2).contiguous().transpose(1, 2)
    elif layout == "interleaved":
        pages = torch.stack([pages * torch.nan, pages], 1)[:, 1]
    elif layout == "narrowed":
        pages = torch.cat([pages, pages[..., :3] * torch.nan], -1)[..., :width]
    elif layout == "nz":
        pages = nz.by_rows(nz.tile(pages.flatten(2), 4))
    return Paged(pages, table, heads)


def check(
    queries,
    keys,
    *,
    layout="paged",
    heads=(4, 2),
    values=16,
    shared_values=False,
    causal=None,
    mask=None,
    with_lse=False,
    dtype=torch.float32,
    page_size=8,
    gain=1.0,
    scale=SCALE,
    tolerance=2e-5,
):
    generator = torch.Generator().manual_seed(sum(keys))

    def draw(*shape):
        return torch.randn(shape, generator=generator).to(dtype)

    query = draw(sum(queries) + 1, heads[0], 16) * gain
    key_list = [draw(length, heads[1], 16) for length in keys]
    value_list = [
        key[..., :values] if shared_values else draw(len(key), heads[1], values) for key in key_list
    ]
    ids = torch.randperm(len(keys) * (max(keys) // page_size + 1), generator=generator).view(len(keys), -1)
    table = PageTable(ids.int(), keys, torch.empty(ids.numel(), page_size))

    shape = (max(queries), max(keys))
    future = torch.ones(shape, dtype=torch.bool).triu(1)
    bias = {
        None: None,
        "shared": draw(*shape),
        "per_head": draw(heads[0], *shape),
        "hidden": (draw(*shape) > 0) & (torch.arange(shape[1]) > 0),
        "future": future,
        "future_inf": draw(*shape).masked_fill(future, -torch.inf),
        "future_finite": future.to(dtype) * -10000,
        "short": draw(shape[0], 3),
    }[mask]

    out = torch.full((len(query), heads[0], values), 7.0, dtype=dtype)
    lse = torch.full(query.shape[:2], 7.0) if with_lse else None
    attend(
        query,
        source(layout, key_list, table, ids, page_size),
        values
        if shared_values
        else source(layout.replace("joined", "paged"), value_list, table, ids, page_size),
        pack(queries, keys),
        scale=scale,
        out=out,
        causal=causal,
        bias=None if bias is None else lambda span, rows, count: bias[..., rows, :count],
        lse=lse,
    )

    wanted, wanted_lse = torch.full(out.shape, 7.0).double(), torch.full(query.shape[:2], 7.0).double()
    row = 0
    for count, key, value in zip(queries, key_list, value_list, strict=True):
        rows, row = slice(row, row + count), row + count
        if count and len(key):
            own = torch.zeros(heads[0], count, len(key), dtype=torch.float64)
            if bias is not None:
                given = bias[..., :count, : len(key)]
                own[..., given.shape[-1] :] = -torch.inf
                own[..., : given.shape[-1]] = (
                    given.double().where(~given, -torch.inf) if given.dtype is torch.bool else given
                )
            if causal:
                shift = len(key) - count if causal == "end" else 0
                own.masked_fill_(torch.ones(count, len(key), dtype=torch.bool).triu(shift + 1), -torch.inf)
            wanted[rows], wanted_lse[rows] = naive(query[rows], key, value, own, scale)
    rounding = torch.finfo(dtype).eps / 2
    torch.testing.assert_close(out.double(), wanted, rtol=rounding + tolerance, atol=tolerance)
    if with_lse:
        torch.testing.assert_close(lse.double(), wanted_lse, rtol=1e-5, atol=1e-5)


def random_call(seed):
    choose = random.Random(seed).choice
    queries = [choose([0, 1, 1, 1, 1, 2, 9, 40]) for _ in range(choose([1, 2, 7]))]
    keys = [count + choose([0, 0, 1, 6, 31, 90]) if choose(range(8)) else 0 for count in queries]
    check(
        [*queries, 1],
        [*keys, choose([1, 32, 77])],
        layout=choose(LAYOUTS),
        heads=choose([(1, 1), (4, 2), (3, 3), (6, 1)]),
        values=choose([16, 16, 12, 4]),
        shared_values=choose([False, False, True]),
        causal=choose([None, None, "start", "end"]),
        mask=choose([None, None, "shared", "per_head", "hidden", "short"]),
        with_lse=choose([False, False, True]),
        dtype=choose([torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.float64]),
        page_size=choose([1, 5, 16]),
    )


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_batches(first):
    for seed in range(first, first + 50):
        random_call(seed)


@pytest.mark.parametrize("first", range(300, 600, 50))
def test_random_batches_in_many_groups_and_chunks(first, monkeypatch):
    monkeypatch.setattr(decode_plan, "_CPU_CHUNK", 1024)
    for seed in range(first, first + 50):
        random_call(seed)


@pytest.mark.parametrize("stack", [1024, 1 << 19])
def test_random_batches_of_short_sequences_that_share_lengths(stack, monkeypatch):
    monkeypatch.setattr(short, "_CPU_STACK", stack)
    for seed in range(150):
        choose = random.Random(seed).choice
        shapes = [choose([(1, 1), (1, 6), (2, 2), (3, 7), (5, 5), (0, 4), (2, 0)]) for _ in range(2)]
        queries, keys = zip(*[choose(shapes) for _ in range(choose([2, 3, 9]))], (1, 9), strict=True)
        check(
            queries,
            keys,
            layout=choose(["packed"] * 5 + list(LAYOUTS)),
            heads=choose([(1, 1), (4, 2), (3, 3), (6, 1)]),
            shared_values=choose([False, False, True]),
            causal=choose([None, "start", "end"]),
            mask=choose([None, "shared", "per_head", "hidden", "short"]),
            dtype=choose([torch.float32, torch.float16, torch.bfloat16, torch.float64]),
        )


def test_sequences_of_one_length_may_have_biases_of_different_widths():
    zeros, values, out = torch.zeros(4, 1, 1), torch.arange(4.0).view(4, 1, 1), torch.empty(4, 1, 1)

    def bias(span, rows, count):
        return torch.zeros(2, span.number + 1)

    attend(zeros, Packed(zeros), Packed(values), pack([2, 2], [2, 2]), scale=1.0, out=out, bias=bias)
    assert out.flatten().tolist() == [0, 0, 2.5, 2.5]


@pytest.mark.parametrize("scale", [0.0, -0.3, 1e-60])
@pytest.mark.parametrize("causal", [None, "start", "end"])
def test_a_scale_need_not_be_positive(scale, causal):
    check([40, 3, 3, 1], [40, 3, 3, 9], causal=causal, scale=scale)


@pytest.mark.parametrize("heads", [(2, 2), (4, 2), (8, 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_decoding_more_keys_than_one_chunk_holds(dtype, heads):
    check([1, 1, 1, 1], [40_001, 3, 9_000, 8_990], dtype=dtype, heads=heads, page_size=128)


@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        (1100, 1100, {"causal": "end"}),
        (1100, 1200, {"causal": "start"}),
        (1100, 900, {"causal": "start"}),
        (1100, 1100, {}),
        (300, 300, {"causal": "end"}),
        (300, 700, {"causal": "end"}),
        (1100, 1100, {"mask": "future"}),
        (600, 600, {"mask": "future_inf"}),
        (300, 300, {"mask": "future_finite"}),
        (600, 600, {"mask": "hidden"}),
        (300, 400, {"mask": "shared", "causal": "end"}),
        (300, 300, {"mask": "per_head"}),
        (1100, 1100, {"causal": "end", "with_lse": True, "values": 8}),
    ],
)
def test_prefills_of_several_tiles(queries, keys, options):
    check([queries], [keys], layout="packed", **options)


def test_a_finite_mask_does_not_hide_a_key_whose_score_outweighs_it():
    check([300], [300], layout="packed", mask="future_finite", gain=1e4, dtype=torch.float64)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mask", [None, "future", "future_inf", "per_head"])
@pytest.mark.parametrize("native", [False, True])
def test_long_16_bit_prefills_round_weights_only_on_16_bit_hardware(dtype, mask, native, monkeypatch):
    monkeypatch.setattr(sequence, "cpu_multiplies", lambda dtype: native)
    check([520], [520], mask=mask, dtype=dtype, tolerance=torch.finfo(dtype).eps if native else 2e-5)


@pytest.mark.parametrize("value_size", [16, 8])
@pytest.mark.parametrize("options", [{"causal": "end"}, {"lse": torch.empty(602, 4, device="meta")}])
def test_helper_tensors_follow_the_inputs_to_another_device(options, value_size):
    query, out = (torch.empty(602, 4, size, device="meta") for size in (16, value_size))
    keys, values = (torch.empty(9, 128, 2, size, device="meta") for size in (16, value_size))
    lengths, hidden = [5, 700, 9], torch.empty(600, 700, dtype=torch.bool, device="meta")
    table = PageTable(torch.zeros(3, 6, dtype=torch.int32), lengths, keys)
    with SameDevice() as mode:
        attend(
            query,
            Paged(keys, table),
            Paged(values, table),
            pack([1, 600, 1], lengths),
            scale=SCALE,
            out=out,
            bias=lambda span, rows, count: hidden[rows, :count],
            **options,
        )
    assert mode.mixed == []


def test_a_custom_softmax_replaces_the_exact_one():
    generator = torch.Generator().manual_seed(0)
    query, key = torch.randn(3, 2, 8, generator=generator), torch.randn(5, 1, 8, generator=generator)
    out = torch.empty_like(query)

    def hardest(scores):
        return (scores == scores.amax(-1, keepdim=True)).float()

    attend(query, Packed(key), Packed(key), pack([3], [5]), scale=1.0, out=out, softmax=hardest)
    assert torch.equal(out, key[(query @ key[:, 0].T).argmax(-1), 0])


def test_a_remembered_plan_follows_edits_to_the_table_and_outlives_inference_mode():
    pages = torch.arange(4.0).view(4, 1, 1, 1).expand(4, 2, 1, 4).contiguous()
    ids, out = torch.tensor([[1], [3]]), torch.empty(2, 1, 4)

    def step():
        cache = Paged(pages, PageTable(ids, [2, 1], pages))
        attend(torch.ones(2, 1, 4), cache, cache, pack([1, 1], [2, 1]), scale=1.0, out=out)
        return out[:, 0, 0].tolist()

    with torch.inference_mode():
        assert step() == [1, 3]
    assert step() == [1, 3]
    ids[0, 0] = 2
    assert step() == [2, 3]


def test_a_page_table_reads_only_the_entries_in_use():
    table = torch.tensor([[2, 0, -1], [99, 99, 99], [1, 99, -5], [99, 99, 99]])
    assert PageTable(table, [5, 0, 4], torch.empty(3, 4)).ids == ((2, 0), (), (1,))


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([9, 1], r"block_table must hold block ids in \[0, 3\).*got -1 at \[0, 2\]"),
        ([1, 5], r"got 3 at \[1, 1\]"),
        ([13, 1], r"context_lens must fit in a row of block_table \(3 blocks of 4 tokens\)"),
        ([1, 1, 1], "block_table must have a row for each of the 3 sequences, got 2"),
    ],
)
def test_a_page_table_refuses_what_it_cannot_serve(lengths, message):
    with pytest.raises(ArgumentError, match=message):
        PageTable(torch.tensor([[2, 0, -1], [1, 3, 0]]), lengths, torch.empty(3, 4))


def test_negative_lengths_are_refused():
    with pytest.raises(ArgumentError, match="lens must hold no negative length, got -2"):
        read_lengths("lens", torch.tensor([3, -2]))
