"""Made-up Ascend machines."""

import os
import shlex
import shutil
from functools import partial
from importlib import invalidate_caches
from types import SimpleNamespace

import pytest

from opreg_ascend.checks import cann, devices, runtime, versions
from opreg_ascend.checks.machine import Machine
from opreg_atb import doctor
from opreg_core.doctor import probes
from support.doctor import add_package, write

FILE_CHECKS = (
    runtime.check_presence,
    cann.check_cann,
    doctor.check_nnal,
    devices.check_devices,
    versions.check_versions,
)


def _install(site, **versions):
    for module, version in versions.items():
        for info in site.glob(f"{module}-*"):
            shutil.rmtree(info)
        add_package(site, module, version=version)
    invalidate_caches()


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with torch 2.9.0 and nothing of Ascend. The space in its root tests the quoting of cures."""
    for name in [name for name in os.environ if name.startswith(("ASCEND_", "ATB_", "LD_LIBRARY_PATH"))]:
        monkeypatch.delenv(name)
    root, site = tmp_path / "the root", tmp_path / "site"
    add_package(site, "torch", version="2.9.0+cpu")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.setattr(probes, "torch_facts", lambda: probes.TorchFacts("2.9.0+cpu", True, None, []))
    for module in (cann, doctor):
        monkeypatch.setattr(
            module, "has_library", lambda name: any((path / name).is_file() for path in doctor.loader_path())
        )
    machine = Machine(root)
    return SimpleNamespace(
        machine=machine,
        site=site,
        install=partial(_install, site),
        examine=lambda: [found for check in FILE_CHECKS for found in check(machine)],
    )


@pytest.fixture
def tree(bare, monkeypatch):
    """A whole, matching install, set up in the environment."""
    ascend = bare.machine.system_folder
    bare.cann, bare.atb = ascend / "ascend-toolkit/latest", ascend / "nnal/atb"
    bare.info = write(bare.cann / "aarch64-linux/ascend_toolkit_install.info", "version=8.5.0\r\n")
    for name in (
        "runtime/x",
        "compiler/x",
        "opp/x",
        "lib64/libopapi.so",
        *(f"lib64/{name}" for name in cann.CANN_LIBRARIES),
    ):
        write(bare.cann / name)
    for abi in (0, 1):
        write(bare.atb / f"8.5.0/atb/cxx_abi_{abi}/lib/libatb.so")
    (bare.atb / "latest").symlink_to("8.5.0")
    bare.source_cann = f"source {shlex.quote(str(write(bare.cann.parent / 'set_env.sh')))}"
    bare.source_nnal = f"source {shlex.quote(str(write(bare.atb / 'set_env.sh')))} --cxx_abi=1"
    write(ascend / "driver/version.info", "\ufeffVersion=25.2.0\n")
    for name in ("davinci4", "davinci5", "davinci_manager"):
        write(bare.machine.root / "dev" / name)
    bare.torch_npu = add_package(bare.site, "torch_npu", version="2.9.0")

    def use_abis(*abis):
        homes = [bare.atb / f"latest/atb/cxx_abi_{abi}" for abi in abis]
        monkeypatch.setenv("ATB_HOME_PATH", str(homes[0]))
        monkeypatch.setenv(
            "LD_LIBRARY_PATH", "".join(f"{home}/lib:" for home in homes) + f"{bare.cann}/lib64"
        )

    bare.use_abis = use_abis
    use_abis(1)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(bare.cann))
    monkeypatch.setenv("ASCEND_OPP_PATH", str(bare.cann / "opp"))
    return bare
