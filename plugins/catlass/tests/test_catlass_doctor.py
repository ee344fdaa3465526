"""The CATLASS checks on made-up installs."""

import os
import shutil

import pytest

from opreg_catlass import doctor as checks
from opreg_catlass.vendor import CURES
from opreg_core.doctor.processes import session
from support.doctor import FAKE_TORCH, add_package, levels, the, write

LIBRARIES = ("libcatlass_torch.so", "jit/libcatlass_kernel_jit.so", "jit/libcatlass_kernel_jit_compiler.so")


@pytest.fixture(autouse=True)
def toolkit(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CATLASS_", "MS_SANITIZE"))]:
        monkeypatch.delenv(name)
    for name in ("HOME", "PATH", "ASCEND_HOME_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("OPREG_PLUGINS", "catlass")
    monkeypatch.syspath_prepend(tmp_path)


def test_no_vendor_package_is_healthy():
    (found,) = checks.check_catlass()
    assert found.level == "ok" and "portable kernels will run" in found.text


def test_an_editable_install_without_torch_npu(tmp_path, monkeypatch):
    installed = add_package(tmp_path, "torch_catlass")
    for name in LIBRARIES:
        write(installed / "lib" / name)
    monkeypatch.syspath_prepend(write(tmp_path / "sources/torch_catlass/__init__.py").parents[1])
    found = list(checks.check_catlass())
    the(found, "error", "needs torch_npu")
    the(found, "ok", f"Kernel libraries in {installed / 'lib'}")


def test_a_package_that_does_not_load_on_an_ascend_950(tmp_path):
    add_package(tmp_path, "torch", FAKE_TORCH)
    npu = "class npu:\n    device_count = lambda: 1\n    get_device_name = lambda: 'Ascend950PR_9599'"
    add_package(tmp_path, "torch_npu", npu)
    add_package(tmp_path, "torch_catlass", "raise OSError('libcatlass_torch.so: undefined symbol: _ZN3c10')")
    write(tmp_path / "x86_64-linux/ascend_toolkit_install.info", "version=8.5.0")
    with session() as run:
        run.cures += CURES
        found = list(checks.check_catlass())
    the(found, "ok", "architecture 3510")
    the(found, "error", "built for another torch")
    the(found, "warning", "needs CANN 9.0.0 on this chip")


def test_the_library_tree(tmp_path):
    for name in (*LIBRARIES, "2201/libx.so"):
        write(tmp_path / name)
    assert levels(checks.check_libraries(tmp_path, 2201)) == {"ok"}
    shutil.rmtree(tmp_path / "jit")
    the(checks.check_libraries(tmp_path, None), "warning", "Only prebuilt kernels")
    the(checks.check_libraries(tmp_path, 3510), "error", "no jit/ or 3510/")
    (tmp_path / LIBRARIES[0]).unlink()
    (tmp_path / LIBRARIES[0]).symlink_to("gone")
    the(checks.check_libraries(tmp_path, 2201), "error", "is a link to gone")


@pytest.mark.parametrize("folder", ["compiler/bin", "tools/bisheng_compiler/bin", "bin", "."])
def test_the_compiler_is_found_in_the_toolkit_or_on_the_path(tmp_path, folder):
    compiler = write(tmp_path / folder / "ccec")
    the(checks.check_toolkit(None), "error", "ccec")
    compiler.chmod(0o755)
    the(checks.check_toolkit(None), "ok", str(compiler))


@pytest.mark.parametrize(("version", "level"), [("8.3.RC1", "warning"), ("8.5.0", "ok"), ("10.0.RC1", "ok")])
def test_the_oldest_cann(tmp_path, version, level):
    write(tmp_path / "aarch64-linux/ascend_toolkit_install.info", f"version={version}".encode("utf-16"))
    the(checks.check_toolkit(2201), level, version)


def test_the_cache_and_its_variables(tmp_path, monkeypatch):
    the(checks.check_variables(), "ok", f"{tmp_path}/.cache/catlass/jit_cache")
    write(tmp_path / "cache/v1" / f"{'a' * 64}.so")
    monkeypatch.setenv("CATLASS_JIT_CACHE_DIR", str(tmp_path / "cache"))
    assert levels(checks.check_variables()) == {"ok"}
    notes = write(tmp_path / "cache/notes.txt")
    the(checks.check_variables(), "warning", f"also holds {notes}")
    monkeypatch.setenv("CATLASS_JIT_CACHE_DIR", str(notes / "below"))
    monkeypatch.setenv("MS_SANITIZE_MEMORY", "1")
    monkeypatch.setenv("CATLASS_JIT_LOG_LEVEL", "debug")
    monkeypatch.setenv("CATLASS_JIT_MIX_CV_11", "")
    found = list(checks.check_variables())
    the(found, "error", "not a writable folder")
    the(found, "warning", "not part of the cache key")
    the(found, "warning", "got 'debug'")
    the(found, "info", "CATLASS_JIT_MIX_CV_11")
