"""What all attention ops check, and how one checking function becomes both a kernel and a meta."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_dtype
from opreg_core.maths.attention import Span

Lengths: TypeAlias = Tensor | Sequence[int]
# A call whose shapes and dtypes have been checked: the work that is left, and what the op returns.
Checked: TypeAlias = tuple[Callable[[], None], Tensor | None]
Function: TypeAlias = Callable[..., Tensor | None]


def kernel_and_meta(check: Callable[..., Checked]) -> tuple[Function, Function]:
    """`check` has the op's signature and reads no values. The work that it returns checks those, then writes."""

    def kernel(*args: Any, **kwargs: Any) -> Tensor | None:
        work, result = check(*args, **kwargs)
        work()
        return result

    def meta(*args: Any, **kwargs: Any) -> Tensor | None:
        return check(*args, **kwargs)[1]

    return kernel, meta


class Names(NamedTuple):
    """What an op calls its arguments, for errors."""

    heads: str = "num_heads"
    kv_heads: str = "num_kv_heads"
    key: str = "key_cache"
    value: str = "value_cache"
    table: str = "block_table"
    query_lengths: str = "seq_len"
    key_lengths: str = "context_lens"
    out: str = "out"


NAMES = Names()


def kv_head_count(heads: int, kv_heads: int, names: Names = NAMES) -> int:
    if heads <= 0:
        raise ArgumentError(names.heads, "be positive", heads)
    if kv_heads < 0 or (kv_heads and heads % kv_heads):
        raise ArgumentError(names.kv_heads, f"be 0 or divide {names.heads} ({heads})", kv_heads)
    return kv_heads or heads


def head_size(name: str, tensor: Tensor, heads: int, heads_name: str, *, may_merge: bool = False) -> int:
    """The `D` of `[T, heads, D]`, or of `[T, heads * D]` where the op lets the two sizes merge."""
    shape = tensor.shape
    if len(shape) == 3 and shape[1] == heads and shape[2] > 0:
        return shape[2]
    if may_merge and len(shape) == 2 and shape[1] % heads == 0 and shape[1] > 0:
        return shape[1] // heads
    merged = f" or [T, {heads} * D]" if may_merge else ""
    raise ArgumentError(name, f"have shape [T, {heads}, D]{merged} to match {heads_name}", list(shape))


def by_heads(tensor: Tensor, heads: int) -> Tensor:
    return tensor if tensor.dim() == 3 else tensor.unflatten(1, (heads, tensor.shape[1] // heads))


def expect_floats(name: str, tensor: Tensor) -> None:
    expect_dtype(name, tensor, *FLOATS, torch.float64)


def count_lengths(name: str, lengths: Lengths) -> int:
    if not isinstance(lengths, Tensor):
        return len(lengths)
    expect(name, lengths, ("B",), *INDICES)
    return lengths.shape[0]


def expect_rows(name: str, tensor: Tensor, rows: int, lengths_name: str) -> None:
    if tensor.shape[0] < rows:
        raise ArgumentError(name, f"have the {rows} rows that {lengths_name} asks for", tensor.shape[0])


def expect_queries_among_keys(spans: Sequence[Span], names: Names) -> None:
    """Queries stand at the end of their keys, so there cannot be more of them."""
    for span in spans:
        if span.queries > span.keys:
            got = f"{span.queries} queries for {span.keys} keys in sequence {span.number}"
            raise ArgumentError(names.query_lengths, f"not exceed {names.key_lengths}", got)
