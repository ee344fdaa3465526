"""Real wheels, built here and installed outside the checkout."""

import json
import shutil
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from support.processes import run

ROOT = Path(__file__).parents[1]
PLUGINS = sorted(path.name for path in (ROOT / "plugins").iterdir() if (path / "pyproject.toml").exists())
PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-build-isolation", "--no-compile"]
LISTING = """
import json, opreg, torch
print(json.dumps([opreg.__file__, opreg.list_ops(), hasattr(torch.ops.catlass, "basic_matmul")]))
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    projects = [ROOT, *(ROOT / "plugins" / name for name in PLUGINS)]
    run([sys.executable, *PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, *projects])
    return folder


@pytest.fixture
def python(tmp_path):
    """A new environment that borrows torch and the other dependencies, but nothing of opreg."""
    venv.create(tmp_path / "env", symlinks=True)
    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    for item in Path(sysconfig.get_path("purelib")).iterdir():
        if "opreg" not in item.name:
            (borrowed / item.name).symlink_to(item)
    (site_packages,) = (tmp_path / "env" / "lib").glob("python*/site-packages")
    (site_packages / "borrowed.pth").write_text(f"{borrowed}\n")
    return tmp_path / "env" / "bin" / "python"


def installed_ops(python):
    home = python.parents[1]
    location, ops, in_torch = json.loads(run([python, "-c", LISTING], cwd=home).stdout)
    assert Path(location).is_relative_to(home)
    assert in_torch == ("catlass::basic_matmul" in ops)
    return ops


def test_a_plugin_pulls_in_the_core_and_its_ops_come_and_go_with_it(python, dist):
    run([python, *PIP, "install", *OFFLINE, "--find-links", dist, "opreg-catlass"])
    ops = installed_ops(python)
    assert len(ops) == 78 and all(name.startswith("catlass::") for name in ops)
    assert "basic_matmul" in run([python.with_name("opreg"), "list"], cwd=python.parent).stdout

    run([python, *PIP, "uninstall", "--yes", "opreg-catlass"])
    assert installed_ops(python) == []


def test_installing_from_a_git_url(python, tmp_path):
    repository = tmp_path / "repository"
    ignore = shutil.ignore_patterns(".*", "__pycache__", "dist", "tests", "docs", "benchmarks")
    shutil.copytree(ROOT, repository, ignore=ignore)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run([*git, *arguments])

    url = f"git+{repository.as_uri()}"
    run([python, *PIP, "install", *OFFLINE, url, f"{url}#subdirectory=plugins/atb"])
    assert len(installed_ops(python)) == 29


@pytest.mark.parametrize("name", PLUGINS)
def test_a_plugins_wheel_holds_its_whole_package_and_nothing_else(dist, name):
    package = ROOT / "plugins" / name / f"opreg_{name}"
    (wheel,) = dist.glob(f"opreg_{name}-*.whl")
    shipped = {path for path in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in path}
    sources = [path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert shipped == {path.relative_to(package.parent).as_posix() for path in sources}
