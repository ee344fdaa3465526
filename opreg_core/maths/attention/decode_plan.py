"""Which sequences decode together, and where their tokens lie in a cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from opreg_core.maths.attention.batch import Span
from opreg_core.maths.attention.sources import PageTable

# How many key elements are gathered at a time: few enough to be still in the CPU's cache when multiplied.
_CPU_CHUNK = 1 << 20
_DEVICE_CHUNK = 1 << 26
# Large groups are padded to a multiple of this many tokens, so that they split into equal runs.
RUN = 32


class Geometry(NamedTuple):
    """A cache seen as rows of one head of one token: the row steps of a page, a slot and a head."""

    page: int
    slot: int
    head: int
    heads: int


class Group:
    """Sequences of one query each and of similar length, padded to one length.

    Padding repeats a sequence's last token, so that what unused slots hold is never read.
    """

    def __init__(self, spans: Sequence[Span], pages: Sequence[Sequence[int]], setting: _Setting) -> None:
        self.spans = spans
        self.device = device = setting.device
        longest = max(span.keys for span in spans)
        self.is_large = len(spans) * longest * setting.token_size * 4 > _CPU_CHUNK
        self.length = longest + -longest % RUN if self.is_large else longest
        self.chunk = max(RUN, setting.chunk // (len(spans) * setting.token_size) // RUN * RUN)

        rows = [span.row for span in spans]
        in_order = rows == list(range(rows[0], rows[0] + len(rows)))
        self.rows = slice(rows[0], rows[-1] + 1) if in_order else torch.tensor(rows, device=device)

        positions = torch.arange(self.length, device="cpu")
        last = torch.tensor([[span.keys - 1] for span in spans], device="cpu")
        self.padding: Tensor | None = None
        if any(span.keys < self.length for span in spans):
            padding = torch.zeros(len(spans), 1, self.length, dtype=torch.float32, device="cpu")
            self.padding = padding.masked_fill_((positions > last)[:, None], -torch.inf).to(device)

        width = max(map(len, pages))
        table = torch.tensor([[*ids, *[0] * (width - len(ids))] for ids in pages], device="cpu")
        positions = torch.minimum(positions, last)
        self._pages = table.gather(1, positions // setting.page_size)
        self._slots = positions % setting.page_size
        self._indices: dict[Geometry, Tensor] = {}

    def index(self, geometry: Geometry) -> Tensor:
        """The cache row of each sequence, head and token, flat and in that order."""
        index = self._indices.get(geometry)
        if index is None:
            tokens = (self._pages * geometry.page).add_(self._slots, alpha=geometry.slot).to(self.device)
            heads = torch.arange(geometry.heads, device=self.device) * geometry.head
            index = self._indices[geometry] = (tokens[:, None] + heads[:, None]).view(-1)
        return index


class _Setting(NamedTuple):
    page_size: int
    token_size: int
    device: torch.device
    chunk: int


def groups(spans: Sequence[Span], table: PageTable, token_size: int, device: torch.device) -> Iterable[Group]:
    """Split a batch into groups. `token_size` counts the key elements of one token."""
    chunk = _CPU_CHUNK if device.type == "cpu" else _DEVICE_CHUNK
    setting = _Setting(table.page_size, token_size, device, chunk)
    if sum([span.keys for span in spans]) * token_size <= 4 * _CPU_CHUNK:
        return _remembered_groups(tuple(spans), table.ids, setting)
    return _groups(spans, table.ids, setting)


@lru_cache(maxsize=4)
def _remembered_groups(
    spans: tuple[Span, ...], pages: tuple[tuple[int, ...], ...], setting: _Setting
) -> tuple[Group, ...]:
    """Every layer of a model asks for the same plan, and a small call costs less than planning it."""
    return tuple(_groups(spans, pages, setting))


def _groups(spans: Sequence[Span], pages: Sequence[Sequence[int]], setting: _Setting) -> Iterator[Group]:
    room = setting.chunk // setting.token_size
    waiting = sorted(spans, key=lambda span: span.keys)
    while waiting:
        members = [waiting.pop()]
        longest, padding = members[0].keys, 0
        while waiting and (len(members) + 1) * longest <= room:
            padding += longest - waiting[-1].keys
            if padding > room // 8:
                break
            members.append(waiting.pop())
        members.sort()
        yield Group(members, [pages[span.number] for span in members], setting)
