"""Answers questions about a registry. Before it is bound, none of them needs torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from inspect import cleandoc
from typing import Any

from opreg_core._internal.registry import Registry
from opreg_core._internal.selection import Candidate, candidates, obstacle, preferred_kernels, select
from opreg_core.catalogue import Entry, Owned
from opreg_core.declarations import Kernel, Limit
from opreg_core.limits import listed_limits
from opreg_core.reports import Description, Explanation, KernelInfo, PluginInfo, Rejection
from opreg_core.schema import canonical, namespace_of, packet_name


def plugins(registry: Registry) -> list[PluginInfo]:
    catalogue = registry.load()
    infos = []
    listed = [plugin for plugin in catalogue.plugins if plugin.listed]
    for plugin in sorted(listed, key=lambda plugin: plugin.name.lower()):
        notes = catalogue.notes.get(plugin, []) + (registry.binder.notes(plugin) if registry.binder else [])
        infos.append(
            PluginInfo(
                plugin.name, plugin.version, plugin.state, plugin.error, plugin.distribution, (*notes,)
            )
        )
    return infos


def describe(registry: Registry, name: str) -> Description:
    catalogue = registry.load()
    entries = catalogue.overloads(name)
    vendor = catalogue.vendors.get(namespace_of(name))
    return Description(
        name=packet_name(name) if len(entries) > 1 else name,
        plugin=entries[0].plugin.name,
        doc="\n\n".join(dict.fromkeys(cleandoc(entry.op.doc) for entry in entries if entry.op.doc)),
        schemas=tuple(entry.op.schema for entry in entries),
        kernels=tuple(
            KernelInfo(entry.name, found.provider, found.device, found.priority, found.source)
            for entry in entries
            for found in candidates(entry, vendor)
        ),
        metas={entry.name: _meta_owner(registry, entry) for entry in entries},
        limits=tuple(dict.fromkeys(limit_text(limit) for entry in entries for limit in listed_limits(entry))),
        unavailable=entries[0].unavailable,
    )


def limit_text(limit: Limit) -> str:
    remarks = [] if tuple(limit.on) == ("*",) else [f"on {', '.join(limit.on)}"]
    if limit.unless_on and limit.holds:
        remarks.append(f"not on {', '.join(limit.unless_on)}")
    if limit.inferred:
        remarks.append("inferred")
    if limit.silent:
        remarks.append("silently misread otherwise")
    return f"{limit.text} ({'; '.join(remarks)})" if remarks else limit.text


def explain(
    registry: Registry,
    name: str,
    device: object = "cpu",
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Explanation:
    binder = registry.require_binder()
    catalogue = registry.bind()
    device_type = str(device).partition(":")[0].lower()
    if isinstance(name, str) and canonical(name) in catalogue.foreign and binder.is_foreign(canonical(name)):
        return _explain_foreign(registry, canonical(name), device_type, args, kwargs)
    entry = catalogue.overloads(name)[0]
    standing = binder.standing(entry, device_type)
    selection = select(entry, device_type, registry.preferred, standing, ask=True)
    winner = next((one for one in selection.chain if _accepts(one.kernel, args, kwargs, entry)), None)
    place = selection.chain.index(winner) if winner else len(selection.chain)
    others = [(other, "it does not support this call") for other in selection.chain[:place]]
    if winner is not None:
        passed_on = f"it gets only the calls that {winner.provider} does not support"
        others += [(other, passed_on) for other in selection.chain[place + 1 :]]
    reason = _reason(winner, winner in selection.stand_ins, registry.preferred, device_type)
    rejected = tuple(Rejection(other.provider, why) for other, why in others + selection.rejected)
    return Explanation(entry.name, device_type, winner.provider if winner else None, reason, rejected)


def _accepts(
    kernel: Kernel | None,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    entry: Entry | None = None,
) -> bool:
    if kernel is None or (args is None and kwargs is None):
        return True
    from opreg_core._internal.binding.planning import accepts

    return accepts(entry, kernel, args or (), kwargs or {})


def _explain_foreign(
    registry: Registry, name: str, device: str, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Explanation:
    kernels = registry.catalogue.foreign[name]
    chain = [
        one
        for one in preferred_kernels(kernels, registry.preferred)
        if one.declaration.device in (None, device)
    ]
    in_force = registry.require_binder().overrides(name)
    winner = next((one for one in chain if in_force and _accepts(one.declaration, args, kwargs)), None)

    def why_not(owned: Owned[Kernel]) -> str:
        if owned not in chain:
            return (
                obstacle(owned.declaration, device)
                or "no plugin owns the op, so it runs only while preferred"
            )
        if not in_force:
            return "it was preferred before the op was defined; name the op's module in `requires`"
        if winner is not None and chain.index(winner) < chain.index(owned):
            return f"{winner.declaration.provider} comes first"
        return "it does not support this call"

    rejected = tuple(
        Rejection(one.declaration.provider, why_not(one)) for one in kernels if one is not winner
    )
    if winner is None:
        return Explanation(name, device, "original", "the op's own kernel", rejected)
    return Explanation(
        name, device, winner.declaration.provider, f"from {winner.plugin.name}; preferred", rejected
    )


def _reason(winner: Candidate | None, stands_in: bool, preferred: list[str], device: str) -> str:
    if winner is None:
        return f"no provider has a usable kernel for {device}"
    reason = f"from {winner.source}, for {winner.device or 'any device'}"
    if winner.provider.lower() in preferred:
        reason += "; preferred"
    if winner.conditional:
        reason += "; for the calls that it supports"
    return reason + ("; a fallback, which warns" if stands_in else "")


def _meta_owner(registry: Registry, entry: Entry) -> str | None:
    if registry.binder is not None and (vendor := registry.binder.vendor_with_meta(entry)):
        return vendor
    if entry.meta is not None:
        return entry.meta.plugin.name
    if entry.op.traceable and entry.portable is not None:
        return entry.portable.plugin.name
    return "opreg" if None not in entry.returned else None
