"""A backward is the declared one, or it raises."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import opreg
from opreg_core import Kernel, Meta, Op
from support.plugins import runner

pytestmark = pytest.mark.filterwarnings("ignore:.*an autograd kernel was not registered")


def double_both(a, b):
    a.mul_(2)
    b.mul_(2)


def copy_into(x, *, out):
    return out.copy_(x)


@pytest.fixture
def ops(register, ns):
    def power_backward(call, grad):
        x, exponent = call.args
        return grad * exponent * x ** (exponent - 1) * call.kwargs["times"]

    register(
        Op(f"{ns}::power(Tensor x, int exponent=2, *, float times=1.) -> Tensor", backward=power_backward),
        Kernel(f"{ns}::power", lambda x, exponent=2, *, times=1.0: x**exponent * times, provider="p"),
        Meta(f"{ns}::power", lambda x, exponent=2, *, times=1.0: torch.empty_like(x)),
        Op(f"{ns}::top(Tensor x) -> (Tensor, Tensor)"),
        Kernel(f"{ns}::top", lambda x: (x.max(), x.argmax()), provider="p"),
        Meta(f"{ns}::top", lambda x: (x.new_empty(()), x.new_empty((), dtype=torch.int64))),
        Op(f"{ns}::double_both(Tensor(a!) a, Tensor(b!) b) -> ()"),
        Kernel(f"{ns}::double_both", double_both, provider="p"),
        Op(f"{ns}::copy.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)"),
        Kernel(f"{ns}::copy.out", copy_into, provider="p"),
    )
    return getattr(torch.ops, ns)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_declared_backward_is_used(ops, backend):
    x = torch.tensor([1.0, 3.0], requires_grad=True)
    runner(lambda x: ops.power(x) + ops.power(x, 3, times=2.0), backend)(x).sum().backward()
    assert x.grad.tolist() == [2 + 6, 6 + 54]


def test_a_declared_backward_can_be_differentiated(ops):
    x = torch.tensor([1.0, 3.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: ops.power(x, 3), (x,))


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("op", ["top", "double_both", "copy"])
def test_without_a_backward_the_forward_works_and_the_backward_raises(ops, op, backend):
    def views(x):
        y = x + 0
        ops.double_both(y[:1], y[1:])
        return y.sum()

    function, expected = {
        "top": (lambda x: ops.top(x)[0] + x[0], 4),
        "double_both": (views, 8),
        "copy": (lambda x: ops.copy(x, out=torch.empty(2)).sum(), 4),
    }[op]
    result = runner(function, backend)(torch.tensor([1.0, 3.0], requires_grad=True))
    assert result.item() == expected
    with pytest.raises(opreg.OpregError, match=f"::{op}.* declares no backward"):
        result.backward()


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_gradient_that_avoids_the_op_is_unharmed(ops, backend):
    x = torch.tensor([1.0, 3.0], requires_grad=True)
    runner(lambda x: x * ops.top(x)[0].detach() * ops.top(x)[1], backend)(x).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_leaf_that_requires_grad_is_not_written(ops):
    plain, leaf = torch.ones(1), torch.ones(1, requires_grad=True)
    with pytest.raises(opreg.OpregError, match="b must not be a leaf"):
        ops.double_both(plain, leaf)
    assert plain.item() == leaf.item() == 1
    with torch.no_grad():
        ops.double_both(plain, leaf)
    assert leaf.item() == 2


@pytest.mark.skipif(
    not hasattr(torch.library, "get_kernel"), reason="this torch cannot wrap a transform's kernel"
)
def test_transforms_raise_instead_of_giving_zero(ops):
    x = torch.tensor([1.0, 3.0])
    with pytest.raises(opreg.OpregError, match=r"cannot differentiate .*::top"):
        torch.func.grad(lambda x: ops.top(x)[0])(x)
    with pytest.raises(opreg.OpregError, match=r"cannot differentiate .*::power"):
        torch.func.jvp(ops.power, (x,), (x,))
    assert torch.func.grad(lambda x: (x * ops.top(x.detach())[0]).sum())(x).tolist() == [3, 3]
    assert torch.vmap(ops.power)(x[None]).tolist() == [[1, 9]]


def test_a_write_under_a_dispatch_mode_is_noticed_by_autograd(ops):
    weight, saved = torch.ones(1, requires_grad=True), torch.ones(1)
    with FlopCounterMode(display=False):
        loss = (weight * saved).sum()
        ops.double_both(saved, torch.ones(1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autocast_does_not_reach_into_a_backward(register, ns):
    register(
        Op(f"{ns}::square(Tensor x) -> Tensor", backward=lambda call, grad: 2 * grad @ call.args[0]),
        Kernel(f"{ns}::square", lambda x: x @ x, provider="p"),
    )
    x = torch.full((1, 1), 257.0, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        opreg.get_op(f"{ns}::square")(x).backward()
    assert x.grad.item() == 514
