"""Runs the `measure()` of each bench_*.py in a process of its own and prints one table.

The exit status is 1 if a target is missed or a benchmark fails. The other rows are kept either way.
"""

from __future__ import annotations

import argparse
import importlib
import json
import multiprocessing
import os
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from harness import Figure, Row, Unmeasured
from publish import cells, publish
from rich.console import Console
from rich.table import Table

TOPICS = {
    "The provider cpu": ("cpu",),
    "Portable kernels: attention": ("attention", "npu_decode", "npu_training", "cache"),
    "Portable kernels: matmuls": ("matmul", "mx"),
    "Portable kernels: models": ("npu_moe", "generate"),
    "The compile backend": ("backend",),
    "The simulator": ("simulator", "rules", "training_step"),
    "The registry": ("registry", "cli"),
}
TOPIC_OF = {name: topic for topic, names in TOPICS.items() for name in names}
FOUND = {path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")}
NAMES = [name for name in TOPIC_OF if name in FOUND] + sorted(FOUND - set(TOPIC_OF))


def send_rows(name: str, parent: Connection) -> None:
    try:
        for row in importlib.import_module(f"bench_{name}").measure():
            parent.send(row)
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        parent.send(Unmeasured(f"bench_{name}.py", f"{type(error).__name__}: {first_line}", failed=True))


def measure(name: str, patience: float) -> Iterator[Row]:
    """Rows come over one by one, so that those before a crash or a hang are kept."""
    context = multiprocessing.get_context("spawn")
    rows, sender = context.Pipe(duplex=False)
    child = context.Process(target=send_rows, args=(name, sender))
    child.start()
    sender.close()
    try:
        while rows.poll(patience):
            yield rows.recv()
        yield Unmeasured(f"bench_{name}.py", f"no row came for {patience:g} s", failed=True)
    except EOFError:
        child.join(patience)
        if child.exitcode:
            yield Unmeasured(f"bench_{name}.py", f"its process ended with {child.exitcode}", failed=True)
    finally:
        child.kill()


def as_json(figure: Figure) -> dict[str, object]:
    fields = {key: getattr(figure, key) for key in ("name", "value", "at_most", "at_least", "detail")}
    return {**fields, "unit": figure.unit if figure.peer is None else "x"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(NAMES)}")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--publish", action="store_true", help="rewrite the table and chart in the docs")
    parser.add_argument("--patience", type=float, default=600, help="seconds to wait for a row (600)")
    options = parser.parse_args()
    if options.publish and options.names:
        parser.error("--publish needs a whole run")
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    console = Console(markup=False, emoji=False, width=None if Console().is_terminal else 160)
    topics: dict[str, list[Row]] = {}
    for name in options.names or NAMES:
        start = time.perf_counter()
        with console.status(f"Measuring {name}"):
            topics.setdefault(TOPIC_OF.get(name, name), []).extend(measure(name, options.patience))
        console.print(f"{name} took {time.perf_counter() - start:.0f} s", style="dim", highlight=False)

    table = Table("Benchmark", "Measured", "Target", "Ours / peer", box=None)
    for topic, rows in topics.items():
        table.add_row(f"\n{topic}", style="bold")
        for row in rows:
            table.add_row(*cells(row))
    console.print(table)
    rows = [row for rows in topics.values() for row in rows]
    if options.publish:
        publish(topics)
    if options.json:
        figures = [as_json(row) for row in rows if isinstance(row, Figure)]
        options.json.write_text(json.dumps(figures, indent=1) + "\n")
    return 0 if all(row.holds if isinstance(row, Figure) else not row.failed for row in rows) else 1


if __name__ == "__main__":
    raise SystemExit(main())
