"""The gated delta rule step by step, since the state after every token is a result.

A step covers one token of every sequence, and decoding takes only a few.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_writable
from opreg_core.maths.paged import Slots
from opreg_npu.delta_rule.checks import check, sequences, state_shape
from opreg_npu.tensors import on_clones


def recurrent_meta(call: Any) -> Tensor:
    out = check(call, "ssm_state_indices")
    expect("state", call.state, ("slots", *state_shape(call)), *FLOATS)
    expect_writable(state=call.state)
    expect("ssm_state_indices", call.ssm_state_indices, ("T",), *INDICES)
    if call.num_accepted_tokens is not None:
        expect("num_accepted_tokens", call.num_accepted_tokens, call.actual_seq_lengths.shape, *INDICES)
    if call.gk is not None:
        expect("gk", call.gk, (*call.beta.shape, call.key.shape[2]), *FLOATS)
    return out


def recurrent(call: Any) -> Tensor:
    out = recurrent_meta(call)
    spans = sequences(call, out)
    if not spans:
        return out
    firsts = torch.tensor([first for _, first, _ in spans], device=out.device)
    state, pages = _starting_states(call, spans), call.state[:, None]
    group = call.value.shape[1] // call.key.shape[1]
    for step in range(spans[0][0]):
        running = sum(length > step for length, _, _ in spans)
        tokens, state = firsts[:running] + step, state[:running]
        query, key = (
            one[tokens].float().repeat_interleave(group, 1)[:, :, None] for one in (call.query, call.key)
        )
        if call.g is not None:
            state *= call.g[tokens].float().exp()[:, :, None, None]
        if call.gk is not None:
            state *= call.gk[tokens].float().exp()[:, :, None]
        update = (call.value[tokens][:, :, None] - key @ state.mT) * call.beta[tokens][:, :, None, None]
        state.addcmul_(update.mT, key)
        out[tokens] = (query * call.scale @ state.mT)[:, :, 0].to(out.dtype)
        Slots("ssm_state_indices", call.ssm_state_indices[tokens], pages).store(state.to(pages.dtype), pages)
    return out


recurrent_functional = on_clones(recurrent, "state")
recurrent_functional_meta = on_clones(recurrent_meta, "state")


def _starting_states(call: Any, spans: list[tuple[int, int, int]]) -> Tensor:
    """Each sequence's state in float32. This checks every slot, before any is written."""
    total = sum(length for length, _, _ in spans)
    slots, count = call.ssm_state_indices[:total].tolist(), len(call.state)
    if len(slots) < total:
        raise ArgumentError("ssm_state_indices", f"have a slot for each of the {total} tokens", len(slots))
    if max(slots) >= count:
        raise ArgumentError("ssm_state_indices", f"be below the {count} slots of state", max(slots))
    accepted = call.num_accepted_tokens
    accepted = [1] * len(call.actual_seq_lengths) if accepted is None else accepted.tolist()
    for length, _, number in spans:
        if not 1 <= accepted[number] <= length:
            expected = f"be from 1 to the length of its sequence, {length}"
            raise ArgumentError("num_accepted_tokens", expected, f"{accepted[number]} at [{number}]")
    starts = [slots[first + accepted[number] - 1] for _, first, number in spans]
    places = torch.tensor(starts, device=call.state.device)
    if min(starts) >= 0:
        states: Tensor = call.state.index_select(0, places).float()
    else:
        states = call.state.new_zeros(len(spans), *state_shape(call), dtype=torch.float32)
        states[places >= 0] = call.state[places[places >= 0]].float()
    return states
