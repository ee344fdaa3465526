"""Numbered schemas, wrappers and `Vendor.guard`, through a small plugin whose vendor serves the CPU."""

import textwrap

import pytest

from opreg_core import Family
from support.processes import run_python

FILES = {
    "acme.py": """
        import torch
        library = torch.library.Library("shop", "FRAGMENT")
        library.define("scale(Tensor _0, float _1, ScalarType _2) -> Tensor _0")
        library.impl("scale", lambda x, by, dtype: (x * by).to(dtype), "CPU")
    """,
    "shop/__init__.py": """
        from opreg_core.authoring.functions import Functions
        _surface = Functions(__name__)
        __getattr__, __dir__ = _surface.attributes_of(__name__)
    """,
    "shop/plugin.py": """
        from opreg_core import Family, Vendor, hookimpl

        numbered, named = Family("shop", "shop", numbered=True), Family("shop", "shop")
        numbered.op("scale(Tensor x, float by=2.0, ScalarType dtype=float32) -> Tensor")
        numbered.op("bump(Tensor x, int by=1) -> Tensor", writes=("x",), returns=("x",), wrapper="bump_twice")
        named.op("square(Tensor x) -> Tensor", traceable=True)

        def load():
            import acme

        @hookimpl
        def opreg_families():
            return [numbered, named]

        @hookimpl
        def opreg_vendors():
            return [Vendor("shop", module="acme", load=load, device="cpu", cure="", guard="shop.kernels:guard")]
    """,
    "shop/kernels.py": """
        guarded = []

        def guard(op, overload):
            return lambda *args: guarded.append(op.name) or overload(*args)

        def scale(x, by, dtype):
            return (x * by).to(dtype)

        def bump(x, by):
            return x.add_(by)

        def bump_twice(op, x, *, by: int = 10):
            return op(op(x, by))

        def square(x):
            return x * x

        scale_meta, bump_meta = scale, lambda x, by: x
    """,
}
PRELUDE = """
import warnings, pytest, torch, opreg, shop, shop.plugin
from shop.kernels import guarded
warnings.filterwarnings("ignore", "opreg: .* runs its portable kernel")
handle = opreg.register_plugin(shop.plugin, "shop")
x = torch.ones(2)

def has_twins():
    return torch._C._dispatch_has_kernel("shop_guarded::scale")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "shop").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(textwrap.dedent(text))
    return lambda code: run_python(PRELUDE + textwrap.dedent(code), path=[tmp_path])


def test_a_numbered_schema_is_derived_from_the_signature():
    op = Family("ns", "pkg", numbered=True).op(
        "f(Tensor x, Tensor[] out, int[] size=[1, 1]) -> (Tensor, Tensor)",
        writes=("out",),
        returns=(None, "out[0]"),
    )
    assert op.schema == "ns::f(Tensor _0, Tensor[] _1, int[] _2) -> (Tensor _0, Tensor _1)"
    assert (op.arg_names, op.writes, op.returns) == (("x", "out", "size"), ("_1",), (None, "_1[0]"))


def test_functions_reach_the_guard_and_stored_programs_open(run, tmp_path):
    saved = str(tmp_path / "layer.pt2")
    run(
        f"""
        assert shop.scale and not has_twins()
        assert shop.scale(x, dtype="Half").dtype == torch.float16 and guarded == ["shop::scale"]
        assert shop.bump(x) is x and x.tolist() == [12, 12] and len(guarded) == 3
        assert "def bump(\\n    x: Any,\\n    *,\\n    by: int = 10,\\n)" in shop._surface.stub()
        for name, value in (("x", None), ("by", "two"), ("dtype", "nn")):
            with pytest.raises(opreg.ArgumentError, match=f"scale: {{name}} must"):
                shop.scale(**{{"x": x, name: value}})
        leaf = x.clone().requires_grad_()
        shop.square(leaf).sum().backward()
        assert leaf.grad.tolist() == [24, 24] and guarded[-1] == "shop::square"
        assert opreg.list_ops("shop*::*") == ["shop::bump", "shop::scale", "shop::square"]

        class Layer(torch.nn.Module):
            def forward(self, x):
                return shop.bump(shop.scale(x))

        program = torch.export.export(Layer(), (x,)).run_decompositions({{}})
        assert "opreg_repaired_shop_guarded.bump" in program.graph_module.code
        torch.export.save(program, {saved!r})
        handle.undo()
        assert not has_twins() and not hasattr(torch.ops.shop_guarded, "scale")
        """
    )
    load = f"""
        assert not has_twins()
        assert torch.export.load({saved!r}).module()(x).tolist() == [13, 13]
        assert guarded == ["shop::scale", "shop::bump", "shop::bump"]
        """
    run(load)
    (tmp_path / "acme.py").unlink()
    run(load + "assert shop.scale(x).tolist() == [2, 2] and len(guarded) == 3")
