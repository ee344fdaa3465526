import pytest
import torch
from atb_cache_support import FLOATS, assert_refused, assert_rounded_from, ints, randn, strided
from hypothesis import given
from hypothesis import strategies as st

import opreg_atb as atb

HEADS = 4
SEQUENCES = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), max_size=4)


def make(dtype, queries, keys, kv_head_num=2):
    torch.manual_seed(0)
    groups = kv_head_num or HEADS
    return {
        "q_nope": strided(randn(dtype, sum(queries), HEADS, 16)),
        "q_rope": randn(dtype, sum(queries), HEADS, 8),
        "k_nope": randn(dtype, sum(keys), groups, 16),
        "k_rope": randn(dtype, sum(keys), 1, 8).expand(-1, groups, -1),
        "value": strided(randn(dtype, sum(keys), groups, 12)),
        "mask": torch.empty(0),
        "seqlen": ints(queries if queries == keys else [queries, keys]),
        "head_num": HEADS,
        "kv_head_num": kv_head_num,
        "qk_scale": 0.3,
    }


def reference(call, sequences, causal, earlier=None):
    query = torch.cat([call["q_nope"], call["q_rope"]], 2).double()
    key, value = torch.cat([call["k_nope"], call["k_rope"]], 2).double(), call["value"].double()
    output, lse = earlier or (torch.zeros(len(query), HEADS, 12), torch.full((HEADS, len(query)), -torch.inf))
    output, lse, row, first = output.double(), lse.double(), 0, 0
    for queries, keys in sequences:
        for place in range(queries if keys else 0):
            seen = slice(first, first + (min(place + 1, keys) if causal else keys))
            for head in range(HEADS):
                group = head // (HEADS // key.shape[1])
                weights = (0.3 * key[seen, group] @ query[row + place, head]).exp()
                prior = lse[head, row + place].exp()
                total = weights.sum() + prior
                output[row + place, head] = (
                    weights @ value[seen, group] + prior * output[row + place, head]
                ) / total
                lse[head, row + place] = total.log()
        row, first = row + queries, first + keys
    return output, lse


@given(st.sampled_from(FLOATS), SEQUENCES, st.sampled_from([0, 1, 2]), st.booleans(), st.booleans())
def test_first_and_merged_rings(dtype, sequences, kv_head_num, causal, merges):
    call = make(dtype, [queries for queries, _ in sequences], [keys for _, keys in sequences], kv_head_num)
    rows = len(call["q_nope"])
    earlier = strided(randn(dtype, rows, HEADS, 12)), torch.randn(HEADS, rows)
    call |= {"pre_out": earlier[0], "prev_lse": earlier[1], "mask_type": "mask_type_triu" if causal else None}
    call |= {"calc_type": "calc_type_default" if merges else None}
    expected = reference(call, sequences, causal, earlier if merges else None)
    for got, wanted in zip(atb.npu_ring_mla(**call), expected, strict=True):
        assert_rounded_from(got, wanted)

    # In place, rows without keys keep the earlier result, merged or not.
    skipped = expected[1][0].isinf()
    expected[0][skipped], expected[1][:, skipped] = (
        earlier[0][skipped].double(),
        earlier[1][:, skipped].double(),
    )
    results = atb.npu_ring_mla(**call, output=earlier[0], softmax_lse=earlier[1])
    for got, out, wanted in zip(results, earlier, expected, strict=True):
        assert got is out
        assert_rounded_from(got, wanted)


@pytest.mark.parametrize("split", [0, 2, 7])
def test_two_rings_give_attention_over_all_keys(split):
    whole = make(torch.float32, [3], [7])
    first, second = (
        whole
        | {name: whole[name][rows] for name in ("k_nope", "k_rope", "value")}
        | {"seqlen": ints([[3], [count]])}
        for rows, count in ((slice(split), split), (slice(split, 7), 7 - split))
    )
    pre_out, prev_lse = atb.npu_ring_mla(**first)
    merged = atb.npu_ring_mla(**second, pre_out=pre_out, prev_lse=prev_lse, calc_type="calc_type_default")
    torch.testing.assert_close(merged, atb.npu_ring_mla(**whole))


@pytest.mark.parametrize(
    ("culprit", "value"),
    [
        ("head_num", 2),
        ("kv_head_num", 3),
        ("k_rope", torch.ones(7, 2, 9)),
        ("value", torch.ones(7, 2, 12).half()),
        ("seqlen", ints([[2, 2], [3, 4]])),
        ("seqlen", ints([[2, 1], [3, 5]])),
        ("seqlen", ints([[2, 1], [3, -1]])),
        ("seqlen", ints([[2, 1]])),
        ("pre_out", None),
        ("prev_lse", torch.zeros(3, HEADS)),
        ("softmax_lse", torch.zeros(HEADS, 3).half()),
        ("kernel_type", "other"),
        ("mask_type", "undefined"),
        ("input_layout", "type_bnsd"),
        ("calc_type", "calc_type_ring"),
    ],
)
def test_bad_calls(culprit, value):
    output, lse = torch.zeros(3, HEADS, 12), torch.zeros(HEADS, 3)
    call = make(torch.float32, [2, 1], [3, 4]) | {"calc_type": "calc_type_default"}
    call |= {"pre_out": output, "prev_lse": lse, "output": output, "softmax_lse": lse}
    assert_refused(atb.npu_ring_mla, call | {culprit: value}, culprit)
