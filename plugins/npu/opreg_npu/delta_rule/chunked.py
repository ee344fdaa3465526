"""The gated delta rule by chunks. A step covers one chunk of every sequence, for all heads.

Let `S` be the state before a chunk, `a[i]` the decay from there to its token `i`, and `d[i, j]` that from
token `j` to token `i`. Each token adds `outer(u[i], k[i])` to the state, where

    u[i] = beta[i] * (v[i] - a[i] * S @ k[i] - sum over j < i of d[i, j] * (k[i] . k[j]) * u[j])

That is a triangular system for `u`, and the rest is matrix products.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect
from opreg_npu.delta_rule.checks import check, sequences, state_shape

_CHUNK = 64


def chunked_meta(call: Any) -> tuple[Tensor, Tensor]:
    if call.value.numel() == 0:
        raise ArgumentError(
            "value", "have elements", f"shape {list(call.value.shape)}: value cannot be empty"
        )
    out, initial = check(call, "initial_state"), call.initial_state
    expect("initial_state", initial, (call.actual_seq_lengths.shape[0], *state_shape(call)), *FLOATS)
    return out, initial.new_empty(initial.shape)


def chunked(call: Any) -> tuple[Tensor, Tensor]:
    out, final_state = chunked_meta(call)
    final_state.copy_(call.initial_state)
    spans = sequences(call, out)
    if not spans:
        return out, final_state
    lengths, firsts, numbers = torch.tensor(spans, device=out.device).unbind(1)
    states, key_heads = call.initial_state[numbers].float(), call.key.shape[1]
    g = torch.zeros_like(call.beta) if call.g is None else call.g
    inputs = call.query, call.key, call.value, call.beta[..., None], g[..., None]
    longest = spans[0][0]
    for done in range(0, longest, _CHUNK):
        running = sum(length > done for length, _, _ in spans)
        steps = torch.arange(done, min(done + _CHUNK, longest), device=out.device)
        real = steps < lengths[:running, None]
        tokens = (firsts[:running, None] + steps).where(real, 0)
        query, *others = (_by_head(tensor, tokens, real, key_heads) for tensor in inputs)
        state = states[:running].unflatten(1, (key_heads, -1))
        result = _advance(state, query * call.scale, *others)
        out[tokens[real]] = result.flatten(1, 2).transpose(1, 2).to(out.dtype)[real]
    final_state[numbers] = states.to(final_state.dtype)
    return out, final_state


def _by_head(tensor: Tensor, tokens: Tensor, real: Tensor, key_heads: int) -> Tensor:
    """A chunk as float32 `[sequences, key heads, heads for each, tokens, size]`.

    Past a sequence's end it holds zeros, and a token of zeros leaves the state as it is.
    """
    chunk: Tensor = (
        tensor[tokens].where(real[:, :, None, None], 0).transpose(1, 2).unflatten(1, (key_heads, -1))
    )
    return chunk.to(torch.float32, memory_format=torch.contiguous_format)


def _advance(state: Tensor, query: Tensor, key: Tensor, value: Tensor, beta: Tensor, g: Tensor) -> Tensor:
    """Take `state` past a chunk, in place, and return the chunk's output."""
    from_start = g.cumsum(-2).exp()
    # Each span is summed by itself: a difference of running sums would be ruined by one very negative g.
    between = g.expand(*g.shape[:-1], g.shape[-2]).tril(-1).cumsum(-2).exp_().tril_()
    updates = torch.linalg.solve_triangular(
        key @ key.mT * between * beta,
        beta * (value - from_start * (key @ state.mT)),
        upper=False,
        unitriangular=True,
    )
    out: Tensor = from_start * (query @ state.mT) + (query @ key.mT * between) @ updates
    state.mul_(from_start[..., -1:, :]).add_((updates.mT * between[..., -1:, :]) @ key)
    return out
