import ast
import inspect
import sys
from types import ModuleType

import pytest

from opreg_core.errors import UnknownOpError
from opreg_core.surface import Function, Parameter, Surface

DOC = 'Ends in a quote, after """three""" and a \\n: "'
SCALE = Function(
    "scale",
    [Parameter("x", "int"), Parameter("by", "float", "math.tau", True)],
    "float",
    "return x * by",
    DOC,
)
ORPHAN = Function("orphan", [], "None", "pass", op="nowhere::orphan")


@pytest.fixture
def surface():
    return Surface("surface_demo", lambda: [SCALE, ORPHAN], imports="import math")


@pytest.fixture
def new_module(surface, monkeypatch):
    def make(name):
        module = ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        module.__getattr__, module.__dir__ = surface.attributes_of(name, also=["other"])
        return module

    return make


def test_modules_of_one_surface_share_real_functions(new_module):
    package, ops = new_module("surface_demo"), new_module("surface_demo.ops")
    assert package.scale is ops.scale
    assert package.scale(3, by=0.5) == 1.5
    assert str(inspect.signature(ops.scale)) == "(x: int, *, by: float = 6.283185307179586) -> float"
    assert "return x * by" in inspect.getsource(package.scale)
    assert package.__all__ == ["other", "orphan", "scale"]


def test_missing_names_are_explained(new_module):
    package = new_module("surface_demo")
    with pytest.raises(AttributeError, match=r"no attribute 'scael'\. Did you mean scale\?"):
        _ = package.scael
    with pytest.raises(UnknownOpError, match="nowhere::orphan"):
        _ = package.orphan


def test_docs_stay_text(surface, new_module):
    assert new_module("surface_demo").scale.__doc__ == DOC
    assert ast.get_docstring(ast.parse(surface.stub()).body[-1]).strip() == DOC
