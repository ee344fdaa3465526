from itertools import product as combinations

import pytest
import torch
from catlass_matmul_reference import (
    FLOATS,
    assert_rounded_once,
    int8,
    normal,
    pack_int4,
    pack_scale,
    product,
    raises_for,
    stored,
    strided,
    to_nz,
)
from catlass_seeding import seeded  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st

import opreg_catlass as catlass

sizes = st.integers(0, 20)
floats = st.sampled_from(FLOATS)
layouts = st.sampled_from([torch.clone, strided])
flag = st.booleans()


@given(sizes, sizes, sizes, floats, floats, floats, flag, flag, layouts)
def test_dequantising(m, k, n, scale_dtype, token_dtype, out, trans_a, trans_b, layout):
    a, b, scale, tokens = (
        int8(m, k),
        int8(k, n),
        normal(1, n, dtype=scale_dtype) / 64,
        normal(m, dtype=token_dtype) / 64,
    )
    got = catlass.quant_matmul(
        *map(layout, (stored(a, trans_a), stored(b, trans_b), scale, tokens)), out, trans_a, trans_b
    )
    assert_rounded_once(got, product(a, b) * scale * tokens[:, None], out)


@pytest.mark.parametrize(
    "name",
    ["quant_optimized_matmul_tla", "quant_matmul_full_loadA_tla", "quant_multi_core_splitk_matmul_tla"],
)
@pytest.mark.parametrize("nz", [False, True])
def test_tla_ops_default_to_transposed_weights_and_bfloat16(name, nz):
    a, b, scale, tokens = int8(5, 64), int8(64, 16), normal(16), normal(5)
    got = getattr(catlass, name)(a, stored(b, True, nz), scale, per_token_scale=tokens, formatB=nz)
    assert_rounded_once(got, product(a, b) * scale * tokens[:, None], torch.bfloat16)


def test_a_product_that_cancels_is_exact_beyond_int32():
    half = 150_000
    a = torch.full((1, 2 * half + 1), 127, dtype=torch.int8)
    b = torch.tensor([127] * half + [-127] * half + [1], dtype=torch.int8)[:, None]
    assert catlass.quant_matmul(a, b, torch.ones(1), torch.ones(1)).item() == 127


@given(sizes, sizes, sizes, flag, layouts)
def test_narrow_weights(m, k, pairs, trans_a, layout):
    a, b = normal(m, k, dtype=torch.float16), int8(k, pairs)
    got = catlass.w8a16_matmul(layout(stored(a, trans_a)), layout(b), transA=trans_a)
    assert_rounded_once(got, product(a, b), torch.float16)
    a, b = int8(m, k), int8(k, 2 * pairs, low=-8, high=8)
    got = catlass.w4a8_matmul(layout(stored(a, trans_a)), layout(pack_int4(b)), transA=trans_a)
    assert_rounded_once(got, 1.5 * product(a, b), torch.float16)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.float8_e4m3fn])
def test_every_float8_code(dtype):
    codes = torch.arange(256).to(torch.uint8)[:, None]
    values = codes.view(torch.float8_e4m3fn).double()
    values[0x7F], values[0xFF] = 480, -480
    got = catlass.a2_fp8_e4m3_matmul(codes.view(dtype), codes.T.view(dtype), torch.float32)
    assert torch.equal(got.double(), values * values.T)


def test_float8_flags_reshape_and_do_not_transpose():
    a, b = normal(5, 9, dtype=torch.float8_e4m3fn), normal(9, 7, dtype=torch.float8_e4m3fn)
    got = catlass.a2_fp8_e4m3_matmul(a.view(9, 5), b.view(7, 9), torch.float16, True, True, True, True)
    assert_rounded_once(got, product(a, b), torch.float16)


@pytest.mark.parametrize(
    ("trans_b", "k", "n"), [(False, 16, 64), (False, 48, 128), (True, 64, 16), (True, 128, 48)]
)
def test_int4_by_int4(trans_b, k, n):
    a, b, scale, tokens = int8(5, k, low=-8, high=8), int8(k, n, low=-8, high=8), normal(n), normal(5)
    mat2 = pack_int4(to_nz(stored(b, trans_b), strip=64)).view(k, n // 2)
    operands = map(strided, (pack_int4(a), mat2, pack_scale(scale), tokens))
    got = catlass.w4a4_matmul_per_token_per_channel_dequant(*operands, torch.float16, transB=trans_b)
    assert_rounded_once(got, product(a, b) * scale * tokens[:, None], torch.bfloat16)


def sparse_operands(kept, codes):
    """mat2, idx and the dense matrix, from kept values and codes that are both (N, K / 2)."""
    n, k = len(kept), 2 * kept.shape[1]
    padded = -(-n // 16) * 16
    idx = [0] * (padded * 8 * -(-k // 64))
    dense = torch.zeros(k, n, dtype=torch.int64)
    for column, t in combinations(range(n), range(k // 2)):
        code, byte = int(codes[column, t]), t // 4
        idx[(byte // 8) * padded * 8 + column * 8 + byte % 8] |= code << 2 * (t % 4)
        dense[4 * (t // 2) + code + t % 2, column] += int(kept[column, t])
    return kept.view(k // 2, n), torch.tensor(idx, dtype=torch.uint8), dense


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 8, 1), (5, 72, 17), (3, 128, 16), (2, 2056, 2), (2, 0, 3), (2, 8, 0)]
)
def test_sparse(m, k, n):
    a = int8(m, k)
    mat2, idx, dense = sparse_operands(int8(n, k // 2), int8(n, k // 2, low=0, high=3))
    got = catlass.sparse_matmul_tla(strided(a), strided(mat2), strided(idx))
    assert got.dtype == torch.int32
    assert torch.equal(got.long(), a.long() @ dense)


A, B, INDEX = torch.ones(4, 8).char(), torch.ones(8, 6).char(), torch.zeros(128, dtype=torch.uint8)
W4A4 = "w4a4_matmul_per_token_per_channel_dequant"
W4A4_ARGS = A, torch.ones(16, 32).char(), torch.ones(64).long(), torch.ones(4)


@pytest.mark.parametrize(
    ("name", "argument", "args", "kwargs"),
    [
        ("quant_matmul", "mat2", (A, B.half(), torch.ones(6), torch.ones(4)), {}),
        ("quant_matmul", "scale", (A, B, torch.ones(1), torch.ones(4)), {}),
        ("quant_matmul", "scale", (A, B, torch.ones(6).long(), torch.ones(4)), {}),
        ("quant_matmul", "perTokenScale", (A, B, torch.ones(6), torch.ones(5)), {}),
        ("quant_optimized_matmul_tla", "per_token_scale", (A, B.T, torch.ones(6), torch.ones(5)), {}),
        ("w8a16_matmul", "mat1", (A, B), {}),
        ("w4a8_matmul", "transB", (A, B.T), {"transB": True}),
        ("a2_fp8_e4m3_matmul", "mat1", (A.half(), B), {}),
        ("sparse_matmul_tla", "mat1", (A[:, :4], B[:2], INDEX), {}),
        ("sparse_matmul_tla", "mat2", (A, B, INDEX), {}),
        ("sparse_matmul_tla", "idx", (A, B[:4], INDEX[:6]), {}),
        ("sparse_matmul_tla", "idx", (A, B[:4], INDEX + 3), {}),
        ("sparse_matmul_tla", "transB", (A, B[:4], INDEX), {"transB": False}),
        (W4A4, "transA", W4A4_ARGS, {"transA": True}),
        (W4A4, "mat2", W4A4_ARGS, {"transB": True}),
        (W4A4, "scale", (*W4A4_ARGS[:2], torch.ones(64), torch.ones(4)), {}),
        (W4A4, "per_token_scale", (*W4A4_ARGS[:3], torch.ones(5)), {}),
    ],
)
def test_bad_calls_name_the_op_and_the_argument(name, argument, args, kwargs):
    with raises_for(name, argument):
        getattr(catlass, name)(*args, **kwargs)
