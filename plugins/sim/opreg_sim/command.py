"""`opreg simulate`: becomes the program, in an environment that gives each Python in it the device."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

import click

from opreg_ascend.chips import DEFAULT_CHIP
from opreg_core.cli.output import json_option, print_json
from opreg_sim import places
from opreg_sim.errors import SimulatorError
from opreg_sim.report.run import run_and_report
from opreg_sim.report.text import show
from opreg_sim.settings import MAX_DEVICES, VISIBLE_DEVICES, chip_name, memory_size
from opreg_sim.state import (
    AUTOLOAD,
    CHIP_VARIABLE,
    DEVICES_VARIABLE,
    LIMITS_VARIABLE,
    MEMORY_VARIABLE,
    STAND_INS_VARIABLE,
)

_BOOTSTRAP = str(Path(__file__).with_name("bootstrap"))
_COMMANDS = str(Path(__file__).with_name("commands"))
# Short options are Python's: click would find a -h in -mhttp.server.
_PARSING = {"ignore_unknown_options": True, "allow_interspersed_args": False, "help_option_names": ["--help"]}


def _chip(context: click.Context, option: click.Parameter, text: str) -> str:
    try:
        return chip_name(text)
    except SimulatorError as error:
        raise click.BadParameter(str(error)) from None


def _memory(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else memory_size(text)
    except SimulatorError as error:
        raise click.BadParameter(str(error)) from None


@click.command(context_settings=_PARSING)
@click.option(
    "--chip",
    default=DEFAULT_CHIP,
    show_default=True,
    callback=_chip,
    metavar="NAME",
    help="A model, or a family: 910B, 910_93, 310P or 950.",
)
@click.option(
    "--devices",
    type=click.IntRange(1, MAX_DEVICES),
    metavar="N",
    help=f"How many devices there are. By default one, or as many as {VISIBLE_DEVICES} names.",
)
@click.option(
    "--memory",
    callback=_memory,
    metavar="SIZE",
    help="Each device's memory, such as 8GiB. By default the chip's own.",
)
@click.option("--no-limits", is_flag=True, help="Also run the calls that the chip would refuse.")
@click.option("--report", is_flag=True, help="Go on past refusals, and end with a table of all findings.")
@json_option
@click.option("--npu-smi", is_flag=True, help="Put a stub on the path that answers `npu-smi info` only.")
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="PROGRAM [ARGS]...")
def simulate(
    chip: str,
    devices: int | None,
    memory: int | None,
    no_limits: bool,
    report: bool,
    as_json: bool,
    npu_smi: bool,
    program: tuple[str, ...],
) -> None:
    """Run a program with a simulated npu device. Its child processes get the device too.

    \b
    opreg simulate train.py --epochs 1
    opreg simulate --report train.py
    opreg simulate --chip 310P -m pytest tests
    opreg simulate -c "import torch; print(torch.ones(2).npu())"
    opreg simulate --devices 2 torchrun --nproc-per-node 2 train.py
    opreg simulate opreg verify --device npu
    """
    if program == ("-h",):
        click.echo(click.get_current_context().get_help())
        return
    if as_json and not report:
        raise click.UsageError("--json is a form of the report: give --report too.")
    if report and no_limits:
        raise click.UsageError("--report lists what the limits refuse, so it cannot go with --no-limits.")
    command = _command_line(program)
    search_path = [_BOOTSTRAP, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        AUTOLOAD: "0",
        CHIP_VARIABLE: chip,
        DEVICES_VARIABLE: str(devices or ""),
        LIMITS_VARIABLE: "0" if no_limits else "1",
        MEMORY_VARIABLE: f"{memory}B" if memory else "",
        STAND_INS_VARIABLE: " ".join(sorted(places.packages())),
        "PYTHONPATH": os.pathsep.join(search_path),
    }
    if npu_smi:
        environment["PATH"] = os.pathsep.join([_COMMANDS, *os.get_exec_path()])
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        if not report:
            # Replacing this process leaves signals, the terminal and the exit status to the program.
            os.execve(command[0], command, environment)
        outcome = run_and_report(command, environment, chip)
    except OSError as error:
        raise SimulatorError(f"Cannot run {command[0]}: {error.strerror}.") from error
    (print_json if as_json else show)(outcome)
    raise click.exceptions.Exit(outcome.status or int(outcome.refused))


def _command_line(program: tuple[str, ...]) -> list[str]:
    if not program:
        raise click.UsageError("Name a script, -m MODULE, -c CODE or a command to run.")
    first, *rest = program
    if first.startswith("--"):
        known = [name for option in simulate.params for name in option.opts if name.startswith("--")]
        raise click.NoSuchOption(first, possibilities=known)
    if first.startswith("-") or _is_script(first):
        return [sys.executable, *program]
    # This Python's own commands come first, even where its environment is not activated.
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    found = first if os.path.isfile(first) else shutil.which(first, path=folders)
    if found is None:
        raise click.UsageError(f"There is no script or command named {first!r}.")
    return [found, *rest]


def _is_script(path: str) -> bool:
    if os.path.isdir(path):
        return os.path.exists(os.path.join(path, "__main__.py"))
    return os.path.exists(path) and (path.endswith((".py", ".pyz")) or not os.access(path, os.X_OK))
