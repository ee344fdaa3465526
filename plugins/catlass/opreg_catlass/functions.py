"""Writes each row's Python function. `python -m opreg_catlass.functions` rewrites the stub for editors."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opreg_core.surface import Function, Parameter, Surface

if TYPE_CHECKING:
    from opreg_catlass.rows import Row

_STUB_PREAMBLE = """
from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_catlass import ops as ops
from opreg_catlass.vendor import get_npu_arch as get_npu_arch
from opreg_catlass.jit import clear_jit_cache as clear_jit_cache
from opreg_catlass.jit import enable_mssanitizer as enable_mssanitizer
from opreg_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode as EvgPostprocessMode

__version__: str
__catlass_version__: str | None
__catlass_tag__: str | None
__catlass_commit__: str | None
"""
_ANNOTATIONS = {
    "Tensor?": "Tensor | None",
    "Tensor[]": "list[Tensor]",
    "ScalarType": "torch.dtype | str",
    "int[]": "Sequence[int]",
}


def functions() -> Iterator[Function]:
    from opreg_catlass.declarations import ROWS

    for row in ROWS.values():
        results = [_ANNOTATIONS.get(kind, kind) for kind in row.results]
        returns = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
        parameters, body = _direct(row) if row.wrapper is None else _wrapped(row, row.wrapper)
        yield Function(row.name, parameters, returns, body, row.doc, op=row.op_name)


def stub() -> str:
    """The text of the package's `__init__.pyi`."""
    return Surface("opreg_catlass", functions).stub(_STUB_PREAMBLE)


def _direct(row: Row) -> tuple[list[Parameter], str]:
    """A function that passes the raw arguments on."""
    arguments = row.arguments()
    tensors = [f"{name}={name}" for kind, name, _ in arguments if kind == "Tensor"]
    values = ", ".join(
        f"named_dtype({row.name!r}, {name!r}, {name})" if kind == "ScalarType" else name
        for kind, name, _ in arguments
    )
    parameters = [
        Parameter(name, _ANNOTATIONS.get(kind, kind), default or None) for kind, name, default in arguments
    ]
    op = f"namespace_for({row.name!r}, {', '.join(tensors)}).{row.raw_name or row.name}.default"
    if row.backward is not None:
        return parameters, f"return call_differentiable({row.name!r}, {op}, {len(tensors)}, {values})"
    return parameters, f"return call({row.name!r}, {op}, {values})"


def _wrapped(row: Row, wrapper: str) -> tuple[list[Parameter], str]:
    """A function that has the wrapper's signature, and hands it the direct function as `op`."""
    module, _, name = wrapper.partition(":")
    signature = _signatures(module)[name]
    required = [None] * (len(signature.args) - len(signature.defaults))
    positional = zip(signature.args, [*required, *signature.defaults], strict=True)
    keywords = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    parameters = [_parameter(*pair, False) for pair in positional][1:] + [
        _parameter(*pair, True) for pair in keywords
    ]
    raw, call = _direct(row)
    body = f"""
        from {module} import {name} as wrapper

        def op({", ".join(parameter.name for parameter in raw)}):
            {call}

        return wrapper(op, {", ".join(f"{one.name}={one.name}" for one in parameters)})
    """
    return parameters, textwrap.dedent(body)


@cache
def _signatures(module: str) -> dict[str, ast.arguments]:
    """Read from the source, because importing a wrapper would import torch."""
    spec: Any = find_spec(module)
    tree = ast.parse(spec.loader.get_source(module))
    return {node.name: node.args for node in tree.body if isinstance(node, ast.FunctionDef)}


def _parameter(argument: ast.arg, default: ast.expr | None, keyword_only: bool) -> Parameter:
    assert argument.annotation is not None, "a wrapper's parameters are annotated"
    text = None if default is None else ast.unparse(default).replace("'", '"')
    return Parameter(argument.arg, ast.unparse(argument.annotation), text, keyword_only)


if __name__ == "__main__":
    Path(__file__).with_name("__init__.pyi").write_text(stub(), encoding="utf-8")
