"""Paged attention over one latent cache that is both key and value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from opreg_atb.arguments import option
from opreg_atb.mla.layout import INT8_NZ, cache_layout, check_caches, pages
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_device,
    expect_dtype,
    expect_writable,
    required,
)
from opreg_core.maths.attention import Bias, Joined, Paged, PageTable, Span, attend, pack, read_lengths

_MASK_TYPES = ("undefined", "mask_type_spec", "mask_type_free")
_CALC_TYPES = ("calc_type_undefined", "calc_type_spec", "calc_type_ring")
# With several queries a sequence, the vendor's kernel for this many heads is always causal.
_CAUSAL_HEADS = 128


@dataclass
class _Call:
    """The arguments of every overload, bar the out tensors. Making one checks the string options."""

    q_nope: Tensor
    q_rope: Tensor
    ctkv: Tensor
    k_rope: Tensor
    block_tables: Tensor
    context_lens: Sequence[int]
    q_headnum: int
    qk_scale: float
    kv_headnum: int
    return_lse: bool = False
    _: KW_ONLY
    mask: Tensor | None = None
    qseqlen: Sequence[int] | None = None
    qk_descale: Tensor | None = None
    pv_descale: Tensor | None = None
    mask_type: str | None = None
    calc_type: str | None = None
    cache_mode: str | None = None
    workspace: Tensor | None = None

    def __post_init__(self) -> None:
        self.layout = cache_layout(self.cache_mode)
        self.is_int8 = self.layout == INT8_NZ
        self.masking = option("mask_type", self.mask_type, _MASK_TYPES)
        self.is_spec = option("calc_type", self.calc_type, _CALC_TYPES) == "calc_type_spec"
        self.always_causal = self.is_spec and (self.is_int8 or self.q_headnum == _CAUSAL_HEADS)

    def descales(self) -> tuple[Tensor, Tensor]:
        reason = "with cache_mode='int8_nzcache'"
        return required("qk_descale", self.qk_descale, reason), required(
            "pv_descale", self.pv_descale, reason
        )

    def needed_mask(self) -> Tensor:
        return required("mask", self.mask, f"with mask_type={self.masking!r}")

    def check(self) -> None:
        q_nope, q_rope = self.q_nope, self.q_rope
        expect("q_rope", q_rope, ("T", "H", "rope_size"), *FLOATS)
        tokens, heads, rope_size = q_rope.shape
        expect("q_nope", q_nope, (tokens, heads, "latent_size"), torch.int8 if self.is_int8 else q_rope.dtype)
        if self.q_headnum != heads or self.q_headnum < 1:
            raise ArgumentError("q_headnum", f"be positive and equal q_nope's {heads} heads", self.q_headnum)
        if self.kv_headnum != 1:
            raise ArgumentError("kv_headnum", "be 1", self.kv_headnum)
        expect_dtype("ctkv", self.ctkv, q_nope.dtype)
        expect_dtype("k_rope", self.k_rope, q_rope.dtype)
        check_caches(self.layout, ("ctkv", self.ctkv, q_nope.shape[2]), ("k_rope", self.k_rope, rope_size))
        if self.k_rope.shape[0] != self.ctkv.shape[0]:
            raise ArgumentError("k_rope", f"have ctkv's {self.ctkv.shape[0]} blocks", self.k_rope.shape[0])
        expect("block_tables", self.block_tables, ("B", "max_blocks"), *INDICES)
        expect_device(
            q_nope.device, q_rope=q_rope, ctkv=self.ctkv, k_rope=self.k_rope, block_tables=self.block_tables
        )
        if self.is_int8:
            for name, descale in zip(("qk_descale", "pv_descale"), self.descales(), strict=True):
                expect(name, descale, (heads,), *FLOATS)
                expect_device(q_nope.device, **{name: descale})
        self._check_masking()

    def _check_masking(self) -> None:
        if not self.is_spec:
            if self.masking != "undefined":
                raise ArgumentError(
                    "calc_type", f"be 'calc_type_spec' with {self.masking!r}", repr(self.calc_type)
                )
            return
        batch = len(self.context_lens)
        if self.qseqlen is None or len(self.qseqlen) != batch:
            expected = f"hold {batch} lengths, like context_lens, with calc_type='calc_type_spec'"
            raise ArgumentError("qseqlen", expected, None if self.qseqlen is None else len(self.qseqlen))
        if self.masking != "undefined" and not self.always_causal:
            mask = self.needed_mask()
            if self.masking == "mask_type_spec":
                expect("mask", mask, ("T", "max(context_lens)"), *FLOATS)
                expect_device(self.q_nope.device, mask=mask)

    def results(self) -> tuple[Tensor, Tensor | None]:
        """Check the call, and make its results, not yet filled."""
        self.check()
        output = torch.empty_like(self.q_nope, dtype=self.q_rope.dtype)
        lse_dtype = torch.float32 if self.is_int8 else output.dtype
        return output, output.new_empty((*output.shape[:2], 1), dtype=lse_dtype) if self.return_lse else None

    def given_results(self, output: Tensor, lse: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Check the call and its out tensors, and give the ones that it writes."""
        self.check()
        lse = lse if self.return_lse else None
        expect("output", output, self.q_nope.shape, self.q_rope.dtype)
        if lse is not None:
            expect("lse", lse, (*output.shape[:2], 1), *dict.fromkeys((output.dtype, torch.float32)))
        expect_device(self.q_nope.device, output=output, lse=lse)
        return output, lse

    def run(self, output: Tensor, lse: Tensor | None) -> tuple[Tensor, Tensor | None]:
        expect_writable(output=output)
        if lse is not None:
            expect_writable(lse=lse)
        lengths = read_lengths("context_lens", self.context_lens)
        counts = read_lengths("qseqlen", self.qseqlen or ()) if self.is_spec else [1] * len(lengths)
        if sum(counts) > len(output):
            name = "qseqlen" if self.is_spec else "context_lens"
            raise ArgumentError(name, f"ask for no more than q_nope's {len(output)} rows", sum(counts))
        spans = pack(counts, lengths)
        causal = self.always_causal or self.masking == "mask_type_free"
        if causal and (short := next((span for span in spans if span.keys < span.queries), None)):
            expected = "count each sequence's own queries when attention is causal"
            raise ArgumentError("context_lens", expected, f"{short.keys} tokens for {short.queries} queries")
        bias = self._mask_bias(spans) if self.masking == "mask_type_spec" and not causal else None
        latent, rope = pages(self.layout, self.ctkv), pages(self.layout, self.k_rope)
        table = PageTable(self.block_tables, lengths, latent, ("block_tables", "context_lens"))

        q_nope, softmax = self.q_nope, None
        if self.is_int8:
            qk_descale, pv_descale = self.descales()
            q_nope = q_nope * qk_descale.float().unsqueeze(1)
            softmax = partial(_quantized_softmax, block_size=latent.shape[1], descale=pv_descale)
        attend(
            torch.cat([q_nope, self.q_rope], 2),
            Joined(Paged(latent, table, 1), Paged(rope, table, 1)),
            q_nope.shape[2],
            spans,
            scale=self.qk_scale,
            out=output,
            causal="end" if causal else None,
            bias=bias,
            softmax=softmax,
            lse=None if lse is None else lse.squeeze(2),
        )
        return output, lse

    def _mask_bias(self, spans: Sequence[Span]) -> Bias:
        mask = self.needed_mask()
        rows = max((span.row + span.queries for span in spans), default=0)
        columns = max((span.keys for span in spans), default=0)
        if mask.shape[0] < rows or mask.shape[1] < columns:
            raise ArgumentError(
                "mask", f"cover {rows} queries and {columns} keys", f"shape {list(mask.shape)}"
            )
        return lambda span, queries, keys: mask[span.packed(queries), :keys]


def _quantized_softmax(scores: Tensor, *, block_size: int, descale: Tensor) -> Tensor:
    """Softmax weights `[H, rows, L]`, rounded to 127 levels within each cache block, times each head's descale."""
    keys = scores.shape[2]
    blocks = pad(scores.softmax(2), (0, -keys % block_size)).unflatten(2, (-1, block_size))
    unit = blocks.amax(3, keepdim=True) / 127
    levels = torch.where(unit > 0, blocks / unit, 0).half().round_()
    weights: Tensor = levels * (unit * descale.view(-1, 1, 1, 1))
    return weights.flatten(2)[..., :keys]


def decode_lse_meta(*args: Any, **options: Any) -> tuple[Tensor, Tensor | None]:
    return _Call(*args, **options).results()


def decode_lse(*args: Any, **options: Any) -> tuple[Tensor, Tensor | None]:
    call = _Call(*args, **options)
    output, lse = call.results()
    return call.run(output.zero_(), None if lse is None else lse.fill_(-torch.inf))


def decode_meta(*args: Any, **options: Any) -> Tensor:
    return decode_lse_meta(*args, **options)[0]


def decode(*args: Any, **options: Any) -> Tensor:
    return decode_lse(*args, **options)[0]


def decode_lse_out_meta(*args: Any, output: Tensor, lse: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    _Call(*args, **options).given_results(output, lse)
    return output, lse


def decode_lse_out(*args: Any, output: Tensor, lse: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    call = _Call(*args, **options)
    call.run(*call.given_results(output, lse))
    return output, lse


def decode_out_meta(*args: Any, output: Tensor, **options: Any) -> Tensor:
    return _Call(*args, **options).given_results(output)[0]


def decode_out(*args: Any, output: Tensor, **options: Any) -> Tensor:
    call = _Call(*args, **options)
    return call.run(*call.given_results(output))[0]


def workspace(*args: Any, **options: Any) -> Tensor:
    return _Call(*args, **options).q_nope.new_empty(0, dtype=torch.uint8)


workspace_meta = workspace
