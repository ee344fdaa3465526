"""`opreg explain`. It imports torch, since only loading a vendor's library shows whether that works."""

from __future__ import annotations

import re

import click

from opreg_core._internal import queries
from opreg_core._internal.registry import default_registry
from opreg_core.cli import output
from opreg_core.errors import OpregError, did_you_mean
from opreg_core.verification.matching import one_op


@click.command()
@click.argument("op")
@click.option(
    "--device", metavar="DEVICE", default="cpu", show_default=True, help="The device of the op's arguments."
)
@output.json_option
def explain(op: str, device: str, as_json: bool) -> None:
    """Say which provider runs OP on a device, and why each other one does not.

    The device need not be present. The status is 1 if nothing can run the op.
    """
    name = one_op(default_registry.load(), op)
    _require_known(device)
    found = queries.explain(default_registry, name, device)
    if as_json:
        output.print_json(found)
    else:
        verdict = (
            (f"{found.provider} will run", output.GOOD) if found.provider else ("nothing can run", output.BAD)
        )
        output.say((found.op, output.HEADING), f" on {found.device}: ", verdict, hang=2)
        output.say(found.reason, indent=2)
        for other in found.rejected:
            output.say()
            output.say((f"{other.provider} will not", output.NOTICE))
            output.say(other.reason, indent=2)
    if found.provider is None:
        raise click.exceptions.Exit(1)


def _require_known(device: str) -> None:
    """A misspelt device would get the answer for "any other device", which reads as if it were right."""
    catalogue = default_registry.bind()
    import torch

    declared = {owned.declaration.device for entry in catalogue.entries.values() for owned in entry.kernels}
    known = {
        *filter(None, declared),
        *(vendor.device for vendor in catalogue.vendors.values()),
        "cpu",
        "cuda",
    }
    if re.sub(r":\d+$", "", device.lower()) not in known:
        try:
            torch.device(device.lower())
        except RuntimeError:
            hint = did_you_mean(device, known) or f" Try one of {', '.join(sorted(known))}."
            raise OpregError(f"Neither torch nor a plugin knows the device {device!r}.{hint}") from None
