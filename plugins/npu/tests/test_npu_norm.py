"""The norms and their gradients, against float64."""

import npu_norm_reference as reference
import pytest
import torch
from npu_layers_support import (
    assert_gradients,
    assert_result,
    each_dtype,
    eager_and_compiled,
    npu,
    refused,
    seeded,  # noqa: F401
    strided,
)

shapes = pytest.mark.parametrize(
    ("rows", "width"), [((3, 5), (24,)), ((4,), (3, 8)), ((), (7,)), ((0,), (8,))]
)


@each_dtype
@shapes
def test_rms_norms(dtype, rows, width):
    x1, x2 = strided(*rows, *width, dtype=dtype), strided(*rows, *width, dtype=dtype)
    gamma = strided(*width, dtype=dtype)
    *added, total = npu.npu_add_rms_norm(x1, x2, gamma, 0.1)
    assert_result(total, x1.double() + x2.double(), dtype)
    for (y, rstd), x, weight in (
        (npu.npu_rms_norm(x1, gamma, 0.1), x1, gamma),
        (npu.npu_rms_norm(x1, gamma.float(), 0.1), x1, gamma),
        (npu.npu_gemma_rms_norm(x1, gamma, 0.1), x1, 1 + gamma.double()),
        (added, total, gamma),
    ):
        exact = reference.rms_norm(x, weight, 0.1)
        assert_result(y, exact[0], dtype)
        assert_result(rstd, exact[1], torch.float32)


@each_dtype
@shapes
def test_add_layer_norm(dtype, rows, width):
    x1, x2 = strided(*rows, *width, dtype=torch.float16), strided(*rows, *width, dtype=dtype)
    arguments = x1, x2, strided(*width, dtype=dtype), strided(*width, dtype=dtype), 0.1
    wide = torch.float16 if dtype == torch.float16 else torch.float32
    dtypes = wide, torch.float32, torch.float32, wide
    for case in zip(
        npu.npu_add_layer_norm(*arguments), reference.add_layer_norm(*arguments), dtypes, strict=True
    ):
        assert_result(*case)


@pytest.mark.parametrize(
    ("rows", "width", "backend"),
    [((3, 5), (24,), None), ((4,), (3, 8), "aot_eager"), ((), (7,), None), ((0,), (8,), None)],
)
def test_gradients(rows, width, backend):
    assert_gradients(
        lambda x, gamma: npu.npu_rms_norm(x, gamma, 0.1)[0],
        lambda x, gamma: reference.rms_norm(x, gamma, 0.1)[0],
        [strided(*rows, *width), strided(*width)],
        backend,
    )
    assert_gradients(
        lambda *tensors: npu.npu_add_layer_norm(*tensors, 0.1, True)[::3],
        lambda *tensors: reference.add_layer_norm(*tensors, 0.1)[::3],
        [strided(*rows, *width), strided(*rows, *width), strided(*width), strided(*width)],
        backend,
    )


def test_weight_gradients_are_float32_and_missing_gradients_are_zero():
    x, gamma, statistic = torch.randn(3, 8).half(), torch.randn(8).half(), torch.ones(3, 1)
    assert [one.dtype for one in npu.npu_rms_norm_backward(x, x, gamma, statistic)] == [
        x.dtype,
        torch.float32,
    ]
    dx1, dx2, dgamma, dbeta = npu.npu_add_layer_norm_backward(None, x, x, statistic, statistic, gamma, x)
    assert torch.equal(dx1, x) and torch.equal(dx2, x)
    torch.testing.assert_close((dgamma, dbeta), (torch.zeros(8), torch.zeros(8)))


@eager_and_compiled
def test_add_rms_norm_has_no_gradient(backend):
    x = torch.randn(2, 8, requires_grad=True)
    function = torch.compile(npu.npu_add_rms_norm, backend=backend) if backend else npu.npu_add_rms_norm
    y = function(x, x, torch.ones(8))[0]
    with refused("not implemented"):
        y.sum().backward()


@pytest.mark.parametrize("shape", [(4,), (1,), (), (1, 2, 8)])
def test_gamma_must_have_the_trailing_shape(shape):
    with refused("npu_rms_norm: gamma must have the trailing shape"):
        npu.npu_rms_norm(torch.ones(2, 8), torch.ones(shape))
