"""Decides which kernels serve an op on a device. A decision is data; others render or bind it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from opreg_core.catalogue import Entry, Owned
from opreg_core.declarations import Kernel, Vendor
from opreg_core.import_hooks import is_installed
from opreg_core.targets import resolve


class VendorStanding(NamedTuple):
    """Where a vendor's library stands with one op.

    `cause` and `cure` are set if its kernel cannot run. `mismatch` is its schema, if we cannot serve that;
    `other_schema` is one that we can serve, although it is not ours.
    """

    vendor: Vendor
    cause: str | None = None
    cure: str = ""
    mismatch: str | None = None
    other_schema: str | None = None


class Candidate(NamedTuple):
    """A kernel in the race. `kernel` is None for the vendor's native one."""

    provider: str
    device: str | None
    priority: int
    source: str
    kernel: Kernel | None = None

    @property
    def conditional(self) -> bool:
        """Whether it may pass calls on."""
        kernel = self.kernel
        return bool(kernel and (kernel.supports or kernel.obstacle or kernel.planned or kernel.eager_only))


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
    entry: Entry,
    device: str | None,
    preferred: Sequence[str],
    standing: VendorStanding | None,
    *,
    ask: bool = False,
) -> Selection:
    """`device=None` stands for any device that has no kernel of its own.

    A kernel's `obstacle` function may be slow, so it is called only with `ask`.
    """
    rank = partial(_rank, preferred=preferred)
    chain: list[Candidate] = []
    rejected = []
    for candidate in sorted(candidates(entry, standing.vendor if standing else None), key=rank):
        reason = _obstacle(entry, candidate, device, standing)
        if reason is None and chain and not chain[-1].conditional:
            reason = _why_behind(rank(chain[-1]), rank(candidate), chain[-1].provider)
        if reason is None and ask and candidate.kernel is not None:
            reason = own_obstacle(candidate.kernel)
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


def preferred_kernels(kernels: Sequence[Owned[Kernel]], preferred: Sequence[str]) -> list[Owned[Kernel]]:
    """Those that may run in place of an op which no plugin owns, in the order in which they are tried."""
    wanted = [owned for owned in kernels if owned.declaration.provider.lower() in preferred]
    return sorted(
        (owned for owned in wanted if not absent_modules(owned.declaration)),
        key=lambda owned: _rank(owned.declaration, preferred),
    )


def _rank(kernel: Candidate | Kernel, preferred: Sequence[str]) -> tuple[int, int, bool, str]:
    name = kernel.provider.lower()
    preference = preferred.index(name) if name in preferred else len(preferred)
    return preference, -kernel.priority, kernel.device is None, kernel.provider


def absent_modules(kernel: Kernel) -> list[str]:
    return [module for module in kernel.requires if not is_installed(module)]


def obstacle(kernel: Candidate | Kernel, device: str | None) -> str | None:
    """Why a kernel cannot run on a device, whatever its op."""
    if kernel.device not in (None, device):
        return f"it runs on {kernel.device} only"
    if isinstance(kernel, Kernel) and (absent := absent_modules(kernel)):
        return (
            f"it requires {' and '.join(absent)}, which {'is' if len(absent) == 1 else 'are'} not installed"
        )
    return None


def own_obstacle(kernel: Kernel) -> str | None:
    """Why a kernel says that it cannot run in this process."""
    if kernel.obstacle is None:
        return None
    return (
        resolve(kernel.obstacle, role=f"the obstacle of the {kernel.provider} kernel of {kernel.op}")()
        or None
    )


def _obstacle(
    entry: Entry, candidate: Candidate, device: str | None, standing: VendorStanding | None
) -> str | None:
    if reason := obstacle(candidate.kernel or candidate, device) or entry.unavailable:
        return reason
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
