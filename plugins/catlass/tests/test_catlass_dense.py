from itertools import product as combinations

import pytest
import torch
from catlass_matmul_reference import (
    FLOATS,
    assert_rounded_once,
    gelu,
    normal,
    product,
    raises_for,
    stored,
    strided,
)
from catlass_seeding import seeded  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st

import opreg_catlass as catlass
from opreg_catlass.dense.ops import family

PLAIN = [op.python_name for op in family.ops if op.samples.endswith(":plain")]
ACTIVATIONS = {
    "matmul_relu": lambda x: x.clamp(min=0),
    "matmul_silu": lambda x: x / (1 + (-x).exp()),
    "matmul_gelu": gelu,
}
sizes = st.integers(0, 20)
floats = st.sampled_from(FLOATS)


@pytest.mark.parametrize("name", PLAIN)
def test_each_plain_op_and_its_default_dtype(name):
    a, b = normal(5, 300, dtype=torch.float16), normal(300, 7, dtype=torch.float16)
    wide = name.startswith("ascend950") and name != "ascend950_matmul_full_loadA"
    expected = ACTIVATIONS.get(name, lambda x: x)(product(a, b))
    assert_rounded_once(getattr(catlass, name)(a, b), expected, torch.float32 if wide else torch.float16)


@given(
    sizes, sizes, sizes, floats, floats, st.booleans(), st.booleans(), st.sampled_from([torch.clone, strided])
)
def test_any_size_dtype_transpose_and_stride(m, k, n, dtype, out, trans_a, trans_b, layout):
    a, b = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype)
    got = catlass.basic_matmul(layout(stored(a, trans_a)), layout(stored(b, trans_b)), out, trans_a, trans_b)
    assert_rounded_once(got, product(a, b), out)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nz_is_decoded_before_the_transpose(dtype):
    a, b = normal(2, 16, 32, dtype=dtype), normal(2, 32, 48, dtype=dtype)
    for flags in combinations([False, True], repeat=4):
        mat1, mat2 = stored(a, *flags[0::2]), stored(b, *flags[1::2])
        assert_rounded_once(catlass.basic_matmul(mat1[0], mat2[0], dtype, *flags), product(a, b)[0], dtype)
        assert_rounded_once(catlass.batched_matmul(mat1, mat2, dtype, *flags), product(a, b), dtype)


def test_an_activation_sees_the_unrounded_product():
    a, b = torch.full((1, 2), 300.0).half(), torch.full((2, 1), -300.0).half()
    assert catlass.matmul_silu(a, b).item() == catlass.matmul_gelu(a, b).item() == 0


@pytest.mark.parametrize("layout", [torch.clone, strided])
def test_matmul_add_overwrites_and_returns_x(layout):
    a, b, x = (normal(*shape, dtype=torch.float16) for shape in [(5, 9), (9, 7), (5, 7)])
    target = layout(x)
    assert catlass.matmul_add(a, b, target) is target
    assert_rounded_once(target.contiguous(), product(a, b) + x, torch.float16)


def test_matmul_add_may_overwrite_an_operand():
    x = normal(6, 6)
    expected = product(x, x) + x
    assert_rounded_once(catlass.matmul_add(x, x, x, torch.float32), expected, torch.float32)


@pytest.mark.parametrize("bias_dtype", FLOATS)
def test_bias_is_added_before_rounding(bias_dtype):
    a, b, bias = (
        normal(5, 9, dtype=torch.float16),
        normal(9, 7, dtype=torch.float16),
        normal(7, dtype=bias_dtype),
    )
    assert_rounded_once(catlass.matmul_bias(a, b, bias), product(a, b) + bias, torch.float16)


@pytest.mark.parametrize("name", ["batched_matmul", "ascend950_batched_matmul"])
@pytest.mark.parametrize(("batch", "result"), [((), ()), ((1,), ()), ((3,), (3,)), ((0,), (0,))])
def test_a_batch_of_one_gives_a_matrix(name, batch, result):
    a, b = normal(*batch, 5, 9), normal(*batch, 9, 7)
    got = getattr(catlass, name)(a, b, "float32")
    assert_rounded_once(got, product(a, b).view(*result, 5, 7), torch.float32)


def test_strided_batches_in_every_order():
    a, b = normal(3, 5, 9, dtype=torch.float16), normal(3, 9, 7, dtype=torch.float16)
    order = {
        (False, False): (0, 1, 2),
        (False, True): (0, 2, 1),
        (True, False): (1, 0, 2),
        (True, True): (2, 0, 1),
    }
    for (batch_a, trans_a), (batch_b, trans_b) in combinations(order, order):
        mat1, mat2 = (
            a.permute(order[batch_a, trans_a]).contiguous(),
            b.permute(order[batch_b, trans_b]).contiguous(),
        )
        got = catlass.strided_batched_matmul_tla(
            mat1, mat2, transA=trans_a, transB=trans_b, batchTransA=batch_a, batchTransB=batch_b
        )
        assert_rounded_once(got, product(a, b), torch.float16)
    assert_rounded_once(catlass.strided_batched_matmul_tla(a[0], b[0]), product(a, b)[:1], torch.float16)


A, B = torch.ones(4, 8).half(), torch.ones(8, 6).half()


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("name", "argument", "args", "kwargs"),
    [
        ("basic_matmul", "mat1", (A[0], B), {}),
        ("basic_matmul", "mat2", (A, B[None]), {}),
        ("basic_matmul", "mat2", (A, B), {"transB": True}),
        ("basic_matmul", "mat1", (A.int(), B.int()), {}),
        ("basic_matmul", "mat1", (A.double(), B.double()), {}),
        ("basic_matmul", "mat2", (A, B.float()), {}),
        ("basic_matmul", "outDType", (A, B, torch.int8), {}),
        ("basic_matmul", "mat2", (A, B), {"formatB": True}),
        ("basic_matmul", "mat2", (A, None), {}),
        ("matmul_gelu", "outDType", (A, B, torch.int8), {}),
        ("matmul_add", "x", (A, B, B[0]), {}),
        ("matmul_add", "x", (A, B, B[:4].float()), {}),
        ("matmul_bias", "bias", (A, B, B[:1]), {}),
        ("batched_matmul", "mat2", (A.expand(2, 4, 8), B), {}),
        ("batched_matmul", "mat1", (A[None, None], B), {}),
        ("strided_batched_matmul_tla", "mat2", (A[None], B[None]), {"batchTransB": True}),
    ],
)
def test_bad_calls_name_the_op_and_the_argument(name, argument, args, kwargs, device):
    with raises_for(name, argument):
        getattr(catlass, name)(*(arg.to(device) if torch.is_tensor(arg) else arg for arg in args), **kwargs)


def test_matmul_add_refuses_an_expanded_x():
    with raises_for("matmul_add", "x"):
        catlass.matmul_add(torch.ones(2, 2), torch.ones(2, 2), torch.ones(2).expand(2, 2), "float")
