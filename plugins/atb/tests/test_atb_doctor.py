"""The Ascend checks on made-up install trees, and on the real torch_npu with parts missing."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from opreg_ascend.checks import cann, devices, runtime, versions
from opreg_ascend.checks.machine import Machine
from opreg_ascend.cures import CURES
from opreg_atb import doctor
from opreg_core.doctor import probes
from opreg_core.doctor.processes import session
from support.doctor import add_package, doctor_findings, levels, the, write

FILE_CHECKS = (
    runtime.check_presence,
    cann.check_cann,
    doctor.check_nnal,
    devices.check_devices,
    versions.check_versions,
)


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
        examine=lambda: [found for check in FILE_CHECKS for found in check(machine)],
    )


@pytest.fixture
def tree(bare, monkeypatch):
    """A whole, matching install, set up in the environment."""
    ascend = bare.machine.system_folder
    bare.cann, bare.atb = ascend / "ascend-toolkit/latest", ascend / "nnal/atb"
    bare.info = write(bare.cann / "aarch64-linux/ascend_toolkit_install.info", "version=8.5.0\r\n")
    for name in ("runtime/x", "compiler/x", "opp/x", *(f"lib64/{name}" for name in cann.CANN_LIBRARIES)):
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


def set_torch_npu(tree, version):
    shutil.rmtree(next(tree.site.glob("torch_npu-*")))
    add_package(tree.site, "torch_npu", version=version)


def test_no_ascend_software_is_healthy(bare):
    (found,) = [*bare.examine(), *runtime.check_loading(bare.machine)]
    assert found.level == "ok" and "portable kernels will run" in found.text


def test_a_whole_install_is_all_right(tree):
    found = tree.examine()
    assert levels(found) == {"ok"}
    for words in (
        "CANN 8.5.0 in",
        "NNAL 8.5.0 in",
        "ABI 1",
        "Driver 25.2.0",
        "davinci4, davinci5",
        "is listed",
    ):
        the(found, "ok", words)


def test_an_install_that_is_not_sourced(tree, monkeypatch):
    for name in ("ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "ATB_HOME_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name)
    assert the(tree.examine(), "error", "CANN is installed").cure == f"Run: {tree.source_cann}"
    assert the(tree.examine(), "error", "NNAL is installed").cure == f"Run: {tree.source_nnal}"
    shutil.rmtree(tree.torch_npu)
    assert "error" not in levels(tree.examine())
    assert the(tree.examine(), "warning", "no torch_npu").cure.endswith(" torch-npu==2.9.0")


@pytest.mark.parametrize(
    "folder",
    ["usr/local/Ascend/cann", "home/Ascend/ascend-toolkit", "usr/local/Ascend/atb", "home/Ascend/atb"],
)
def test_scripts_are_found_in_each_usual_place(bare, folder):
    script = write(bare.machine.root / folder / "set_env.sh")
    assert any(f"run: source '{script}'".lower() in found.cure.lower() for found in bare.examine())


@pytest.mark.parametrize(
    ("part", "words", "advice"),
    [
        ("ascend-toolkit/latest", "ASCEND_HOME_PATH names", "Run: source"),
        ("ascend-toolkit/latest/runtime", "CANN is incomplete", "Reinstall"),
        ("ascend-toolkit/latest/compiler", "CANN is incomplete", "Reinstall"),
        ("ascend-toolkit/latest/opp", "ASCEND_OPP_PATH names", "Reinstall"),
        ("ascend-toolkit/latest/lib64", "cannot find libascendcl.so", "Run: source"),
        ("nnal/atb/8.5.0", "a link to 8.5.0, which does not exist", "Install NNAL 8.5.0"),
        ("nnal/atb/8.5.0/atb/cxx_abi_1/lib", "NNAL is incomplete", "Install NNAL 8.5.0"),
    ],
)
def test_a_missing_part(tree, part, words, advice):
    shutil.rmtree(tree.machine.system_folder / part)
    assert the(tree.examine(), "error", words).cure.startswith(advice)


def test_an_install_that_is_closed_to_this_user_needs_no_reinstall(tree, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: "cxx_abi" not in str(path))
    assert "read access" in the(tree.examine(), "error", "cannot be read by this user").cure


def test_variables_that_are_half_set(tree, monkeypatch):
    monkeypatch.delenv("ASCEND_OPP_PATH")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tree.cann}/lib64")
    the(tree.examine(), "error", "ASCEND_OPP_PATH is not")
    the(tree.examine(), "error", "cxx_abi_1/lib is not on LD_LIBRARY_PATH")


def test_an_unreadable_version_is_only_unknown(tree):
    tree.info.unlink()
    tree.info.symlink_to("gone")
    tree.machine.driver_info.write_bytes(b"\xff\x00")
    the(tree.examine(), "info", "is a link to gone")
    the(tree.examine(), "info", "has no Version= line")
    assert levels(tree.examine()) == {"ok", "info"}


def test_the_wrong_abi_and_mixed_abis_have_a_cure_that_works(tree):
    tree.use_abis(1, 0)
    the(tree.examine(), "warning", "several builds")
    tree.use_abis(0)
    line = the(tree.examine(), "error", "the build for ABI 0").cure.partition("Run: ")[2]
    write(tree.atb / "set_env.sh", 'echo "$1 $LD_LIBRARY_PATH"')
    assert subprocess.check_output(["bash", "-c", line], text=True) == f"--cxx_abi=1 {tree.cann}/lib64\n"


@pytest.mark.parametrize(
    ("cann", "torch_npu", "level", "words", "cure"),
    [
        ("9.0.0", "2.9.0.post2+gitabc", "ok", "is listed for CANN 9.0.0", ""),
        ("9.1.0", "2.9.0", "info", "lists this torch_npu for CANN 8.5.0", "torch-npu==2.9.0.post6"),
        ("8.2.RC1.alpha002", "2.9.0rc1", "info", "is unknown", ""),
        ("8.3.rc1", "2.8.0", "ok", "is listed", ""),
        ("8.5.0", "2.8.0.post2", "error", "needs torch 2.8.0, but this is torch 2.9.0+cpu", "torch==2.8.0"),
        ("9.0.0", "2.9.0.post2", "warning", "NNAL 8.5.0 differs from CANN 9.0.0", "--cxx_abi=1"),
    ],
)
def test_versions(tree, cann, torch_npu, level, words, cure):
    write(tree.info, f"version={cann}")
    set_torch_npu(tree, torch_npu)
    assert the(tree.examine(), level, words).cure.endswith(cure)


def test_a_cuda_build_of_torch(tree, monkeypatch):
    monkeypatch.setattr(probes, "torch_facts", lambda: probes.TorchFacts("2.9.0", True, "cuda", []))
    assert the(tree.examine(), "error", "built for CUDA").cure.endswith("torch==2.9.0+cpu")


@pytest.mark.parametrize(
    ("value", "level"),
    [("0,1", "info"), ("5", "info"), *((bad, "warning") for bad in ("", "0;1", "0，1", "-1", "0,0", "2"))],
)
def test_visible_devices(tree, monkeypatch, value, level):
    monkeypatch.setenv(devices.VISIBLE, value)
    the(tree.examine(), level, devices.VISIBLE)


def test_a_driver_that_does_not_answer(tree, monkeypatch):
    write(tree.site / "npu-smi", "#!/bin/sh\necho dcmi failed; exit 1").chmod(0o755)
    monkeypatch.setenv("PATH", str(tree.site))
    monkeypatch.setattr(os, "access", lambda path, mode: "davinci5" not in str(path))
    the(tree.examine(), "warning", "dcmi failed")
    for group, advice in (("npu", "usermod -aG npu"), ("root", "administrator")):
        monkeypatch.setattr(Path, "group", lambda path, group=group: group)
        assert advice in the(tree.examine(), "warning", "cannot open").cure
    shutil.rmtree(tree.machine.root / "dev")
    the(tree.examine(), "warning", "there is no /dev/davinciN")


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        ("libatb.so: cannot open shared object file", "Run: {source_nnal}"),
        ("libge_runner.so: cannot open shared object file", "Run: {source_cann}"),
        ("Please run source set_env.sh in the CANN installation path.", "Run: {source_cann}"),
        ("undefined symbol: _ZN3atb3FooEv", "Install NNAL 8.5.0, then run: {source_nnal}"),
        ("undefined symbol: _ZN3Mki3FooEv", 'paste -sd: -)"; {source_nnal}'),
        ("undefined symbol: _ZN3c103FooEv", "--no-deps torch-npu==2.9.0"),
        ("Two accelerators cannot be used", "torch==2.9.0+cpu"),
    ],
)
def test_loader_errors_get_this_machines_own_line(tree, error, cure):
    write(tree.torch_npu / "__init__.py", f"raise OSError('Could not load') from OSError({error!r})")
    with session() as run:
        run.cures += CURES
        found = the(runtime.check_loading(tree.machine), "error", error)
    assert found.cure.endswith(cure.format(**vars(tree)))


def test_devices_are_counted_by_chip(tree, monkeypatch):
    npu = "class npu:\n    device_count = lambda: 2\n    get_device_name = lambda index: 'Ascend910B4'"
    write(tree.torch_npu / "__init__.py", npu)
    monkeypatch.setenv("OPREG_PLUGINS", "atb")
    found = [*runtime.check_loading(tree.machine), *doctor.check_library(tree.machine)]
    the(found, "ok", "sees 2 x Ascend910B4")
    assert the(found, "error", "brings no ATB library").cure.endswith("-U torch-npu")


def on_the_wheel(install, home, plugins="atb"):
    return doctor_findings(env={**install.env, "OPREG_PLUGINS": plugins, "HOME": home})


def test_the_real_wheel_without_cann(torch_npu_install, tmp_path):
    found = on_the_wheel(torch_npu_install("cann"), tmp_path)
    torch = the(found["torch"], "error", "Failed to load the backend extension")
    assert torch.cure.endswith("export TORCH_DEVICE_BACKEND_AUTOLOAD=0")
    assert the(found["torch_npu"], "error", "Cause: CANN is not").cure.endswith("ascend-toolkit/set_env.sh")


@pytest.mark.parametrize(
    ("missing", "error", "cause"),
    [
        ("nnal", "libatb.so: cannot open", "NNAL is not installed"),
        ("symbol", "undefined symbol: _ZN3atb", "NNAL is older than torch_npu needs"),
    ],
)
@pytest.mark.parametrize("whole_command", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_the_real_wheel_with_a_broken_nnal(
    torch_npu_install, tmp_path, monkeypatch, missing, error, cause, whole_command
):
    install = torch_npu_install(missing)
    if whole_command:
        found = on_the_wheel(install, tmp_path)["torch_npu"]
    else:
        monkeypatch.syspath_prepend(install.wheel)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(install.stubs))
        monkeypatch.setattr(probes, "torch_facts", lambda: probes.TorchFacts("", True, None, ["torch_npu"]))
        with session() as run:
            run.cures += CURES
            found = list(doctor.check_library())
    library = the(found, "error", error)
    assert f"Cause: {cause}" in library.text
    assert library.cure.endswith("run: source /usr/local/Ascend/nnal/atb/set_env.sh --cxx_abi=1")


@pytest.mark.exhaustive
def test_the_real_wheel_whole(torch_npu_install, tmp_path):
    found = on_the_wheel(torch_npu_install(), tmp_path, plugins="atb catlass torchair")
    assert not any("error" in levels(findings) for findings in found.values())
    the(found["torch_npu"], "ok", "serves 37 of 37 overloads")
    the(found["TorchAir"], "warning", "libfmk_parser.so is not on the loader path")
    the(found["TorchAir"], "ok", "npugraph_ex")


def test_the_troubleshooting_page_has_the_version_table(pytestconfig):
    page = (pytestconfig.rootpath / "docs/troubleshooting.md").read_text(encoding="utf-8")
    for version, releases in versions.TORCH_NPU_FOR_CANN.items():
        assert f"| {version} | {', '.join(releases)} |" in page
