"""Checks the driver, its device nodes, and which of them a process may see."""

from __future__ import annotations

import getpass
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from opreg_ascend.checks.machine import THIS_MACHINE, Machine
from opreg_core import Finding
from opreg_core.doctor import probes
from opreg_core.doctor.system import obstacle, read_setting

VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"

DRIVER_CURE = (
    "The Ascend driver must be installed and loaded. A container needs the host's /usr/local/Ascend/driver "
    "and /dev/davinci* devices. To test it, run: npu-smi info"
)


def check_devices(machine: Machine = THIS_MACHINE) -> Iterator[Finding]:
    if not machine.has_ascend:
        return
    nodes = machine.device_nodes
    if not (nodes or machine.has_driver):
        text = "There is no Ascend driver and no /dev/davinciN, so nothing can run on an NPU here."
        yield Finding("warning", text, DRIVER_CURE)
    else:
        yield _driver(machine)
        yield from _nodes(list(nodes.values()))
    yield from _npu_smi()
    yield from _visible(len(nodes))


def _driver(machine: Machine) -> Finding:
    info = machine.driver_info
    if version := read_setting(info, "version"):
        return Finding("ok", f"Driver {version}")
    text = f"The driver's version is unknown: {info} {obstacle(info) or 'has no Version= line'}."
    return Finding("info", text) if machine.has_driver else Finding("warning", text, DRIVER_CURE)


def _nodes(nodes: list[Path]) -> Iterator[Finding]:
    if not nodes:
        yield Finding("warning", "The driver is installed, but there is no /dev/davinciN.", DRIVER_CURE)
        return
    yield Finding("ok", f"Device nodes: {', '.join(node.name for node in nodes)}")
    if closed := [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        text = f"This user cannot open {', '.join(map(str, closed))}."
        yield Finding("warning", text, _access_cure(closed[0]))


def _access_cure(node: Path) -> str:
    with suppress(KeyError, OSError):
        if (group := node.group()) != "root":
            line = shlex.join(["sudo", "usermod", "-aG", group, getpass.getuser()])
            return f"Join the devices' group, which takes effect at the next login. Run: {line}"
    return "Ask the machine's administrator for read and write access."


def _npu_smi() -> Iterator[Finding]:
    if (program := shutil.which("npu-smi")) is None:
        return
    if failure := probes.run_program(program, "info").failure:
        yield Finding("warning", f"`npu-smi info` {failure}", DRIVER_CURE)
    else:
        yield Finding("ok", "`npu-smi info` works.")


def _visible(count: int) -> Iterator[Finding]:
    """torch_npu reads digits and commas up to the first other character, and wants the numbers to rise."""
    if (value := os.environ.get(VISIBLE)) is None:
        return
    setting, cure = f"{VISIBLE}={shlex.quote(value)}", f"To use every device, run: unset {VISIBLE}"
    given = [int(number) for number in re.findall(r"\d{1,9}", value)]
    meant = sorted(set(given))
    # Devices are counted from 0, whatever their nodes are called in a container.
    absent = [number for number in meant if 0 < count <= number]
    if meant and not absent and not re.search(r"-|\.|[^\W\d]", value):
        cure = f"Run: export {VISIBLE}={','.join(map(str, meant))}"
    if not value.strip():
        yield Finding("warning", f"{VISIBLE} is set but empty, which hides every device.", cure)
    elif not re.fullmatch("[0-9]+(,[0-9]+)*,?", value):
        text = (
            f"{setting} is not a list of device numbers such as 0,1. torch_npu stops reading at a space "
            "or any other stray character, which hides the devices after it."
        )
        yield Finding("warning", text, cure)
    elif given != meant:
        fault = "names a device twice" if len(meant) < len(given) else "is not in ascending order"
        yield Finding("warning", f"{setting} {fault}, which hides every device.", cure)
    elif absent:
        text = f"{setting} names device {absent[0]}, but this machine's are counted from 0 to {count - 1}."
        yield Finding("warning", text, cure)
    else:
        yield Finding("info", f"{setting}. Setting it after the kernel libraries have loaded has no effect.")
