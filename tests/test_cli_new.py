"""`opreg new`."""

import json
import sys
from pathlib import Path

import pytest
import torch

from opreg_core.cli import new
from support.command import invoke, spawn
from support.processes import run


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_project_installs_and_passes_verify_and_its_own_tests(tmp_path):
    assert "pip install -e ./my-ops\n  opreg verify 'my_ops::*'" in invoke("new", "my-ops").stdout
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    run([sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, "./my-ops"])
    report = json.loads(spawn("verify", "my_ops::*", "--json", path=[site]).stdout)
    assert [(op["op"], op["status"]) for op in report["ops"]] == [("my_ops::scaled_add", "passed")]
    assert "5 passed" in run([sys.executable, "-m", "pytest"], path=[site], cwd="my-ops").stdout


def test_the_prefix_is_not_doubled_and_the_folder_can_be_chosen():
    made = json.loads(invoke("new", "opreg-demo", "--directory", "a b/c", "--json").stdout)
    assert (made["distribution"], made["package"], made["namespace"]) == ("opreg-demo", "opreg_demo", "demo")
    assert {".gitignore", "README.md", "opreg_demo/plugin.py", "tests/test_demo.py"} <= set(made["files"])
    assert all("$" not in Path("a b/c", name).read_text() for name in made["files"])
    assert "pip install -e './a b/d'" in invoke("new", "demo", "--directory", "a b/d").stdout


def test_a_name_is_never_read_as_a_placeholder():
    made = json.loads(invoke("new", "dot_in", "--json").stdout)
    assert {"opreg_dot_in/plugin.py", "tests/test_dot_in.py"} <= set(made["files"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("My Ops", "Try 'my-ops'"),
        ("../up", "--directory"),
        *(
            (name, "starts with a lower-case")
            for name in ("", "9x", "a__b", "x-", "é", "a\n", 'a"b', "x" * 41)
        ),
        ("class", "Python cannot read"),
        ("opreg-9x", "Python cannot read"),
        ("core", "opreg uses"),
        ("aten", "torch uses"),
        ("Torch", "between them.\n"),
        ("npu", "'npu' cannot name a plugin"),
        ("atb", "the installed plugin 'atb'"),
    ],
)
def test_a_bad_name_is_refused(name, text, tmp_path):
    assert text in invoke("new", name, status=1).stderr
    assert not list(tmp_path.iterdir())


def test_no_name_can_be_one_of_the_methods_of_torch_ops():
    methods = {name for name in vars(type(torch.ops)) if not name.startswith("_")}
    assert methods and methods <= set(new._TORCH_NAMES.split())


def test_nothing_is_overwritten(tmp_path):
    Path("demo").mkdir()
    Path("demo/README.md").write_text("mine")
    Path("file").write_text("mine")
    Path("link").symlink_to("missing")
    for name in ("demo", "file", "link"):
        assert "exists already" in invoke("new", name, status=1).stderr
    assert "Cannot write" in invoke("new", "demo", "--directory", "file/below", status=1).stderr
    assert "Cannot write" in invoke("new", "demo", "--directory", "x" * 300, status=1).stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["README.md", "demo", "file", "link"]
    assert Path("demo/README.md").read_text() == "mine"


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    write = Path.write_text

    def write_until_full(path, *arguments):
        if path.name == "samples.py":
            raise OSError(28, "No space left on device")
        write(path, *arguments)

    monkeypatch.setattr(Path, "write_text", write_until_full)
    assert "No space left" in invoke("new", "demo", status=1).stderr
    assert not list(tmp_path.iterdir())
