"""How every matmul reads an operand: its transpose flag and its NZ flag."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_ascend.formats import is_nz
from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect_choice, expect_device, expect_dtype, expect_rank
from opreg_core.maths import nz as nz_layout

# A traced backward cannot see a format tag, so it asks an op. A cached graph may hold that op, which is
# therefore defined here, with the metas.
_library = torch.library.Library("opreg_catlass", "FRAGMENT")
_library.define("is_nz(Tensor matrix) -> Tensor")
_library.impl("is_nz", lambda x: torch.full((), is_nz(x), device=x.device), "CompositeExplicitAutograd")
torch.library.register_fake("opreg_catlass::is_nz", lambda x: x.new_empty((), dtype=torch.bool), lib=_library)


def fills_strips(matrix: Tensor) -> bool:
    """Whether the NZ layout of the last two dimensions needs no padding."""
    return matrix.shape[-2] % nz_layout.ROW_MULTIPLE == 0 and matrix.shape[-1] % _strip(matrix) == 0


def matrix_size(name: str, matrix: Tensor, trans: bool, nz: bool = False) -> tuple[int, int]:
    """The rows and columns that an operand's last two dimensions stand for."""
    shape = matrix.shape
    rows, columns = shape[-2], shape[-1]
    if nz and not fills_strips(matrix):
        expected = f"have a multiple of 16 rows and of {_strip(matrix)} columns in the NZ layout"
        raise ArgumentError(name, expected, f"shape {list(matrix.shape)}")
    return (columns, rows) if trans else (rows, columns)


def product_size(
    mat1: Tensor, mat2: Tensor, trans_a: bool, trans_b: bool, nz_a: bool = False, nz_b: bool = False
) -> tuple[int, int, int]:
    """M, K and N, for operands whose ranks have been checked."""
    rows, depth = matrix_size("mat1", mat1, trans_a, nz_a)
    other_depth, columns = matrix_size("mat2", mat2, trans_b, nz_b)
    if depth != other_depth:
        expected = f"have K = {depth} like mat1, as {'(N, K)' if trans_b else '(K, N)'}"
        raise ArgumentError("mat2", expected, f"shape {list(mat2.shape)}")
    if not (mat1.is_cpu and mat2.is_cpu):
        expect_device(mat1.device, mat2=mat2)
    return rows, depth, columns


def expect_matrices(mat1: Tensor, mat2: Tensor) -> None:
    expect_rank("mat1", mat1, 2)
    expect_rank("mat2", mat2, 2)


def expect_floats(mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype) -> None:
    expect_dtype("mat1", mat1, *FLOATS)
    expect_dtype("mat2", mat2, mat1.dtype)
    expect_choice("outDType", out_dtype, FLOATS)


def logical(matrix: Tensor, trans: bool, nz: bool = False) -> Tensor:
    """The matrix, or batch of them, that a checked operand stands for."""
    if nz:
        matrix = _decoded(matrix)
    return matrix.mT if trans else matrix


def logical_pair(
    mat1: Tensor, mat2: Tensor, trans_a: bool, trans_b: bool, nz_a: bool = False, nz_b: bool = False
) -> tuple[Tensor, Tensor]:
    return logical(mat1, trans_a, nz_a), logical(mat2, trans_b, nz_b)


def by_nz_flag(operand: Tensor, matrix: Tensor, *, encode: bool = False) -> Tensor:
    """Decode a flagged operand, or encode its gradient, unless its tag says that its values are the matrix."""
    convert = _encoded if encode else _decoded
    if operand.device.type != "npu":
        return convert(matrix)
    # Without a tag, the forward call would have refused a shape that needs padding.
    if not fills_strips(matrix):
        return matrix
    return matrix.where(torch.ops.opreg_catlass.is_nz(operand.detach()), convert(matrix))


def expect_unset(**flags: bool) -> None:
    """For flags that the vendor leaves undefined and that have no natural meaning either."""
    for name, flag in flags.items():
        if flag:
            raise ArgumentError(name, "be False, as the op defines no such layout", flag)


def _decoded(stored: Tensor) -> Tensor:
    width = _strip(stored)
    if not _is_symbolic(stored):
        return nz_layout.decode(stored, width)
    row, column = _positions(stored)
    flat = (column // width * stored.shape[-2] + row) * width + column % width
    return stored[..., flat // stored.shape[-1], flat % stored.shape[-1]]


def _encoded(matrix: Tensor) -> Tensor:
    width = _strip(matrix)
    if not _is_symbolic(matrix):
        return nz_layout.encode(matrix, width)
    row, column = _positions(matrix)
    line = (row * matrix.shape[-1] + column) // width
    return matrix[..., line % matrix.shape[-2], line // matrix.shape[-2] * width + column % width]


def _is_symbolic(matrix: Tensor) -> bool:
    """Tracing a reshape into strips spends seconds on symbolic sizes, so indexing takes its place."""
    return any(isinstance(size, torch.SymInt) for size in matrix.shape)


def _positions(matrix: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.arange(size, device=matrix.device) for size in matrix.shape[-2:])
    return rows.unsqueeze(1), columns


def _strip(matrix: Tensor) -> int:
    return nz_layout.strip_width(matrix.dtype)
