"""Kernels that plan once for each signature, that step aside with a reason, and that tracers pass by."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import opreg
from opreg_core import ArgumentError, Kernel, services
from support.plugins import whole_op


def checked(x, *, by=(1,)):
    if x.dim() != 1:
        raise ArgumentError("x", "be 1-D", x.dim())
    return x * by[0]


@pytest.fixture
def planned(register, ns):
    """The op, and the calls that were planned. The planned kernel adds 100, takes floats, and no negative ones."""
    seen = []

    def plan(x, *, by=(1,)):
        seen.append(tuple(x.shape))
        if not x.is_floating_point():
            return None
        return lambda x, **_: NotImplemented if (x < 0).any() else x * by[0] + 100

    fast = Kernel(f"{ns}::f", plan, provider="fast", device="cpu", planned=True)
    register(*whole_op(f"{ns}::f(Tensor x, *, int[] by=[1]) -> Tensor", checked), fast)
    return opreg.get_op(f"{ns}::f"), seen


def test_there_is_one_plan_for_each_signature(planned):
    op, seen = planned
    for value in (1.0, 2.0):
        x = torch.full((4,), value)
        assert [op(one)[0] for one in (x, x[:2], x[::2], x.half())] == [100 + value] * 4
        assert [op(x, by=[by])[0] for by in (2, 3)] == [100 + 2 * value, 100 + 3 * value]
    assert len(seen) == 6


def test_a_call_without_a_plan_or_that_is_handed_back_goes_on(planned, ns):
    op, _ = planned
    assert [op(torch.tensor([value])).item() for value in (1, -1.0, 1.0)] == [1, -1, 101]
    providers = [
        opreg.explain(f"{ns}::f", args=[torch.tensor(one)]).provider for one in ([1], [1.0], [[1.0]])
    ]
    assert providers == ["portable", "fast", "portable"]
    alone = services.kernel_function(f"{ns}::f", "fast")
    for x in (torch.tensor([1]), torch.tensor([-1.0]), torch._neg_view(torch.tensor([-1.0]))):
        with pytest.raises(opreg.OpregError, match="fast: it does not support this call"):
            alone(x)


def test_the_ops_own_checks_come_first_every_time(planned, ns):
    op, seen = planned
    for _ in range(2):
        with pytest.raises(ArgumentError, match=f"{ns}::f: x must be 1-D"):
            op(torch.ones(1, 1))
    assert not seen


def test_old_plans_are_dropped(planned):
    op, seen = planned
    for size in (*range(300), 0):
        op(torch.ones(size))
    assert seen.count((0,)) == 2


def test_a_traceable_op_that_is_its_own_check_writes_once(register, ns):
    def bump(x):
        x.add_(1)

    fast = Kernel(f"{ns}::bump", lambda x: bump, provider="fast", device="cpu", planned=True)
    register(*whole_op(f"{ns}::bump(Tensor(a!) x) -> ()", bump, traceable=True), fast)
    opreg.get_op(f"{ns}::bump")(x := torch.zeros(1))
    assert x == 1


@pytest.mark.parametrize(("reason", "result"), [("it has no compiler", -1), (None, 1)])
def test_an_obstacle_is_asked_at_first_use_and_explained(register, ns, reason, result):
    asked = []
    fast = Kernel(
        f"{ns}::f", torch.abs, provider="fast", priority=1, obstacle=lambda: asked.append(1) or reason
    )
    register(*whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg), fast)
    op = opreg.get_op(f"{ns}::f")
    assert opreg.describe(f"{ns}::f") and not asked
    assert op(torch.ones(1)) == op(torch.ones(1)) == result and len(asked) == 1
    explanation = opreg.explain(f"{ns}::f")
    assert explanation.provider == ("portable" if reason else "fast")
    assert not reason or explanation.rejected[0].reason == reason


@pytest.mark.parametrize("eager_only", [False, True])
def test_tracers_inline_the_portable_kernel_past_an_eager_one(register, ns, eager_only):
    fast = Kernel(f"{ns}::f", lambda x: x * 2 + 100, provider="fast", device="cpu", eager_only=eager_only)
    register(*whole_op(f"{ns}::f(Tensor x) -> Tensor", lambda x: x * 2, traceable=True), fast)
    op, x = opreg.get_op(f"{ns}::f"), torch.ones(1, requires_grad=True)
    assert (y := op(x)) == 102 and torch.autograd.grad(y, x) == (2,)
    graph = make_fx(lambda x: op(x), tracing_mode="fake")(x.detach())
    assert ("aten.mul" in graph.code) == eager_only
    assert op(x.detach()) == 102


@pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="needs torch 2.9")
def test_a_kernel_for_torchs_op_cannot_plan(register):
    register(Kernel("aten::silu", lambda x: torch.neg, provider="fast", planned=True))
    with pytest.raises(opreg.OpregError, match="can have no plans"), opreg.prefer("fast"):
        pass
    assert torch.nn.functional.silu(torch.zeros(1)) == 0
