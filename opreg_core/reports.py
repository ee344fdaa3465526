"""What `list_plugins`, `describe` and `explain` return: plain data that prints well."""

from __future__ import annotations

from dataclasses import dataclass
from textwrap import indent

from opreg_core._internal.plugins import State


@dataclass(frozen=True)
class PluginInfo:
    """`error` says why it failed. `notes` are faults that did not stop it."""

    name: str
    version: str | None
    state: State
    error: str | None
    distribution: str | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class KernelInfo:
    """`source` is the plugin that declares the kernel, or the vendor's package."""

    overload: str
    provider: str
    device: str | None
    priority: int
    source: str


@dataclass(frozen=True)
class Description:
    """An op and all its overloads. `metas` says for each overload whose meta function is active."""

    name: str
    plugin: str
    doc: str
    schemas: tuple[str, ...]
    kernels: tuple[KernelInfo, ...]
    metas: dict[str, str | None]
    limits: tuple[str, ...]
    unavailable: str | None

    def __str__(self) -> str:
        kernels = dict.fromkeys(
            f"{kernel.provider} on {kernel.device or 'any device'}, from {kernel.source}"
            for kernel in self.kernels
        )
        sections = {
            "Unavailable": [self.unavailable] if self.unavailable else [],
            "Schemas": self.schemas,
            "Kernels": kernels,
            "Metas": [f"{name}: {owner or 'none'}" for name, owner in self.metas.items()],
            "Limits": self.limits,
        }
        parts = [f"{title}:\n" + indent("\n".join(lines), "  ") for title, lines in sections.items() if lines]
        return "\n\n".join(filter(None, [f"{self.name}, from plugin {self.plugin}", self.doc, *parts]))


@dataclass(frozen=True)
class Rejection:
    provider: str
    reason: str


@dataclass(frozen=True)
class Explanation:
    """`provider` will run (None if nothing can), for `reason`. `rejected` holds every other one."""

    op: str
    device: str
    provider: str | None
    reason: str
    rejected: tuple[Rejection, ...]

    def __str__(self) -> str:
        verdict = f"{self.provider} will run" if self.provider else "nothing can run"
        lines = [f"{self.op} on {self.device}: {verdict} ({self.reason})"]
        return "\n".join(lines + [f"  not {other.provider}: {other.reason}" for other in self.rejected])
