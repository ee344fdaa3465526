"""The command on streams that are closed, full or not UTF-8."""

import shlex

import pytest

from support.command import OPREG, on_terminal
from support.plugins import install_fake
from support.processes import run

ODD_PLUGIN = r"""
    import click
    from opreg_core import Command, Op, hookimpl

    TEXT = "\u65e5 \x1b[2J"
    command = click.Command("odd", help=TEXT, params=[click.Option(["--x"], help=TEXT)])

    @hookimpl
    def opreg_ops():
        return [Op("odd::f(Tensor x) -> Tensor", doc=TEXT)]

    @hookimpl
    def opreg_commands():
        return [Command("odd", command, help=TEXT)]
"""


@pytest.mark.parametrize("words", ["list", "list --json", "--help", "show --help"])
def test_a_closed_or_full_stdout(words):
    def redirected(how):
        result = run(["sh", "-c", f"{shlex.join(OPREG)} {words} {how}"], check=False)
        return result.returncode, result.stderr

    assert redirected(">&-") == (0, "")
    assert redirected(">/dev/full") == (1, "Error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("words", ["show odd::f", "list odd", "--help", "odd --help"])
def test_a_plugins_odd_text_is_escaped_on_a_latin_1_terminal(tmp_path, words):
    install_fake(tmp_path, "odd", ODD_PLUGIN)
    text = on_terminal(*words.split(), path=[tmp_path], env={"PYTHONIOENCODING": "latin-1"})
    assert r"\u65e5 \x1b[2J" in text and "\x1b" not in text
