"""What a declared backward sees, and where it holds: eager, compiled, under torch.func and on subclasses."""

import gc
import weakref

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import opreg
from opreg_core import Call
from support.plugins import runner, whole_op

pytestmark = pytest.mark.filterwarnings("ignore:.*an autograd kernel was not registered")
backends = pytest.mark.parametrize("backend", [None, "aot_eager"])
needs_new_torch = pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="needs torch 2.9")


def rand(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()


def norm(x, w, eps=1e-6):
    rstd = torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
    return x * rstd * w, rstd


def norm_backward(call, grad, of_rstd):
    assert isinstance(call, Call) and of_rstd is None
    rstd = call.outputs[1]
    unit, weighted = call.x * rstd, grad * call.w
    of_w = (grad * unit).reshape(-1, grad.shape[-1]).sum(0) if call.wants("w") else None
    return {"x": rstd * (weighted - unit * (weighted * unit).mean(-1, keepdim=True)), "w": of_w}


@pytest.fixture
def add(register, ns):
    def add(schema, *functions, **fields):
        register(*whole_op(f"{ns}::{schema}", *functions, **fields))
        return opreg.get_op(f"{ns}::{schema.partition('(')[0]}")

    return add


@pytest.fixture
def rms(add):
    schema = "rms(Tensor x, Tensor w, float eps=1e-06) -> (Tensor, Tensor)"
    return add(schema, norm, backward=norm_backward, saves=("x", "w", 1), non_differentiable=(1,))


@backends
def test_a_backward_uses_a_saved_result(rms, backend):
    x, w = rand(3, 4), rand(4, seed=1)
    y, rstd = runner(lambda x, w: rms(x, w), backend)(x, w)
    assert not rstd.requires_grad
    wanted = torch.autograd.grad(norm(x, w)[0].sin().sum(), (x, w))
    torch.testing.assert_close(torch.autograd.grad(y.sin().sum(), (x, w)), wanted)


def test_a_second_derivative_through_a_saved_statistic_raises(rms):
    x = rand(3, 4)
    (first,) = torch.autograd.grad(rms(x, rand(4))[0].sin().sum(), x, create_graph=True)
    with pytest.raises(opreg.OpregError, match="cannot differentiate the backward of"):
        first.sum().backward()


@needs_new_torch
def test_torch_func_uses_the_backward(rms):
    x, w = rand(5, 3, 4).detach(), rand(4).detach()

    def results(op):
        def loss(x):
            return op(x, w)[0].sin().sum()

        return (
            torch.func.grad(loss)(x),
            torch.vmap(torch.func.grad(loss))(x),
            torch.func.grad(lambda x: torch.vmap(loss)(x).sum())(x),
            torch.func.vjp(lambda w: op(x, w)[0], w)[1](x),
            torch.func.jacrev(lambda x: op(x, w)[0])(x[0]),
        )

    torch.testing.assert_close(results(rms), results(norm))


@needs_new_torch
def test_torch_func_takes_a_backward_that_is_an_op_without_one(add):
    slope = add("slope(Tensor x, Tensor grad) -> Tensor", lambda x, grad: 2 * x * grad)
    square = add("square(Tensor x) -> Tensor", torch.square, backward=lambda call, grad: slope(call.x, grad))
    x = torch.tensor(3.0)
    assert torch.func.grad(square)(x) == 6
    with pytest.raises(opreg.OpregError, match=r"cannot differentiate .*::slope"):
        torch.func.grad(torch.func.grad(square))(x)


def test_only_what_is_named_is_kept(add):
    twice = add("twice(Tensor x) -> Tensor", lambda x: x * 2, backward=lambda call, grad: grad * 2, saves=())
    x = rand(3)
    hidden = x + 1
    y, alive = twice(hidden), weakref.ref(hidden.untyped_storage())
    hidden += 1
    del hidden
    gc.collect()
    assert alive() is None
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "use", [lambda x, g: g * x, lambda x, g: x * g, lambda x, g: x.sin(), lambda x, g: x > 0]
)
def test_using_what_was_not_saved_raises(add, use):
    op = add("f(Tensor x) -> Tensor", torch.exp, backward=lambda call, grad: use(call.x, grad), saves=())
    with pytest.raises((opreg.OpregError, TypeError), match=r"`saves` leaves out|Unsaved"):
        op(rand(2)).sum().backward()


def test_a_call_still_unpacks_into_three(add):
    seen = []
    op = add(
        "f(Tensor x, int n=2, *, bool on=True) -> Tensor",
        lambda x, n=2, on=True: x * n,
        backward=lambda call, grad: seen.extend(call) or grad,
    )
    op(rand(1)).backward()
    assert (seen[0][1:], *seen[1:]) == ((2,), {"on": True}, (True, False))


@backends
def test_lists_keywords_and_numbers(add, backend):
    def scale(xs, absent, *, by):
        return [x * by for x in xs], len(xs)

    def backward(call, grads, of_count):
        assert call.needs_grad == ([True, False], False, True) and of_count is None
        return (
            [grad * call.by for grad in grads],
            None,
            sum((g * x).sum() for g, x in zip(grads, call.xs, strict=True)),
        )

    op = add("scale(Tensor[] xs, Tensor? absent, *, Tensor by) -> (Tensor[], int)", scale, backward=backward)
    a, b, by = rand(2), rand(3).detach(), rand(seed=1)
    first, _ = runner(lambda a, b, by: op([a, b], None, by=by)[0], backend)(a, b, by)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), (a, by)), (by.expand(2), a.sum()))


@needs_new_torch
def test_torch_func_passes_lists_and_numbers(add):
    op = add(
        "f(Tensor[] xs, int[] times, Tensor? absent=None) -> (int, Tensor)",
        lambda xs, times, absent=None: (7, xs[0] * times[0] + xs[1] * times[1]),
        backward=lambda call, _, grad: [[grad * times for times in call.times]],
    )
    assert torch.func.grad(lambda xs: op(xs, [2, 3])[1])([torch.ones(()), torch.ones(())]) == [2, 3]


def test_a_kernel_from_torch_library_is_still_reached(add, ns):
    op = add("f(Tensor x) -> Tensor", torch.neg, backward=lambda call, grad: -grad)
    x = torch.ones(1, requires_grad=True)
    assert op(x) == -1
    with torch.library._scoped_library(ns, "IMPL") as library:
        library.impl("f", torch.zeros_like, "CPU")
        assert op(x) == op(x.detach()) == 0


def test_a_missing_gradient_raises(add):
    op = add("f(Tensor x, Tensor y) -> Tensor", torch.mul, backward=lambda call, grad: {"x": grad * call.y})
    with pytest.raises(opreg.OpregError, match="none for y"):
        op(rand(1), rand(1)).backward()


@backends
@pytest.mark.parametrize("returns", ["Tensor(a!)", "()"])
def test_a_write_has_a_backward_that_sees_the_old_value(add, backend, returns):
    def square_(x):
        x.mul_(x)
        return None if returns == "()" else x

    meta = lambda x: None if returns == "()" else x  # noqa: E731
    op = add(
        f"square_(Tensor(a!) x) -> {returns}", square_, meta, backward=lambda call, grad: 2 * call.x * grad
    )

    def function(x):
        y = x * 1
        op(y[1:])
        return y

    x = torch.tensor([2.0, 3.0, 4.0], requires_grad=True)
    y = runner(function, backend)(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([2, 9, 16], [1, 6, 8])
    with pytest.raises(opreg.OpregError, match="must not be a leaf"):
        op(x)


def test_a_raw_write_is_noticed(add):
    def scale_(x):
        x.numpy()[...] *= 3

    op = add("scale_(Tensor(a!) x) -> ()", scale_)
    for saved in (torch.ones(2), TwoTensor(torch.ones(2), torch.ones(2))):
        loss = (torch.ones(2, requires_grad=True) * saved).sum()
        op(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("backward", [None, lambda call, grad: grad * 2])
def test_subclasses_and_tangents_work_or_raise(add, backward):
    op = add("twice(Tensor x) -> Tensor", lambda x: x * 2, backward=backward)
    x = TwoTensor(torch.ones(1), torch.ones(1)).requires_grad_()
    loss = (op(x) + x).sum()
    if backward:
        loss.backward()
        assert x.grad.a.item() == 3
    else:
        with pytest.raises(opreg.OpregError, match="declares no backward"):
            loss.backward()
    with forward_ad.dual_level():
        assert op(torch.ones(1)).item() == 2
        with pytest.raises(opreg.OpregError, match="Forward mode cannot"):
            op(forward_ad.make_dual(torch.ones(1), torch.ones(1)))


@backends
@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_register_autograd_holds(add, ns, backend):
    op = add("exp(Tensor x) -> Tensor", torch.exp)
    with torch.library._scoped_library(ns, "FRAGMENT") as library:
        save = lambda ctx, inputs, output: ctx.save_for_backward(output)  # noqa: E731
        torch.library.register_autograd(
            f"{ns}::exp", lambda ctx, grad: grad * ctx.saved_tensors[0], setup_context=save, lib=library
        )
        x = rand(3)
        runner(lambda x: op(x).sum(), backend)(x).backward()
    torch.testing.assert_close(x.grad, x.exp())


def test_a_random_op_draws_once_under_compiled_checkpointing(add):
    noise = add("noise(Tensor x) -> Tensor", torch.rand_like, tags=("nondeterministic_seeded",))
    assert torch.Tag.pt2_compliant_tag in noise.default.tags
    x = torch.ones(32, requires_grad=True)
    y = runner(lambda x: checkpoint(lambda x: x * noise(x.detach()), x, use_reentrant=False), "aot_eager")(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_a_write_to_a_list_item_that_is_no_result_is_never_lost(add):
    def kernel(x, out):
        return [one.copy_(x) for one in out][0]  # noqa: RUF015

    fields = {"writes": ("out",), "returns": ("out[0]",), "backward": lambda call, grad: grad}
    op, x = add("fill(Tensor x, Tensor[] out) -> Tensor", kernel, **fields), rand(2)
    assert torch.autograd.grad(op(x, [torch.zeros(2)]).sum(), x)[0].tolist() == [1, 1]
    with pytest.raises(opreg.OpregError, match="only some of its items"):
        op(x, [torch.zeros(2), torch.zeros(2)])


def test_a_backward_gets_a_default_dtype_as_a_dtype(add):
    def backward(call, grad):
        assert call.args[1:] == (torch.float32, torch.contiguous_format, torch.strided)
        return grad.to(call.dtype)

    rest = "ScalarType? dtype=float, MemoryFormat format=contiguous_format, Layout layout=strided"
    op, x = add(f"f(Tensor x, {rest}) -> Tensor", torch.clone, backward=backward), rand(2)
    assert torch.autograd.grad(op(x).sum(), x)[0].tolist() == [1, 1]
