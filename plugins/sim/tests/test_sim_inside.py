"""Runs the checks in `simulated/` under `opreg simulate`, in one process, and reports them by file."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from sim_support import needs_device, simulate

pytestmark = needs_device

FILES = sorted(Path(__file__).with_name("simulated").glob("sim_*_checks.py"))


def run_checks(files, folder, **options):
    report = folder / "report.xml"
    quiet = ["--tb=short", "--show-capture=no", "-p", "no:cacheprovider"]
    result = simulate("-m", "pytest", *quiet, f"--junitxml={report}", *files, check=False, **options)
    assert result.returncode in (0, 1), f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return list(ElementTree.parse(report).iter("testcase"))


def assert_all_passed(cases):
    faults = [
        f"{case.get('name')}:\n{fault.text}"
        for case in cases
        for fault in case
        if fault.tag in ("failure", "error")
    ]
    assert cases
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return run_checks(FILES, tmp_path_factory.mktemp("simulated"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_checks(cases, file):
    assert_all_passed([case for case in cases if case.get("classname").endswith(file.stem)])


@pytest.mark.exhaustive
def test_every_op_of_torch(tmp_path):
    files = [file for file in FILES if "opinfo" in file.name]
    assert_all_passed(run_checks(files, tmp_path, env={"SIM_ALL_OPS": "1"}))
