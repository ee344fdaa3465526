"""Cuts a batch's scores into tiles of bounded size: some heads, some queries, and the keys in their reach."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from opreg_core.maths.attention import Band
from opreg_npu.attention.masks import TRIANGLE_MODES, band_of
from opreg_npu.fusion_attention.batches import Batch
from opreg_npu.fusion_attention.dropout import generated_bits, stored_bits

# Scores in a tile: on the CPU they should stay in the cache, and elsewhere launches should be few.
_ELEMENTS_PER_THREAD = 1 << 20
_MOST_CPU_ELEMENTS = 1 << 23
_DEVICE_ELEMENTS = 1 << 24
# More rows make better products, but waste more of them beyond a band's edge.
_MOST_ROWS = 128
_FEWEST_ROWS = 64


class Heads(NamedTuple):
    """Indices into `[B, N, ...]` and `[B, Nk, ...]` for some sequences and whole groups of heads."""

    of_queries: tuple[slice, slice]
    of_keys: tuple[slice, slice]


class Tiling:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.call = batch, batch.call
        call, mask = batch.call, batch.call.atten_mask
        self._band = Band() if mask is None else band_of(call.sparse_mode, call.pre_tokens, call.next_tokens)
        shape = (batch.size, call.head_num, batch.queries, batch.keys)
        self._pse = None if call.pse is None else call.pse.expand(shape)
        self._mask = None
        if mask is not None and call.sparse_mode not in TRIANGLE_MODES:
            self._mask = mask[..., : batch.queries, : batch.keys][(None,) * (4 - mask.dim())]

        self._group = call.head_num // call.kv_heads
        on_cpu = min(_ELEMENTS_PER_THREAD * torch.get_num_threads(), _MOST_CPU_ELEMENTS)
        elements = on_cpu if call.query.is_cpu else _DEVICE_ELEMENTS
        # A row's operands and a head's keys are copied too, which counts where there are few scores.
        across = max(batch.keys, call.width, call.value_width)
        fewest = -(-_FEWEST_ROWS // self._group)
        self._rows = max(1, min(batch.queries, _MOST_ROWS, max(fewest, elements // (self._group * across))))
        per_kv_head = max(self._group * self._rows, call.width) * across
        self._kv_heads = max(1, min(batch.size * call.kv_heads, elements // per_kv_head))

    def plain_rule(self) -> Literal["all", "causal"] | None:
        """Whether each query sees all keys or just the keys `j <= i`, with no pse. None for anything else."""
        low, high = self._band.diagonals(self.batch.queries, self.batch.keys)
        if self._pse is not None or self._mask is not None or low > 1 - self.batch.queries:
            return None
        return "all" if high >= self.batch.keys - 1 else "causal" if high == 0 else None

    def heads(self) -> Iterator[Heads]:
        size, kv_heads, group = self.batch.size, self.call.kv_heads, self._group
        sequences = max(1, self._kv_heads // kv_heads)
        for first in range(0, size, sequences):
            some = slice(first, min(first + sequences, size))
            for start in range(0, kv_heads, self._kv_heads):
                stop = min(start + self._kv_heads, kv_heads)
                yield Heads((some, slice(start * group, stop * group)), (some, slice(start, stop)))

    def rows(self) -> Iterator[tuple[slice, slice]]:
        """Runs of queries, each with the keys that it may see."""
        queries, keys = self.batch.queries, self.batch.keys
        for start in range(0, queries, self._rows):
            rows = slice(start, min(start + self._rows, queries))
            yield rows, self._band.reach(queries, keys, rows)

    def buffer(self) -> Tensor:
        """Room for any tile. Fresh memory for each would cost as much as its product."""
        size = self._kv_heads * self._group * self._rows * self.batch.keys
        return torch.empty(size, dtype=torch.float32, device=self.call.query.device)

    def apply_pse_and_mask(self, scores: Tensor, heads: Heads, rows: slice, columns: slice) -> None:
        """Add pse to scores `[b, n, rows, columns]`, and set those that an explicit mask hides to -inf."""
        call = self.call
        if self._pse is not None:
            scores.add_(
                self._pse[heads.of_queries][..., rows, columns], alpha=call.scale if call.pse_type else 1
            )
        if self._mask is not None:
            sizes = zip(heads.of_queries, self._mask.shape, strict=False)
            mask = self._mask[tuple(part if size > 1 else slice(None) for part, size in sizes)]
            scores.masked_fill_(mask[..., rows, columns].bool(), -torch.inf)

    def zero_outside_band(self, tile: Tensor, rows: slice, columns: slice) -> None:
        low, high = self._diagonals(rows, columns)
        tile.triu_(low).tril_(high)

    def hide_outside_band(self, scores: Tensor, rows: slice, columns: slice) -> None:
        """Set those scores to -inf. Zeroing them and adding to the edges is far quicker than masked_fill_."""
        self.zero_outside_band(scores, rows, columns)
        low, high = self._diagonals(rows, columns)
        count, width = scores.shape[2:]
        if (stop := min(width, count - 1 + low)) > 0:
            scores[..., :stop].add_(scores.new_full((count, stop), -torch.inf).tril_(low - 1))
        if (start := max(0, high + 1)) < width:
            scores[..., start:].add_(
                scores.new_full((count, width - start), -torch.inf).triu_(high + 1 - start)
            )

    def _diagonals(self, rows: slice, columns: slice) -> tuple[int, int]:
        low, high = self._band.diagonals(self.batch.queries, self.batch.keys)
        return low + rows.start - columns.start, high + rows.start - columns.start

    def kept(self, heads: Heads, rows: slice, columns: slice) -> Tensor | None:
        """Which of a tile's weights dropout keeps, or None without dropout."""
        call, batch = self.call, self.batch
        if call.keep_prob == 1:
            return None
        sequence, head, row, column = (
            torch.arange(part.start, part.stop, device=call.query.device)
            for part in (*heads.of_queries, rows, columns)
        )
        planes = sequence[:, None] * call.head_num + head
        places = (batch.score + (planes[..., None] * batch.queries + row) * batch.keys)[..., None] + column
        if call.dropout_mask is not None:
            return stored_bits(places, call.dropout_mask)
        return generated_bits(places, 1 - call.keep_prob, int(call.seed), int(call.offset))
