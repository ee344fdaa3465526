"""Layout names, which spell a tensor's axes. H is heads times head size; a packed T counts as S with B = 1."""

from __future__ import annotations

from torch import Tensor

from opreg_core import ArgumentError

PACKED = ("TND", "NTD")


def bnsd_sizes(name: str, tensor: Tensor, layout: str, heads: int) -> tuple[int, int, int, int]:
    """A tensor's `(B, N, S, D)`, after checking its rank and that it has `heads` heads."""
    shape = tensor.shape
    if len(shape) != len(layout):
        raise ArgumentError(name, f"be {len(layout)}-D in layout {layout}", f"shape {list(shape)}")
    batch = shape[layout.index("B")] if "B" in layout else 1
    rows = shape[layout.index("S" if "S" in layout else "T")]
    if "H" in layout:
        if shape[-1] % heads:
            raise ArgumentError(name, f"have a last size that {heads} heads divide", f"shape {list(shape)}")
        return batch, heads, rows, shape[-1] // heads
    if shape[layout.index("N")] != heads:
        raise ArgumentError(name, f"have {heads} heads in layout {layout}", f"shape {list(shape)}")
    return batch, heads, rows, shape[-1]


def layout_shape(layout: str, batch: int, heads: int, rows: int, width: int) -> list[int]:
    """The inverse of `bnsd_sizes`."""
    sizes = {"B": batch, "N": heads, "S": rows, "T": rows, "D": width}
    return [heads * width if axis == "H" else sizes[axis] for axis in layout]


def as_bnsd(tensor: Tensor, layout: str, heads: int) -> Tensor:
    """A writable view `[B, N, S, D]`. To fill a result, allocate its `layout_shape` and write through this."""
    return _viewed(tensor, layout, heads, "BNSD")


def as_bsnd(tensor: Tensor, layout: str, heads: int) -> Tensor:
    """A writable view `[B, S, N, D]`."""
    return _viewed(tensor, layout, heads, "BSND")


def _viewed(tensor: Tensor, layout: str, heads: int, order: str) -> Tensor:
    axes = layout.replace("T", "S").replace("H", "ND")
    if "H" in layout:
        tensor = tensor.view(*tensor.shape[:-1], heads, tensor.shape[-1] // heads)
    if "B" not in axes:
        tensor, axes = tensor.unsqueeze(0), f"B{axes}"
    return tensor if axes == order else tensor.permute([axes.index(axis) for axis in order])
