"""The Ascend checks on made-up install trees, and on the real torch_npu with parts missing."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from opreg_ascend.checks import CHECKS, devices, runtime
from opreg_ascend.cures import CURES
from opreg_atb import doctor
from opreg_core import Check, Cure, services
from opreg_core.doctor import probes
from opreg_core.doctor.processes import session
from support.doctor import FAKE_TORCH, add_package, doctor_findings, levels, run_doctor, the, write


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
    ("value", "level", "words", "cure"),
    [
        ("0,1", "info", "", ""),
        ("1", "info", "", ""),
        ("1,0", "warning", "not in ascending order, which hides every device", "DEVICES=0,1"),
        ("0,0", "warning", "twice", "DEVICES=0"),
        *(
            (bad, "warning", "hides the devices after", "DEVICES=0,1")
            for bad in ("0, 1", "0;1", "0，1", " 0,1")
        ),
        *((bad, "warning", "", f"unset {devices.VISIBLE}") for bad in ("", "-1", "0-1", "all", "2", "0,5")),
    ],
)
def test_visible_devices(tree, monkeypatch, value, level, words, cure):
    monkeypatch.setenv(devices.VISIBLE, value)
    found = the(tree.examine(), level, devices.VISIBLE)
    assert words in found.text and found.cure.endswith(cure)


def test_a_cann_without_its_kernels_package(tree):
    (tree.cann / "lib64/libopapi.so").unlink()
    assert "kernels package" in the(tree.examine(), "warning", "no libopapi.so").cure
    write(tree.cann / "lib64/libopapi_math.so")
    assert levels(tree.examine()) == {"ok"}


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


def test_devices_are_counted_by_chip(tree, monkeypatch):
    npu = "class npu:\n    device_count = lambda: 2\n    get_device_name = lambda index: 'Ascend910B4'"
    write(tree.torch_npu / "__init__.py", npu)
    monkeypatch.setenv("OPREG_PLUGINS", "atb")
    found = [*runtime.check_loading(tree.machine), *doctor.check_library(tree.machine)]
    the(found, "ok", "sees 2 x Ascend910B4")
    assert "pip" not in the(found, "error", "brings no ATB library").cure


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


@pytest.mark.parametrize("plugins", ["catlass", "torchair", "atb catlass torchair"])
def test_any_ascend_plugin_brings_the_checks_and_cures_once(tmp_path, plugins):
    add_package(tmp_path, "torch", FAKE_TORCH)
    add_package(tmp_path, "torch_npu", "raise ImportError('libhccl.so: cannot open shared object file')")
    result = run_doctor("--json", path=[tmp_path], env={"OPREG_PLUGINS": plugins, "HOME": tmp_path})
    checks = json.loads(result.stdout)["checks"]
    names = [check["name"] for check in checks]
    assert {"CANN", "Driver and devices", "torch_npu"} <= set(names) and len(set(names)) == len(names)
    assert ("NNAL" in names) == ("atb" in plugins)
    assert result.stdout.count("Cause: CANN is not installed") == 1
    assert "run: source /usr/local/Ascend/ascend-toolkit/set_env.sh" in result.stdout


def test_the_catalogue_holds_each_cure_and_check_once():
    for kind, shared in ((Cure, CURES), (Check, CHECKS)):
        declared = [owned.declaration for owned in services.catalogue().declared(kind)]
        assert {declared.count(item) for item in shared} == {1}
