"""torch-npu's releases, and the lines that install the right one without replacing torch."""

from __future__ import annotations

import re

from opreg_ascend.checks.machine import Machine
from opreg_core.doctor.system import installed_version, package_folder, pip_line, read_setting

# The newest torch-npu for each torch. A torch that is not here has none.
TORCH_NPU_FOR_TORCH = {
    "2.7.1": "2.7.1.post11",
    "2.8.0": "2.8.0.post5",
    "2.9.0": "2.9.0.post9",
    "2.9.1": "2.9.1",
    "2.10.0": "2.10.0.post7",
    "2.11.0": "2.11.0.post3",
    "2.12.0": "2.12.0.post3",
    "2.13.0": "2.13.0",
    "2.14.0": "2.14.0",
    "2.14.1": "2.14.0",
}
# From torch_npu's compatibility table, which is incomplete: a pair that it lacks is unknown, not wrong.
TORCH_NPU_FOR_CANN = {
    "9.1.0": ("2.12.0", "2.11.0", "2.10.0.post4", "2.9.0.post6", "2.7.1.post8"),
    "9.0.0": ("2.9.0.post2", "2.8.0.post4", "2.7.1.post4"),
    "8.5.0": ("2.9.0", "2.8.0.post2", "2.7.1.post2"),
    "8.3.RC1": ("2.8.0", "2.7.1"),
}
# With --no-deps, which keeps pip from replacing torch, what else torch-npu needs has to be named.
_OTHER_NEEDS = ("numpy", "pyyaml")


def base(version: str) -> str:
    """The release without suffixes: "2.9.0" for "2.9.0.post2" and for "2.9.0+cpu"."""
    match = re.match(r"\d+(\.\d+)*", version)
    return match[0] if match else ""


def numbers(version: str) -> tuple[int, ...]:
    """For comparing: (8, 2) for "8.2.RC1", and (2, 9, 0, 4) for "2.9.0.post4"."""
    return tuple(int(part) for part in base(version.replace(".post", ".")).split(".") if part)


def torch_npu_version() -> str | None:
    """A copy that is only on PYTHONPATH has no metadata, but still has its version file."""
    folder = package_folder("torch_npu")
    in_file = read_setting(folder / "version.py", "__version__") if folder else None
    return (installed_version("torch-npu") or in_file) if folder else None


def belong_together(torch: str, torch_npu: str) -> bool:
    return base(torch_npu) in (base(torch), base(TORCH_NPU_FOR_TORCH.get(base(torch), torch)))


def listed_for(cann: str | None, torch: str) -> str | None:
    """The torch-npu that the vendor lists for this CANN and this torch."""
    releases = TORCH_NPU_FOR_CANN.get((cann or "").upper(), ())
    return next((release for release in releases if belong_together(torch, release)), None)


def install_line(release: str) -> str:
    absent = [need for need in _OTHER_NEEDS if installed_version(need) is None]
    return pip_line("install", "--no-deps", *absent, f"torch-npu=={release}")


def install_cure(machine: Machine) -> str:
    """Gets the torch-npu for this torch and, where the vendor lists one, for this CANN."""
    if (torch := installed_version("torch")) is None:
        return "Install torch first: its version decides which torch-npu fits."
    if release := _release_for(machine, torch):
        return f"Install the torch-npu for torch {base(torch)}. Run: {install_line(release)}"
    older = [known for known in TORCH_NPU_FOR_TORCH if numbers(known) < numbers(torch)]
    nearest = older[-1] if older else next(iter(TORCH_NPU_FOR_TORCH))
    return (
        f"No torch-npu is known for torch {base(torch)}. To replace torch with the nearest that has one, "
        f"run: {pip_line('install', f'torch=={nearest}')} && {install_line(str(_release_for(machine, nearest)))}"
    )


def reinstall_cure(machine: Machine) -> str:
    torch = installed_version("torch") or ""
    if (release := _release_for(machine, torch)) is None:
        return install_cure(machine)
    return f"Run: {pip_line('install', '--force-reinstall', '--no-deps', f'torch-npu=={release}')}"


def upgrade_cure(machine: Machine) -> str:
    """For a torch_npu that works but lacks something. Only a release for this very torch is offered."""
    torch, installed = installed_version("torch") or "", torch_npu_version()
    release = _release_for(machine, torch)
    if not (release and installed and numbers(release) > numbers(installed)):
        return (
            "If you need more than this release has, move torch, torch-npu and CANN to later ones together."
        )
    caveat = "" if listed_for(machine.cann_version, torch) else ", but may need a later CANN"
    return (
        f"torch-npu {release} is for the same torch and may have more{caveat}. Run: {install_line(release)}"
    )


def _release_for(machine: Machine, torch: str) -> str | None:
    return listed_for(machine.cann_version, torch) or TORCH_NPU_FOR_TORCH.get(base(torch))
