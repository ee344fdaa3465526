"""The pages for plugin authors say what the code does, and the op reference is current."""

import dataclasses
import re
import runpy
import sys
from pathlib import Path

import opreg_core
from opreg_core import declarations
from opreg_core._internal.collection import HOOKS
from opreg_core.cli.group import BUILT_IN
from opreg_core.cli.verify import verify
from opreg_core.verification.compare import DEFAULT_RTOL
from opreg_core.verification.plan import CHECKS, FEW_OVERLOADS
from support.command import spawn
from support.processes import run, run_python

DOCS = Path(__file__).parents[1] / "docs"


def page(name):
    return (DOCS / name).read_text("utf-8")


def first_column(text):
    return re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE)


def test_the_op_reference_is_current():
    wanted = runpy.run_path(str(DOCS / "generate_op_reference.py"))["pages"]()
    committed = {path.name: path.read_text("utf-8") for path in (DOCS / "ops").glob("*.md")}
    stale = sorted(name for name in {*wanted, *committed} if wanted.get(name) != committed.get(name))
    assert wanted and not stale, "run `python docs/generate_op_reference.py`"


def test_the_hook_reference_has_every_hook_and_every_field():
    text = page("hooks.md")
    assert re.findall(r"^\| `(opreg_\w+)\(", text, re.MULTILINE) == list(HOOKS.values())
    sections = re.findall(r"^### `(\w+)`\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL)
    assert {name: first_column(body) for name, body in sections} == {
        name: [field.name for field in dataclasses.fields(kind)]
        for name, kind in vars(declarations).items()
        if dataclasses.is_dataclass(kind)
    }
    assert [name for name in opreg_core.__all__ if name not in text] == []


def test_the_command_line_page_has_every_command_check_and_default():
    text = page("command-line.md")
    assert re.findall(r"^\| `opreg (\w+)", text, re.MULTILINE) == list(BUILT_IN)
    assert first_column(text)[: len(CHECKS)] == list(CHECKS)
    assert [option.name for option in verify.params[1:] if option.opts[0] not in text] == []
    assert f"more than {FEW_OVERLOADS} overloads" in text
    dtypes, _, bounds = (
        row.strip("| ").split(" | ")[:4] for row in text[text.index("| float64") :].split("\n")[:3]
    )
    assert [float(bound) for bound in bounds] == [DEFAULT_RTOL[dtype] for dtype in dtypes]


def test_the_tutorial_runs(tmp_path):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page("writing-a-plugin.md"), re.MULTILINE | re.DOTALL)
    project, site = tmp_path / "project", tmp_path / "site"
    for language, code in blocks:
        if language in ("python", "toml", "cpp"):
            path = project / re.match(r"(?:#|//) ([\w/.]+)", code)[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code)
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    run([sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, project])

    assert "root mean square" in spawn("show", "rms_norm", path=[site]).stdout
    assert "3 passed" in run([sys.executable, "-m", "pytest", "tests"], path=[site], cwd=project).stdout
    run(dict(blocks)["cpp"].partition("\n")[0].partition(": ")[2].split(), cwd=project)
    like_for_like = """
        import opreg, torch, opaque.plugin, with_custom_op
        exec(open("try_it.py").read())
        opreg.register_plugin(opaque.plugin)
        weight.requires_grad_()
        ops = (torch.ops.norm, torch.ops.opaque, torch.ops.plain)
        found = [torch.autograd.grad(ns.rms_norm(x, weight)[0].sin().sum(), (x, weight)) for ns in ops]
        torch.testing.assert_close(found[1:], found[:1] * 2)
    """
    assert run_python(like_for_like, path=[site], cwd=project).stdout == dict(blocks)["text"]

    def lines(*names):
        text = "".join((project / name).read_text() for name in names)
        return len(re.findall(r"^(?!#|import |from |$)", text, re.MULTILINE))

    theirs = lines("with_custom_op.py")
    ours = [lines(f"{package}/plugin.py", f"{package}/kernels.py") for package in ("opaque", "opreg_norm")]
    assert max(ours) <= theirs and f"| {theirs} | {ours[0]} | {ours[1]} |" in page("writing-a-plugin.md")


def test_the_public_modules_are_those_that_the_linter_allows():
    allowed = re.findall(r'"\*\* -> ([\w.*]+)"', (DOCS.parent / "pyproject.toml").read_text("utf-8"))
    assert re.findall(r"^\| `([\w.*]+)` \|", page("api.md"), re.MULTILINE) == allowed
