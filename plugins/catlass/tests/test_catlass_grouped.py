from itertools import accumulate

import pytest
import torch
from catlass_matmul_reference import (
    FLOATS,
    assert_rounded_once,
    gelu,
    int8,
    normal,
    pack_scale,
    product,
    raises_for,
    stored,
    strided,
)
from catlass_seeding import seeded  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st

import opreg_catlass as catlass

group_sizes = st.lists(st.integers(0, 5), max_size=4)
spare = st.integers(0, 2)
floats = st.sampled_from(FLOATS)
layouts = st.sampled_from([torch.clone, strided])
flag = st.booleans()


def ends(sizes, dtype=torch.int64):
    return torch.tensor(list(accumulate(sizes)), dtype=dtype)


def by_rows(a, b, sizes, scale=None):
    out = torch.zeros(len(a), b.shape[2], dtype=torch.float64)
    for row, group in enumerate(group for group, size in enumerate(sizes) for _ in range(size)):
        out[row] = product(a[row : row + 1], b[group])[0] * (1 if scale is None else scale[group].double())
    return out


def by_depth(a, b, sizes):
    out = torch.zeros(len(sizes), len(a), b.shape[1], dtype=torch.float64)
    for k, group in enumerate(group for group, size in enumerate(sizes) for _ in range(size)):
        out[group] += torch.outer(a[:, k].double(), b[k].double())
    return out


@pytest.mark.parametrize("name", ["grouped_matmul_slice_m", "ascend950_grouped_matmul_slice_m"])
@given(group_sizes, spare, floats, floats, flag, flag, layouts)
def test_split_along_m(name, sizes, spare, dtype, out, trans_a, trans_b, layout):
    a, b = normal(sum(sizes) + spare, 9, dtype=dtype), normal(len(sizes), 9, 7, dtype=dtype)
    mat1, mat2 = layout(stored(a, trans_a)), layout(stored(b, trans_b))
    got = getattr(catlass, name)(mat1, mat2, layout(ends(sizes)), out, trans_a, trans_b)
    assert_rounded_once(got, by_rows(a, b, sizes), out)


def test_each_groups_matrix_is_nz_on_its_own():
    a, b = normal(5, 32, dtype=torch.float16), normal(2, 32, 48, dtype=torch.float16)
    got = catlass.grouped_matmul_slice_m(a, stored(b, True, True), ends([2, 3]), transB=True, useNzB=True)
    assert_rounded_once(got, by_rows(a, b, [2, 3]), torch.float16)


def test_gelu():
    a, b = normal(6, 9, dtype=torch.float16), normal(2, 9, 7, dtype=torch.float16)
    got = catlass.grouped_matmul_slice_m_gelu(a, b, ends([2, 3]))
    assert_rounded_once(got, gelu(by_rows(a, b, [2, 3])), torch.float16)


@given(group_sizes, spare, floats, floats, flag, layouts)
def test_split_along_k(sizes, spare, dtype, out, trans_a, layout):
    a, b = normal(5, sum(sizes) + spare, dtype=dtype), normal(sum(sizes) + spare, 7, dtype=dtype)
    got = catlass.grouped_matmul_slice_k(layout(stored(a, trans_a)), layout(b), ends(sizes), out, trans_a)
    assert_rounded_once(got, by_depth(a, b, sizes), out)


@given(group_sizes.filter(len), flag, flag, layouts)
def test_separate_matrices_stored_one_after_another(sizes, trans_a, trans_b, layout):
    a, b = normal(5, sum(sizes), dtype=torch.float16), normal(sum(sizes), 7, dtype=torch.float16)
    mat1 = torch.cat([stored(part, trans_a).flatten() for part in a.split(sizes, 1)]).view(
        stored(a, trans_a).shape
    )
    mat2 = torch.cat([stored(part, trans_b).flatten() for part in b.split(sizes)]).view(b.shape)
    operands, flags = (layout(mat1), layout(mat2), ends(sizes)), {"transA": trans_a, "transB": trans_b}
    assert_rounded_once(catlass.grouped_matmul(*operands, **flags), by_depth(a, b, sizes), torch.float16)
    got = catlass.group_gemm(*operands, alpha=0.5, beta=0.25, **flags)
    assert_rounded_once(got, 0.75 * by_depth(a, b, sizes), torch.float16)


@pytest.mark.parametrize(
    ("name", "out"),
    [
        ("grouped_matmul_slice_m_per_token_dequant", torch.float16),
        ("grouped_matmul_slice_m_per_token_dequant_multistage", torch.bfloat16),
        ("ascend950_grouped_matmul_slice_m_per_token_dequant", torch.float16),
    ],
)
@given(group_sizes, spare, floats, st.sampled_from([torch.int32, torch.int64]), flag, flag)
def test_dequantising_along_m(name, out, sizes, spare, dtype, list_dtype, trans_b, flat):
    a, b = int8(sum(sizes) + spare, 9), int8(len(sizes), 9, 7)
    scale, tokens = normal(len(sizes), 7, dtype=dtype) / 64, normal(len(a), dtype=dtype) / 64
    operands = a, stored(b, trans_b), ends(sizes, list_dtype), scale.flatten() if flat else scale, tokens
    got = getattr(catlass, name)(*operands, transB=trans_b)
    assert_rounded_once(got, by_rows(a, b, sizes, scale) * tokens[:, None], out)


@given(group_sizes, spare, floats, flag)
def test_dequantising_along_k(sizes, spare, dtype, trans_a):
    a, b = int8(5, sum(sizes) + spare), int8(sum(sizes) + spare, 7)
    scale, tokens = normal(len(sizes), 7, dtype=dtype), normal(len(sizes), 5, dtype=dtype)
    got = catlass.grouped_matmul_slice_k_per_token_dequant(
        stored(a, trans_a), b, ends(sizes), scale, tokens.flatten(), transA=trans_a
    )
    assert_rounded_once(got, by_depth(a, b, sizes) * scale[:, None] * tokens[..., None], torch.bfloat16)


def test_per_tensor_and_per_channel_scales():
    function = catlass.ascend950_grouped_matmul_slice_m_per_tensor_per_channel_dequant
    a, b, scale = int8(6, 9), int8(2, 9, 7), normal(7) / 64
    exact = by_rows(a, b, [2, 3])
    assert_rounded_once(function(a, b, ends([2, 3]), torch.empty(0), 0.01), exact * 0.01, torch.float16)
    for packed in (pack_scale(scale), strided(pack_scale(scale)).view(torch.uint64)):
        assert_rounded_once(function(a, b, ends([2, 3]), packed, 9.0, 1), exact * scale, torch.float16)


A, B, LIST = torch.ones(4, 8).half(), torch.ones(2, 8, 6).half(), torch.tensor([1, 4])
INT8 = A.char(), B.char(), LIST
PER_CHANNEL = "ascend950_grouped_matmul_slice_m_per_tensor_per_channel_dequant"


@pytest.mark.parametrize(
    ("name", "argument", "args", "kwargs"),
    [
        *[
            ("grouped_matmul_slice_m", "groupList", (A, B, torch.tensor(bad)), {})
            for bad in ([3, 2], [2, 5], [-1, 4], [4], [1.0, 4.0])
        ],
        ("grouped_matmul_slice_m", "groupList", (A, B, LIST.int()), {}),
        ("grouped_matmul_slice_m", "mat2", (A, B[0], LIST), {}),
        ("grouped_matmul_slice_m_gelu", "mat2", (A, B.mT, LIST), {}),
        ("grouped_matmul_slice_k", "groupList", (A, B[0], LIST * 3), {}),
        ("grouped_matmul_slice_k", "transB", (A, B[0], LIST), {"transB": True}),
        ("grouped_matmul", "mat2", (A, B[0].T, LIST), {"transB": True}),
        ("group_gemm", "mat2", (A, B[0], LIST), {"formatB": True}),
        ("grouped_matmul_slice_m_per_token_dequant", "scale", (*INT8, torch.ones(6), torch.ones(4)), {}),
        (
            "grouped_matmul_slice_m_per_token_dequant",
            "perTokenScale",
            (*INT8, torch.ones(12), torch.ones(4, 1)),
            {},
        ),
        (
            "grouped_matmul_slice_m_per_token_dequant_multistage",
            "mat1",
            (A, B, LIST, torch.ones(12), torch.ones(4)),
            {},
        ),
        (PER_CHANNEL, "quantMode", (*INT8, torch.ones(6)), {"quantMode": 2}),
        (PER_CHANNEL, "perChannelScale", (*INT8, torch.ones(6)), {"quantMode": 1}),
    ],
)
def test_bad_calls_name_the_op_and_the_argument(name, argument, args, kwargs):
    with raises_for(name, argument):
        getattr(catlass, name)(*args, **kwargs)
