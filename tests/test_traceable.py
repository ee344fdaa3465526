"""A traceable op is one plain function, and torch's own rules reach any op from its first call."""

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode, register_flop_formula

import opreg
from opreg_core import Kernel
from support.plugins import runner, whole_op
from support.processes import run_python

pytestmark = [
    pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="needs torch 2.9"),
    pytest.mark.filterwarnings("ignore:.*an autograd kernel was not registered"),
]


def gated(x, w):
    return (x @ w).tanh() * 2


def operands():
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(size, generator=generator, dtype=torch.float64).requires_grad_()
        for size in ((3, 4), (4, 2))
    ]


@pytest.fixture(params=["portable", "opaque"])
def op(request, register, ns):
    """With its portable kernel selected, and with a provider that autograd cannot see through."""
    register(*whole_op(f"{ns}::gated(Tensor x, Tensor w) -> Tensor", gated, traceable=True))
    if request.param == "opaque":
        kernel = lambda x, w: torch.from_numpy(gated(x, w).detach().numpy())  # noqa: E731
        register(Kernel(f"{ns}::gated", kernel, provider="opaque", device="cpu"))
    return opreg.get_op(f"{ns}::gated")


def test_it_needs_no_meta_and_no_backward(op):
    assert torch.autograd.gradcheck(op, operands()) and torch.autograd.gradgradcheck(op, operands())
    assert torch.autograd.gradcheck(runner(lambda x, w: op(x, w), "aot_eager"), operands())
    square = operands()[0][:, :3]
    torch.testing.assert_close(*(torch.autograd.grad(f(square, square).sum(), square) for f in (op, gated)))


def test_transforms_subclasses_and_the_flop_counter_see_through_it(op):
    x, w = (one.detach() for one in operands())
    for transform in (lambda f: torch.vmap(f, (0, None)), torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(transform(op)(x, w), transform(gated)(x, w))
    with torch.inference_mode(), FlopCounterMode(display=False) as counter:
        op(x, w)
    assert counter.get_total_flops() == 2 * 3 * 4 * 2
    torch.testing.assert_close(op(TwoTensor(x, -x), w).b, gated(-x, w))


def test_a_change_of_provider_is_never_answered_by_a_stale_graph(register, ns):
    register(*whole_op(f"{ns}::f(Tensor x) -> Tensor", lambda x: x + 1, traceable=True))
    op, graphs = opreg.get_op(f"{ns}::f"), []
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph.code) or graph)
    compiled, x = runner(lambda x: op(x), backend), torch.zeros(1)
    tags = {torch.compiler.config.cache_key_tag}
    assert compiled(x) == 1 and ns not in graphs[0]
    register(Kernel(f"{ns}::f", lambda x: x + 2, provider="other", priority=-1))
    assert compiled(x) == 1 and len(graphs) == 1
    with opreg.prefer("other"):
        assert compiled(x) == 2 and ns in graphs[1]
        tags.add(torch.compiler.config.cache_key_tag)
    assert compiled(x) == 1 and len(graphs) == len(tags) == 2


def test_export_inlines_it(register, ns):
    register(*whole_op(f"{ns}::gated(Tensor x, Tensor w) -> Tensor", gated, traceable=True))

    class Model(torch.nn.Module):
        def forward(self, x, w):
            return getattr(torch.ops, ns).gated(x, w)

    program = torch.export.export(Model(), tuple(operands()))
    assert ns in str(program.graph) and ns not in str(program.run_decompositions().graph)


def test_inductor_fuses_it_with_its_neighbour(register, ns):
    from torch._inductor.utils import run_and_get_code

    def rms(x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)

    register(*whole_op(f"{ns}::rms(Tensor x) -> Tensor", rms, traceable=True))
    op, x = opreg.get_op(f"{ns}::rms"), operands()[0].detach()
    result, (code,) = run_and_get_code(runner(lambda x: op(x) + x, "inductor"), x)
    torch.testing.assert_close(result, rms(x) + x)
    assert code.count("async_compile.cpp_pybinding(") == 1 and f"torch.ops.{ns}.rms.default(" not in code


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_its_gradient_can_be_declared_or_denied(register, ns, backend):
    register(
        *whole_op(f"{ns}::ste(Tensor x) -> Tensor", torch.round, traceable=True, backward=lambda call, g: g),
        *whole_op(f"{ns}::denied(Tensor x) -> Tensor", torch.sin, traceable=True, backward=False),
    )
    ops, x = getattr(torch.ops, ns), torch.ones(1, requires_grad=True)
    runner(lambda x: ops.ste(x), backend)(x).backward()
    assert x.grad == 1
    with pytest.raises(opreg.OpregError, match="not implemented"):
        runner(lambda x: ops.denied(x), backend)(x).backward()


def test_dtensor_shards_it():
    run_python("""
        import opreg, torch, torch.distributed as dist
        from torch.distributed.tensor import DTensor, Shard, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore
        from opreg_core import Kernel, Op, hookimpl

        class Plugin:
            opreg_ops = staticmethod(hookimpl(lambda: [Op("sharded::f(Tensor x) -> Tensor", traceable=True)]))
            opreg_kernels = staticmethod(hookimpl(lambda: [Kernel("sharded::f", torch.sin, provider="portable")]))

        opreg.register_plugin(Plugin())
        dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
        x = torch.ones(2, 3, requires_grad=True)
        y = torch.ops.sharded.f(DTensor.from_local(x, init_device_mesh("cpu", (2,)), [Shard(0)]))
        y.to_local().sum().backward()
        assert y.placements == (Shard(0),) and torch.equal(x.grad, x.cos())
    """)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize(("policy", "dtype"), [("lower", torch.bfloat16), ("float32", torch.float32)])
def test_autocast(register, ns, backend, policy, dtype):
    register(*whole_op(f"{ns}::mm(Tensor a, *, Tensor b) -> Tensor", lambda a, b: a @ b, autocast=policy))
    function = runner(lambda a, b: getattr(torch.ops, ns).mm(a, b=b), backend)
    with torch.autocast("cpu"):
        assert function(torch.ones(2, 2), torch.ones(2, 2).half()).dtype == dtype
        assert function(*[torch.ones(2, 2).double()] * 2).dtype == torch.float64


def test_rules_run_once_and_hold_from_the_first_call(register, ns):
    seen = []

    def rules(op):
        seen.append(op)
        register_flop_formula(op.overloadpacket)(lambda *shapes, **_: 7)

    register(*whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg, rules=rules))
    assert not seen
    with FlopCounterMode(display=False) as counter:
        getattr(torch.ops, ns).f(torch.ones(1))
    assert counter.get_total_flops() == 7 and seen == [opreg.get_op(f"{ns}::f.default")]


def test_rules_of_another_kind_leave_vmap_and_flops_to_the_portable_kernel(register, ns):
    op, kernel = whole_op(f"{ns}::f(Tensor x) -> Tensor", lambda x: x @ x, traceable=True, rules=id)[:2]
    register(op, kernel, Kernel(f"{ns}::f", lambda x: 1 / 0, provider="fast", priority=9))
    f, x = getattr(torch.ops, ns).f, torch.ones(3, 2, 2)
    assert torch.equal(torch.vmap(f)(x), 2 * x)
    with FlopCounterMode(display=False) as counter:
        f(x[0])
    assert counter.get_total_flops() == 16


def test_broken_rules_warn_and_leave_the_op_working(register, ns):
    register(*whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg, rules=lambda op: 1 / 0))
    with pytest.warns(opreg.OpregWarning, match="goes without its rules.*ZeroDivisionError"):
        assert getattr(torch.ops, ns).f(torch.ones(1)) == -1


def gradient(function):
    x = torch.tensor([0.25, 1.75], requires_grad=True)
    return torch.autograd.grad(function(x).sum(), x)[0].tolist()


def in_inner_grad(op):
    return lambda x: torch.func.grad(lambda y: (op(x) * y).sum())(torch.ones(2))


@pytest.mark.parametrize("inside", [torch.vmap, in_inner_grad])
def test_an_inner_transform_does_not_hide_what_is_declared(register, ns, inside):
    register(
        *whole_op(f"{ns}::ste(Tensor x) -> Tensor", torch.round, traceable=True, backward=lambda call, g: g),
        *whole_op(f"{ns}::denied(Tensor x) -> Tensor", torch.sin, traceable=True, backward=False),
        *whole_op(f"{ns}::still(Tensor x) -> Tensor", torch.sin, traceable=True, non_differentiable=(0,)),
    )
    ops, ones = getattr(torch.ops, ns), torch.ones(2)
    assert gradient(inside(ops.ste)) == gradient(lambda x: inside(ops.still)(x) + x) == [1, 1]
    assert torch.func.grad(lambda x: inside(ops.ste)(x).sum())(ones).tolist() == [1, 1]
    assert not torch.func.jvp(inside(ops.still), (ones,), (ones,))[1].any()
    with pytest.raises(opreg.OpregError, match="not implemented"):
        gradient(inside(ops.denied))
    with pytest.raises(opreg.OpregError, match="Forward mode"):
        torch.func.jvp(in_inner_grad(ops.ste), (ones,), (ones,))


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_formula_from_torch_library_is_not_inlined_away(register, ns, backend):
    register(*whole_op(f"{ns}::ste(Tensor x) -> Tensor", torch.round, traceable=True))
    op, tag = opreg.get_op(f"{ns}::ste.default"), torch.compiler.config.cache_key_tag
    with torch.library._scoped_library(ns, "FRAGMENT") as library:
        torch.library.register_autograd(op, lambda ctx, grad: grad, lib=library)
        assert gradient(runner(lambda x: op(x), backend)) == [1, 1]
        assert torch.compiler.config.cache_key_tag != tag


@pytest.mark.parametrize(
    "fields", [{"traceable": True}, {"backward": lambda call, g: (g @ call.b.T, call.a.T @ g)}]
)
def test_autocast_comes_before_inlining_and_transforms(register, ns, fields):
    register(*whole_op(f"{ns}::mm(Tensor a, Tensor b) -> Tensor", torch.mm, autocast="lower", **fields))
    op, x = opreg.get_op(f"{ns}::mm"), torch.ones(2, 2)
    with torch.autocast("cpu"):
        result, backward = torch.func.vjp(op, x, x)
        others = [runner(lambda x: op(x, x), "aot_eager")(x), op(TwoTensor(x, -x), x)]
    assert {one.dtype for one in (result, *others)} == {torch.bfloat16}
    torch.testing.assert_close(backward(result)[0], 4 * x)


def test_interrupted_rules_run_at_the_next_use(register, ns):
    seen = []

    def rules(op):
        seen.append(op)
        if len(seen) == 1:
            raise KeyboardInterrupt

    register(*whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg, rules=rules))
    with pytest.raises(KeyboardInterrupt):
        opreg.get_op(f"{ns}::f")
    assert opreg.get_op(f"{ns}::f.default") is seen[1]
