"""The backward check: wrong gradients fail and right ones pass, whether or not autograd can follow the kernel."""

import itertools

import pytest
import torch

from support import verifying
from support.verifying import WRITING, assert_fails, calls, double_into, found, values

check = verifying.check

BINARY, TWO_RESULTS = "(Tensor x, Tensor w) -> Tensor", "(Tensor x) -> (Tensor, Tensor)"
F32, F16, BF16 = torch.float32, torch.half, torch.bfloat16

FORMULAS = {
    "smooth": lambda x, w: (x * w).tanh(),
    "kinks": lambda x, w: x.relu() * w + w.abs(),
    "softmax": lambda x, w: (x * w).softmax(-1),
    "norm": lambda x, w: x * x.square().mean(-1, keepdim=True).rsqrt() * w,
    "loss": lambda x, w: (x + w).logsumexp(-1).mean(),
    "largest": lambda x, w: (x * w).amax(-1),
}


def only_its_dtype(formula, dtype):
    def kernel(x, w):
        assert x.dtype == dtype
        return formula(x.float(), w.float()).to(dtype)

    return kernel


KERNELS = {
    "any dtype": lambda formula, dtype: lambda x, w: formula(x.double(), w.double()).to(x.dtype),
    "in float32": lambda formula, dtype: lambda x, w: formula(x.float(), w.float()).to(x.dtype),
    "only its dtype": only_its_dtype,
}


def opaque(kernel):
    return lambda *args: kernel(*(arg.detach() for arg in args))


def derivative(formula, *factors):
    def backward(call, grad):
        with torch.enable_grad():
            args = [arg.detach().double().requires_grad_() for arg in call.args]
            exact = torch.autograd.grad(formula(*args), args, grad.double())
        return [(one * factor).to(grad.dtype) for one, factor in zip(exact, factors, strict=True)]

    return backward


@pytest.fixture
def judged(check):
    def run(kernel, backward, *args, signature=None, sample=None, **op):
        signature = signature or (BINARY if len(args) == 2 else "(Tensor x) -> Tensor")
        samples = calls(args, **(sample or {}))
        return check(signature, kernel, backward=backward, samples=samples, checks="backward", **op)

    return run


def combinations():
    """A third of them is quick, and has every pair of a formula and a kernel."""
    for picks in itertools.product(*map(enumerate, (FORMULAS, KERNELS, (F32, F16, BF16)))):
        places, chosen = zip(*picks, strict=True)
        yield pytest.param(*chosen, marks=[pytest.mark.exhaustive] * bool(sum(places) % 3))


@pytest.mark.parametrize(("name", "kind", "dtype"), list(combinations()))
def test_behind_a_kernel_that_autograd_cannot_follow(judged, name, kind, dtype):
    formula, args = FORMULAS[name], (values(5, 16, dtype=dtype), values(17, dtype=dtype)[1:] + 0.5)
    kernel = opaque(KERNELS[kind](formula, dtype))
    rough = kind == "only its dtype" and dtype != F32
    right = judged(kernel, derivative(formula, 1, 1), *args)
    assert right.status in ("passed", *["unchecked"] * rough), right.checks
    for factors, wrong_one in (((1.1, 1), "x"), ((1, 0), "w")):
        wrong = judged(
            kernel, derivative(formula, *((2, 1) if rough and wrong_one == "x" else factors)), *args
        )
        if not (rough and wrong.status == "unchecked"):
            assert_fails(
                wrong, "backward", f"the gradient of argument {wrong_one} differs from finite differences"
            )


def test_a_wrong_backward_that_autograd_shows(judged):
    result = judged(lambda x: x * 2, lambda call, grad: grad * 2.0005, values(3, 4))
    assert_fails(result, "backward", "the gradient of argument x differs from autograd")


def test_a_backward_that_is_wrong_in_one_element_of_many(judged):
    def backward(call, grad):
        return (grad * 2).index_fill(0, torch.tensor([1234]), 0)

    assert judged(opaque(lambda x: x * 2), backward, values(2000)).status == "failed"


def test_a_kernel_that_autograd_follows_in_part(judged):
    def square(x):
        return x * x.detach()

    assert judged(square, lambda call, grad: grad * 2 * call.args[0], values(9)).status == "passed"
    assert_fails(
        judged(square, lambda call, grad: grad * call.args[0], values(9)), "backward", "finite differences"
    )


def test_a_detached_result_counts_unless_it_is_non_differentiable(judged):
    def with_statistic(backward, **op):
        return judged(lambda x: (x * 2, x.detach() + 1), backward, values(4), signature=TWO_RESULTS, **op)

    assert with_statistic(lambda call, grad, other: grad * 2 + other).status == "passed"
    assert with_statistic(lambda call, grad, other: grad * 2).status == "failed"
    assert with_statistic(lambda call, grad, other: grad * 2, non_differentiable=[1]).status == "passed"
    assert with_statistic(lambda call, grad, other: grad * 0, non_differentiable=[1]).status == "failed"


@pytest.mark.parametrize("hide", [opaque, lambda kernel: kernel])
def test_on_a_kink_either_slope_is_right_but_nan_is_not(judged, hide):
    x = torch.tensor([0.0, -1, 0, 2, 0, 3])
    for backward, status in (
        (lambda call, grad: grad * (call.args[0] >= 0), "passed"),
        (lambda call, grad: grad * (call.args[0] > 0), "passed"),
        (lambda call, grad: grad * call.args[0].relu() / call.args[0], "failed"),
        (lambda call, grad: grad, "failed"),
    ):
        assert judged(hide(torch.relu), backward, x).status == status


@pytest.mark.parametrize("inner", [F16, BF16])
def test_rounding_inside_the_kernel_is_no_fault_and_hides_none(judged, inner):
    kernel = opaque(lambda x: (x * 0.7).to(inner).to(x.dtype) * 1.1)
    assert judged(kernel, lambda call, grad: grad * 0.77, values(40)).status == "passed"
    for factor in (0, 1.54):
        assert judged(kernel, lambda call, grad, factor=factor: grad * factor, values(40)).status == "failed"


def test_a_gradient_that_is_zero_or_only_rounding(judged):
    def formula(x, w):
        return (x + w).softmax(-1)

    def backward(call, grad):
        result = formula(*call.args)
        inner = result * (grad - (grad * result).sum(-1, keepdim=True))
        return inner, inner.sum(-1, keepdim=True)

    args = values(5, 16, dtype=BF16), values(5, 1, dtype=BF16)
    assert judged(opaque(formula), backward, *args, sample={"rtol": 0.03}).status != "failed"
    assert judged(torch.sign, lambda call, grad: grad * 0, values(8)).status == "passed"


def test_derivatives_that_are_inexact_on_purpose(judged):
    def fake_quantised(x):
        return x + ((x / 0.3).round() * 0.3 - x).detach()

    assert judged(fake_quantised, lambda call, grad: grad, values(8).double()).status == "passed"
    reversed_gradient = lambda x: x * 2, lambda call, grad: -grad, values(8)
    assert judged(*reversed_gradient).status == "failed"
    assert "not the exact derivative" in judged(*reversed_gradient, sample={"exact_backward": False}).reason


def test_only_marked_arguments_are_asked_for(judged):
    def partial_backward(call, grad):
        return {"x": grad * call.args[1]}

    assert judged(torch.mul, partial_backward, values(4).requires_grad_(), values(4)).status == "passed"
    assert_fails(judged(torch.mul, partial_backward, values(4), values(4)), "backward", "with requires_grad")


@pytest.mark.parametrize("hide", [opaque, lambda kernel: kernel])
def test_complex_numbers_and_masked_entries(judged, hide):
    z = torch.view_as_complex(values(6, 2))
    assert judged(hide(torch.square), lambda call, grad: grad * 2 * call.args[0].conj(), z).status == "passed"
    assert judged(hide(torch.square), lambda call, grad: grad * 2 * call.args[0], z).status == "failed"
    masked = values(3, 4).masked_fill(torch.eye(3, 4).bool(), -torch.inf)
    for factor, status in ((1, "passed"), (2, "failed")):
        backward = derivative(lambda x: x.log_softmax(1), factor)
        assert (
            judged(hide(lambda x: x.softmax(1)), derivative(lambda x: x.softmax(1), factor), masked).status
            == status
        )
        assert (
            judged(opaque(lambda x: x.log_softmax(1)), backward, masked).status
            != {1: "failed", 2: "passed"}[factor]
        )


@pytest.mark.parametrize(("factor", "status"), [(2, "passed"), (1, "failed")])
def test_a_random_op_whose_backward_reads_a_saved_result(judged, factor, status):
    def dropout(x):
        kept = torch.rand_like(x) < 0.5
        return x.detach() * kept * 2, kept

    result = judged(
        dropout,
        lambda call, grad, _: grad * call.outputs[1] * factor,
        values(30),
        signature=TWO_RESULTS,
        saves=[1],
        tags=["nondeterministic_seeded"],
    )
    assert result.status == status, result


@pytest.mark.parametrize(("factor", "status"), [(3, "passed"), (2, "failed")])
def test_a_backward_of_an_op_that_writes(check, factor, status):
    result = check(
        "(Tensor(a!) x, Tensor w) -> Tensor(a!)",
        lambda x, w: x.mul_(3).add_(w),
        meta=None,
        backward=lambda call, grad: (grad * factor, grad),
        saves=[],
        samples=calls((values(4), values(4))),
        checks="default",
    )
    assert result.status == status and list(found(result)) == ["backward"] * (status == "failed"), result


@pytest.mark.parametrize(("factor", "status"), [(2, "passed"), (0, "failed")])
def test_a_backward_of_an_op_that_only_fills_a_buffer(check, factor, status):
    result = check(
        WRITING,
        double_into,
        meta=None,
        backward=lambda call, grad: {"x": grad * factor},
        samples=calls((values(4), torch.zeros(4))),
        checks="backward",
    )
    assert result.status == status, result


def test_a_traceable_op_needs_neither_meta_nor_backward(check):
    result = check(kernel=torch.sin, meta=None, traceable=True, rival=torch.sin, checks="all")
    assert result.status == "passed" and "backward" in found(result, "passed"), result


def test_a_traceable_op_that_is_denied_its_gradient_is_not_asked_for_one(check):
    result = check(kernel=torch.sin, meta=None, traceable=True, backward=False, checks="default")
    assert result.status == "passed" and "backward" not in [one.check for one in result.checks], result
