import pytest
import torch
from atb_cache_support import FLOATS, assert_quantized_from, assert_refused, randn, strided
from hypothesis import given
from hypothesis import strategies as st

import opreg_atb as atb

SHAPES = st.lists(st.integers(0, 5), max_size=3)


def int8(*values):
    return torch.tensor(values, dtype=torch.int8)


@given(
    st.sampled_from(FLOATS), SHAPES, st.sampled_from([(), (1,), (1, 1, 1, 1)]), st.sampled_from([1e-5, 0.5])
)
def test_quant_rms_norm(dtype, batch, ones, eps):
    torch.manual_seed(0)
    x, gamma, beta = strided(randn(dtype, *batch, 24)), randn(dtype, *ones, 24), randn(dtype, *ones, 24)
    before, scale = x.clone(), torch.tensor([0.02], dtype=dtype)
    output = strided(torch.zeros_like(x, dtype=torch.int8))
    atb._npu_quant_rms_norm(x, gamma, beta, scale, int8(-7), output, eps)
    normed = x.double() / (x.double().square().mean(-1, keepdim=True) + eps).sqrt()
    assert_quantized_from(output, (normed * gamma.flatten() + beta.flatten()) / scale.item() - 7)
    assert torch.equal(x, before)


@given(st.sampled_from(FLOATS), SHAPES, st.integers(0, 3), st.booleans())
def test_quantize_with_trailing_scales(dtype, shape, skipped, with_zero_point):
    torch.manual_seed(0)
    x, scale = strided(randn(dtype, *shape)), (torch.rand(shape[skipped:]) / 20 + 0.005).to(dtype)
    zero_point = randn(torch.int8, *scale.shape) if with_zero_point else int8()
    y = torch.zeros_like(x, dtype=torch.int8)
    atb._npu_quantize_per_tensor(x, scale, zero_point, y)
    assert_quantized_from(y, x.double() / scale.double() + (zero_point if with_zero_point else 0))


def test_the_zero_point_is_added_before_halves_round_to_even():
    x = torch.tensor([0.5, 1.5, 2.5, -1.5, 300, -torch.inf, torch.nan]).half()
    y = torch.ones(7, dtype=torch.int8)
    atb._npu_quantize_per_tensor(x, torch.ones(1, 1, 1).half(), int8(1), y)
    assert y.tolist() == [2, 2, 4, 0, 127, -128, 0]


@given(st.sampled_from(FLOATS), st.sampled_from([((), ()), ((3,), (3,)), ((3,), ())]), st.integers(0, 70))
def test_matmul_add_never_rounds_to_half(dtype, batches, depth):
    torch.manual_seed(0)
    x, weight = strided(randn(dtype, *batches[0], depth, 5)), randn(dtype, *batches[1], depth, 7)
    total = strided(torch.randn(*batches[0], 5, 7))
    expected = total.double() + torch.einsum("...km,...kn->...mn", x.double(), weight.double())
    atb._npu_matmul_add_fp32(x, weight, total)
    torch.testing.assert_close(total.double(), expected, rtol=1e-5, atol=1e-5)


X, ROW, ONE, OUT = torch.ones(2, 4), torch.ones(4), torch.ones(1), torch.zeros(2, 4, dtype=torch.int8)
GOOD = {
    "_npu_quant_rms_norm": {
        "self": X,
        "gamma": ROW,
        "beta": ROW,
        "scale": ONE,
        "offset": int8(0),
        "output": OUT,
    },
    "_npu_quantize_per_tensor": {"x": X, "scale": ROW, "zero_point": int8(), "y": OUT},
    "_npu_matmul_add_fp32": {"x": X, "weight": torch.ones(2, 3), "C": torch.zeros(4, 3)},
}


@pytest.mark.parametrize(
    ("op", "culprit", "value"),
    [
        ("_npu_quant_rms_norm", "self", OUT),
        ("_npu_quant_rms_norm", "gamma", X),
        ("_npu_quant_rms_norm", "beta", ONE),
        ("_npu_quant_rms_norm", "scale", ROW),
        ("_npu_quant_rms_norm", "offset", ONE),
        ("_npu_quant_rms_norm", "output", X),
        ("_npu_quantize_per_tensor", "scale", torch.ones(2)),
        ("_npu_quantize_per_tensor", "scale", torch.ones(3, 2, 4)),
        ("_npu_quantize_per_tensor", "zero_point", int8(0)),
        ("_npu_quantize_per_tensor", "y", OUT[:1]),
        ("_npu_matmul_add_fp32", "x", ROW),
        ("_npu_matmul_add_fp32", "weight", torch.ones(4, 3)),
        ("_npu_matmul_add_fp32", "weight", torch.ones(1, 2, 3)),
        ("_npu_matmul_add_fp32", "C", torch.zeros(4, 3).half()),
    ],
)
def test_bad_calls(op, culprit, value):
    assert_refused(getattr(atb, op), GOOD[op] | {culprit: value}, culprit)
