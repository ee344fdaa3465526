"""The code in the README and the docs runs, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

from support.processes import run_python

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("plugins/*/README.md")),
]
# These are whole projects or conftest files, which tests of their own run.
RUN_ELSEWHERE = ("docs/writing-a-plugin.md", "docs/simulator.md")


def python_blocks(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    # The simulator's tests run the Ascend programs.
    return [block for block in blocks if "import torch_npu" not in block]


def name(page):
    return page.relative_to(ROOT).as_posix()


def test_the_python_blocks_run():
    pages = [
        page
        for page in PAGES
        if name(page) not in RUN_ELSEWHERE and "opreg_sim" not in "".join(python_blocks(page))
    ]
    scripts = ["\n".join(python_blocks(page)) for page in pages if python_blocks(page)]
    assert len(scripts) >= 6
    output = run_python(
        "import sys\nfor script in sys.argv[1:]: exec(script, {'__name__': 'page'})", *scripts
    ).stdout
    assert "atb::_npu_paged_attention" in output and "portable will run" in output


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\(([^)\s:]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = (page.parent / path) if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                link
            )
