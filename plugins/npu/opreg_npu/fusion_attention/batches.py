"""Splits a call into batches of equally long sequences, so that the maths knows no layout."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from torch import Tensor

from opreg_core import ArgumentError
from opreg_npu.attention.layouts import as_bnsd
from opreg_npu.attention.lengths import differences
from opreg_npu.attention.masks import TRIANGLE_MODES
from opreg_npu.fusion_attention.arguments import Attention


class Batch(NamedTuple):
    """`size` sequences. In a packed call they start at `row` and `key_row`, and at `score` in dropout's stream."""

    call: Attention
    size: int
    queries: int
    keys: int
    row: int = 0
    key_row: int = 0
    score: int = 0

    @property
    def end_score(self) -> int:
        return self.score + int(self.size * self.call.head_num * self.queries * self.keys)

    def of_queries(self, tensor: Tensor) -> Tensor:
        """This batch's part of a tensor that is laid out like query, as a view `[B, N, Q, D]`."""
        if self.call.packed:
            return self._rows(tensor, self.row, self.queries)
        return as_bnsd(tensor, self.call.layout, self.call.head_num)

    def of_keys(self, tensor: Tensor) -> Tensor:
        if self.call.packed:
            return self._rows(tensor, self.key_row, self.keys)
        return as_bnsd(tensor, self.call.layout, self.call.kv_heads)

    def of_statistics(self, tensor: Tensor) -> Tensor:
        """`[B, N, Q, repeats]`; a view if the tensor is contiguous."""
        if not self.call.packed:
            return tensor
        if self.call.softmax_layout:
            return self.of_queries(tensor)
        blocks = tensor[self.row : self.row + self.size * self.queries]
        return blocks.reshape(self.size, self.call.head_num, self.queries, tensor.shape[2])

    def _rows(self, tensor: Tensor, start: int, length: int) -> Tensor:
        rows = tensor[start : start + self.size * length]
        return rows.view(self.size, length, *rows.shape[1:]).transpose(1, 2)


def batches_of(call: Attention) -> list[Batch]:
    """This reads the lengths, and checks what depends on them."""
    batches = _packed(call) if call.packed else [Batch(call, call.batch, call.queries, call.keys)]
    if call.keep_prob < 1 and call.dropout_mask is not None:
        scores, given = batches[-1].end_score, call.dropout_mask.numel()
        if given * 8 < scores:
            raise ArgumentError("dropout_mask", f"hold a bit for each of {scores} scores", f"{given} bytes")
    return batches


def score_count(call: Attention) -> int:
    """The vendor's `numels`, which counts sequences that are switched off by their negative lengths."""
    count = call.batch * call.queries * call.keys
    if call.packed:
        steps = zip(_steps(call.actual_seq_qlen), _steps(call.actual_seq_kvlen), strict=True)
        count = sum(queries * keys for queries, keys in steps)
    total: int = call.head_num * count
    return total


def _steps(ends: Tensor | list[int]) -> list[int]:
    return differences(ends.tolist() if isinstance(ends, Tensor) else ends)


def _lengths(name: str, ends: Tensor | list[int], rows: int) -> list[int]:
    lengths, stopped = [], False
    for step in _steps(ends):
        if stopped and step > 0:
            expected = "be cumulative, and fall only to switch the last sequences off"
            raise ArgumentError(name, expected, list(map(int, ends)))
        stopped |= step < 0
        lengths.append(max(step, 0))
    if sum(lengths) > rows:
        raise ArgumentError(name, f"end within the tensor's {rows} rows", sum(lengths))
    return lengths


def _packed(call: Attention) -> list[Batch]:
    query_lengths = _lengths("actual_seq_qlen", call.actual_seq_qlen, call.queries)
    key_lengths = _lengths("actual_seq_kvlen", call.actual_seq_kvlen, call.keys)
    if call.atten_mask is not None and call.sparse_mode not in TRIANGLE_MODES:
        _check_corner(list(call.atten_mask.shape), query_lengths, key_lengths)
    batches, row, key_row, score = [], 0, 0, 0
    for (queries, keys), alike in groupby(zip(query_lengths, key_lengths, strict=True)):
        size = len(list(alike))
        batches.append(Batch(call, size, queries, keys, row, key_row, score))
        row, key_row, score = row + size * queries, key_row + size * keys, batches[-1].end_score
    return batches


def _check_corner(shape: list[int], query_lengths: list[int], key_lengths: list[int]) -> None:
    """A mask as large as all the sequences together means something else, which is not implemented."""
    corner = [max(query_lengths), max(key_lengths)]
    if (
        shape[0] < corner[0]
        or shape[1] < corner[1]
        or corner != shape == [sum(query_lengths), sum(key_lengths)]
    ):
        raise ArgumentError("atten_mask", f"have shape {corner}, that of the longest lengths", shape)
