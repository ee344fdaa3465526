import pytest
import torch
from atb_cache_support import FLOATS, assert_refused, assert_rounded_from, ints, randn, strided
from hypothesis import given
from hypothesis import strategies as st

import opreg_atb as atb


def best(values, count):
    return sorted(range(len(values)), key=lambda index: (-values[index], index))[:count]


def with_best_groups(row, group_num, kept, n):
    size = len(row) // group_num
    merits = [sum(sorted(row[start : start + size])[-max(n, 1) :]) for start in range(0, len(row), size)]
    winners = best(merits, kept)
    return [value if index // size in winners else 0 for index, value in enumerate(row)]


@given(st.sampled_from(FLOATS), st.integers(0, 4), st.integers(1, 40), st.integers(0, 3))
def test_group_topk_with_many_ties(dtype, tokens, k, n):
    torch.manual_seed(0)
    scores = strided(torch.randint(-3, 3, (tokens, 120)).to(dtype))
    expected = [with_best_groups(row, 40, k, n) for row in scores.tolist()]
    assert atb._npu_group_topk(scores, k, 40, n) is None
    assert scores.tolist() == expected


def test_group_scores_are_summed_in_float32():
    scores = torch.tensor([[256, 0.5, 256, 1]], dtype=torch.bfloat16)
    atb._npu_group_topk(scores, k=1, group_num=2, n=2)
    assert scores.tolist() == [[0, 0, 256, 1]]


@given(
    st.sampled_from(FLOATS),
    st.integers(0, 7),
    st.fixed_dictionaries(
        {
            "group_topk": st.integers(1, 4),
            "n": st.integers(1, 6),
            "k": st.integers(1, 24),
            "is_norm": st.booleans(),
        }
    ),
    st.booleans(),
    st.booleans(),
)
def test_choosing_experts(dtype, tokens, options, is_mapped, with_outs):
    torch.manual_seed(0)
    # The bias makes some kept scores negative, so experts of dropped groups get chosen too.
    x, bias = strided(randn(dtype, tokens, 24)), randn(dtype, 24)
    counts, table = torch.randint(0, 4, (24,)).int(), torch.randint(0, 99, (24, 3)).int()
    k = options["k"]
    outs = (
        {"y": strided(torch.zeros(tokens, k)), "indices": torch.zeros(tokens, k).int()} if with_outs else {}
    )
    mapping = {"mapping_num": counts, "mapping_table": table, "enable_expert_mapping": is_mapped}
    y, indices = atb.npu_fused_add_topk_div(x, bias, group_num=4, scale=2.5, **options, **mapping, **outs)

    assert (y.dtype, indices.dtype, y.shape, indices.shape) == (
        torch.float32,
        torch.int32,
        (tokens, k),
        (tokens, k),
    )
    assert with_outs or (y.is_contiguous() and indices.is_contiguous())
    assert not with_outs or (y is outs["y"] and indices is outs["indices"])
    for token, gates in enumerate(x.double().sigmoid()):
        experts = best(with_best_groups((gates + bias).tolist(), 4, options["group_topk"], options["n"]), k)
        weights = gates[experts]
        assert_rounded_from(y[token], 2.5 * weights / weights.sum() if options["is_norm"] else weights)
        if is_mapped:
            experts = [table[expert, token % max(1, counts[expert])] for expert in experts]
        assert indices[token].tolist() == experts


@pytest.mark.parametrize(
    ("culprit", "value"),
    [("k", 0), ("k", 4), ("group_num", 5), ("group_num", 0), ("n", 5), ("self", torch.ones(12))],
)
def test_bad_group_topk(culprit, value):
    arguments = {"self": torch.ones(2, 12), "k": 1, "group_num": 3}
    assert_refused(atb._npu_group_topk, arguments | {culprit: value}, culprit)


@pytest.mark.parametrize(
    ("culprit", "value"),
    [
        ("add_num", torch.ones(11)),
        ("activation_type", "relu"),
        ("group_num", 5),
        ("group_topk", 4),
        ("n", 0),
        ("k", 13),
        ("mapping_num", None),
        ("mapping_num", ints([3] * 12)),
        ("mapping_table", ints([[0, 0]] * 11)),
        ("y", torch.zeros(3, 2).half()),
        ("indices", torch.zeros(3, 2).long()),
    ],
)
def test_bad_routing(culprit, value):
    arguments = {"x": torch.ones(3, 12), "add_num": torch.ones(12), "group_num": 3, "k": 2}
    arguments |= {
        "mapping_num": ints([2] * 12),
        "mapping_table": ints([[5, 6]] * 12),
        "enable_expert_mapping": True,
    }
    arguments |= {"y": torch.zeros(3, 2), "indices": torch.zeros(3, 2).int()}
    assert_refused(atb.npu_fused_add_topk_div, arguments | {culprit: value}, culprit)
