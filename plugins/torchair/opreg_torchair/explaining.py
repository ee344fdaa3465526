"""`explain`: what compiling a function comes to, op by op."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from opreg_ascend import vendors
from opreg_core import services
from opreg_core.errors import LoadError
from opreg_torchair import _torch
from opreg_torchair.backend import device_types
from opreg_torchair.portable import Call, compile_portable
from opreg_torchair.vendor.converters import declared_converter, torchair_converts

_HEADINGS = ("graph", "op", "calls", "provider", "GE converter", "writes")


@dataclass(frozen=True)
class Row:
    """The like calls of one op in one graph.

    `ge_converter` is None where only torchair could tell and it is not there. `in_place` is None for an
    op that writes nothing.
    """

    graph: int
    op: str
    calls: int
    provider: str | None
    ge_converter: bool | None
    in_place: bool | None

    def cells(self) -> tuple[str, ...]:
        converter = {True: "yes", False: "no", None: "unknown"}[self.ge_converter]
        writes = {True: "in place", False: "copied", None: "-"}[self.in_place]
        return str(self.graph), self.op, str(self.calls), self.provider or "none", converter, writes


@dataclass(frozen=True)
class GraphBreak:
    reason: str
    where: str


@dataclass(frozen=True, repr=False)
class Report:
    graphs: int
    rows: tuple[Row, ...]
    breaks: tuple[GraphBreak, ...]

    def __repr__(self) -> str:
        table = [_HEADINGS, *(row.cells() for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        table.insert(1, tuple("-" * width for width in widths))
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        lines += ["", f"graphs: {self.graphs}, graph breaks: {len(self.breaks)}"]
        return "\n".join(lines + [f"  {cut.where}: {cut.reason}" for cut in self.breaks])


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Compile a function for the portable path, run it once, writes and all, and report on its graphs.

    Like `torch._dynamo.explain`, it empties Dynamo's cache of compiled code.
    """
    services.ensure_registered()
    graphs: list[tuple[str, list[Call]]] = []

    def record(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        graphs.append((min(device_types(module) - {"cpu"}, default="cpu"), []))
        return compile_portable(module, inputs, graphs[-1][1])

    torch.compiler.reset()
    earlier = len(_torch.graph_breaks())
    try:
        torch.compile(function, backend=record)(*args, **kwargs)
        breaks = dict.fromkeys(map(_describe_break, _torch.graph_breaks()[earlier:]))
    finally:
        torch.compiler.reset()
    rows = [
        _row(number, device, call, count)
        for number, (device, calls) in enumerate(graphs, 1)
        for call, count in Counter(calls).items()
    ]
    return Report(len(graphs), tuple(rows), tuple(breaks))


def _row(graph: int, device: str, call: Call, count: int) -> Row:
    name = services.registry_name(call.op)
    if name is None:
        return Row(graph, call.op.name(), count, "torch", _vendor_converts(call.op), call.in_place)
    converts = bool(declared_converter(name) or _vendor_converts(call.op))
    return Row(graph, name, count, services.explain(name, device).provider, converts, call.in_place)


def _vendor_converts(overload: Any) -> bool | None:
    if vendors.is_simulated():
        return None
    try:
        vendors.load("torchair")
    except LoadError:
        return None
    return torchair_converts(overload)


def _describe_break(cause: Any) -> GraphBreak:
    frame = cause.user_stack[-1] if cause.user_stack else None
    where = f"{frame.filename}:{frame.lineno}" if frame else "unknown place"
    return GraphBreak(str(cause.reason).strip().partition("\n")[0], where)
