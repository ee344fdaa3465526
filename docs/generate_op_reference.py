"""Writes docs/ops/, a page for each namespace, from the declarations of this repository's plugins.

python docs/generate_op_reference.py
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from pathlib import Path

from opreg_core._internal.queries import limit_text
from opreg_core._internal.registry import Registry
from opreg_core.catalogue import Catalogue, Entry
from opreg_core.cli.doc_text import is_item, paragraphs, summary
from opreg_core.cli.show import notes
from opreg_core.limits import listed_limits
from opreg_core.schema import namespace_of

FOLDER = Path(__file__).parent / "ops"
PLUGINS = Path(__file__).parents[1] / "plugins"

_HEAD = "<!-- Generated from the declarations by docs/generate_op_reference.py. Do not edit. -->"


def pages() -> dict[str, str]:
    """Each file's text, whichever other plugins are installed or switched off."""
    registry = Registry(discover=False)
    for name in sorted(project.parent.name for project in PLUGINS.glob("*/pyproject.toml")):
        registry.register(importlib.import_module(f"opreg_{name}.plugin"), name)
    catalogue = registry.load()
    namespaces = sorted({namespace_of(name) for name in catalogue.packets})
    return {f"{namespace}.md": "\n\n".join(_page(catalogue, namespace)) + "\n" for namespace in namespaces}


def _page(catalogue: Catalogue, namespace: str) -> Iterator[str]:
    ops = {name.partition("::")[2]: catalogue.overloads(name) for name in catalogue.names(f"{namespace}::*")}
    yield f"{_HEAD}\n# The `{namespace}` ops"
    yield (
        f"Each op is `torch.ops.{namespace}.NAME` after `import opreg`, and `opreg show NAME` prints its entry. "
        "Limits are those of the vendor's hardware; the portable kernels ignore them."
    )
    rows = (
        f"| [`{name}`](#{name.lower()}) | {_escaped(summary(one[0].op.doc))} |" for name, one in ops.items()
    )
    yield "\n".join(["| Op | What it does |", "|---|---|", *rows])
    for name, entries in ops.items():
        yield f"## `{name}`"
        yield from _entry(entries)


def _entry(entries: list[Entry]) -> Iterator[str]:
    for doc in dict.fromkeys(entry.op.doc for entry in entries):
        for paragraph in paragraphs(doc):
            yield _paragraph(paragraph)
    yield "\n".join(["```text", *(entry.op.schema for entry in entries), "```"])
    if remarks := dict.fromkeys(note for entry in entries for note in notes(entry)):
        yield _escaped(" ".join(remarks))
    if limits := dict.fromkeys(limit_text(limit) for entry in entries for limit in listed_limits(entry)):
        yield "\n".join(["Limits:", *(f"- {_escaped(limit)}" for limit in limits)])


def _paragraph(lines: list[str]) -> str:
    text, in_list = "", False
    for line in lines:
        gap = "\n" if is_item(line) and in_list else "\n\n"
        in_list = is_item(line)
        text += gap + "- " * in_list + _escaped(line.removeprefix("- ").strip())
    return text.lstrip()


def _escaped(text: str) -> str:
    """Docs are plain text, in which stars and the like are no markup."""
    return re.sub(r"[\\`*<|~$]|(?<!\w)_|(?<=\])\(|^[#>+-]", r"\\\g<0>", text)


def main() -> None:
    wanted = pages()
    FOLDER.mkdir(exist_ok=True)
    for path in FOLDER.glob("*.md"):
        if path.name not in wanted and path.read_text("utf-8").startswith(_HEAD):
            path.unlink()
    for name, text in wanted.items():
        (FOLDER / name).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
