"""Checks the driver, its device nodes, and which of them a process may see."""

from __future__ import annotations

import getpass
import os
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
    yield from _visible(list(nodes))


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


def _visible(numbers: list[int]) -> Iterator[Finding]:
    if (value := os.environ.get(VISIBLE)) is None:
        return
    setting, cure = f"{VISIBLE}={shlex.quote(value)}", f"To use every device, run: unset {VISIBLE}"
    entries = [entry.strip() for entry in value.split(",")]
    if not value.strip():
        yield Finding("warning", f"{VISIBLE} is set but empty, which may hide every device.", cure)
    elif not all(entry.isascii() and entry.isdecimal() for entry in entries):
        yield Finding("warning", f"{setting} is not a list of device numbers such as 0,1.", cure)
    elif len(set(map(int, entries))) < len(entries):
        yield Finding("warning", f"{setting} names a device twice.", cure)
    # In a container the devices are counted from 0, whatever their nodes are called.
    elif numbers and (absent := [n for n in map(int, entries) if n >= len(numbers) and n not in numbers]):
        yield Finding("warning", f"{setting} names device {absent[0]}, which this machine lacks.", cure)
    else:
        yield Finding("info", f"{setting}. Setting it after the kernel libraries have loaded has no effect.")
