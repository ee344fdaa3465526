from itertools import product as combinations

import pytest
import torch
from catlass_matmul_reference import normal, product, stored
from catlass_seeding import seeded  # noqa: F401

import opreg_catlass as catlass
from opreg_core.errors import NoBackwardError

FLAGS = list(combinations([False, True], repeat=4))


def assert_matches_differences(function, *inputs, step=1e-2):
    """The ops refuse float64, so `gradcheck` does not apply: compare slopes along random directions."""
    inputs = [tensor.requires_grad_() for tensor in inputs]
    out = function(*inputs)
    weight = normal(*out.shape)
    for place, grad in enumerate(torch.autograd.grad(out, inputs, weight)):
        for _ in range(3):
            direction = normal(*grad.shape)
            ends = [
                function(
                    *inputs[:place], inputs[place] + sign * step * direction, *inputs[place + 1 :]
                ).double()
                for sign in (1, -1)
            ]
            slope = ((ends[0] - ends[1]) * weight).sum() / (2 * step)
            assert float((grad * direction).sum()) == pytest.approx(
                slope.item(), abs=2e-3 * float(grad.norm())
            )


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize(
    ("name", "batch"), [("basic_matmul", ()), ("batched_matmul", (2,)), ("batched_matmul", (1,))]
)
def test_every_layout(name, batch, flags):
    a, b = stored(normal(*batch, 16, 32), flags[0]), stored(normal(*batch, 32, 48), flags[1])
    assert_matches_differences(lambda a, b: getattr(catlass, name)(a, b, torch.float32, *flags), a, b)


@pytest.mark.parametrize("flags", FLAGS)
def test_strided_batches(flags):
    def function(a, b):
        return catlass.strided_batched_matmul_tla(a, b, torch.float32, *flags[:2], False, False, *flags[2:])

    a, b = stored(normal(3, 4, 5), flags[0]), stored(normal(3, 5, 6), flags[1])
    assert_matches_differences(function, a.movedim(0, int(flags[2])), b.movedim(0, int(flags[3])))


@pytest.mark.parametrize("name", ["matmul_relu", "matmul_silu", "matmul_gelu"])
def test_activations(name):
    function = getattr(catlass, name)
    assert_matches_differences(
        lambda a, b: function(a, b, "float", transB=True), normal(4, 5), normal(6, 5), step=1e-3
    )


def test_bias():
    assert_matches_differences(
        lambda *args: catlass.matmul_bias(*args, "float"), normal(4, 5), normal(5, 6), normal(6)
    )


def test_second_derivatives():
    def gradient(a, b):
        return torch.autograd.grad(catlass.basic_matmul(a, b, "float").square().sum(), a, create_graph=True)[
            0
        ]

    assert_matches_differences(gradient, normal(4, 5), normal(5, 6))


def test_gradients_have_the_inputs_dtypes():
    a, b = normal(4, 5, dtype=torch.bfloat16), normal(5, 6, dtype=torch.bfloat16).requires_grad_()
    weight = normal(4, 6)
    catlass.ascend950_basic_matmul(a, b).backward(weight)
    torch.testing.assert_close(b.grad, product(a.T, weight).bfloat16())


def test_compiled_gradients_in_the_nz_layout_at_any_size():
    def gradients(function, a, b):
        return torch.autograd.grad(function(a, b, "float", False, True, True, True).square().sum(), (a, b))

    compiled = torch.compile(catlass.batched_matmul, backend="aot_eager", fullgraph=True, dynamic=True)
    for m, k, n in ((32, 24, 48), (16, 40, 64)):
        a, b = normal(3, m, k).requires_grad_(), normal(3, n, k).requires_grad_()
        torch.testing.assert_close(gradients(compiled, a, b), gradients(catlass.batched_matmul, a, b))


@pytest.mark.parametrize("name", ["basic_matmul", "matmul_gelu"])
def test_autocast_does_not_narrow_a_gradient(name):
    def gradient():
        return torch.autograd.grad(getattr(catlass, name)(a, b, "float").square().sum(), a)

    a, b = normal(4, 5).requires_grad_(), normal(5, 6)
    want = gradient()
    with torch.autocast("cpu"):
        torch.testing.assert_close(gradient(), want)


def test_gradients_pass_through_vmap():
    a, b = normal(3, 4, 5).requires_grad_(), normal(5, 6)
    torch.vmap(lambda a: catlass.basic_matmul(a, b, "float"))(a).sum().backward()
    torch.testing.assert_close(a.grad, b.sum(1).expand_as(a))


def test_a_layer_trains():
    x, truth = normal(64, 8), normal(3, 8)
    weight, bias = torch.zeros(3, 8, requires_grad=True), torch.zeros(3, requires_grad=True)
    for _ in range(60):
        (
            catlass.matmul_bias(x, weight, bias, "float", transB=True) - (x @ truth.T + 2)
        ).square().mean().backward()
        for parameter in (weight, bias):
            parameter.data -= 0.8 * parameter.grad
            parameter.grad = None
    torch.testing.assert_close((weight, bias), (truth, torch.full((3,), 2.0)), rtol=0, atol=1e-3)


def test_an_op_without_a_backward_says_so():
    out = catlass.gemm(normal(4, 5).requires_grad_(), normal(5, 6))
    with pytest.raises(NoBackwardError, match="gemm"):
        out.sum().backward()


def test_a_call_without_grad_never_drops_a_tangent():
    a = torch.ones(2, 2)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match=r"(?i)forward"):
        catlass.basic_matmul(torch.autograd.forward_ad.make_dual(a, a), a, "float32")
