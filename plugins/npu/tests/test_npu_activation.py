"""The activations and their gradients, against float64."""

from functools import partial

import pytest
import torch
from npu_activation_reference import clipped_swiglu, gated, gelu, silu
from npu_layers_support import (
    assert_gradients,
    assert_result,
    assert_rounded,
    compiled,
    each_dtype,
    eager_and_compiled,
    npu,
    refused,
    seeded,  # noqa: F401
    strided,
)

tanh_gelu = partial(gelu, tanh=True)
DIFFERENTIABLE = [
    (lambda x: npu.npu_swiglu(x), lambda x: gated(silu, x, -1)),
    (lambda x: npu.npu_swiglu(x, 1), lambda x: gated(silu, x, 1)),
    (lambda x: npu.npu_geglu(x)[0], lambda x: gated(tanh_gelu, x, -1, left=False)),
    (lambda x: npu.npu_geglu(x, -2, 0, True)[0], lambda x: gated(gelu, x, 1)),
    (lambda x: npu.npu_fast_gelu(x), lambda x: silu(x, 1.702)),
    (lambda x: npu.fast_gelu(x), lambda x: silu(x, 1.702)),
    (lambda x: npu.npu_gelu(x), gelu),
    (lambda x: npu.npu_gelu(x, approximate="tanh"), tanh_gelu),
    (lambda x: npu.npu_silu(x), silu),
]
OTHERS = [
    (lambda x: npu.npu_geglu(x)[1], lambda x: tanh_gelu(x[..., 5:])),
    (lambda x: npu.npu_gelu_mul(x), lambda x: gated(gelu, x, -1)),
    (lambda x: npu.npu_gelu_mul(x, approximate="tanh"), lambda x: gated(tanh_gelu, x, -1)),
]


@each_dtype
@pytest.mark.parametrize("rows", [3, 0])
def test_results(dtype, rows):
    x = strided(rows, 6, 10, dtype=dtype)
    for function, reference in DIFFERENTIABLE + OTHERS:
        assert_result(function(x), reference(x.double()), dtype)


@eager_and_compiled
def test_gradients(backend):
    functions, references = zip(*DIFFERENTIABLE, strict=True)
    assert_gradients(
        lambda *inputs: [functions[place](x) for place, x in enumerate(inputs)],
        lambda *inputs: [references[place](x) for place, x in enumerate(inputs)],
        [strided(3, 6, 10) for _ in functions],
        backend,
    )


@each_dtype
@pytest.mark.parametrize("interleaved", [True, False])
@pytest.mark.parametrize(("dim", "counts"), [(-1, None), (-1, [3, 0, 4]), (1, [1, 2]), (0, [9])])
def test_clipped_swiglu(dtype, interleaved, dim, counts):
    x = strided(4, 6, 10, dtype=dtype)
    options = {"dim": dim, "alpha": 1.3, "limit": 0.75, "bias": 0.5, "interleaved": interleaved}
    y = npu.npu_clipped_swiglu(x, group_index=counts and torch.tensor(counts), **options)
    assert_result(y, clipped_swiglu(x.double(), **options, count=sum(counts or [24])), dtype)


@eager_and_compiled
def test_silu_in_place(backend):
    x = strided(3, 5, dtype=torch.bfloat16)
    exact = silu(x.double())
    assert compiled(lambda x: npu.npu_silu_(x), backend)(x) is x
    assert_rounded(x, exact, torch.bfloat16)


def test_gelu_backward_broadcasts_and_promotes():
    grad, x = torch.randn(3, 1), torch.randn(5).half()
    exact = torch.func.vmap(torch.func.grad(gelu))(x.double())
    assert_result(npu.npu_gelu_backward(grad, x), grad * exact, torch.float32)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: npu.npu_swiglu(x, 0), "input must have a size that is a multiple of 2"),
        (lambda x: npu.npu_swiglu(x, 2), "dim must be a dimension"),
        (lambda x: npu.npu_swiglu(x.long()), "input must have dtype"),
        (lambda x: npu.npu_swiglu_backward(x, x), r"grad_output must have shape \[3, 2\]"),
        (lambda x: npu.npu_geglu(x, -1, 2), "approximate must be 0 or 1"),
        (lambda x: npu.npu_gelu(x, approximate="erf"), "approximate argument must be either none or tanh"),
        (lambda x: npu.npu_gelu_backward(x.T, x), "grad_output must broadcast"),
    ],
)
def test_refusals(function, message):
    with refused(message):
        function(torch.ones(3, 4))
