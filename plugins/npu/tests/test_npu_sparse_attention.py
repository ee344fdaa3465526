"""The indexer and sparse attention against float64."""

from itertools import accumulate, takewhile

import pytest
import torch
from npu_infer_attention_reference import attention, paginate
from npu_layers_support import assert_gradients, compiled, eager_and_compiled

import opreg_npu as npu
from opreg_core import ArgumentError

QUERIES, LENGTHS = [3, 0, 5, 2], [11, 4, 3, 0]
TABLE = torch.arange(12, dtype=torch.int32).flip(0).view(4, 3)
LAYOUTS = [("BSND", "BSND"), ("TND", "TND"), ("BSND", "PA_BSND"), ("TND", "PA_BSND")]


def laid_out(sequences, layout):
    if layout == "BSND":
        return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)
    return torch.cat(sequences) if layout == "TND" else paginate(sequences, TABLE, 4)


def describe(layout, key_layout, suffix):
    def lengths(counts, layout):
        return torch.tensor(list(accumulate(counts)) if layout == "TND" else counts, dtype=torch.int32)

    return {
        "layout_query": layout,
        f"layout_{suffix}": key_layout,
        "actual_seq_lengths_query": lengths(QUERIES, layout),
        f"actual_seq_lengths_{suffix}": lengths(LENGTHS, key_layout),
        "block_table": TABLE if key_layout == "PA_BSND" else None,
    }


def each_query(layout, mode):
    """Its sequence, its row there, its place in a result, and how many keys it may see."""
    for number, (count, length) in enumerate(zip(QUERIES, LENGTHS, strict=True)):
        for row in range(count):
            place = (number, row) if layout == "BSND" else sum(QUERIES[:number]) + row
            yield number, row, place, max(0, row + 1 + length - count) if mode else length


@pytest.mark.parametrize("mode", [0, 3])
@pytest.mark.parametrize(("layout", "key_layout"), LAYOUTS)
def test_the_indexer_ranks_visible_keys_and_breaks_ties_by_position(layout, key_layout, mode):
    torch.manual_seed(0)
    queries = [torch.randint(-2, 3, (count, 2, 4)).float() for count in QUERIES]
    keys = [torch.randint(-2, 3, (length, 1, 4)).float() for length in LENGTHS]
    weights = [torch.randint(-2, 3, (count, 2)).float() for count in QUERIES]
    indices, values = npu.npu_lightning_indexer(
        *(laid_out(queries, layout), laid_out(keys, key_layout), laid_out(weights, layout)),
        **describe(layout, key_layout, "key"),
        sparse_count=6,
        sparse_mode=mode,
        return_value=True,
    )
    for number, row, place, visible in each_query(layout, mode):
        scores = [
            (weights[number][row] @ (queries[number][row] @ key[0]).relu()).item() for key in keys[number]
        ]
        order = sorted(range(visible), key=scores.__getitem__, reverse=True)
        assert indices[place][0].tolist() == (order + [-1] * 6)[:6]
        assert values[place][0].tolist() == ([scores[j] for j in order] + [-torch.inf] * 6)[:6]


@pytest.mark.parametrize(("mode", "block", "has_sinks"), [(0, 1, True), (3, 1, False), (3, 2, True)])
@pytest.mark.parametrize(("layout", "key_layout"), LAYOUTS)
def test_sparse_attention_sees_only_listed_keys(layout, key_layout, mode, block, has_sinks):
    torch.manual_seed(1)
    queries, keys = [torch.randn(count, 2, 12) for count in QUERIES], [torch.randn(n, 1, 12) for n in LENGTHS]
    lists = [torch.randint(-1, 6, (count, 1, 7), dtype=torch.int32) for count in QUERIES]
    query, key, sinks = (
        laid_out(queries, layout),
        laid_out(keys, key_layout),
        torch.randn(2) if has_sinks else None,
    )
    out, peak, total = npu.npu_sparse_flash_attention(
        *(query[..., :8], key[..., :8], key[..., :8] if mode else None, laid_out(lists, layout), 0.3),
        **describe(layout, key_layout, "kv"),
        query_rope=query[..., 8:],
        key_rope=key[..., 8:],
        sparse_block_size=block,
        sparse_mode=mode,
        attention_mode=2,
        return_softmax_lse=True,
        sinks=sinks,
    )
    lse = (peak + total.log()).squeeze(-3).double()
    for number, row, place, visible in each_query(layout, mode):
        entries = takewhile((-1).__ne__, lists[number][row, 0].tolist())
        seen = keys[number][[j for x in entries for j in range(x * block, (x + 1) * block) if j < visible]]
        everything = torch.ones(1, len(seen), dtype=torch.bool)
        want, want_lse = attention(
            queries[number][row, None], seen, seen[..., :8], 0.3, everything, sink=sinks
        )
        torch.testing.assert_close(out[place], want[0].float())
        torch.testing.assert_close(
            lse[place], want_lse[0].nan_to_num(posinf=-torch.inf), atol=1e-5, rtol=1e-5
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "attention_mode must be 2"),
        ({"attention_mode": 2}, "query_rope must be given"),
        ({"pre_tokens": 4}, "pre_tokens must"),
        ({"layout_kv": "PA_BSND"}, "block_table must be given"),
    ],
)
def test_bad_input_is_named(options, cause):
    tokens, lists = torch.randn(1, 2, 1, 8), torch.zeros(1, 2, 1, 1, dtype=torch.int32)
    with pytest.raises(ArgumentError, match=cause):
        npu.npu_sparse_flash_attention(tokens, tokens, tokens, lists, 1.0, **options)


def drawn(counts, layout, *shape):
    return laid_out([torch.randn(count, *shape) for count in counts], layout)


def keys_of(tensor, layout, number):
    return (tensor[number] if layout == "BSND" else tensor[sum(LENGTHS[:number]) :])[:, 0]


@pytest.mark.parametrize(
    ("layout", "mode", "backend"), [("BSND", 3, None), ("TND", 0, None), ("TND", 3, "aot_eager")]
)
def test_the_indexers_scores_have_their_exact_gradient(layout, mode, backend):
    torch.manual_seed(2)
    options = describe(layout, layout, "key") | {"sparse_count": 4, "sparse_mode": mode, "return_value": True}

    def ours(*tensors):
        indices, scores = torch.ops.npu.npu_lightning_indexer(*tensors, **options)
        return scores.where(indices >= 0, 0)

    def naive(query, key, weights):
        scores = query.new_zeros(*query.shape[:-2], 1, 4)
        for number, _, place, visible in each_query(layout, mode):
            own = weights[place] @ (query[place] @ keys_of(key, layout, number)[:visible].T).relu()
            scores[place][0, : min(visible, 4)] = own.sort(descending=True, stable=True)[0][:4]
        return scores

    inputs = drawn(QUERIES, layout, 3, 6), drawn(LENGTHS, layout, 1, 6), drawn(QUERIES, layout, 3)
    assert_gradients(ours, naive, inputs, backend)


@pytest.mark.parametrize(
    ("layout", "mode", "block", "has_value", "backend"),
    [("BSND", 3, 1, True, None), ("TND", 0, 2, False, None), ("TND", 3, 2, True, "aot_eager")],
)
def test_sparse_attention_has_its_exact_gradient(layout, mode, block, has_value, backend):
    torch.manual_seed(3)
    lists = laid_out([torch.randint(-1, 5, (count, 1, 6), dtype=torch.int32) for count in QUERIES], layout)
    sinks = torch.randn(2) if has_value else None
    options = describe(layout, layout, "kv") | {
        "sparse_block_size": block,
        "sparse_mode": mode,
        "sinks": sinks,
    }
    options |= {"attention_mode": 2, "return_softmax_lse": True}

    def ours(query, key, query_rope, key_rope, value=None):
        ropes = {"query_rope": query_rope, "key_rope": key_rope}
        return torch.ops.npu.npu_sparse_flash_attention(query, key, value, lists, 0.3, **ropes, **options)[0]

    def naive(query, key, query_rope, key_rope, value=None):
        out = torch.zeros_like(query)
        for number, _, place, visible in each_query(layout, mode):
            entries = takewhile((-1).__ne__, lists[place][0].tolist())
            seen = [j for x in entries for j in range(x * block, (x + 1) * block) if j < visible]
            k, rope, v = (
                keys_of(one, layout, number)[seen] for one in (key, key_rope, value if has_value else key)
            )
            scores = 0.3 * (query[place] @ k.T + query_rope[place] @ rope.T)
            scores = scores if sinks is None else torch.cat([scores, sinks[:, None]], 1)
            out[place] = scores.softmax(1)[:, : len(seen)] @ v
        return out

    shapes = [(QUERIES, 2, 8), (LENGTHS, 1, 8), (QUERIES, 2, 4), (LENGTHS, 1, 4)] + [
        (LENGTHS, 1, 8)
    ] * has_value
    assert_gradients(ours, naive, [drawn(counts, layout, *shape) for counts, *shape in shapes], backend)


@eager_and_compiled
@pytest.mark.parametrize(("with_lse", "cause"), [(False, "without return_softmax_lse"), (True, "by sinks")])
def test_a_gradient_that_the_vendor_lacks_raises_only_in_the_backward(with_lse, cause, backend):
    tokens, lists = torch.randn(1, 2, 1, 8), torch.zeros(1, 2, 1, 1, dtype=torch.int32)
    options = {"query_rope": tokens, "key_rope": tokens, "attention_mode": 2, "return_softmax_lse": with_lse}

    def function(sinks):
        return torch.ops.npu.npu_sparse_flash_attention(
            tokens, tokens, None, lists, 1.0, sinks=sinks, **options
        )[0]

    out = compiled(function, backend)(torch.zeros(1, requires_grad=True))
    with pytest.raises(RuntimeError, match=cause):
        out.sum().backward()
