"""The BLAS-style ops."""

from __future__ import annotations

from typing import Any

from opreg_catlass.declaring import FMT, CatlassFamily
from opreg_catlass.limits import NO_FORMAT
from opreg_core import Limit
from opreg_core.authoring.limits import typed

family = CatlassFamily("blas")

_GEMM_REST = f"ScalarType outDType=float32, float alpha=1.0, float beta=0.0, {FMT}"
_SIDED = "Tensor mat1, Tensor mat2, ScalarType out_dtype=float32, int side=0, int uplo=0"
_NO_BETA = Limit(
    "beta is 0, as it multiplies uninitialised memory", lambda call: call.beta == 0, inferred=True
)
_BETA = "There is no addend, so beta is ignored."


def _blas(name: str, kernel: str, parameters: str, doc: str, *limits: Limit, **rest: Any) -> None:
    family.add(name, parameters, kernel=kernel, doc=doc, limits=limits, **rest)


def _gemv(name: str, cores: str) -> None:
    _blas(
        name,
        "gemv",
        f"Tensor matA, Tensor vecX, {_GEMM_REST}",
        f"Compute alpha * (matA @ vecX) (on Ascend: on the {cores} cores).\n\n"
        f"matA is (M, K), vecX is (K,) and the result is (M,). {_BETA}",
        typed("matA", "float32"),
        typed("outDType", "float32"),
        _NO_BETA,
        wrapper="gemv_wrapper",
    )


def _is_symmetric(call: Any) -> Any:
    matrix = call.mat2 if call.side else call.mat1
    return matrix.equal(matrix.t())


def _is_triangular(call: Any) -> bool:
    matrix = call.mat2 if call.side else call.mat1
    return not (matrix.tril(-1) if call.uplo else matrix.triu(1)).any()


_blas(
    "gemm",
    "gemm",
    f"Tensor mat1, Tensor mat2, {_GEMM_REST}",
    "Compute alpha * (mat1 @ mat2).\n\n"
    f"mat1 is (M, K), or (K, M) with transA; mat2 is (K, N), or (N, K) with transB. {_BETA}",
    typed("mat1", "float32", inferred=True),
    NO_FORMAT,
    _NO_BETA,
    Limit(
        "each operand's last size is a multiple of 128, or the kernel overwrites it",
        lambda call: call.mat1.shape[-1] % 128 == call.mat2.shape[-1] % 128 == 0,
        inferred=True,
    ),
)
_gemv("gemv_aiv", "vector")
_gemv("gemv_aic", "cube")
_blas(
    "symm",
    "symm",
    f"{_SIDED}, float alpha=1.0",
    "Compute mat1 @ mat2 in float32, where mat1 (side 0) or mat2 (side 1) is symmetric.\n\n"
    "Unlike in BLAS, that operand is given in full; uplo (0 lower, 1 upper) only guides Ascend's reads. "
    "alpha must be 1.",
    Limit("the symmetric operand is given in full", _is_symmetric, inferred=True),
)
_blas(
    "trmm",
    "trmm",
    f"{_SIDED}, int trans=0, int diag=0, float alpha=1.0",
    "Compute alpha * (mat1 @ mat2) in float32, where mat1 (side 0) or mat2 (side 1) is triangular.\n\n"
    "uplo (0 lower, 1 upper) describes that operand as stored, and trans=1 transposes it. Unlike in "
    "BLAS, its other triangle is not masked and must hold zeros. diag must be 0.",
    Limit("the triangular operand's other triangle holds zeros", _is_triangular, inferred=True),
)
_blas(
    "planar_complex_matmul",
    "planar",
    "Tensor a_real, Tensor a_imag, Tensor b_real, Tensor b_imag",
    "Multiply two complex matrices that are given as float16 planes, (M, K) and (K, N).\n\n"
    "Returns the real and the imaginary plane, float32 (M, N). The raw op takes B's planes as (N, K).",
    results="(Tensor, Tensor)",
    wrapper="planar_wrapper",
)
_blas(
    "matrix_inverse",
    "inverse",
    "Tensor A",
    "Invert a square float32 matrix, by LU with partial pivoting. A singular one raises.",
    on_npu="inverse_on_npu",
    reads_storage=False,
)
