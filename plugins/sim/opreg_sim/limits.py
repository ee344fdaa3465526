"""Refuses the calls that the simulated chip would refuse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from torch import Tensor

from opreg_core import Limit
from opreg_core.catalogue import Entry
from opreg_core.errors import PluginError, chain_text
from opreg_core.limits import limit_test, listed_limits
from opreg_sim import _torch
from opreg_sim.device.indices import DEVICES
from opreg_sim.report import journal
from opreg_sim.rules.unread import unread_test
from opreg_sim.rules.verdicts import doubt, refuse


class _Moved(Tensor):
    """A host view that tells a limit where the caller's tensor is."""

    is_cpu = False
    is_npu = True
    device = DEVICES[0]


class LimitCheck:
    """One op's limits on one chip. `moved` are the host arguments that the caller has on the npu."""

    def __init__(self, entry: Entry, op: Any, chip: str, moved: Sequence[str]) -> None:
        self._entry, self._op, self._chip, self._moved = entry, op, chip, moved
        self._defaults = {argument.name: argument.default_value for argument in _torch.arguments_of(op)}
        self._test = limit_test(entry, chip)

    def then(self, kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a kernel on host tensors, if the chip would."""
        arguments = self._by_name(args, kwargs)
        if broken := self._broken(arguments):
            self._object(broken, arguments)
        return kernel(*args, **kwargs)

    def at_capture(self, rehearse: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The op's checks and then the limits, as far as they read no values."""
        results = rehearse(*args, **kwargs)
        if broken := self._unread_test(self._by_name(args, kwargs)):
            self._object(broken, None)
        return results

    @cached_property
    def _unread_test(self) -> Callable[[dict[str, Any]], list[Limit]]:
        return unread_test(self._entry, self._chip, self._moved)

    def _by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = self._defaults | kwargs
        arguments.update(zip(self._defaults, args, strict=False))
        return arguments

    def _object(self, broken: Sequence[Limit], arguments: dict[str, Any] | None) -> None:
        if facts := [limit for limit in broken if not (limit.inferred or limit.silent)]:
            # A limit without a test rules out the op as a whole, whatever the arguments.
            # Under a report the call itself follows, and a rank that communicated twice would be out of step.
            if arguments is not None and not journal.is_open and all(limit.holds for limit in facts):
                self._rehearse(arguments)
            self._refuse(facts)
        elif inferred := [limit for limit in broken if not limit.silent]:
            doubt(self._entry.label, f"Unmet inferred limit: {_listed(inferred)}.")
        if silent := [limit for limit in broken if limit.silent]:
            doubt(
                self._entry.label,
                f"Unmet limit, which the kernel does not check: {_listed(silent)}.",
                verb="misread",
            )

    def _shown(self, arguments: dict[str, Any]) -> dict[str, Any]:
        for name in self._moved:
            arguments = arguments | {name: arguments[name].as_subclass(_Moved)}
        return arguments

    def _broken(self, arguments: dict[str, Any]) -> list[Limit]:
        try:
            return self._test(self._shown(arguments))
        except Exception as error:
            try:
                self._rehearse(arguments)
            except Exception as verdict:
                # That a malformed call also trips a limit is beside the point.
                raise verdict from verdict.__cause__
            raise PluginError(
                f"A limit of {self._entry.label} failed on a valid call: {chain_text(error)}"
            ) from error

    def _rehearse(self, arguments: dict[str, Any]) -> None:
        """Limits speak of well-formed calls, so let the op reject a malformed one, writing to copies only."""
        written = {name: arguments[name] for name in self._entry.written}
        try:
            self._op(**arguments | _torch.tree_map_only(Tensor, _scratch_copy, written))
        except Exception:
            self._refuse_at_the_door(arguments)
            raise

    def _refuse_at_the_door(self, arguments: dict[str, Any]) -> None:
        """Limits that lead an op's list and name the offending value outrank even the op's own errors."""
        entry = self._entry
        leading = list(
            takewhile(lambda limit: limit.got and not (limit.inferred or limit.silent), listed_limits(entry))
        )
        test = limit_test(replace(entry, op=replace(entry.op, limits=leading)), self._chip)
        try:
            broken = test(self._shown(arguments))
        except Exception:
            # The call is too malformed to be measured, which the op says better.
            return
        if broken:
            self._refuse(broken)

    def _refuse(self, broken: Sequence[Limit]) -> None:
        refuse(self._entry.label, f"Unmet limit: {_listed(broken)}.")


def _scratch_copy(tensor: Tensor) -> Tensor:
    storage = tensor.untyped_storage()
    copy = storage.clone()
    vars(copy).update(vars(storage))
    return tensor.new_empty(0).set_(copy, tensor.storage_offset(), tensor.shape, tensor.stride())


def _listed(limits: Sequence[Limit]) -> str:
    return "; ".join(limit.text.rstrip(".") for limit in limits)
