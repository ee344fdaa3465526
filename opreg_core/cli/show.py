"""`opreg show`. It does not import torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import click

from opreg_core._internal import queries
from opreg_core._internal.registry import default_registry
from opreg_core.catalogue import Entry
from opreg_core.cli import output
from opreg_core.cli.doc_text import is_item, paragraphs
from opreg_core.limits import listed_limits
from opreg_core.reports import Description
from opreg_core.verification.matching import one_op


@click.command()
@click.argument("op")
@output.json_option
def show(op: str, as_json: bool) -> None:
    """Show an op's schemas, doc, providers and limits.

    OP is "ns::op" or "ns::op.overload". The namespace can be left out where the rest is unique.
    """
    catalogue = default_registry.load()
    name = one_op(catalogue, op)
    entries, description = catalogue.overloads(name), queries.describe(default_registry, name)
    if as_json:
        output.print_json(asdict(description) | {"overloads": [_facts(entry) for entry in entries]})
        return
    output.say((description.name, output.HEADING), f", from plugin {description.plugin}")
    for paragraph in paragraphs(description.doc):
        output.say()
        for line in paragraph:
            output.say(line, hang=2 * is_item(line))
    _section("Unavailable", [description.unavailable] if description.unavailable else [])
    _section("Schemas" if len(entries) > 1 else "Schema", description.schemas)
    _section("Notes", list(dict.fromkeys(note for entry in entries for note in notes(entry))))
    _providers(description)
    coded = any(entry.op.limits and not listed_limits(entry) for entry in entries)
    limits = [*description.limits, *["a function decides them, call by call"] * coded]
    _section("Limits of the vendor's hardware", [f"- {limit}" for limit in limits])


def notes(entry: Entry) -> Iterator[str]:
    """What a caller should know that the schema does not say."""
    op = entry.op

    def named(arguments: Sequence[str | None]) -> str:
        return ", ".join(entry.public_name(name) for name in arguments if name)

    if op.python_name and not entry.name.partition(".")[0].endswith(f"::{op.python_name}"):
        yield f"Its Python name is {op.python_name}."
    if op.arg_names and list(op.arg_names) != [slot.name for slot in entry.schema.arguments]:
        yield f"The arguments are known as {', '.join(op.arg_names)}."
    if op.writes:
        yield f"It writes to {named(op.writes)}."
    if any(op.returns):
        yield f"It returns its argument {named(op.returns)}."
    if op.host_args:
        yield f"These stay on the CPU: {named(op.host_args)}."
    if op.needs:
        yield f"It needs torch {op.needs.version} or later, for {op.needs.feature}."
    if entry.has_gradient:
        yield "It has a backward."


def _facts(entry: Entry) -> dict[str, object]:
    return {
        "name": entry.name,
        "schema": entry.op.schema,
        "arguments": [entry.public_name(slot.name) for slot in entry.schema.arguments],
        "python_name": entry.op.python_name,
        "writes": entry.written,
        "returns": entry.returned,
        "host_args": entry.op.host_args,
        "has_backward": entry.has_gradient,
        "has_samples": entry.op.samples is not None,
    }


def _providers(description: Description) -> None:
    served: dict[tuple[str, str, str], list[str]] = {}
    for kernel in description.kernels:
        origin = f"from {kernel.source}" + (f", priority {kernel.priority}" if kernel.priority else "")
        served.setdefault((kernel.provider, kernel.device or "any device", origin), []).append(
            kernel.overload
        )
    rows = [
        [
            provider,
            device,
            origin + ("" if len(set(names)) == len(description.schemas) else f", for {', '.join(names)}"),
        ]
        for (provider, device, origin), names in served.items()
    ]
    _section("Providers", [] if rows else ["none"], always=True)
    output.table(rows, indent=2)
    bare = [name for name, owner in description.metas.items() if owner is None]
    _section("Without a meta function, so not compilable", bare)


def _section(title: str, lines: Sequence[str], *, always: bool = False) -> None:
    if lines or always:
        output.say()
        output.say((title, output.HEADING))
    for line in lines:
        output.say(line, indent=2, hang=2)
