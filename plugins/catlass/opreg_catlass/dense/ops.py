"""Floating-point matmuls: plain, with an activation or an addend, and batched."""

from __future__ import annotations

from typing import Any

from opreg_catlass.declaring import FMT, USE_NZ, CatlassFamily
from opreg_catlass.limits import FLOAT16_OUT, NO_FORMAT, NO_USE_NZ, depth_at_most
from opreg_core import Factory, Limit
from opreg_core.dtypes import dtype_name

family = CatlassFamily("dense")

_MATRICES = ("mat1", "mat2")
_OPERANDS = (
    "mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of "
    "float16, bfloat16 and float32. The last two flags say that an operand's memory is in the NZ layout. "
    "The result is (M, N), accumulated in float32 and rounded once to outDType."
)


def _plain(
    name: str, how: str, *limits: Limit, out: str = "", flags: str = FMT, activation: str | None = None
) -> None:
    out = out or ("float32" if name.startswith("ascend950") else "float16")
    family.add(
        name,
        f"Tensor mat1, Tensor mat2, ScalarType outDType={out}, {flags}",
        doc=f"Multiply two matrices{how}.\n\n{_OPERANDS}",
        kernel=Factory("activated", activation) if activation else "matmul",
        meta="matmul_meta",
        samples="plain",
        limits=limits,
        backward=Factory(".gradients:activated", activation) if activation else ".gradients:matmul",
        saves=_MATRICES,
    )


def _batched(name: str, out: str, flags: str) -> None:
    family.add(
        name,
        f"Tensor mat1, Tensor mat2, ScalarType outDType={out}, {flags}",
        doc="Multiply two batches of matrices.\n\n"
        "mat1 is (L, M, K) and mat2 is (L, K, N), in one float dtype; the flags act on the last two "
        "dimensions, and a matrix is a batch of one. The result is (L, M, N), but (M, N) if L is 1.",
        kernel="batched",
        backward=".gradients:matmul",
        saves=_MATRICES,
    )


def _tiles(call: Any) -> Any:
    rows, columns = call.mat1.shape[int(call.transA)], call.mat2.shape[1 - call.transB]
    return -(-rows // 128) * -(-columns // 256)


def _tiles_at_most(cores: int, **where: Any) -> Limit:
    text = f"ceil(M / 128) * ceil(N / 256) is at most {cores}, the chip's cube cores"
    return Limit(text, lambda call: _tiles(call) <= cores, inferred=True, **where)


_WITH_24_CORES = ("Ascend910B1*", "Ascend910B2*", "Ascend910_938*", "Ascend910_939*")
_ONE_TILE_PER_CORE = (_tiles_at_most(24, on=_WITH_24_CORES), _tiles_at_most(20, unless_on=_WITH_24_CORES))


def _fits_buffer(float16_depth: int) -> tuple[Limit, ...]:
    """The bound on K is known for float16. The buffer behind it holds so many bytes of any dtype."""
    return (
        depth_at_most(float16_depth, "float16"),
        depth_at_most(float16_depth, "bfloat16", inferred=True),
        depth_at_most(float16_depth // 2, "float32", inferred=True),
    )


_plain("basic_matmul", "")
_plain("basic_matmul_tla", " (on Ascend: with TLA layouts)")
_plain("basic_matmul_preload_zN", " (on Ascend: preloading the next tile)")
_plain("optimized_matmul", " (on Ascend: padding and preloading as needed)")
_plain("optimized_matmul_tla", " (on Ascend: padding and preloading, with TLA layouts)")
_plain("padding_matmul", " (on Ascend: padding the operands first)", NO_FORMAT)
_plain("matmul_full_loadA", " (on Ascend: keeping mat1's tile on the chip)", *_fits_buffer(1024))
_plain("small_matmul", " (on Ascend: one tile per core)", *_fits_buffer(256), *_ONE_TILE_PER_CORE)
_plain("single_core_splitk_matmul", " (on Ascend: splitting K within each core)")
_plain("streamk_matmul", " (on Ascend: with stream-K scheduling)")
_plain("splitk_matmul", " (on Ascend: splitting K over cores)", FLOAT16_OUT, flags=USE_NZ)
_plain("padding_splitk_matmul", " (on Ascend: padded, split K)", FLOAT16_OUT, NO_USE_NZ, flags=USE_NZ)
_plain("matmul_relu", " and apply ReLU", activation="relu")
_plain("matmul_silu", " and apply SiLU", FLOAT16_OUT, activation="silu")
_plain("matmul_gelu", " and apply GELU in its tanh form", FLOAT16_OUT, activation="gelu")
_plain("ascend950_basic_matmul", "")
_plain("ascend950_basic_matmul_gemv", " (on Ascend: tuned for M = 1)")
_plain("ascend950_streamk_matmul", " (on Ascend: with stream-K scheduling)")
_plain("ascend950_multi_core_splitk_matmul", " (on Ascend: splitting K over cores)")
_plain("ascend950_tail_multi_core_splitk_matmul", " (on Ascend: splitting K for the last tiles)")
_plain("ascend950_matmul_fixpipe_opti", " (on Ascend: with a faster write-back)")
_plain(
    "ascend950_matmul_full_loadA",
    " (on Ascend: keeping mat1's tile on the chip)",
    depth_at_most(512, "float16"),
    depth_at_most(512, "bfloat16", inferred=True),
    depth_at_most(256, "float32"),
    out="float16",
)
family.add(
    "matmul_add",
    f"Tensor mat1, Tensor mat2, Tensor x, ScalarType outDType=float16, {FMT}",
    doc=f"Add a product to x in place, and return x.\n\n{_OPERANDS} x has that shape and dtype.",
    kernel="add",
    writes=("x",),
    returns=("x",),
)
family.add(
    "matmul_bias",
    f"Tensor mat1, Tensor mat2, Tensor bias, ScalarType outDType=float16, {FMT}",
    doc=f"Multiply two matrices and add bias, which is (N,), to every row.\n\n{_OPERANDS}",
    kernel="biased",
    limits=[Limit("bias has outDType", lambda call: dtype_name(call.bias) == dtype_name(call.outDType))],
    backward=".gradients:biased",
    saves=_MATRICES,
)
_batched("batched_matmul", "float16", USE_NZ)
_batched("ascend950_batched_matmul", "float32", FMT)
family.add(
    "strided_batched_matmul_tla",
    f"Tensor mat1, Tensor mat2, ScalarType outDType=float16, {FMT}, "
    "bool batchTransA=False, bool batchTransB=False",
    doc="Multiply two batches of matrices whose batch may be the second dimension.\n\n"
    "mat1 is (L, M, K) and mat2 is (L, K, N), in one float dtype. batchTransA and batchTransB put an "
    "operand's batch second; transA and transB swap its other two dimensions. The result is always "
    "(L, M, N).",
    kernel="strided_batched",
    limits=[NO_FORMAT],
    backward=".gradients:matmul",
    saves=_MATRICES,
)
