"""Softmax attention over a ragged batch, with keys that are packed or paged.

    spans = pack(query_lengths, key_lengths)
    table = PageTable(block_table, key_lengths, key_cache)      # checks the block ids in use
    attend(query, Paged(key_cache, table), Paged(value_cache, table), spans, scale=0.125, out=out)

Variants are arguments of `attend`:

    causal masking          causal="end" or "start"
    a mask or ALiBi         bias=lambda span, rows, keys: mask[span.packed(rows), :keys]
    unpaged keys            Packed(key), or Padded(key) with a batch axis
    a sliding window        the spans of Band.parts, and a bias from Band.hidden
    NZ or heads-first pages Paged(nz.by_rows(cache), table, heads), Paged(cache.transpose(1, 2), table)
    keys in two parts       Joined(Paged(latent, table), Paged(rope, table)), with the queries concatenated
    values inside the keys  values=512, the number of leading key channels
    quantised keys          any function from a `Span` to `[L, Hk, D]`; fold per-head scales into `query`
    quantised weights       softmax=a function from scores `[H, rows, L]` to weights
"""

from opreg_core.maths.attention.band import Band
from opreg_core.maths.attention.batch import Span, pack, read_lengths
from opreg_core.maths.attention.core import attend
from opreg_core.maths.attention.job import Bias, Softmax
from opreg_core.maths.attention.sources import Joined, Packed, Padded, Paged, PageTable, Source

__all__ = [
    "Band",
    "Bias",
    "Joined",
    "Packed",
    "Padded",
    "PageTable",
    "Paged",
    "Softmax",
    "Source",
    "Span",
    "attend",
    "pack",
    "read_lengths",
]
