"""Both forms of the gated delta rule, against the recurrence in float64."""

import math

import pytest
import torch
from npu_delta_rule_reference import run
from npu_layers_support import assert_result, assert_rounded, npu, refused, seeded, strided  # noqa: F401
from torch.profiler import profile

BF16 = torch.bfloat16
STATE = (6, 5, 12)


def make_call(lengths, dtype=BF16, spare=0):
    tokens = sum(lengths) + spare
    inputs = [
        strided(tokens, 2, 12, dtype=dtype),
        strided(tokens, 2, 12, dtype=dtype) / 4,
        strided(tokens, 6, 5, dtype=dtype),
    ]
    return inputs, {
        "beta": torch.rand(tokens, 6).to(dtype),
        "g": -torch.rand(tokens, 6) / 8,
        "scale": 0.3,
        "actual_seq_lengths": torch.tensor(lengths, dtype=torch.int32),
    }


@pytest.mark.parametrize("lengths", [[1], [64], [3, 130, 0, 65, 64], [0]])
@pytest.mark.parametrize(
    ("dtype", "decay"), [(BF16, "slow"), (torch.float32, "none"), (torch.float32, "sudden")]
)
def test_chunked(lengths, dtype, decay):
    inputs, options = make_call(lengths, dtype, spare=2)
    if decay == "none":
        options["g"] = None
    elif decay == "sudden":
        options["g"][::50], options["g"][20::50] = -1e7, -math.inf
    for tensor in inputs:
        tensor[-2:] = math.nan
    initial = strided(len(lengths), *STATE, dtype=dtype)
    exact, states = torch.zeros(inputs[2].shape, dtype=torch.float64), initial.double()
    for number, length in enumerate(lengths):
        first = sum(lengths[:number])
        for token, row, state in run(initial[number], range(first, first + length), *inputs, options):
            exact[token], states[number] = row, state
    before = initial.clone()
    out, final = npu.npu_chunk_gated_delta_rule(*inputs, initial_state=initial, **options)
    assert_result(out, exact, BF16)
    assert_result(final, states, dtype)
    assert torch.equal(initial, before)


def test_chunked_takes_a_step_for_each_chunk_of_the_longest_sequence():
    def products(lengths):
        inputs, options = make_call(lengths)
        with profile() as profiler:
            npu.npu_chunk_gated_delta_rule(
                *inputs, initial_state=torch.zeros(len(lengths), *STATE), **options
            )
        return sum(event.name == "aten::matmul" for event in profiler.events())

    assert products([128, 100, 7]) == 2 * products([2]) > 0


@pytest.mark.parametrize(("dtype", "with_gk"), [(BF16, False), (torch.float32, True)])
@pytest.mark.parametrize("accepted", [None, [2, 1, 0, 4, 1]])
def test_recurrent(dtype, with_gk, accepted):
    lengths, slots = [3, 1, 0, 4, 2], [4, 0, 6, -1, 2, 7, -1, 9, 1, 1]
    inputs, options = make_call(lengths, dtype, spare=1)
    options |= {
        "gk": -torch.rand(11, 6, 12) if with_gk else None,
        "ssm_state_indices": torch.tensor([*slots, 3]),
        "num_accepted_tokens": accepted and torch.tensor(accepted),
    }
    cache = strided(10, *STATE, dtype=dtype)
    exact, states, before = torch.zeros(11, 6, 5, dtype=torch.float64), cache.double(), cache.clone()
    for number, length in enumerate(lengths):
        first = sum(lengths[:number])
        slot = slots[first + (accepted[number] - 1 if accepted else 0)]
        for token, row, state in run(
            cache[slot] * (slot >= 0), range(first, first + length), *inputs, options
        ):
            exact[token] = row
            if slots[token] >= 0:
                states[slots[token]] = state
    functional = npu.npu_recurrent_gated_delta_rule_functional(*inputs, cache, **options)
    assert torch.equal(cache, before)
    for out, written in (functional, (npu.npu_recurrent_gated_delta_rule(*inputs, cache, **options), cache)):
        assert_result(out, exact, BF16)
        assert_rounded(written, states, dtype)


@pytest.mark.parametrize("name", ["scale", "beta", "initial_state", "actual_seq_lengths", "value"])
def test_chunked_names_what_is_missing(name):
    inputs, options = make_call([0 if name == "value" else 2])
    options["initial_state"] = torch.zeros(1, *STATE)
    options.pop(name, None)
    with refused(f"{name} cannot be empty"):
        npu.npu_chunk_gated_delta_rule(*inputs, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": None}, "scale cannot be empty"),
        ({"ssm_state_indices": torch.tensor([0, 3, 1])}, "ssm_state_indices must be below the 3 slots"),
        ({"ssm_state_indices": torch.tensor([0, 1])}, "a slot for each of the 3 tokens"),
        ({"num_accepted_tokens": torch.tensor([1, 2])}, r"num_accepted_tokens must .* got 2 at \[1\]"),
        ({"actual_seq_lengths": torch.tensor([2, 3])}, "cover at most T = 3"),
    ],
)
def test_recurrent_refusals_write_nothing(change, message):
    inputs, options = make_call([2, 1])
    state = torch.ones(3, *STATE)
    with refused(message):
        npu.npu_recurrent_gated_delta_rule(
            *inputs, state, **options | {"ssm_state_indices": torch.arange(3)} | change
        )
    assert state.eq(1).all()
