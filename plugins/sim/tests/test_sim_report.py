"""`opreg simulate --report`: one run lists all findings, of every process."""

import json
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from sim_support import needs_device, simulate

from opreg_sim.report.callers import program_line
from support.processes import environment

PROGRAM = """
import multiprocessing, os, signal
import torch, torch_npu
import library

def in_child():
    torch.ones(2).npu().double()
    big = torch.empty(3 * 2**20, dtype=torch.uint8, device="npu")
    os.kill(os.getpid(), signal.SIGKILL)

values, rows = torch.ones(4, dtype=torch.complex64).npu(), torch.tensor([0, 1]).npu()
for _ in range(3):
    picked = values[rows]  # refused
print(picked.tolist(), hasattr(torch_npu, "npu_unheard_of"), hasattr(torch_npu, "__wrapped__"))
library.pick(values, rows)  # through a library
torch_npu.npu_swiglu(torch.ones(2, 4).npu())
child = multiprocessing.get_context("fork").Process(target=in_child)
child.start()
child.join()
"""

TESTS = """
import pytest, torch, torch_npu

@pytest.mark.parametrize("label", ["[bold]a (b)", "c"])
def test_rank(label):
    assert (torch.ones([1] * 9).npu() + 1).dim() == 9

def test_capture():
    x = torch.ones(2).npu()
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        x.sum().item(), x.cpu(), x.nonzero(), torch.npu.synchronize()
        y = x + 1
    graph.replay()
    assert y.tolist() == [2, 2]

def test_fatal():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).npu() + torch.ones(2)
    with pytest.raises(RuntimeError, match="capture_begin"):
        torch.npu.NPUGraph().capture_end()

def test_compiled():
    torch.compile(torch.sin, backend="aot_eager")(torch.ones(2).npu())

def test_fine():
    assert torch.ones(2).npu().sum() == 2
"""


def line_of(source, fragment):
    return next(number for number, line in enumerate(source.split("\n"), 1) if fragment in line)


@needs_device
def test_the_json_form_covers_a_program_and_a_child_that_is_killed(tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM)
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "library.py").write_text("def pick(values, rows):\n    return values[rows]\n")
    result = simulate("--report", "--json", "--memory", "2MiB", script, path=[installed], check=False)
    report = json.loads(result.stdout)
    assert "[(1+0j), (1+0j)] False False" in result.stderr
    assert (result.returncode, report["status"], report["refused"], report["processes"]) == (1, 0, True, 2)
    assert {one["file"] for one in report["findings"]} == {str(script)}
    direct, indirect, memory, double, absent = report["findings"]
    assert (direct["count"], direct["line"], direct["via"]) == (3, line_of(PROGRAM, "# refused"), None)
    assert (indirect["line"], indirect["via"]) == (line_of(PROGRAM, "# through"), "library.py:2")
    assert "index" in direct["subject"]
    assert "DT_COMPLEX64" in direct["vendor_text"]
    assert (memory["kind"], memory["line"]) == ("refusal", line_of(PROGRAM, "big ="))
    assert (double["kind"], double["line"]) == ("warning", line_of(PROGRAM, ".double()"))
    assert (absent["kind"], absent["subject"]) == ("unsimulated", "torch_npu.npu_unheard_of")
    assert report["ops"] == {"npu::npu_swiglu": 1}
    (device,) = report["memory"]
    assert device["capacity"] == 2 * 2**20
    assert 3 * 2**20 <= device["peak"] < 3.1 * 2**20


@needs_device
def test_a_finding_names_its_tests(tmp_path):
    (tmp_path / "test_user.py").write_text(TESTS)
    result = simulate("--report", "-m", "pytest", "-q", "-p", "no:cacheprovider", cwd=tmp_path, check=False)
    run, _, report = result.stdout.partition("Report for Ascend910B4")
    assert result.returncode == 1
    assert "6 passed" in run
    assert report.split("\n")[3].split()[:3] == ["refused", "2", f"test_user.py:{line_of(TESTS, '* 9')}"]
    assert "In test_user.py::test_rank[[bold]a (b)]\n" in report
    assert "In test_user.py::test_rank[c]\n" in report
    assert report.count("In test_user.py::test_capture\n") == 4
    assert "test_fine" not in report
    assert "not simulated" not in report
    assert report.count("In test_user.py::test_fatal\n") == 2
    assert re.search(rf"not judged +1 +test_user.py:{line_of(TESTS, 'aot_eager')} +torch.compile", report)
    assert report.endswith("would refuse 8 calls. torch's own ops in compiled code are unchecked.\n")


@needs_device
def test_the_readme_shows_what_is_printed(tmp_path):
    root = Path(__file__).parents[3]
    blocks = re.findall(
        r"^```(?:python|console)\n(.*?)^```", (root / "README.md").read_text("utf-8"), re.M | re.S
    )
    program, *transcripts = blocks[:3]
    both = f"import runpy; runpy.run_path('examples/will_it_run.py')\n{program}"
    printed = simulate("--report", "-c", both, cwd=root, check=False).stdout.splitlines()
    shown = [line for line in "".join(transcripts).splitlines() if not line.startswith(("$", "...", "Peak"))]
    assert len(shown) > 5
    assert [line for line in shown if line not in printed] == []


def test_a_workers_start_up_line_is_not_the_users():
    library = {"__name__": "library", "program_line": program_line}
    exec(compile("def work(): return program_line()", "/site-packages/library.py", "exec"), library)
    exec("def start(): global found; found = work()", library)
    (worker := threading.Thread(target=library["start"])).start()
    worker.join()
    assert library["found"] == ("/site-packages/library.py", 1, None)


@pytest.mark.parametrize("status", [0, 3])
def test_without_refusals_the_status_is_the_programs(status):
    result = simulate("--report", "-c", f"raise SystemExit({status})", check=False)
    assert result.returncode == status
    assert "No tensor was on the npu" in result.stdout
    assert ("what it did not reach is unchecked" in result.stdout) == bool(status)


def test_a_terminated_run_ends_the_program_and_still_reports():
    code = "import time; time.sleep(0.2); print('up', flush=True); time.sleep(60)"
    command = [sys.executable, "-m", "opreg_core.cli", "simulate", "--report", "-c", code]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
        assert f"ended with status {128 + signal.SIGTERM}" in process.communicate(timeout=30)[0]


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--json"], "--report"), (["--report", "--no-limits"], "limits")]
)
def test_flags_that_do_not_go_together(flags, cause):
    result = simulate(*flags, "-c", "print('ran')", check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
