"""`opreg list`, `opreg plugins` and `opreg backends`. None of them imports torch."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import asdict, replace
from inspect import cleandoc
from textwrap import shorten
from typing import Any

import click

from opreg_core import settings
from opreg_core._internal import queries
from opreg_core._internal.collection import HOOKS
from opreg_core._internal.registry import default_registry
from opreg_core._internal.selection import candidates
from opreg_core.catalogue import Catalogue, Entry
from opreg_core.cli import output
from opreg_core.cli.doc_text import summary
from opreg_core.declarations import Backend
from opreg_core.doctor.redaction import hide_secrets
from opreg_core.schema import namespace_of, packet_name
from opreg_core.verification.matching import matching

_STATE_STYLES = {"loaded": output.GOOD, "failed": output.BAD, "disabled": output.QUIET}
# A longer name pushes its own summary to the right, and no other.
_NAME_COLUMN = 34
_SHORTEST_SUMMARY = 12


@click.command("list")
@click.argument("pattern", default="*")
@click.option("--plugin", metavar="NAME", help="List only the ops that this plugin defines or implements.")
@click.option("--full", is_flag=True, help="Keep each summary whole, however long its line gets.")
@output.json_option
def list_ops(pattern: str, plugin: str | None, full: bool, as_json: bool) -> None:
    """List the ops, or those that match PATTERN.

    PATTERN is a glob, with or without the namespace. Quote it: opreg list '*attention*'
    """
    catalogue = default_registry.load()
    names = dict.fromkeys(packet_name(entry.name) for entry in matching(catalogue, pattern, plugin))
    ops = [_op_facts(catalogue, catalogue.overloads(name)) for name in names]
    if as_json:
        output.print_json(ops)
    elif ops:
        _print_ops(ops, None if full else output.width())
    else:
        output.say("No plugin declares an op. `opreg new NAME` starts one.", stderr=True)
    warn_of_failed_plugins(catalogue)


@click.command()
@output.json_option
def plugins(as_json: bool) -> None:
    """List the plugins, and why any of them failed. The status is 1 if one did.

    A fault that only torch can see, such as an unknown type in a schema, shows in `opreg doctor`.
    """
    infos = [
        replace(info, error=info.error and hide_secrets(info.error))
        for info in queries.plugins(default_registry)
    ]
    declared = {
        (plugin.name, plugin.distribution): Counter(
            {hook.removeprefix("opreg_"): len(plugin.declares[kind]) for kind, hook in HOOKS.items()}
        )
        for plugin in default_registry.load().plugins
        if plugin.state == "loaded"
    }
    counts = [+declared.get((info.name, info.distribution), Counter()) for info in infos]
    if as_json:
        output.print_json([asdict(info) | {"declares": has} for info, has in zip(infos, counts, strict=True)])
    elif infos:
        rows: list[list[output.Span]] = [
            [info.name, info.version or "", (info.state, _STATE_STYLES[info.state]), _counts_text(has)]
            for info, has in zip(infos, counts, strict=True)
        ]
        output.table(rows, header=("Plugin", "Version", "State", "Declares"))
        for remark in (remark for info in infos for remark in (info.error, *info.notes) if remark):
            output.say()
            output.say(remark)
    else:
        output.say("No plugin is installed. `opreg new NAME` starts one.", stderr=True)
    for message in default_registry.misnamed_in_environment():
        output.warn(message)
    if any(info.state == "failed" for info in infos):
        raise click.exceptions.Exit(1)


@click.command()
@output.json_option
def backends(as_json: bool) -> None:
    """List the names that plugins add to torch.compile(backend=...)."""
    catalogue = default_registry.load()
    found = [
        {"name": owned.declaration.name, "plugin": owned.plugin.name, "doc": cleandoc(owned.declaration.doc)}
        for owned in sorted(catalogue.declared(Backend), key=lambda owned: owned.declaration.name)
    ]
    if as_json:
        output.print_json(found)
    elif found:
        rows = [[one["name"], one["plugin"], summary(one["doc"])] for one in found]
        output.table(rows, header=("Backend", "Plugin", "What it does"))
    else:
        output.say("No plugin adds a backend.", stderr=True)
    warn_of_failed_plugins(catalogue)


def warn_of_failed_plugins(catalogue: Catalogue) -> None:
    for plugin in catalogue.plugins:
        if plugin.state == "failed":
            output.warn(f"plugin {plugin} failed, so what it declares is missing; `opreg plugins` says why.")
    for message in default_registry.misnamed_in_environment():
        output.warn(message)
    if settings.is_strict() and any(plugin.state == "failed" for plugin in catalogue.plugins):
        raise click.exceptions.Exit(1)


def _print_ops(ops: list[dict[str, Any]], width: int | None) -> None:
    """One line for each op. Its name stays whole, and its summary is cut to fit `width`."""
    column = min(max(len(op["name"]) for op in ops), _NAME_COLUMN)
    for op in ops:
        name = f"{op['name']:{column}}  "
        text = output.printable("(unavailable) " * bool(op["unavailable"]) + op["summary"])
        if width is not None and len(text) > (room := width - len(name)):
            text = shorten(text, room, placeholder="...") if room >= _SHORTEST_SUMMARY else ""
        output.say((name, output.HEADING), text, wrap=False)


def _op_facts(catalogue: Catalogue, entries: list[Entry]) -> dict[str, Any]:
    first = entries[0]
    vendor = catalogue.vendors.get(namespace_of(first.name))
    return {
        "name": packet_name(first.name),
        "plugin": first.plugin.name,
        "summary": summary(first.op.doc),
        "overloads": [entry.name for entry in entries],
        "providers": sorted({one.provider for entry in entries for one in candidates(entry, vendor)}),
        "unavailable": first.unavailable,
    }


def _counts_text(counts: Counter[str]) -> str:
    texts = (
        f"{number} {kind if number > 1 else re.sub('ies$', 'y', kind).removesuffix('s')}"
        for kind, number in counts.items()
    )
    return ", ".join(texts).replace("_", " ")
