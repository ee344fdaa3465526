"""Prints the names and signatures of torch_npu's modules as JSON: all of them, or those in a given file."""

import inspect
import json
import sys
from importlib import import_module
from pathlib import Path

import torch
import torch_npu  # noqa: F401

PLAIN = (bool, int, float, str, tuple, type(None), torch.dtype)


def parameters(value):
    """None for what is not written in Python."""
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return None
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:
        return None
    return [[p.name, p.kind.name, default(p.default)] for p in found]


def default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, PLAIN) else "object"


def stand_ins():
    from opreg_sim.standins import _ACT_ON_IMPORT, _SOURCES

    for module in ["torch_npu", *(name for name in _SOURCES if name.startswith("torch_npu."))]:
        if module in _ACT_ON_IMPORT or module == "torch_npu._inductor":
            continue
        # Ops are fetched on demand, and their plugins compare them.
        for name, value in list(vars(import_module(module)).items()):
            if not name.startswith("__") and not inspect.ismodule(value):
                yield f"{module}:{name}"
                if inspect.isclass(value) and value.__module__.startswith("opreg_sim"):
                    fields = getattr(value, "__dataclass_fields__", ())
                    keys = [key for key in vars(value) if not key.startswith("_") and key not in fields]
                    yield from (f"{module}:{name}.{key}" for key in keys)


def describe(path):
    module, _, names = path.partition(":")
    value = sys.modules.get(module) or import_module(module)
    for name in names.split("."):
        if not hasattr(value, name):
            return "absent"
        value = getattr(value, name)
    return parameters(value)


paths = json.loads(Path(sys.argv[1]).read_text()) if sys.argv[1:] else list(stand_ins())
print(json.dumps({path: describe(path) for path in paths}))
