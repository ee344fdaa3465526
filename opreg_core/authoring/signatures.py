"""Functions whose signature is not their op's schema: those of numbered schemas, and of wrappers."""

from __future__ import annotations

import ast
from functools import cache
from importlib.util import find_spec
from textwrap import indent
from typing import Any

from opreg_core.authoring.annotations import parameter_of, returns_of
from opreg_core.errors import PluginError
from opreg_core.schema import Schema, python_name
from opreg_core.surface import Function, Parameter


def numbered_function(name: str, named: Schema, overload: str) -> Function:
    """`overload` is source text for the op. The function takes dtypes by name too."""
    names = tuple(python_name(slot.name) for slot in named.arguments)
    parameters, values = [], []
    for slot in named.arguments:
        parameter = parameter_of(slot)
        value = parameter.name
        if slot.type in ("ScalarType", "ScalarType?"):
            parameter = parameter._replace(annotation=parameter.annotation.replace("dtype", "dtype | str"))
            value = f"calling.named_dtype({name!r}, {value!r}, {value})"
            value += f" if {parameter.name} is not None else None" * slot.type.endswith("?")
        parameters.append(parameter)
        values.append(value)
    body = f"return calling.call_numbered({name!r}, {names!r}, {overload}, {', '.join(values)})"
    if tensors := [one.name for one in parameters if one.annotation == "Tensor"]:
        plain = " and ".join(f"isinstance({one}, Tensor)" for one in tensors)
        given = ", ".join(f"{one}={one}" for one in tensors)
        body = f"if not ({plain}):\n    calling.expect_tensors({name!r}, {given})\n{body}"
    return Function(name, parameters, returns_of(named), body)


def wrapped_function(direct: Function, wrapper: str) -> Function:
    """A function with the signature of `wrapper(op, ...)`, which gets `direct` as `op`."""
    module, _, name = wrapper.partition(":")
    if (signature := _signatures(module).get(name)) is None:
        raise PluginError(f"The wrapper of {direct.name}, {wrapper!r}, is no function of that module.")
    required = [None] * (len(signature.args) - len(signature.defaults))
    positional = list(zip(signature.args, [*required, *signature.defaults], strict=True))[1:]
    keywords = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    parameters = [_parameter(*pair, False) for pair in positional]
    parameters += [_parameter(*pair, True) for pair in keywords]
    # Without annotations, which each call would evaluate.
    inner = direct._replace(name="_op", returns="None")
    inner = inner._replace(parameters=[one._replace(annotation="None") for one in direct.parameters])
    passed = ", ".join(f"{one.name}={one.name}" for one in parameters)
    body = (
        f"from {module} import {name} as _wrapper\n"
        f"{inner.header()}{indent(direct.body, '    ')}\n"
        f"return _wrapper(_op, {passed})"
    )
    return direct._replace(parameters=parameters, body=body, overloads=())


@cache
def _signatures(module: str) -> dict[str, ast.arguments]:
    """Read from the source, because importing a wrapper would import torch."""
    spec: Any = find_spec(module)
    tree = ast.parse(spec.loader.get_source(module) if spec else "")
    return {node.name: node.args for node in tree.body if isinstance(node, ast.FunctionDef)}


def _parameter(argument: ast.arg, default: ast.expr | None, keyword_only: bool) -> Parameter:
    annotation = "Any" if argument.annotation is None else ast.unparse(argument.annotation)
    return Parameter(argument.arg, annotation, None if default is None else _source(default), keyword_only)


def _source(default: ast.expr) -> str:
    """In the quotes that the formatter would choose."""
    text = ast.unparse(default)
    return text if '"' in text or "\\" in text else text.replace("'", '"')
