"""MX matmuls, and the int8 ones with float32 scales, against a float32 `torch.mm` at 1024 x 1024 x 1024."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Figure, time_ratio

import opreg_catlass as catlass
from opreg_catlass.mx.samples import MxDraws

SIZE = 1024
CUBE = (SIZE, SIZE, SIZE)
GROUPS = 4
Calls = Iterator[tuple[str, Callable[[], object]]]


def mx_calls(draw: MxDraws) -> Calls:
    kinds = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
    if hasattr(torch, "float4_e2m1fn_x2"):
        kinds["fp4"] = torch.float4_e2m1fn_x2
    sizes = torch.full((GROUPS,), SIZE // GROUPS)
    for kind, dtype in kinds.items():
        op = catlass.ascend950_fp4_mx_matmul_aswt if kind == "fp4" else catlass.ascend950_fp8_mx_matmul_aswt
        for layout, flags in (("K last", (False, True)), ("K first", (True, False))):
            yield f"{kind}, {layout}", partial(op, *draw.operands(dtype, CUBE, *flags), *flags)
        mat1, mat2, *scales = draw.operands(dtype, CUBE, False, False, GROUPS)
        op = catlass.ascend950_mx_grouped_matmul_slice_m
        yield f"{kind}, {GROUPS} groups", partial(op, mat1, mat2, sizes, *scales)

    dense = mat1, _, scale_a, scale_b = draw.operands(torch.float8_e4m3fn, CUBE, False, True)
    grouped = draw.operands(torch.float8_e4m3fn, CUBE, False, True, GROUPS)
    packed = draw.integers(GROUPS, SIZE * SIZE // 2)
    yield "batch of one", partial(catlass.ascend950_fp8_mx_batch_matmul, *(part[None] for part in dense))
    yield "a8w4", partial(catlass.ascend950_a8w4_mx_matmul, mat1, packed[0], scale_a, scale_b)
    op = catlass.ascend950_a8w4_grouped_mx_matmul
    yield f"a8w4, {GROUPS} groups", partial(op, mat1, packed, sizes, *grouped[2:])
    op = catlass.ascend950_fp8_mx_grouped_matmul_slice_m_swiglu_mx_quant
    yield f"SwiGLU, {GROUPS} groups", partial(op, *grouped, sizes)
    routing = (draw.uniform(SIZE, low=0, high=1), torch.arange(SIZE) // 2)
    extras = (draw.normal(rows, SIZE, dtype=torch.bfloat16) for rows in (GROUPS, SIZE // 2))
    op = partial(catlass.ascend950_fp8_mx_grouped_matmul_finalize_routing, trans_b=True)
    yield f"routing, {GROUPS} groups", partial(op, *grouped, sizes.cumsum(0), *routing, *extras, SIZE // 2)

    halves = (draw.normal(SIZE, SIZE), draw.normal(32, SIZE).T, draw.normal(SIZE, 32).T)
    yield (
        "SVDQuant",
        partial(catlass.ascend950_svd_quant_matmul, *halves, packed[0], scale_b, draw.normal(SIZE)),
    )
    op = catlass.ascend950_dual_level_quant_mx_batch_matmul
    yield "dual-level quantisation", partial(op, *draw.normal(2, 1, SIZE, SIZE))


def int8_calls(draw: MxDraws) -> Calls:
    operands, blocks = draw.integers(2, SIZE, SIZE), SIZE // 128
    scales = (draw.uniform(rows, blocks, low=0, high=0.01) for rows in (SIZE, blocks))
    yield "per block", partial(catlass.ascend950_quant_matmul_per_group_per_block_tla, *operands, *scales)
    vectors = draw.uniform(3, SIZE, low=0, high=0.01)
    yield "per token and channel", partial(catlass.ascend950_matmul_full_dequant, *operands, *vectors)


def measure() -> Iterator[Figure]:
    draw = MxDraws()
    peer = partial(torch.mm, *draw.normal(2, SIZE, SIZE, dtype=torch.float32))
    for family, calls, at_most in (("MX", mx_calls(draw), 3), ("int8", int8_calls(draw), 2)):
        for name, call in calls:
            yield time_ratio(f"{family} matmul, 1024³: {name}", call, peer, at_most=at_most, rounds=9)
