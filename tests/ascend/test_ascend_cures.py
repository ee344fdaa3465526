"""From an import error of torch_npu to the line that cures it."""

import sys

import pytest

from opreg_ascend.checks import runtime
from opreg_ascend.cures import CURES
from opreg_core import services
from opreg_core.doctor.processes import session
from support.doctor import the, write


def check_loading(tree):
    with session() as run:
        run.cures += CURES
        return list(runtime.check_loading(tree.machine))


def failure(tree, error):
    write(tree.torch_npu / "__init__.py", f"raise OSError('Could not load') from OSError({error!r})")
    return the(check_loading(tree), "error", error)


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        ("libatb.so: cannot open shared object file", "Run: {source_nnal}"),
        ("libge_runner.so: cannot open shared object file", "Run: {source_cann}"),
        ("Please run source set_env.sh in the CANN installation path.", "Run: {source_cann}"),
        ("undefined symbol: _ZN3atb3FooEv", "Install NNAL 8.5.0, then run: {source_nnal}"),
        ("undefined symbol: _ZN3Mki3FooEv", 'paste -sd: -)"; {source_nnal}'),
        ("undefined symbol: _ZN3c103FooEv", "--no-deps torch-npu==2.9.0"),
        (
            "/lib/lib$gomp.so.1: cannot allocate memory in static TLS block",
            "='/lib/lib$gomp.so.1':$LD_PRELOAD",
        ),
        ("No module named 'torch_npu._C'", "--force-reinstall --no-deps torch-npu==2.9.0"),
        ("AclSetCompileopt, error code is 500001", "'numpy<2'"),
        ("Two accelerators cannot be used", "torch==2.9.0+cpu"),
    ],
)
def test_loader_errors_get_this_machines_own_line(tree, error, cure):
    assert failure(tree, error).cure.endswith(cure.format(**vars(tree)))


@pytest.mark.parametrize("error", ["something new", "libother.so: cannot open shared object file"])
def test_an_unknown_error_gets_no_cure(tree, error):
    assert failure(tree, error).cure == ""


def test_a_driver_library_that_is_absent_or_off_the_path(tree):
    error = "libascend_hal.so: cannot open shared object file"
    assert failure(tree, error).cure.startswith("Install the Ascend driver")
    library = write(tree.machine.system_folder / "driver/lib64/driver/libascend_hal.so")
    assert f"export LD_LIBRARY_PATH='{library.parent}:" in failure(tree, error).cure


def test_a_source_folder_hides_the_wheel(tree, tmp_path, monkeypatch):
    checkout = write(tmp_path / "checkout/setup.py").parent
    write(checkout / "torch_npu/__init__.py", "import torch_npu._C")
    monkeypatch.chdir(checkout)
    monkeypatch.setattr("sys.path", [entry for entry in sys.path if entry])
    assert "another directory" in the(check_loading(tree), "warning", "hide the wheel").cure
    monkeypatch.syspath_prepend(checkout)
    assert "another directory" in the(check_loading(tree), "error", "torch_npu._C").cure


def test_catlass_keeps_its_own_cure_for_another_torch():
    assert (
        "Build torch-catlass"
        in services.diagnose(OSError("libcatlass_torch.so: undefined symbol: _ZN3c10")).cure
    )
    assert "torch-npu" in services.diagnose(OSError("libtorch_npu.so: undefined symbol: _ZN3c10")).cure
