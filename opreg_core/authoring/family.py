"""`Family`: one call declares an op with its portable kernel, meta, backward and samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from inspect import cleandoc
from types import EllipsisType
from typing import Any, Literal

from opreg_core.declarations import Kernel, Meta, Op
from opreg_core.errors import PluginError
from opreg_core.import_hooks import is_installed
from opreg_core.schema import Schema, Slot, overload_name, parse
from opreg_core.targets import Factory, Target, target_name


class Family:
    """The ops of one namespace whose functions are in one package. Nothing of it is imported until used.

    A function is named as "name", in the package's `kernels` module (`samples` for samples), as
    ".module:name" for another of its modules, or by any other target. `shared` holds `Op` fields for
    every op; shared `limits` come before an op's own.

    `numbered` is for ops whose schemas a C++ library infers, with arguments `_0`, `_1`... and no defaults.
    Each is declared with the names and defaults of its Python function, and the real schema is derived.
    """

    def __init__(self, namespace: str, package: str, *, numbered: bool = False, **shared: Any) -> None:
        self.namespace = namespace
        self.package = package
        self.ops: list[Op] = []
        self.kernels: list[Kernel] = []
        self.metas: list[Meta] = []
        # By overload: the signatures behind numbered schemas, and the wrappers.
        self.signatures: dict[str, Schema] = {}
        self.wrappers: dict[str, str] = {}
        self._numbered = numbered
        self._shared = shared

    def op(
        self,
        schema: str,
        kernel: Target | None = None,
        *,
        doc: str = "",
        meta: Target | EllipsisType | None = ...,
        samples: Target | EllipsisType | None = ...,
        backward: Target | Literal[False] | None = None,
        rules: Target | None = None,
        refuses: str | Sequence[str] = (),
        bundled: bool = False,
        wrapper: str | None = None,
        **fields: Any,
    ) -> Op:
        """Declare one overload. The schema may leave the namespace out, and `fields` are those of `Op`.

        kernel: the portable kernel. By default it has the op's name, with "_overload" if there is one.
        meta: by default the kernel's name with "_meta". A traceable op needs none.
        samples: by default the kernel's name, if the package has a `samples` module.
        refuses: arguments that the portable kernel does not implement. A call must leave them at their
            defaults, and neither the kernel nor the meta gets them.
        bundled: the kernel and the meta take one object, which has each argument as an attribute.
        wrapper: for a Python function that does more than pass its arguments on. It is `wrapper(op, ...)`,
            where the rest is the public signature and `op` is the plain function. Dynamo traces it.

        The kernel and the meta get every argument, so they need not repeat the schema's defaults.
        """
        schema = schema.strip()
        if "::" not in schema.partition("(")[0]:
            schema = f"{self.namespace}::{schema}"
        name = overload_name(schema)
        if not name.startswith(f"{self.namespace}::"):
            raise PluginError(f"{name} is not in its family's namespace, {self.namespace!r}")
        plain_name = name.partition("::")[2].replace(".", "_")
        kernel = self.target(kernel or plain_name)
        stem = kernel if isinstance(kernel, str) else self.target(plain_name)
        if samples is ... and "samples" in self._shared:
            samples = self._shared["samples"]
        elif samples is ...:
            samples = str(stem).rpartition(":")[2] if self._has_samples else None
        refused = tuple(refuses.split() if isinstance(refuses, str) else refuses)
        if refused:
            doc = f"{cleandoc(doc)}\n\nThe portable kernel does not implement: {', '.join(refused)}."
        if self._shared.get("limits") and fields.get("limits") is not None:
            fields["limits"] = (*self._shared["limits"], *fields["limits"])
        if wrapper is not None:
            self.wrappers[name] = str(self.target(wrapper))
        if self._numbered:
            named = self.signatures[name] = parse(schema)
            schema, fields = str(_numbered_schema(named)), _by_number(named, fields)
        own = {"doc": doc or None, "backward": backward, "rules": rules}
        fields = self._shared | fields | {key: value for key, value in own.items() if value is not None}
        fields |= {key: self.target(fields[key]) for key in ("backward", "rules") if fields.get(key)}
        fields["samples"] = samples and self.target(samples, "samples")
        op = Op(schema, **fields)

        def adapted(target: Target) -> Target:
            if bundled or refused or "=" in schema:
                return _Adapted(target, str(self.signatures.get(name, schema)), refused, bundled)
            return target

        if meta is ...:
            meta = None if op.traceable else f"{stem}_meta"
            if meta and schema.rpartition("->")[2].strip() == "()":
                meta = Factory(_if_written, meta)
        self.ops.append(op)
        self.kernels.append(Kernel(name, adapted(kernel), provider="portable"))
        if meta is not None:
            self.metas.append(Meta(name, adapted(self.target(meta))))
        return op

    def target(self, name: Target, module: str = "kernels") -> Target:
        """The full target that a name stands for in this family, as for a further provider's `Kernel`."""
        if isinstance(name, Factory):
            return Factory(self.target(name.maker, module), *name.args)
        if isinstance(name, str) and ":" not in name:
            return f"{self.package}.{module}:{name}"
        return f"{self.package}{name}" if isinstance(name, str) and name.startswith(".") else name

    @cached_property
    def _has_samples(self) -> bool:
        return is_installed(f"{self.package}.samples")


class _Adapted(Factory):
    """A function that gets its arguments as `Family.op` promises. Errors name that function."""

    def __init__(self, target: Target, schema: str, refused: Sequence[str], bundled: bool) -> None:
        super().__init__("opreg_core._internal.binding.adapters:adapt", target, schema, refused, bundled)
        self._target = target

    def __repr__(self) -> str:
        return target_name(self._target)


def _numbered_schema(named: Schema) -> Schema:
    """The schema that torch infers from a C++ function: `_0`, `_1`... and no defaults."""
    arguments, results = (
        tuple(Slot(slot.type, f"_{place}") for place, slot in enumerate(slots))
        for slots in (named.arguments, named.results)
    )
    return Schema(named.name, arguments, results)


def _by_number(named: Schema, fields: dict[str, Any]) -> dict[str, Any]:
    """`Op` fields that name arguments, for the numbered schema. Validation reports an unknown name."""
    numbers = {slot.name: f"_{place}" for place, slot in enumerate(named.arguments)}

    def number(name: str | None) -> str | None:
        argument, bracket, index = (name or "").partition("[")
        return name and numbers.get(argument, argument) + bracket + index

    naming = [key for key in ("writes", "returns", "host_args") if isinstance(fields.get(key), list | tuple)]
    return fields | {key: tuple(map(number, fields[key])) for key in naming} | {"arg_names": tuple(numbers)}


def _if_written(meta: str) -> Callable[..., Any]:
    """An op without results needs a meta only for its checks."""
    module, _, name = meta.partition(":")
    return getattr(import_module(module), name, lambda *args, **kwargs: None)
