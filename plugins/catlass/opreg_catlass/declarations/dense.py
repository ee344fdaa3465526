"""Floating-point matmuls: plain, with an activation or an addend, and batched."""

from __future__ import annotations

from typing import Any

from opreg_catlass.declarations.limits import FLOAT16_OUT, NO_FORMAT, NO_USE_NZ, depth_at_most
from opreg_catlass.rows import FMT, USE_NZ, Row
from opreg_core import Factory, Limit
from opreg_core.dtypes import dtype_name

_KERNELS = "opreg_catlass.kernels.dense"
_SAMPLES = "opreg_catlass.samples.dense"
_GRADIENTS = "opreg_catlass.kernels.gradients"

_OPERANDS = (
    "mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. They share one of "
    "float16, bfloat16 and float32. The last two flags say that an operand's memory is in the NZ layout. "
    "The result is (M, N), accumulated in float32 and rounded once to outDType."
)


def _plain(
    name: str, how: str, *limits: Limit, out: str = "", flags: str = FMT, activation: str | None = None
) -> Row:
    arch = 3510 if name.startswith("ascend950") else 2201
    out = out or ("float32" if arch == 3510 else "float16")
    return Row(
        name,
        f"Tensor mat1, Tensor mat2, ScalarType outDType=torch.{out}, {flags}",
        doc=f"Multiply two matrices{how}.\n\n{_OPERANDS}",
        arch=arch,
        kernel=Factory(f"{_KERNELS}:activated", activation) if activation else f"{_KERNELS}:matmul",
        meta=f"{_KERNELS}:matmul_meta",
        samples=f"{_SAMPLES}:plain",
        limits=limits,
        backward=Factory(f"{_GRADIENTS}:activated", activation) if activation else f"{_GRADIENTS}:matmul",
    )


def _batched(name: str, arch: int, out: str, flags: str) -> Row:
    return Row(
        name,
        f"Tensor mat1, Tensor mat2, ScalarType outDType=torch.{out}, {flags}",
        doc="Multiply two batches of matrices.\n\n"
        "mat1 is (L, M, K) and mat2 is (L, K, N), in one float dtype; the flags act on the last two "
        "dimensions, and a matrix is a batch of one. The result is (L, M, N), but (M, N) if L is 1.",
        arch=arch,
        kernel=f"{_KERNELS}:batched",
        meta=f"{_KERNELS}:batched_meta",
        samples=f"{_SAMPLES}:batched",
        backward=f"{_GRADIENTS}:matmul",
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


ROWS = (
    _plain("basic_matmul", ""),
    _plain("basic_matmul_tla", " (on Ascend: with TLA layouts)"),
    _plain("basic_matmul_preload_zN", " (on Ascend: preloading the next tile)"),
    _plain("optimized_matmul", " (on Ascend: padding and preloading as needed)"),
    _plain("optimized_matmul_tla", " (on Ascend: padding and preloading, with TLA layouts)"),
    _plain("padding_matmul", " (on Ascend: padding the operands first)", NO_FORMAT),
    _plain("matmul_full_loadA", " (on Ascend: keeping mat1's tile on the chip)", *_fits_buffer(1024)),
    _plain("small_matmul", " (on Ascend: one tile per core)", *_fits_buffer(256), *_ONE_TILE_PER_CORE),
    _plain("single_core_splitk_matmul", " (on Ascend: splitting K within each core)"),
    _plain("streamk_matmul", " (on Ascend: with stream-K scheduling)"),
    _plain("splitk_matmul", " (on Ascend: splitting K over cores)", FLOAT16_OUT, flags=USE_NZ),
    _plain("padding_splitk_matmul", " (on Ascend: padded, split K)", FLOAT16_OUT, NO_USE_NZ, flags=USE_NZ),
    _plain("matmul_relu", " and apply ReLU", activation="relu"),
    _plain("matmul_silu", " and apply SiLU", FLOAT16_OUT, activation="silu"),
    _plain("matmul_gelu", " and apply GELU in its tanh form", FLOAT16_OUT, activation="gelu"),
    _plain("ascend950_basic_matmul", ""),
    _plain("ascend950_basic_matmul_gemv", " (on Ascend: tuned for M = 1)"),
    _plain("ascend950_streamk_matmul", " (on Ascend: with stream-K scheduling)"),
    _plain("ascend950_multi_core_splitk_matmul", " (on Ascend: splitting K over cores)"),
    _plain("ascend950_tail_multi_core_splitk_matmul", " (on Ascend: splitting K for the last tiles)"),
    _plain("ascend950_matmul_fixpipe_opti", " (on Ascend: with a faster write-back)"),
    _plain(
        "ascend950_matmul_full_loadA",
        " (on Ascend: keeping mat1's tile on the chip)",
        depth_at_most(512, "float16"),
        depth_at_most(512, "bfloat16", inferred=True),
        depth_at_most(256, "float32"),
        out="float16",
    ),
    Row(
        "matmul_add",
        f"Tensor mat1, Tensor mat2, Tensor x, ScalarType outDType=torch.float16, {FMT}",
        doc=f"Add a product to x in place, and return x.\n\n{_OPERANDS} x has that shape and dtype.",
        arch=2201,
        kernel=f"{_KERNELS}:add",
        meta=f"{_KERNELS}:add_meta",
        samples=f"{_SAMPLES}:add",
        overwrites="x",
    ),
    Row(
        "matmul_bias",
        f"Tensor mat1, Tensor mat2, Tensor bias, ScalarType outDType=torch.float16, {FMT}",
        doc=f"Multiply two matrices and add bias, which is (N,), to every row.\n\n{_OPERANDS}",
        arch=2201,
        kernel=f"{_KERNELS}:biased",
        meta=f"{_KERNELS}:biased_meta",
        samples=f"{_SAMPLES}:biased",
        limits=[Limit("bias has outDType", lambda call: dtype_name(call.bias) == dtype_name(call.outDType))],
        backward=f"{_GRADIENTS}:biased",
    ),
    _batched("batched_matmul", 2201, "float16", USE_NZ),
    _batched("ascend950_batched_matmul", 3510, "float32", FMT),
    Row(
        "strided_batched_matmul_tla",
        f"Tensor mat1, Tensor mat2, ScalarType outDType=torch.float16, {FMT}, "
        "bool batchTransA=False, bool batchTransB=False",
        doc="Multiply two batches of matrices whose batch may be the second dimension.\n\n"
        "mat1 is (L, M, K) and mat2 is (L, K, N), in one float dtype. batchTransA and batchTransB put an "
        "operand's batch second; transA and transB swap its other two dimensions. The result is always "
        "(L, M, N).",
        arch=2201,
        kernel=f"{_KERNELS}:strided_batched",
        meta=f"{_KERNELS}:strided_batched_meta",
        samples=f"{_SAMPLES}:strided_batched",
        limits=[NO_FORMAT],
        backward=f"{_GRADIENTS}:matmul",
    ),
)
