"""Writes measured figures into docs/performance.md, and draws its chart."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from harness import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW, LABELS, SCALE, TOP = 18, 470, 300, 44


def publish(figures: Sequence[Figure]) -> None:
    rows = [
        f"| {figure.name} | {figure.measured}{'' if figure.holds else ' (miss)'} | {figure.target} | {figure.detail} |"
        for figure in figures
    ]
    table = "\n".join(["| Benchmark | Measured | Target | Ours / peer |", "|---|---|---|---|", *rows])
    page = DOCS / "performance.md"
    marked = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
    page.write_text(marked.sub(lambda _: table + "\n", page.read_text("utf-8")), "utf-8")
    (DOCS / "performance.svg").write_text(chart([figure for figure in figures if figure.target]), "utf-8")


def chart(figures: Sequence[Figure]) -> str:
    height, goal = TOP + ROW * len(figures) + 12, LABELS + SCALE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{goal + 190}" height="{height}" '
        'font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-size="14">Share of each target\'s allowance that is used (shorter is better)</text>',
    ]
    for place, figure in enumerate(figures):
        y, width = TOP + ROW * place, SCALE * min(figure.share, 1.4)
        colour = "#4c78a8" if figure.holds else "#e45756"
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 10}" text-anchor="end">{escape(figure.name)}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{width:.0f}" height="12" fill="{colour}"/>',
            f'<text x="{max(LABELS + width, goal) + 6:.0f}" y="{y + 10}">{escape(figure.measured)}</text>',
        ]
    parts += [
        f'<line x1="{goal}" x2="{goal}" y1="{TOP - 6}" y2="{height - 10}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{goal}" y="{TOP - 10}" text-anchor="middle">target</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
