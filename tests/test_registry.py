"""The user's API, on plugins that are registered by hand."""

import gc
import sys
from types import SimpleNamespace

import pytest
import torch

import opreg
from opreg_core import Backend, Factory, Kernel, Limit, Meta, Op, TorchNeed, Vendor, hookimpl
from opreg_core.services import refusals
from support.plugins import plugin_of


def scale_op(ns):
    return (
        Op(f"{ns}::scale(Tensor x, float by=2.0) -> Tensor", doc="Multiply."),
        Kernel(f"{ns}::scale", lambda x, by=2.0: x * by, provider="portable"),
        Meta(f"{ns}::scale", lambda x, by=2.0: torch.empty_like(x)),
    )


def test_a_registered_op_is_listed_described_and_callable(register, ns):
    register(*scale_op(ns), Op(f"{ns}::scale.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)"), name="Demo")
    gc.collect()

    assert opreg.list_ops(f"{ns}::*") == opreg.list_ops(plugin="demo") == [f"{ns}::scale"]
    assert opreg.get_op(f"{ns}::scale") is getattr(torch.ops, ns).scale
    assert opreg.get_op(f"{ns}::scale.out") is getattr(torch.ops, ns).scale.out
    assert opreg.get_op(f"{ns}::scale")(torch.ones(2), 3.0).tolist() == [3, 3]
    description = opreg.describe(f"{ns}::scale")
    assert (description.plugin, description.doc, len(description.schemas)) == ("Demo", "Multiply.", 2)
    assert description.metas == {f"{ns}::scale": "Demo", f"{ns}::scale.out": "opreg"}
    assert "portable on any device" in str(description)


def test_undo_takes_out_only_what_it_added(register, ns):
    owner = register(*scale_op(ns))
    extra = register(Kernel(f"{ns}::scale", lambda x, by=2.0: -x, provider="other", device="cpu"))
    scale = opreg.get_op(f"{ns}::scale")
    assert scale(torch.ones(1)).item() == -1

    extra.undo()
    extra.undo()
    assert scale(torch.ones(1)).item() == 2

    owner.undo()
    assert opreg.list_ops(f"{ns}::*") == []
    assert not hasattr(getattr(torch.ops, ns), "scale")
    register(*scale_op(ns))
    assert opreg.get_op(f"{ns}::scale")(torch.ones(1)).item() == 2


def test_a_kernel_waits_for_its_op(register, ns):
    with pytest.warns(opreg.OpregWarning, match=f"'early' implements {ns}::scale, which no loaded plugin"):
        register(Kernel(f"{ns}::scale", lambda x, by=2.0: -x, provider="fast", priority=1), name="early")
    register(*scale_op(ns))
    assert opreg.get_op(f"{ns}::scale")(torch.ones(1)).item() == -1


def test_a_hook_that_takes_ops_follows_them(register, ns):
    @hookimpl
    def opreg_kernels(ops):
        mine = [op for op in ops if op.name.startswith(f"{ns}::")]
        return [Kernel(op.name, lambda x: x * 0, provider="zero", priority=1) for op in mine]

    with opreg.register_plugin(SimpleNamespace(opreg_kernels=opreg_kernels)):
        register(*scale_op(ns))
        assert opreg.get_op(f"{ns}::scale")(torch.ones(1)).item() == 0


def test_a_misspelt_name_gets_a_suggestion(register, ns):
    register(*scale_op(ns))
    for ask in (opreg.get_op, opreg.describe, opreg.explain):
        with pytest.raises(opreg.OpregError, match=f"Did you mean {ns}::scale"):
            ask(f"{ns}::scael")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ns: Op(f"{ns}::bad(Tensor x, flaot by) -> Tensor"), "flaot"),
        (lambda ns: Op(f"{ns}::bad(Tensor x) -> ()", writes=("y",)), "no tensor argument 'y'"),
        (lambda ns: Op(f"{ns}::bad(Tensor x) -> ()", writes="x"), "writes must be a tuple"),
        (lambda ns: Op(f"{ns}::bad(Tensor x) -> ()", saves=("y",)), "cannot save"),
        (lambda ns: Op(f"{ns}::bad(Tensor x) -> ()", tags=("pointwize",)), "Did you mean pointwise"),
        (lambda ns: Op(f"{ns}::scale(Tensor x) -> Tensor"), "twice"),
        (lambda ns: Op("aten::relu(Tensor self) -> Tensor"), "already defined outside opreg"),
        (lambda ns: Kernel(f"{ns}::scale", "no colon", provider="p"), "'module:attribute'"),
        (lambda ns: Kernel(f"{ns}::scale", abs, provider="p", device="cuda:0"), "device type"),
        (lambda ns: Kernel(f"{ns}::scale", abs, provider="p", priority="high"), "priority must be a number"),
        (lambda ns: Op(f"{ns}::bad() -> ()", needs=TorchNeed("two", "x")), "a version such as"),
        (lambda ns: Backend("aot_ts", abs), "torch has a backend of that name"),
        (lambda ns: Backend("inductor", abs), "torch has a backend of that name"),
    ],
)
def test_a_faulty_plugin_registers_nothing(ns, make, message):
    plugins = opreg.list_plugins()
    with pytest.raises(opreg.OpregError, match=f"(?s)'faulty'.*{message}"):
        opreg.register_plugin(plugin_of(*scale_op(ns), make(ns)), name="faulty")
    assert opreg.list_plugins() == plugins
    assert not hasattr(getattr(torch.ops, ns), "scale")
    assert torch.relu(torch.tensor(-1.0)) == 0


def test_a_second_definition_names_both_plugins_and_leaves_the_first(register, ns):
    register(*scale_op(ns), name="zebra")
    with pytest.raises(opreg.OpregError, match=r"'aardvark'.*'zebra'"):
        register(*scale_op(ns), name="aardvark")
    with pytest.raises(opreg.OpregError, match="named 'zebra' is registered"):
        register(name="zebra")
    assert opreg.get_op(f"{ns}::scale")(torch.ones(1)).item() == 2


def test_a_missing_target_raises_at_each_call(register, ns):
    register(scale_op(ns)[0], Kernel(f"{ns}::scale", "no_such_module:scale", provider="p"), name="hollow")
    for _ in range(2):
        with pytest.raises(opreg.OpregError, match=r"'hollow'.*no_such_module"):
            opreg.get_op(f"{ns}::scale")(torch.ones(1))


def test_a_factory_builds_its_target_once(register, ns):
    built = []

    def make(factor):
        built.append(factor)
        return lambda x: x * factor

    register(scale_op(ns)[0], Kernel(f"{ns}::scale", Factory(make, 5), provider="portable"))
    assert built == []
    with opreg.prefer("portable"):
        assert opreg.get_op(f"{ns}::scale")(torch.ones(1)).item() == 5
    assert opreg.get_op(f"{ns}::scale")(torch.ones(1)).item() == 5
    assert built == [5]


def test_an_op_that_needs_a_newer_torch_is_listed_with_the_reason(register, ns):
    op = Op(f"{ns}::scale(Tensor x, float by=2.0) -> Tensor", needs=TorchNeed("99.0", "the dtype float1"))
    register(op, *scale_op(ns)[1:])
    assert opreg.list_ops(f"{ns}::*") == [f"{ns}::scale"]
    assert "float1" in opreg.describe(f"{ns}::scale").unavailable
    assert opreg.explain(f"{ns}::scale").provider is None
    for device in ("cpu", "meta"):
        with pytest.raises(opreg.OpregError, match=r"float1, which came with torch 99\.0"):
            opreg.get_op(f"{ns}::scale")(torch.ones(1, device=device))


def test_limits_see_defaults_and_public_names(register, ns):
    limits = (
        Limit("needs a big chip", unless_on=("Big*",)),
        Limit("count is at most 3", lambda call: call.count <= 3, on=("Big2",), got=lambda call: call.count),
    )
    register(
        Op(f"{ns}::a(Tensor _0, int _1=4) -> ()", limits=limits, arg_names=("x", "count")),
        Op(f"{ns}::b(Tensor x, *, int n=4) -> ()", limits=lambda chip, x, n: [f"{chip} refuses {n}"]),
    )

    def texts(op, chip, *args):
        return [limit.text for limit in refusals(f"{ns}::{op}", chip, (torch.ones(1), *args))]

    assert texts("a", "Small") == ["needs a big chip"]
    assert texts("a", "big2") == ["count is at most 3, but got 4"]
    assert texts("a", "Big2", 3) == texts("a", "Big1") == []
    assert texts("b", "Big1") == ["Big1 refuses 4"]


@pytest.mark.parametrize("thing", ["opreg_atb.plugin", None, [Op("a::b() -> ()")]])
def test_something_without_hooks_is_refused(thing):
    with pytest.raises(opreg.OpregError, match="implements no hook"):
        opreg.register_plugin(thing)


def test_a_plugin_that_comes_back_runs_its_new_code(register, ns, monkeypatch):
    register(*scale_op(ns))
    for value in (1, 2):
        monkeypatch.setitem(sys.modules, ns, SimpleNamespace(scale=lambda x, value=value: x * 0 + value))
        with register(Kernel(f"{ns}::scale", f"{ns}:scale", provider="draft", priority=1)):
            assert opreg.get_op(f"{ns}::scale")(torch.ones(1)).item() == value


def test_an_op_without_tensors_runs_its_cpu_kernel(register, ns):
    register(
        Op(f"{ns}::make(int n) -> Tensor"), Kernel(f"{ns}::make", torch.ones, provider="p", device="cpu")
    )
    assert opreg.get_op(f"{ns}::make")(2).tolist() == [1, 1]


def test_a_vendor_whose_parent_package_is_absent_is_absent(register, ns):
    register(*scale_op(ns), Vendor(ns, module="no_such_parent.ops", load=abs, device="npu", cure="Buy it."))
    assert "not installed" in str(opreg.explain(f"{ns}::scale", device="npu"))


def test_a_plugin_named_with_an_underscore_works_but_is_not_listed(register, ns):
    before = opreg.list_ops(), opreg.list_plugins()
    register(*scale_op(ns), name="_inner")
    assert (opreg.list_ops(), opreg.list_plugins()) == before
    assert opreg.list_ops(plugin="_inner") == [f"{ns}::scale"]
    assert opreg.get_op(f"{ns}::scale")(torch.ones(1)).item() == 2
