from itertools import product as combinations

import pytest
import torch
from catlass_matmul_reference import assert_rounded_once, normal, product, raises_for, stored, strided
from catlass_seeding import seeded  # noqa: F401

import opreg_catlass as catlass


@pytest.mark.parametrize(("trans_a", "trans_b"), list(combinations([False, True], repeat=2)))
def test_gemm_scales_by_alpha_and_ignores_beta(trans_a, trans_b):
    a, b = normal(5, 9), normal(9, 7)
    got = catlass.gemm(
        stored(a, trans_a), stored(b, trans_b), alpha=-1.5, beta=3.0, transA=trans_a, transB=trans_b
    )
    assert_rounded_once(got, -1.5 * product(a, b), torch.float32)


@pytest.mark.parametrize("name", ["gemv_aiv", "gemv_aic"])
def test_gemv(name):
    a, x = normal(5, 9), normal(9)
    got = getattr(catlass, name)(strided(a), vecX=strided(x), outDType="Float", alpha=0.5, beta=2.0)
    assert_rounded_once(got, 0.5 * product(a, x[:, None])[:, 0], torch.float32)


@pytest.mark.parametrize(("side", "uplo"), list(combinations([0, 1], repeat=2)))
def test_symm_and_trmm(side, uplo):
    square, other = normal(6, 6), normal(4, 6) if side else normal(6, 4)

    def in_order(special):
        return (other, special) if side else (special, other)

    operands = in_order(square + square.T)
    assert_rounded_once(
        catlass.symm(*operands, "torch.Float32", side, uplo), product(*operands), torch.float32
    )
    triangle = square.triu() if uplo else square.tril()
    for trans in (0, 1):
        got = catlass.trmm(*in_order(triangle), side=side, uplo=uplo, trans=trans, alpha=0.5)
        assert_rounded_once(got, 0.5 * product(*in_order(triangle.T if trans else triangle)), torch.float32)


def test_planar_complex():
    a, b = normal(2, 5, 9, dtype=torch.float16), normal(2, 9, 7, dtype=torch.float16)
    expected = torch.complex(*a.double()) @ torch.complex(*b.double())
    for real, imag in (
        catlass.planar_complex_matmul(*a, *b),
        torch.ops.catlass.planar_complex_matmul(*a, *b.mT),
    ):
        assert_rounded_once(real, expected.real, torch.float32)
        assert_rounded_once(imag, expected.imag, torch.float32)


def test_inverse_pivots_and_leaves_its_input():
    matrix = (normal(6, 6) / 8 + torch.eye(6).flip(0)).fill_diagonal_(0).T
    before = matrix.clone()
    inverse = catlass.matrix_inverse(A=matrix)
    assert inverse.is_contiguous()
    assert torch.equal(matrix, before)
    torch.testing.assert_close(product(matrix, inverse), torch.eye(6).double(), rtol=0, atol=1e-6)


S, B = torch.ones(4, 4), torch.ones(4, 6)


@pytest.mark.parametrize(
    ("name", "argument", "args", "kwargs"),
    [
        ("gemm", "mat2", (B, S), {}),
        ("gemm", "outDType", (S, B, torch.int32), {}),
        ("gemv_aiv", "vecX", (B, S[0]), {}),
        ("gemv_aic", "vecX", (S, B[:, :1]), {}),
        ("symm", "mat2", (S, B), {"side": 1}),
        ("symm", "alpha", (S, B), {"alpha": 2.0}),
        ("symm", "alpha", (S, B), {"alpha": float("nan")}),
        ("symm", "uplo", (S, B), {"uplo": 2}),
        ("symm", "out_dtype", (S, B, "half"), {}),
        ("trmm", "out_dtype", (S, B, torch.float16), {}),
        ("trmm", "mat1", (S.half(), B), {}),
        ("trmm", "diag", (S, B), {"diag": 1}),
        ("trmm", "trans", (S, B), {"trans": 2}),
        ("planar_complex_matmul", "a_real", (S, S, B, B), {}),
        ("planar_complex_matmul", "b_imag", (S.half(), S.half(), B.half(), S.half()), {}),
        ("planar_complex_matmul", "b_real", (S.half(), S.half(), B.half()[None], B.half()), {}),
        ("planar_complex_matmul", "b_real", (S.half(), S.half(), None, B.half()), {}),
        ("matrix_inverse", "A", (B,), {}),
        ("matrix_inverse", "A", (S,), {}),
    ],
)
def test_bad_calls_name_the_op_and_the_argument(name, argument, args, kwargs):
    with raises_for(name, argument):
        getattr(catlass, name)(*args, **kwargs)
