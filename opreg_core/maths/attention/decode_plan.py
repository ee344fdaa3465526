"""Which sequences decode together, and where their tokens lie in a cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from opreg_core.maths.attention.batch import Span
from opreg_core.maths.attention.job import Job
from opreg_core.maths.attention.sources import PageTable

# How many key elements are gathered at a time: few enough to be still in the CPU's cache when multiplied.
_CPU_CHUNK = 1 << 20
_DEVICE_CHUNK = 1 << 26
# A plan takes about 25 bytes for each score, so only plans for up to this many are remembered.
_REMEMBERED_SCORES = 1 << 19
# In a large group, all heads finish a run of this many tokens before the next is fetched from memory.
_RUN = 32


class Geometry(NamedTuple):
    """A cache seen as rows, some of which are one head of one token: the row steps of a page, a slot and a head."""

    page: int
    slot: int
    head: int


class _Setting(NamedTuple):
    page_size: int
    kv_heads: int
    heads: int
    room: int  # the tokens in one chunk
    dtype: torch.dtype
    device: torch.device


class Group:
    """Sequences of one query each and of similar length, padded to one length.

    Padding repeats a sequence's last token, so that what unused slots hold is never read.
    """

    def __init__(self, spans: Sequence[Span], pages: Sequence[Sequence[int]], setting: _Setting) -> None:
        self.spans, self._setting = spans, setting
        self.batch = len(spans) * setting.kv_heads
        longest = max(span.keys for span in spans)
        self.is_large = 4 * len(spans) * longest > setting.room
        self.run = _RUN if self.is_large else longest
        self.length = longest + -longest % self.run
        self.chunk = max(_RUN, -(-setting.room // (len(spans) * _RUN)) * _RUN)

        rows = [span.row for span in spans]
        in_order = rows == list(range(rows[0], rows[0] + len(rows)))
        self.rows = slice(rows[0], rows[-1] + 1) if in_order else torch.tensor(rows, device=setting.device)

        positions = torch.arange(self.length, device="cpu")
        last = torch.tensor([[span.keys - 1] for span in spans], device="cpu")
        padding = torch.zeros(len(spans), setting.kv_heads, self.length, dtype=setting.dtype, device="cpu")
        padding.masked_fill_((positions > last)[:, None], -torch.inf)
        self.padding = padding.view(self.batch, 1, -1).to(setting.device)

        width = max(map(len, pages))
        table = torch.tensor([[*ids, *[0] * (width - len(ids))] for ids in pages], device="cpu")
        positions = torch.minimum(positions, last)
        if any(span.first_key for span in spans):
            positions += torch.tensor([[span.first_key] for span in spans], device="cpu")
        self._pages = table.gather(1, positions // setting.page_size)
        self._slots = positions % setting.page_size
        self._chunks: dict[Geometry, list[Tensor]] = {}
        self._bags: dict[Geometry, tuple[Tensor, Tensor]] = {}
        self._pairs: dict[Geometry, tuple[Tensor, Tensor]] = {}

    def _cache_rows(self, geometry: Geometry) -> Tensor:
        """`[sequences * Hk, length]`."""
        tokens = (self._pages * geometry.page).add_(self._slots, alpha=geometry.slot)
        heads = torch.arange(self._setting.kv_heads, device="cpu") * geometry.head
        return (tokens[:, None] + heads[:, None]).view(self.batch, -1)

    def chunks(self, geometry: Geometry) -> list[Tensor]:
        """The cache rows to gather for each chunk: token by token in a large group, as they lie in memory,
        and otherwise head by head."""
        if geometry not in self._chunks:
            parts = self._cache_rows(geometry).split(self.chunk, 1)
            flat = [(part.T if self.is_large else part).flatten() for part in parts]
            self._chunks[geometry] = [rows.to(self._setting.device) for rows in flat]
        return self._chunks[geometry]

    def bags(self, geometry: Geometry) -> tuple[Tensor, Tensor]:
        """The cache rows that each run and query head sums, in that order, and where each sum starts."""
        if geometry not in self._bags:
            rows = self._cache_rows(geometry).view(self.batch, 1, -1, self.run).permute(2, 0, 1, 3)
            rows = rows.expand(-1, -1, self._setting.heads // self._setting.kv_heads, -1).flatten()
            self._bags[geometry] = rows, torch.arange(0, len(rows), self.run, device="cpu")
        return self._bags[geometry]

    def pairs(self, geometry: Geometry) -> tuple[Tensor, Tensor]:
        """The query row and the cache row of each score, by sequence, token and query head: in memory's order."""
        if geometry not in self._pairs:
            count, kv_heads = len(self.spans), self._setting.kv_heads
            queries = torch.arange(count * self._setting.heads, device="cpu").view(count, 1, kv_heads, -1)
            keys = self._cache_rows(geometry).view(count, kv_heads, -1, 1).transpose(1, 2)
            queries, keys = (rows.contiguous().view(-1) for rows in torch.broadcast_tensors(queries, keys))
            self._pairs[geometry] = queries, keys
        return self._pairs[geometry]


def groups(job: Job, spans: Sequence[Span], table: PageTable, kv_heads: int) -> Iterable[Group]:
    _, heads, width = job.query.shape
    room = max(1, (_CPU_CHUNK if job.query.is_cpu else _DEVICE_CHUNK) // (kv_heads * width))
    setting = _Setting(table.page_size, kv_heads, heads, room, job.dtype, job.query.device)
    if sum([span.keys for span in spans]) * heads <= _REMEMBERED_SCORES:
        return _remembered_groups(tuple(spans), table.ids, setting)
    return _groups(spans, table.ids, setting)


@lru_cache(maxsize=4)
def _remembered_groups(
    spans: tuple[Span, ...], pages: tuple[tuple[int, ...], ...], setting: _Setting
) -> tuple[Group, ...]:
    """Every layer of a model asks for the same plan, and a small call costs less than planning it."""
    return tuple(_groups(spans, pages, setting))


def _groups(spans: Sequence[Span], pages: Sequence[Sequence[int]], setting: _Setting) -> Iterator[Group]:
    waiting = sorted(spans, key=lambda span: span.keys)
    while waiting:
        members = [waiting.pop()]
        longest, padding = members[0].keys, 0
        while waiting and (len(members) + 1) * longest <= setting.room:
            padding += longest - waiting[-1].keys
            if padding > setting.room // 8:
                break
            members.append(waiting.pop())
        members.sort()
        yield Group(members, [pages[span.number] for span in members], setting)
