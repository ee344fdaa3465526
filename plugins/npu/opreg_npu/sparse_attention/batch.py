"""What both ops share: the layouts of queries and keys, and where each sequence lies."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_absent,
    expect_choice,
    expect_device,
    required,
)
from opreg_core.maths.attention import Packed, Padded, Paged, PageTable, Source, Span, pack
from opreg_npu.attention.lengths import from_cumulative, per_sequence

_PAGED = "PA_BSND"
_QUERY_LENGTHS = "actual_seq_lengths_query"
# How many floats of scores or keys are held at a time.
_TILE_ELEMENTS = 1 << 22


def expect_filled(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.numel() == 0:
            raise ArgumentError(name, "not be empty", f"shape {list(tensor.shape)}")


@dataclass
class Batch:
    """Making one checks all that needs no values. `names` are the op's for the key layout and lengths."""

    query: Tensor
    key: Tensor
    layout: str
    key_layout: str
    query_lengths: Tensor | None
    key_lengths: Tensor | None
    table: Tensor | None
    sparse_mode: int
    names: tuple[str, str]

    def __post_init__(self) -> None:
        query, is_packed = self.query, self.layout == "TND"
        expect_choice("layout_query", self.layout, ("BSND", "TND"))
        expect_choice(self.names[0], self.key_layout, (self.layout, _PAGED))
        expect_choice("sparse_mode", self.sparse_mode, (0, 3))
        expect("query", query, tuple(self.layout), *FLOATS)
        expect_filled(query=query, key=self.key)
        rows: tuple[int | str, ...] = ("T",) if is_packed else (query.shape[0], "Sk")
        if self.key_layout == _PAGED:
            rows = ("blocks", "block_size")
            expect("block_table", required("block_table", self.table, f"with {_PAGED}"), ("B", "W"), *INDICES)
        else:
            expect_absent(f"unless {self.names[0]} is {_PAGED}", block_table=self.table)
        expect("key", self.key, (*rows, 1, query.shape[-1]), query.dtype)
        batch: int | str = "B" if is_packed else query.shape[0]
        for name, lengths, layout in (
            (_QUERY_LENGTHS, self.query_lengths, self.layout),
            (self.names[1], self.key_lengths, self.key_layout),
        ):
            if lengths is not None or layout != "BSND":
                lengths = required(name, lengths, f"with {layout}")
                expect(name, lengths, (batch,), *INDICES)
                batch = lengths.shape[0]
        expect_device(query.device, key=self.key, block_table=self.table)

    def locate(self) -> tuple[list[Span], PageTable | None]:
        """The sequences that have both queries and keys, and the checked block table."""
        name, shape = self.names[1], self.query.shape
        queries, keys = (
            [] if own is None else own.tolist() for own in (self.query_lengths, self.key_lengths)
        )
        if self.layout == "TND":
            queries = from_cumulative(_QUERY_LENGTHS, queries, shape[0])
        else:
            queries = per_sequence(_QUERY_LENGTHS, queries, shape[0], shape[1])
        if self.key_layout == "TND":
            keys = from_cumulative(name, keys, self.key.shape[0])
        else:
            keys = per_sequence(name, keys, len(queries), self.key.shape[1] if self.table is None else None)
        spans = pack(queries, keys)
        if self.layout == "BSND":
            spans = [span._replace(row=span.number * shape[1], key_row=0) for span in spans]
        return spans, None if self.table is None else PageTable(
            self.table, keys, self.key, ("block_table", name)
        )

    def source(self, tokens: Tensor, table: PageTable | None) -> Source:
        if table is not None:
            return Paged(tokens, table)
        return Packed(tokens) if self.key_layout == "TND" else Padded(tokens)

    def visible(self, span: Span, rows: slice) -> Tensor:
        """`[rows, 1]`: how many of the sequence's leading keys each query may see. It may be negative."""
        counts = torch.arange(rows.start + 1, rows.stop + 1, device=self.query.device)[:, None]
        return counts.add_(span.keys - span.queries) if self.sparse_mode else counts.fill_(span.keys)


def row_tiles(span: Span, elements_per_row: int) -> list[slice]:
    step = max(1, _TILE_ELEMENTS // max(1, elements_per_row))
    return [slice(start, min(start + step, span.queries)) for start in range(0, span.queries, step)]
