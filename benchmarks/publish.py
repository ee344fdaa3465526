"""Writes measured figures and the machine's description into docs/performance.md, and draws its chart."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from harness import Figure, Row

DOCS = Path(__file__).parents[1] / "docs"
ROW, LABELS, SCALE, TOP = 18, 520, 300, 44
# The instructions that decide which kernels and peers are fast, by their names in /proc/cpuinfo.
INSTRUCTIONS = {
    "avx2": "AVX2",
    "avx512f": "AVX-512",
    "avx512_vnni": "VNNI",
    "avx512_bf16": "AVX-512 BF16",
    "avx512_fp16": "AVX-512 FP16",
    "amx_tile": "AMX",
}

Topics = Mapping[str, Sequence[Row]]


def publish(topics: Topics) -> None:
    lines = [machine()]
    for topic, rows in topics.items():
        lines += [
            "",
            f"### {topic}",
            "",
            "| Benchmark | Measured | Target | Ours / peer |",
            "|---|---|---|---|",
        ]
        lines += ["| " + " | ".join(cell.replace("|", r"\|") for cell in cells(row)) + " |" for row in rows]
    page = DOCS / "performance.md"
    marked = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
    text, found = marked.subn(lambda _: "\n".join(lines) + "\n", page.read_text("utf-8"))
    if not found:
        raise SystemExit(f"{page} lacks the comments <!-- figures --> and <!-- end of figures -->")
    page.write_text(text, "utf-8")
    (DOCS / "performance.svg").write_text(chart(topics), "utf-8")


def cells(row: Row) -> tuple[str, str, str, str]:
    if isinstance(row, Figure):
        return row.name, row.measured + ("" if row.holds else " (miss)"), row.target, row.detail
    return row.name, "failed" if row.failed else "skipped", "", row.reason


def machine() -> str:
    # Not at the top: each benchmark's process imports this module, and some measure their memory.
    import torch

    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = facts.get("flags", "").split()
    has, lacks = (
        ", ".join(name for flag, name in INSTRUCTIONS.items() if (flag in flags) is present) or "none"
        for present in (True, False)
    )
    return (
        f"All rows come from one run on {facts.get('model name', platform.machine())}, with Python "
        f"{platform.python_version()} and torch {torch.__version__}.\n"
        f"Cores: {len(os.sched_getaffinity(0))}. Threads: {torch.get_num_threads()}. "
        f"Instructions present: {has}. Absent: {lacks}."
    )


def chart(topics: Topics) -> str:
    entries: list[str | Figure] = []
    for topic, rows in topics.items():
        if figures := [row for row in rows if isinstance(row, Figure) and row.target]:
            entries += [topic, *figures]
    height, goal = TOP + ROW * len(entries) + 12, LABELS + SCALE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{goal + 190}" height="{height}" '
        'font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-size="14">Share of each target\'s allowance that is used (shorter is better)</text>',
    ]
    for place, entry in enumerate(entries):
        y = TOP + ROW * place
        if isinstance(entry, str):
            parts.append(f'<text x="10" y="{y + 10}" font-weight="bold">{escape(entry)}</text>')
            continue
        width, colour = SCALE * min(entry.share, 1.4), "#4c78a8" if entry.holds else "#e45756"
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 10}" text-anchor="end">{escape(entry.name)}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{width:.0f}" height="12" fill="{colour}"/>',
            f'<text x="{max(LABELS + width, goal) + 6:.0f}" y="{y + 10}">{escape(entry.measured)}</text>',
        ]
    parts += [
        f'<line x1="{goal}" x2="{goal}" y1="{TOP - 6}" y2="{height - 10}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{goal}" y="{TOP - 10}" text-anchor="middle">target</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
