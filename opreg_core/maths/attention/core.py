"""The entry point, which picks a route for each sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from opreg_core.maths.attention.batch import Span
from opreg_core.maths.attention.decode import decode
from opreg_core.maths.attention.job import Bias, Job, Softmax
from opreg_core.maths.attention.sequence import attend_sequence
from opreg_core.maths.attention.short import attend_short
from opreg_core.maths.attention.sources import Source


def attend(
    query: Tensor,
    keys: Source,
    values: Source | int,
    spans: Sequence[Span],
    *,
    scale: float,
    out: Tensor,
    causal: Literal["start", "end"] | None = None,
    bias: Bias | None = None,
    softmax: Softmax | None = None,
    lse: Tensor | None = None,
) -> None:
    """Write `softmax(scale * q @ k.T + bias) @ v` into the rows of `out` that `spans` cover.

    Inputs may have any dtype and strides. The maths is float32 (float64 for a float64 query), rounded once;
    but on a CPU with 16-bit multiply instructions, long 16-bit prefills also round their weights.
    Memory grows with the longest sequence, never with its square. Nothing is checked here: the caller makes
    sure that the rows exist. A query that sees no key gets 0, and an `lse` of -inf.

    query: `[T, H, D]`. Consecutive groups of `H / Hk` heads share a key and value head.
    keys, values: sources of `[L, Hk, D]` and `[L, Hk, Dv]`. An int takes the keys' first `Dv` channels.
    out: `[T, H, Dv]`. Other rows keep their contents.
    causal: query `i` sees the keys `j <= i` ("start") or `j <= i + L - Q` ("end").
    bias: `bias(span, rows, count)` covers a slice of the sequence's queries and its first `count` keys, as
        `[rows, count]` or `[H, rows, count]`. Floats are added to the scores; True hides a key.
        Fewer columns hide the remaining keys.
    softmax: turns scores `[H, rows, count]` into weights of that shape, in place of the exact softmax. It
        may overwrite them. Hidden keys score -inf, and trailing ones may be left out.
    lse: `[T, H]`, receives the log of each softmax's denominator.
    """
    dtype = torch.float64 if query.dtype is torch.float64 else torch.float32
    job = Job(query, keys, values, scale, out, causal, bias, softmax, lse, dtype)
    if softmax is None and causal != "start":
        single = [span for span in spans if span.queries == 1]
        if single and decode(job, single):
            spans = [span for span in spans if span.queries != 1]
    if len(spans) > 1 and softmax is None and lse is None and query.shape[2] == out.shape[2] > 0:
        spans = attend_short(job, spans)
    for span in spans:
        attend_sequence(job, span)
