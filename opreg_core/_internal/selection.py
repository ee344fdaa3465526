"""Decides which kernels serve an op on a device. A decision is data; others render or bind it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opreg_core.catalogue import Entry
from opreg_core.declarations import Kernel, Vendor
from opreg_core.import_hooks import is_installed


class VendorStanding(NamedTuple):
    """Where a vendor's library stands with one op.

    `cause` and `cure` are set if its kernel cannot run. `mismatch` is its schema, if that is not ours.
    """

    vendor: Vendor
    cause: str | None = None
    cure: str = ""
    mismatch: str | None = None


class Candidate(NamedTuple):
    """A kernel in the race. `kernel` is None for the vendor's native one."""

    provider: str
    device: str | None
    priority: int
    source: str
    kernel: Kernel | None = None

    @property
    def conditional(self) -> bool:
        return self.kernel is not None and self.kernel.supports is not None


class Selection(NamedTuple):
    """`chain` is tried in order. `stand_ins` are those of it that must not run without a warning."""

    chain: list[Candidate]
    rejected: list[tuple[Candidate, str]]
    stand_ins: list[Candidate]


def candidates(entry: Entry, vendor: Vendor | None) -> list[Candidate]:
    found = [
        Candidate(kernel.provider, kernel.device, kernel.priority, owned.plugin.name, kernel)
        for owned in entry.kernels
        for kernel in [owned.declaration]
    ]
    if vendor is not None:
        found.append(Candidate(vendor.provider, vendor.device, vendor.priority, vendor.module))
    return found


def select(
    entry: Entry, device: str | None, preferred: Sequence[str], standing: VendorStanding | None
) -> Selection:
    """`device=None` stands for any device that has no kernel of its own."""

    def rank(candidate: Candidate) -> tuple[int, int, bool, str]:
        name = candidate.provider.lower()
        preference = preferred.index(name) if name in preferred else len(preferred)
        return preference, -candidate.priority, candidate.device is None, candidate.provider

    chain: list[Candidate] = []
    rejected = []
    for candidate in sorted(candidates(entry, standing.vendor if standing else None), key=rank):
        reason = _obstacle(entry, candidate, device, standing)
        if reason is None and chain and not chain[-1].conditional:
            reason = _why_behind(rank(chain[-1]), rank(candidate), chain[-1].provider)
        if reason is None:
            chain.append(candidate)
        else:
            rejected.append((candidate, reason))

    vendor_missed = standing is not None and standing.cause is not None and standing.vendor.device == device
    stand_ins = [
        candidate
        for candidate in chain
        if vendor_missed and candidate.device is None and candidate.provider.lower() not in preferred
    ]
    return Selection(chain, rejected, stand_ins)


def absent_modules(kernel: Kernel) -> list[str]:
    return [module for module in kernel.requires if not is_installed(module)]


def _obstacle(
    entry: Entry, candidate: Candidate, device: str | None, standing: VendorStanding | None
) -> str | None:
    if candidate.device not in (None, device):
        return f"it runs on {candidate.device} only"
    if unavailable := entry.unavailable:
        return unavailable
    if candidate.kernel is not None and (absent := absent_modules(candidate.kernel)):
        return (
            f"it requires {' and '.join(absent)}, which {'is' if len(absent) == 1 else 'are'} not installed"
        )
    if standing is None:
        return None
    if candidate.kernel is None:
        return standing.cause and f"{standing.cause}. {standing.cure}"
    if standing.mismatch:
        return f"the op is left to {standing.vendor.module}, whose schema differs: {standing.mismatch}"
    return None


def _why_behind(winner: tuple[int, int, bool, str], loser: tuple[int, int, bool, str], name: str) -> str:
    if winner[0] != loser[0]:
        return f"{name} is preferred"
    if winner[1] != loser[1]:
        return f"{name} has a higher priority ({-winner[1]} against {-loser[1]})"
    if winner[2] != loser[2]:
        return f"{name} is made for this device"
    return f"{name} has the same priority and comes first by name"
