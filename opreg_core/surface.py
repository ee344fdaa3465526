"""A plugin package's Python functions: built at first use, with real signatures, and a stub for editors.

    # opreg_demo/__init__.py
    _surface = Surface(__name__, "opreg_demo.functions:functions")
    __getattr__, __dir__ = _surface.attributes_of(__name__)

`functions()` yields a `Function` for each name, without importing torch. A test compares the
package's `__init__.pyi` with `_surface.stub()`.
"""

from __future__ import annotations

import inspect
import linecache
import sys
import textwrap
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

from opreg_core.errors import did_you_mean
from opreg_core.targets import Target, resolve

_DOC_WIDTH = 113  # fits 120 columns in a stub, after the indent and the quotes


class Parameter(NamedTuple):
    """`annotation` and `default` are source text."""

    name: str
    annotation: str
    default: str | None = None
    keyword_only: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {self.annotation}" + ("" if self.default is None else f" = {self.default}")


class Function(NamedTuple):
    """One public function. `returns` (an annotation) and `body` are source text; `doc` is plain text.

    Where there are `overloads`, the stub shows them in the function's place. Where `op` names the op that
    it calls, getting the function raises the reason why that op is missing, such as a disabled plugin.
    """

    name: str
    parameters: Sequence[Parameter]
    returns: str
    body: str = ""
    doc: str = ""
    overloads: Sequence[Function] = ()
    op: str | None = None

    def header(self) -> str:
        items = [str(parameter) for parameter in self.parameters]
        positional = sum(not parameter.keyword_only for parameter in self.parameters)
        if positional < len(items):
            items.insert(positional, "*")
        listed = "\n" + "".join(f"    {item},\n" for item in items) if items else ""
        return f"def {self.name}({listed}) -> {self.returns}:\n"


class Surface:
    """The functions that `package` offers.

    functions: a target that yields the `Function`s.
    imports: the import statements that their annotations, defaults and bodies need.
    """

    def __init__(self, package: str, functions: Target, *, imports: str = "import torch") -> None:
        self._package = package
        self._target = functions
        self._imports = imports
        self._built: dict[str, Callable[..., Any]] = {}

    @cached_property
    def functions(self) -> dict[str, Function]:
        found = resolve(self._target, role=f"the functions of {self._package}")()
        return {function.name: function for function in sorted(found, key=lambda function: function.name)}

    def attributes_of(
        self, module: str, *, also: Sequence[str] = ()
    ) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
        """A module's `__getattr__` and `__dir__`. Its `__all__` is the functions plus the names in `also`.

        Listing the names imports no torch. Getting a function registers the plugins.
        """
        namespace = vars(sys.modules[module])

        def module_getattr(name: str) -> Any:
            if name == "__all__":
                return [*also, *self.functions]
            missing = f"module {module!r} has no attribute {name!r}"
            # `from package import submodule` asks here first, perhaps while the functions are loading.
            if name.startswith("__") or _is_submodule(module, name):
                raise AttributeError(missing)
            if name not in self.functions:
                raise AttributeError(f"{missing}.{did_you_mean(name, self.functions)}")
            return namespace.setdefault(name, self._function(name))

        def module_dir() -> list[str]:
            return sorted({*namespace, *also, *self.functions})

        return module_getattr, module_dir

    def stub(self, preamble: str | None = None) -> str:
        """The text of a `.pyi` file. `preamble` replaces the imports, and may declare further names.

        It must import `typing.overload` if any function has overloads.
        """
        blocks = [(self._imports if preamble is None else preamble).strip() + "\n"]
        for function in self.functions.values():
            for shown in function.overloads or [function]:
                decorator = "@overload\n" if function.overloads else ""
                blocks.append(decorator + shown.header() + _docstring(shown.doc or function.doc))
        return "# Generated from the ops' declarations: do not edit.\n" + "\n".join(blocks)

    def _function(self, name: str) -> Callable[..., Any]:
        if name not in self._built:
            from opreg_core import services

            services.ensure_registered()
            function = self.functions[name]
            if function.op is not None:
                services.catalogue().overloads(function.op)
            self._built.setdefault(name, self._build(function))
        return self._built[name]

    def _build(self, function: Function) -> Callable[..., Any]:
        # Each function has code of its own, because Dynamo keeps and counts graphs per code object.
        body = textwrap.indent(inspect.cleandoc("\n" + function.body), "    ")
        source = f"{self._imports}\n\n{function.header()}{body}\n"
        filename = f"<{self._package}.{function.name}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        # Given a `__name__`, Dynamo would look for these globals in the module of that name.
        scope: dict[str, Any] = {}
        exec(compile(source, filename, "exec", dont_inherit=True), scope)
        built: Callable[..., Any] = scope[function.name]
        built.__module__ = self._package
        built.__doc__ = _wrapped(function.doc)
        return built


def _is_submodule(module: str, name: str) -> bool:
    is_package = "__path__" in vars(sys.modules[module])
    return is_package and name.isidentifier() and find_spec(f"{module}.{name}") is not None


def _wrapped(doc: str) -> str:
    lines = []
    for line in inspect.cleandoc(doc).splitlines():
        indent = line[: len(line) - len(line.lstrip())]
        lines += textwrap.wrap(line, _DOC_WIDTH, subsequent_indent=indent, break_on_hyphens=False) or [""]
    return "\n".join(lines)


def _docstring(doc: str) -> str:
    text = _wrapped(doc).replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    if "\n" in text or len(text) > _DOC_WIDTH - 3 or text.endswith('"'):
        text += "\n"
    return textwrap.indent(f'"""{text}"""\n', "    ")
