"""Rotary embeddings from tables, or from positions."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_core import ArgumentError, Call
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_choice,
    expect_device,
    expect_rank,
    expect_shape,
    expect_writable,
)
from opreg_core.maths.indices import extremes
from opreg_core.maths.rotary import rotated, rotated_evens_first, turned
from opreg_npu.tensors import expect_broadcast, expect_floats, expect_multiple, rounded

_MODES = ("half", "interleave")


def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str, rotate: Tensor | None) -> Tensor:
    cos, sin = _rounded_tables(input, r1, r2, rotary_mode)
    if rotate is None:
        return rounded(rotated(input, cos, sin, rotary_mode), input.dtype)
    expect("rotate", rotate, (input.shape[-1],) * 2, *FLOATS)
    x = input.float()
    return rounded(x * cos + (x @ rotate.float()) * sin, input.dtype)


def npu_rotary_mul_backward(
    grad: Tensor, input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str
) -> tuple[Tensor, Tensor, Tensor]:
    cos, sin = _rounded_tables(input, r1, r2, rotary_mode)
    expect("grad", grad, input.shape, *FLOATS)
    grad, dtype = grad.to(input.dtype).float(), input.dtype
    return (
        rounded(grad * cos - turned(grad * sin, rotary_mode), dtype),
        rounded((grad * input).sum_to_size(r1.shape), dtype),
        rounded((grad * turned(input, rotary_mode)).sum_to_size(r2.shape), dtype),
    )


def rotary_mul_gradients(call: Call, grad: Tensor) -> dict[str, Tensor]:
    x, r1, r2 = call.input, call.r1, call.r2
    if call.rotate is None:
        dx, dr1, dr2 = torch.ops.npu.npu_rotary_mul_backward(grad, x, r1, r2, call.rotary_mode)
    else:
        # The vendor's backward op knows nothing of the matrix.
        cos, sin = _rounded_tables(x, r1, r2, call.rotary_mode)
        grad, matrix = grad.float(), call.rotate.float()
        dx = grad * cos + (grad * sin) @ matrix.T
        dr1, dr2 = (grad * x).sum_to_size(r1.shape), (grad * (x.float() @ matrix)).sum_to_size(r2.shape)
    return {"input": dx, "r1": dr1, "r2": dr2}


def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    expect_rank("x", x, 4)
    _check_tables("x", x, 2, cos, sin)
    return rounded(rotated_evens_first(x, cos, sin), x.dtype)


def npu_apply_rotary_pos_emb_meta(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str, rotary_mode: str
) -> tuple[Tensor, Tensor]:
    expect_choice("rotary_mode", rotary_mode, (*_MODES, "quarter"))
    dims = layout if layout in ("SBND", "BNSD", "TND") else "BSND"
    for name, x in (("query", query), ("key", key)):
        expect_shape(name, x, dims)
        _check_tables(name, x, 4 if rotary_mode == "quarter" else 2, cos, sin)
    for name, table in (("cos", cos), ("sin", sin)):
        expect_shape(name, table, [1 if dim == "N" else dim for dim in dims])
    expect_device(query.device, key=key, cos=cos, sin=sin)
    expect_writable(query=query, key=key)
    return query, key


def npu_apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str, rotary_mode: str
) -> tuple[Tensor, Tensor]:
    npu_apply_rotary_pos_emb_meta(query, key, cos, sin, layout, rotary_mode)
    # Both are read before either is written, since they may be one tensor.
    new_query, new_key = rotated(query, cos, sin, rotary_mode), rotated(key, cos, sin, rotary_mode)
    return query.copy_(new_query), key.copy_(new_key)


def npu_mrope_meta(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    *,
    mrope_section: Sequence[int] | None,
    rotary_mode: str | None,
    cache_mode: str | None,
) -> tuple[Tensor, Tensor]:
    for name, mode, plain in (("rotary_mode", rotary_mode, "half"), ("cache_mode", cache_mode, "default")):
        if mode not in (None, plain, "interleave"):
            raise ArgumentError(name, "be known", f"{mode!r}: {name} only support {plain} or interleave")
    expect("query", query, ("T", "heads * head_size"), *FLOATS)
    expect("key", key, (query.shape[0], "heads * head_size"), *FLOATS)
    expect("cos_sin_cache", cos_sin_cache, ("positions", "R"), *FLOATS)
    expect_multiple("cos_sin_cache", cos_sin_cache, 2)
    width = cos_sin_cache.shape[1]
    if head_size < 1 or head_size < width:
        raise ArgumentError(
            "head_size", f"be positive, and at least the width of cos_sin_cache ({width})", head_size
        )
    expect_multiple("query", query, head_size)
    expect_multiple("key", key, head_size)
    if mrope_section and any(mrope_section):
        counts = (3,) if cache_mode == "interleave" else (3, 4)
        if len(mrope_section) not in counts or min(mrope_section) < 0 or 2 * sum(mrope_section) != width:
            expected = f"hold {' or '.join(map(str, counts))} sizes that sum to {width // 2}"
            raise ArgumentError("mrope_section", expected, list(mrope_section))
        expect("positions", positions, (len(mrope_section), query.shape[0]), *INDICES)
    else:
        expect("positions", positions, (query.shape[0],), *INDICES)
    expect_device(query.device, positions=positions, key=key, cos_sin_cache=cos_sin_cache)
    return torch.empty_like(query), torch.empty_like(key)


def npu_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    *,
    mrope_section: Sequence[int] | None,
    rotary_mode: str | None,
    cache_mode: str | None,
) -> tuple[Tensor, Tensor]:
    results = npu_mrope_meta(
        positions,
        query,
        key,
        cos_sin_cache,
        head_size,
        mrope_section=mrope_section,
        rotary_mode=rotary_mode,
        cache_mode=cache_mode,
    )
    rows, width = cos_sin_cache.shape
    for position in extremes(positions.flatten()) if positions.numel() else ():
        if not 0 <= position < rows:
            raise ArgumentError("positions", f"be rows of cos_sin_cache, in [0, {rows})", position)
    angles = cos_sin_cache[positions]
    if mrope_section and any(mrope_section):
        axes = torch.tensor(_axes(mrope_section, cache_mode) * 2, device=query.device)
        angles = angles.gather(0, axes.expand(1, *angles.shape[1:]))[0]
    mode = rotary_mode or "half"
    cos, sin = (
        torch.cat([half, half], -1) if mode == "half" else half.repeat_interleave(2, -1)
        for half in angles[:, None].chunk(2, -1)
    )
    for x, result in zip((query, key), results, strict=True):
        turning = result.copy_(x).unflatten(1, (x.shape[1] // head_size, head_size))[..., :width]
        turning.copy_(rotated(turning, cos, sin, mode))
    return results


def _axes(sections: Sequence[int], cache_mode: str | None) -> list[int]:
    """For each pair of channels, the row of the positions that it follows."""
    if cache_mode == "interleave":
        return [pair % 3 if pair < 3 * sections[1] else 0 for pair in range(sum(sections))]
    return [axis for axis, size in enumerate(sections) for _ in range(size)]


def _check_tables(name: str, x: Tensor, multiple: int, cos: Tensor, sin: Tensor) -> None:
    expect_floats(**{name: x}, cos=cos, sin=sin)
    expect_multiple(name, x, multiple)
    for table_name, table in (("cos", cos), ("sin", sin)):
        expect_shape(table_name, table, [*["*"] * (x.dim() - 1), x.shape[-1]])
    expect_broadcast(x.shape, cos=cos, sin=sin)


def _rounded_tables(input: Tensor, r1: Tensor, r2: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    if mode not in _MODES:
        vendors = f"The rotary_mode of npu_rotary_mul should be half or interleave, but got {mode}"
        raise ArgumentError("rotary_mode", "be known", f"{mode!r}: {vendors}")
    expect_floats(input=input, r1=r1, r2=r2)
    expect_multiple("input", input, 2)
    expect_broadcast(input.shape, r1=r1, r2=r2)
    return r1.to(input.dtype), r2.to(input.dtype)
