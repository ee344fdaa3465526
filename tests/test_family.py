"""One declaration gives an op all its parts, and the package its function."""

import inspect
import sys
import textwrap

import pytest
import torch

import opreg
from opreg_core import Family, Limit, Op
from opreg_core.authoring.functions import function_of
from opreg_core.schema import packet_name
from opreg_core.surface import Surface
from support.processes import run_python

KERNELS = """
    import torch

    def shift(x, by, *, times):
        return (x + by) * times

    def shift_meta(x, by, *, times):
        return torch.empty_like(x)

    def shift_backward(call, grad):
        return grad * call.times

    def shift_out(x, by, *, times, out):
        return out.copy_(shift(x, by, times=times))

    def wide(call):
        return call.x * call.n

    def fill(outs):
        for out in outs:
            out.fill_(1)

    def step(grad, *, out):
        return tuple(one.sub_(grad) for one in out)
"""
SAMPLES = """
    import torch
    from opreg_core import Sample

    def shift():
        yield Sample((torch.arange(3.0),), {"times": 3})
"""


@pytest.fixture
def family(ns, tmp_path, monkeypatch):
    (tmp_path / ns).mkdir()
    for name, text in {"__init__": "", "kernels": KERNELS, "samples": SAMPLES}.items():
        (tmp_path / ns / f"{name}.py").write_text(textwrap.dedent(text))
    monkeypatch.syspath_prepend(tmp_path)
    return Family(ns, ns, limits=[Limit("shared")])


def test_the_parts_are_found_by_name_and_get_every_argument(family, register, ns):
    op = family.op(
        "shift(Tensor x, float by=1., *, int times=2) -> Tensor",
        backward="shift_backward",
        limits=[Limit("own")],
    )
    register(family)
    assert f"{ns}.kernels" not in sys.modules and [limit.text for limit in op.limits] == ["shared", "own"]
    x = torch.zeros(1, requires_grad=True)
    y = opreg.get_op(op.name)(x)
    assert (y.item(), torch.autograd.grad(y, x)[0].item()) == (2, 2)
    assert "1 passed" in str(opreg.verify(op.name, checks="targets,run,meta"))


def test_a_refused_argument_is_never_ignored(family, register, ns):
    schema = "wide(Tensor x, Tensor? mask=None, int n=2, *, int[]? lengths=None, str mode='a') -> Tensor"
    family.op(schema, bundled=True, refuses="mask lengths mode", traceable=True)
    register(family)
    wide, x = opreg.get_op(f"{ns}::wide"), torch.ones(1)
    assert wide(x, None, 3, lengths=[], mode="a") == 3
    for name, value in {"mask": x, "lengths": [1], "mode": "b"}.items():
        with pytest.raises(
            opreg.ArgumentError, match=f"::wide: {name} must be .* does not implement it, got"
        ):
            wide(x, **{name: value})


def test_writes_to_lists_survive_compile_without_a_meta(family, register, ns):
    family.op("fill(Tensor[] outs) -> ()", writes=("outs",))
    schema = "step(Tensor grad, *, Tensor[] out) -> (Tensor, Tensor)"
    family.op(schema, meta=None, writes=("out",), returns=("out[0]", "out[1]"))
    register(family)
    ops, out = getattr(torch.ops, ns), [torch.zeros(1), torch.zeros(1)]

    def function(out):
        ops.fill(out)
        return ops.step(torch.full((1,), 3.0), out=out)[1] * 2

    assert torch.compile(function, backend="aot_eager", fullgraph=True)(out) == -4
    assert out == [-2, -2]


def test_a_missing_function_is_named(family, register, ns):
    family.op("absent(Tensor x, int n=1) -> Tensor")
    register(family)
    with pytest.raises(opreg.OpregError, match=rf"{ns}\.kernels:absent"):
        opreg.get_op(f"{ns}::absent")(torch.ones(1))


def test_overloads_become_one_function(family, register, ns):
    family.op("shift(Tensor x, float by=1., *, int times=2) -> Tensor", doc="Shift.")
    family.op("shift.out(Tensor x, float by=1., *, int times=2, Tensor(a!) out) -> Tensor(a!)", meta=None)
    register(family)
    surface = Surface(ns, lambda: [function_of(family.ops)], imports="import torch\nfrom torch import Tensor")
    shift, out = surface._function("shift"), torch.zeros(1)
    assert list(inspect.signature(shift).parameters) == ["x", "by", "times", "out"]
    assert shift(torch.ones(1)) == 4 and shift(torch.ones(1), 2, out=out) is out and out == 6


def test_every_schema_of_the_wheel_gets_a_function_and_a_stub(torch_npu_install):
    listing = "import torch; print(*torch._C._jit_get_all_schemas(), sep='\\n')"
    schemas = run_python(listing, env=torch_npu_install().env).stdout.splitlines()
    packets = {}
    for op in (Op(schema, doc="Doc.") for schema in schemas if schema.startswith("npu::")):
        packets.setdefault(packet_name(op.name), []).append(op)
    imports = "from collections.abc import Sequence\nfrom typing import Any, overload\n"
    imports += "import torch\nfrom torch import Tensor"
    surface, scope = Surface("wheel", lambda: map(function_of, packets.values()), imports=imports), {}
    exec(surface.stub(), scope)
    assert len(packets) > 400 and "Any" not in surface.stub("")
    for name, ops in packets.items():
        function = surface._build(surface.functions[name.removeprefix("npu::")])
        if len(ops) == 1:
            parameters = inspect.signature(function).parameters
            for argument in torch._C.parse_schema(ops[0].schema).arguments:
                default = parameters[argument.name].default
                if argument.has_default_value():
                    assert (
                        list(default) if isinstance(default, tuple) else default
                    ) == argument.default_value


def test_any_field_can_be_shared_and_an_ops_own_goes_first():
    family = Family("shared", "absent_package", doc="All.", backward="of_all", rules="rules", samples="some")
    first = family.op("first(Tensor x) -> Tensor")
    second = family.op("second(Tensor x) -> Tensor", doc="Own.", backward=False, samples=None)
    assert (first.doc, first.backward) == ("All.", "absent_package.kernels:of_all")
    assert (first.rules, first.samples) == ("absent_package.kernels:rules", "absent_package.samples:some")
    assert (second.doc, second.backward, second.samples) == ("Own.", False, None)
