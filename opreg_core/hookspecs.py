"""The hooks that a plugin may implement. Each returns or yields declarations, and imports no torch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

import pluggy

from opreg_core.authoring.family import Family
from opreg_core.declarations import (
    Backend,
    Check,
    Command,
    Converter,
    Cure,
    DeviceOverrides,
    Kernel,
    Meta,
    Op,
    Vendor,
)

hookspec = pluggy.HookspecMarker("opreg")
hookimpl = pluggy.HookimplMarker("opreg")


class Hooks(Protocol):
    @hookspec
    def opreg_families(self) -> Iterable[Family]:
        """Define operators, each with its portable kernel, meta, backward and samples."""

    @hookspec
    def opreg_ops(self) -> Iterable[Op]:
        """Define operators alone, at the low level."""

    @hookspec
    def opreg_kernels(self, ops: Sequence[Op]) -> Iterable[Kernel]:
        """Implement any plugin's operators. A hook that takes `ops` is called again when they change."""

    @hookspec
    def opreg_metas(self) -> Iterable[Meta]:
        """Give shape functions, or per-device shape rules for torch's own operators."""

    @hookspec
    def opreg_backends(self) -> Iterable[Backend]:
        """Add `torch.compile` backends."""

    @hookspec
    def opreg_vendors(self) -> Iterable[Vendor]:
        """Name the native library that owns a namespace, where it is installed."""

    @hookspec
    def opreg_cures(self) -> Iterable[Cure]:
        """Explain loader errors, for fallback warnings, `explain` and `opreg doctor`."""

    @hookspec
    def opreg_converters(self) -> Iterable[Converter]:
        """Lower operators for a graph compiler."""

    @hookspec
    def opreg_device_overrides(self) -> Iterable[DeviceOverrides]:
        """Tell Inductor how to write code for a device type."""

    @hookspec
    def opreg_checks(self) -> Iterable[Check]:
        """Add checks to `opreg doctor`."""

    @hookspec
    def opreg_commands(self) -> Iterable[Command]:
        """Add subcommands to `opreg`."""
