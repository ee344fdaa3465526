"""Triton under the simulator. The kernels in `with_triton/` need the extra; the refusals do not."""

import textwrap
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
from sim_support import needs_device, simulate

from support.processes import run_python

if needs_device.args[0]:
    pytest.skip(needs_device.kwargs["reason"], allow_module_level=True)

from opreg_sim.triton_adapter import RELEASE

LAUNCH = """
    import os, sys, triton, torch
    from opreg_sim import SimulatorError

    kernel = triton.KernelInterface()
    assert kernel[(1,)](torch.ones(1)) == "triton's own launch"
    assert "TRITON_INTERPRET" not in os.environ and "opreg_sim.triton_adapter.numerics" not in sys.modules
    try:
        kernel[(1,)](x=torch.ones(1, device="npu"))
    except SimulatorError as error:
        print(error)
"""


def write_triton(folder, release):
    (folder / "triton.py").write_text(
        "class KernelInterface:\n"
        "    def __getitem__(self, grid):\n"
        '        return lambda *args, **kwargs: "triton\'s own launch"\n'
    )
    (folder / f"triton-{release}.dist-info").mkdir()
    (folder / f"triton-{release}.dist-info/METADATA").write_text(f"Name: triton\nVersion: {release}\n")


def test_an_unknown_release_is_refused_by_name_and_left_alone(tmp_path):
    write_triton(tmp_path, "3.99.0")
    message = simulate("-c", textwrap.dedent(LAUNCH), path=[tmp_path]).stdout
    assert f"knows triton {RELEASE} only, and this is triton 3.99.0" in message
    assert "opreg-sim[triton]" in message


def test_a_triton_that_came_first_is_refused(tmp_path):
    write_triton(tmp_path, RELEASE)
    program = "import triton, opreg_sim; opreg_sim.enable()" + textwrap.dedent(LAUNCH)
    assert "imported before the simulator was on" in run_python(program, path=[tmp_path]).stdout


@pytest.mark.skipif(find_spec("triton") is not None, reason="triton is installed")
def test_without_triton_the_import_says_what_to_install():
    program = "import importlib.util, torch; assert not importlib.util.find_spec('triton'); import triton"
    assert "pip install 'opreg-sim[triton]'" in simulate("-c", program, check=False).stderr


@pytest.mark.skipif(not (find_spec("triton") and find_spec("ml_dtypes")), reason="needs opreg-sim[triton]")
def test_kernels():
    if version("triton").partition("+")[0] != RELEASE:
        pytest.skip(f"the simulator knows triton {RELEASE} only; this is {version('triton')}")
    files = sorted(Path(__file__).with_name("with_triton").glob("*_checks.py"))
    simulate("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files)
