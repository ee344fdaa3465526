"""Samples of the MX matmuls, dense and grouped."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices
from opreg_core.maths.mx_matmul import scale_shape

_E4M3, _E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


class MxDraws(Draws):
    def fp8(self, *shape: int) -> Tensor:
        return self.normal(*shape, dtype=_E4M3)

    def e8m0(self, *shape: int) -> Tensor:
        return self.integers(*shape, low=124, high=129, dtype=torch.uint8).view(torch.float8_e8m0fnu)

    def operands(
        self, dtype: torch.dtype, size: tuple[int, int, int], trans_a: bool, trans_b: bool, *groups: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """mat1, mat2 and their scales, for a product of this M, K and N."""
        rows, depth, columns = size
        mat1, scale_a = self._operand(dtype, rows, depth, trans_a)
        mat2, scale_b = self._operand(dtype, columns, depth, not trans_b, *groups)
        return mat1, mat2, scale_a, scale_b

    def _operand(
        self, dtype: torch.dtype, lines: int, depth: int, depth_first: bool, *stack: int
    ) -> tuple[Tensor, Tensor]:
        shape = (*stack, depth, lines) if depth_first else (*stack, lines, depth)
        is_fp8 = dtype in (_E4M3, _E5M2)
        elements = self.normal(*shape, dtype=dtype) if is_fp8 else self.integers(*shape).view(dtype)
        return elements, self.e8m0(*stack, *scale_shape(lines, depth, depth_first))


def _groups(*values: int) -> Tensor:
    return indices(values, torch.int64)


def _flag_pairs(*dtypes: torch.dtype) -> Iterator[Sample]:
    draw = MxDraws()
    for trans_a, trans_b in product((False, True), (True, False)):
        operands = draw.operands(dtypes[trans_a], (5, 75, 7), trans_a, trans_b)
        yield Sample((*operands, trans_a, trans_b), name=f"transA={trans_a}, transB={trans_b}")


def fp8_matmul() -> Iterator[Sample]:
    return _flag_pairs(_E4M3, _E5M2)


def fp4_matmul() -> Iterator[Sample]:
    return _flag_pairs(torch.float4_e2m1fn_x2, torch.float4_e2m1fn_x2)


def batch_matmul() -> Iterator[Sample]:
    draw = MxDraws()
    operands = (draw.fp8(3, 5, 96), draw.fp8(3, 7, 96), draw.e8m0(3, 5, 2, 2), draw.e8m0(3, 7, 2, 2))
    yield Sample((*operands, False, True), name="e4m3")


def a8w4_matmul() -> Iterator[Sample]:
    draw = MxDraws()
    operands = (draw.fp8(5, 96), draw.integers(12 * 48), draw.e8m0(5, 2, 2), draw.e8m0(12, 2, 2))
    yield Sample(operands, name="flat weight")


def slice_m() -> Iterator[Sample]:
    draw = MxDraws()
    cases = [("e4m3", _E4M3, False, False), ("e5m2, transposed", _E5M2, True, True)]
    if hasattr(torch, "float4_e2m1fn_x2"):
        cases.append(("fp4", torch.float4_e2m1fn_x2, False, True))
    for name, dtype, trans_a, trans_b in cases:
        mat1, mat2, *scales = draw.operands(dtype, (8, 75, 6), trans_a, trans_b, 3)
        yield Sample((mat1, mat2, _groups(3, 0, 5), *scales, trans_a, trans_b, trans_b, False), name=name)


def a8w4() -> Iterator[Sample]:
    draw = MxDraws()
    for name, depth, columns, sizes in (("aligned", 96, 32, (2, 6)), ("padded, unused rows", 70, 20, (3, 4))):
        mat1, mat2 = draw.fp8(8, depth), draw.integers(2 * 96 * 32 // 2)
        scales = (draw.e8m0(8, 2, 2), draw.e8m0(2, columns, 2, 2))
        yield Sample((mat1, mat2, _groups(*sizes), *scales), name=name)


def swiglu() -> Iterator[Sample]:
    draw = MxDraws()
    for name, dtype, trans_b in (("e4m3", _E4M3, True), ("e5m2, transB=False", _E5M2, False)):
        operands = draw.operands(dtype, (5, 72, 128), False, trans_b, 3)
        yield Sample((*operands, _groups(2, 0, 3), trans_b), name=name)


def finalize_routing() -> Iterator[Sample]:
    draw = MxDraws()

    def routing() -> tuple[Tensor, Tensor]:
        return draw.uniform(9, low=0, high=1), draw.integers(9, low=0, high=6, dtype=torch.int64)

    extras = (draw.normal(rows, 10, dtype=torch.bfloat16) for rows in (2, 3))
    tensors = (*draw.operands(_E4M3, (9, 96, 10), False, False, 2), _groups(4, 9), *routing(), *extras)
    yield Sample((*tensors, False, False, 6, 2, 0.75, 2, 0), name="running totals, bias and shared input")
    extras = (draw.normal(0, dtype=torch.bfloat16) for _ in range(2))
    tensors = (*draw.operands(_E5M2, (9, 75, 10), False, True, 2), _groups(2, 5), *routing(), *extras)
    yield Sample((*tensors, False, True, 6, 1, 0.0, 0, 1), name="sizes, trans_b and unused rows")
