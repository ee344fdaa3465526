"""Repairs schemas that miscompile.

Functionalization refuses an op that returns a written argument, and drops one whose write is not
declared. So while it runs, such a call goes to a twin: an op with the same arguments, every write
declared, and only the new tensors as results. The twin's kernel calls the original, so this works
whoever owns the definition, and eager calls never see it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from torch.library import Library

from opreg_core._internal.binding import _torch
from opreg_core._internal.binding.lookup import find_overload
from opreg_core._internal.binding.tensors import pack, spread
from opreg_core.catalogue import Entry
from opreg_core.schema import Schema, argument_at, namespace_of


def needs_repair(entry: Entry) -> bool:
    # Functionalization confuses an argument named self with its own, and warns at each compile.
    clashes = any(slot.name == "self" for slot in entry.schema.arguments) and bool(entry.written)
    return bool(entry.op.writes) or any(entry.returned) or clashes


def twin_namespace(namespace: str) -> str:
    return f"opreg_repaired_{namespace}"


def twin_name(name: str) -> str:
    return f"{twin_namespace(namespace_of(name))}::{name.partition('::')[2].replace('.', '__')}"


def twin_schema(entry: Entry) -> Schema:
    arguments = [
        slot._replace(type=slot.type.replace("Tensor", f"Tensor(written{place}!)", 1))
        if slot.name in entry.op.writes and not slot.written
        else slot
        for place, slot in enumerate(entry.schema.arguments)
    ]
    arguments = [slot._replace(name="self_tensor") if slot.name == "self" else slot for slot in arguments]
    results = [slot for slot, alias in zip(entry.schema.results, entry.returned, strict=True) if not alias]
    return Schema(twin_name(entry.name), tuple(arguments), tuple(results))


def bind_twin(
    entry: Entry,
    own_library: Library,
    twin_library: Library,
    tags: Sequence[Any],
    spared: Callable[..., bool],
) -> None:
    """Calls for which `spared(args, kwargs)` holds are functionalized as they would be without opreg."""
    schema, returned = twin_schema(entry), entry.returned
    original = cache(partial(find_overload, entry.name))

    @_torch.hide_from_dynamo
    def call_original(*args: Any, **kwargs: Any) -> Any:
        results = spread(original()(*args, **kwargs), len(returned))
        return pack(result for result, alias in zip(results, returned, strict=True) if not alias)

    _torch.define(twin_library, str(schema), tags)
    _torch.impl(twin_library, schema.name, call_original, _torch.ANY_DEVICE)
    _torch.register_fake(twin_library, schema.name, call_original)
    twin = cache(partial(find_overload, schema.name))

    def reroute(mode: Any, func: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if spared(args, kwargs):
            return mode.__torch_dispatch__(func, types, args, kwargs)
        with mode:
            fresh = iter(spread(twin()(*args, **kwargs), len(schema.results)))
        arguments = entry.schema.by_name(args, kwargs)
        return pack(argument_at(arguments, alias) if alias else next(fresh) for alias in returned)

    _torch.register_mode_rule(own_library, entry.name, _torch.FunctionalTensorMode, reroute)
