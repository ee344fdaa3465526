"""The command group: finds subcommands, and turns opreg's errors and warnings into plain messages."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from opreg_core._internal.registry import default_registry
from opreg_core.cli import output
from opreg_core.declarations import Command
from opreg_core.errors import OpregError, PluginError, did_you_mean
from opreg_core.targets import resolve, target_name

BUILT_IN = {
    name: Command(name, f"opreg_core.cli.{target}", help=summary)
    for name, target, summary in [
        ("list", "listing:list_ops", "List the ops, or those that match a pattern."),
        ("show", "show:show", "Show an op's schemas, doc, providers and limits."),
        ("plugins", "listing:plugins", "List the plugins, and why any of them failed."),
        ("backends", "listing:backends", "List the torch.compile backends."),
        ("explain", "explain:explain", "Say which provider runs an op, and why the others do not."),
        ("doctor", "doctor:doctor", "Check the install, and say how to cure each fault."),
        ("verify", "verify:verify", "Check kernels, metas and schemas on the ops' samples."),
        ("bench", "bench:bench", "Time an op's providers side by side."),
        ("new", "new:new", "Start a plugin project."),
    ]
}


def _from_plugins() -> dict[str, Command]:
    commands = (owned.declaration for owned in default_registry.load().declared(Command))
    return {command.name: command for command in commands if command.name not in BUILT_IN}


class _LiteralFormatter(click.HelpFormatter):
    def getvalue(self) -> str:
        return output.printable(super().getvalue())


class LazyGroup(click.Group):
    """Built-in commands are found without loading a plugin, so `doctor` outlives one that crashes."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # Set on the class, so that it also holds for the commands of plugins.
        click.Context.formatter_class = _LiteralFormatter
        usual, warnings.showwarning = warnings.showwarning, _show_warning
        try:
            with output.sturdy_streams():
                return super().main(*args, **kwargs)
        finally:
            warnings.showwarning = usual

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--help` and `--version` do their work here."""
        with _plain_errors(ctx):
            return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*BUILT_IN, *sorted(_from_plugins())]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        declared = BUILT_IN.get(cmd_name) or _from_plugins().get(cmd_name)
        if declared is None:
            return None
        command = resolve(declared.target, role=f"the command {cmd_name!r}")
        if not isinstance(command, click.Command):
            raise PluginError(
                f"The command {cmd_name!r} names {target_name(declared.target)}, which is no click command."
            )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if not (ctx.resilient_parsing or name.startswith("-") or name in BUILT_IN or name in _from_plugins()):
            hint = did_you_mean(name, self.list_commands(ctx)) or output.absent_plugins_hint()
            ctx.fail(f"No such command {name!r}.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        added = dict(sorted(_from_plugins().items()))
        for title, commands in (("Commands", BUILT_IN), ("Commands from plugins", added)):
            if commands:
                with formatter.section(title):
                    formatter.write_dl([(name, command.help) for name, command in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        wants_json = "--json" in ctx.args
        try:
            with _plain_errors(ctx):
                return super().invoke(ctx)
        except click.UsageError as error:
            # A plugin's command may only be passing the option on to another program.
            if wants_json and ctx.invoked_subcommand in (None, *BUILT_IN):
                with suppress(OSError):
                    output.print_json({"error": error.format_message()})
            raise


@contextmanager
def _plain_errors(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except (OpregError, OSError) as error:
        # click ends quietly where the reader has left, as `head` does.
        if ctx.params.get("traceback") or isinstance(error, BrokenPipeError):
            raise
        output.fail(str(error))


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    output.warn(str(message))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--traceback", is_flag=True, help="Show the Python traceback of an error.")
@click.version_option(package_name="opreg", message="opreg %(version)s")
def main(traceback: bool) -> None:
    """See which PyTorch ops are installed, find what is broken, prove a kernel right, start a plugin."""
