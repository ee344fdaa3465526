"""Sample calls of the activations."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices

_FULL, _HALVED = (4, 6, 32), (4, 6, 16)


def _samples(
    *shapes: tuple[int, ...], trained: bool = False, **options: Any
) -> Callable[[], Iterator[Sample]]:
    """Tensors of these shapes: in float16 with the op's defaults, and in float32 with `options`."""

    def samples() -> Iterator[Sample]:
        draws = Draws()
        yield Sample([draws.normal(*shape) for shape in shapes], name="float16")
        wide = [draws.normal(*shape, dtype=torch.float32).requires_grad_(trained) for shape in shapes]
        yield Sample(wide, dict(options), name="float32")

    return samples


npu_swiglu = _samples(_FULL, trained=True, dim=1)
npu_swiglu_backward = _samples(_HALVED, _FULL)
npu_geglu = _samples(_FULL, trained=True, approximate=0, activate_left=True)
npu_geglu_grad = _samples(_HALVED, _FULL, _HALVED, approximate=0, activate_left=True)
fast_gelu = npu_silu = _samples(_FULL, trained=True)
npu_fast_gelu_backward = _samples(_FULL, _FULL)
npu_gelu = _samples(_FULL, trained=True, approximate="tanh")
npu_gelu_backward = _samples(_FULL, _FULL, approximate="tanh")
npu_gelu_mul = _samples(_FULL, approximate="tanh")
npu_silu_ = _samples(_FULL)
npu_silu_backward = _samples(_FULL, _FULL, _FULL)


def npu_clipped_swiglu() -> Iterator[Sample]:
    yield from _samples(_FULL, dim=1, alpha=1.0, limit=1.5, bias=0.0, interleaved=False)()
    # The groups cover every row, since an NPU leaves the others unwritten.
    yield Sample(
        (Draws().normal(6, 32, scale=4),), {"group_index": indices([2, 0, 4], torch.int64)}, name="groups"
    )
