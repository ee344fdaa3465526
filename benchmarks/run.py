"""Runs the `measure()` of each bench_*.py in a process of its own and prints one table.

python benchmarks/run.py [NAME ...] [--json FILE] [--publish]
"""

from __future__ import annotations

import argparse
import importlib
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

from harness import Figure
from publish import publish
from rich.console import Console
from rich.table import Table

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def measure(name: str) -> list[Figure]:
    return list(importlib.import_module(f"bench_{name}").measure())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(NAMES)}")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--publish", action="store_true", help="rewrite the table and chart in the docs")
    options = parser.parse_args()
    if options.publish and options.names:
        parser.error("--publish needs a whole run")
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")

    console = Console(markup=False, width=None if Console().is_terminal else 150)
    figures: list[Figure] = []
    for name in options.names or NAMES:
        with (
            console.status(f"Measuring {name}"),
            ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool,
        ):
            figures += pool.submit(measure, name).result()

    table = Table("Benchmark", "Measured", "Target", "", "Ours / peer", box=None)
    for figure in figures:
        verdict = "ok" if figure.holds else "MISS"
        table.add_row(figure.name, figure.measured, figure.target, verdict, figure.detail)
    console.print(table)
    if options.json:
        options.json.write_text(json.dumps([asdict(figure) for figure in figures], indent=1) + "\n")
    if options.publish:
        publish(figures)
    return 0 if all(figure.holds for figure in figures) else 1


if __name__ == "__main__":
    raise SystemExit(main())
