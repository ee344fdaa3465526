"""Unpaged latent attention whose result can be merged with an earlier, partial one."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from opreg_atb.arguments import option
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_device,
    expect_rank,
    expect_writable,
    required,
)
from opreg_core.maths.attention import Joined, Packed, Span, attend, pack, read_lengths


@dataclass
class _Call:
    """The arguments of both overloads, bar the out tensors. Making one checks them."""

    q_nope: Tensor
    q_rope: Tensor
    k_nope: Tensor
    k_rope: Tensor
    value: Tensor
    mask: Tensor
    seqlen: Tensor
    head_num: int
    kv_head_num: int
    _: KW_ONLY
    pre_out: Tensor | None = None
    prev_lse: Tensor | None = None
    qk_scale: float = 1.0
    kernel_type: str | None = None
    mask_type: str | None = None
    input_layout: str | None = None
    calc_type: str | None = None

    def __post_init__(self) -> None:
        option("kernel_type", self.kernel_type, ("kernel_type_high_precision", "kernel_type_default"))
        option("input_layout", self.input_layout, ("type_bsnd",))
        self.is_causal = option("mask_type", self.mask_type, ("no_mask", "mask_type_triu")) != "no_mask"
        calc_type = option("calc_type", self.calc_type, ("calc_type_first_ring", "calc_type_default"))
        self._check_inputs()
        tokens, heads, _ = self.q_nope.shape
        self.output_shape, self.lse_shape = (tokens, heads, self.value.shape[2]), (heads, tokens)
        self.earlier: tuple[Tensor, Tensor] | None = None
        if calc_type == "calc_type_default":
            reason = "with calc_type='calc_type_default'"
            self.earlier = (
                required("pre_out", self.pre_out, reason),
                required("prev_lse", self.prev_lse, reason),
            )
            self.check_results(("pre_out", "prev_lse"), *self.earlier)

    def _check_inputs(self) -> None:
        expect("q_nope", self.q_nope, ("Tq", "H", "nope_size"), *FLOATS)
        tokens, heads, nope_size = self.q_nope.shape
        if self.head_num != heads or self.head_num < 1:
            raise ArgumentError("head_num", f"be positive and equal q_nope's {heads} heads", self.head_num)
        groups = self.kv_head_num or self.head_num
        if groups < 0 or self.head_num % groups != 0:
            raise ArgumentError("kv_head_num", f"be 0 or divide head_num, {self.head_num}", self.kv_head_num)
        dtype = self.q_nope.dtype
        expect("q_rope", self.q_rope, (tokens, heads, "rope_size"), dtype)
        expect("k_nope", self.k_nope, ("Tk", groups, nope_size), dtype)
        keys = self.k_nope.shape[0]
        expect("k_rope", self.k_rope, (keys, groups, self.q_rope.shape[2]), dtype)
        expect("value", self.value, (keys, groups, "value_size"), dtype)
        expect_rank("seqlen", self.seqlen, 1, 2)
        expect("seqlen", self.seqlen, ("B",) if self.seqlen.dim() == 1 else (2, "B"), *INDICES)
        expect_device(
            self.q_nope.device, q_rope=self.q_rope, k_nope=self.k_nope, k_rope=self.k_rope, value=self.value
        )

    def check_results(self, names: tuple[str, str], output: Tensor, lse: Tensor) -> None:
        expect(names[0], output, self.output_shape, self.q_nope.dtype)
        expect(names[1], lse, self.lse_shape, torch.float32)
        expect_device(self.q_nope.device, **{names[0]: output, names[1]: lse})

    def new_results(self) -> tuple[Tensor, Tensor]:
        return self.q_nope.new_empty(self.output_shape), self.q_nope.new_empty(
            self.lse_shape, dtype=torch.float32
        )

    def run(self, output: Tensor, lse: Tensor) -> tuple[Tensor, Tensor]:
        spans = self._spans()
        if self.earlier is None:
            self._attend(spans, output, lse)
            return output, lse
        earlier_output, earlier_lse = self.earlier
        part, part_lse = output.new_zeros(output.shape, dtype=torch.float32), lse.new_zeros(lse.shape)
        self._attend(spans, part, part_lse)
        # The earlier results may be the out tensors, so they are read in full before those are written.
        total = torch.logaddexp(earlier_lse, part_lse)
        part.mul_(_share(part_lse, total)).addcmul_(earlier_output, _share(earlier_lse, total))
        for rows in _row_runs(spans):
            output[rows], lse[:, rows] = part[rows], total[:, rows]
        return output, lse

    def _spans(self) -> list[Span]:
        rows = self.seqlen.expand(2, -1)
        queries, keys = (read_lengths("seqlen", row) for row in rows)
        for name, tensor, lengths in (("q_nope", self.q_nope, queries), ("k_nope", self.k_nope, keys)):
            if sum(lengths) > len(tensor):
                raise ArgumentError(
                    "seqlen", f"add up to no more than {name}'s {len(tensor)} rows", sum(lengths)
                )
        return pack(queries, keys)

    def _attend(self, spans: list[Span], output: Tensor, lse: Tensor) -> None:
        attend(
            torch.cat([self.q_nope, self.q_rope], 2),
            Joined(Packed(self.k_nope), Packed(self.k_rope)),
            Packed(self.value),
            spans,
            scale=self.qk_scale,
            out=output,
            causal="start" if self.is_causal else None,
            lse=lse.T,
        )


def _share(lse: Tensor, total: Tensor) -> Tensor:
    """One part's weight in the merged result, as `[Tq, H, 1]`."""
    return (lse - total).exp_().T.unsqueeze(2)


def _row_runs(spans: list[Span]) -> list[slice]:
    """The query rows that `spans` cover, with neighbours joined."""
    runs: list[slice] = []
    for span in spans:
        start = runs.pop().start if runs and runs[-1].stop == span.row else span.row
        runs.append(slice(start, span.row + span.queries))
    return runs


def ring_meta(*args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    return _Call(*args, **options).new_results()


def ring(*args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    call = _Call(*args, **options)
    output, lse = call.new_results()
    if call.earlier is None:
        return call.run(output.zero_(), lse.fill_(-torch.inf))
    return call.run(output.copy_(call.earlier[0]), lse.copy_(call.earlier[1]))


def ring_out_meta(*args: Any, output: Tensor, softmax_lse: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    _Call(*args, **options).check_results(("output", "softmax_lse"), output, softmax_lse)
    return output, softmax_lse


def ring_out(*args: Any, output: Tensor, softmax_lse: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    call = _Call(*args, **options)
    call.check_results(("output", "softmax_lse"), output, softmax_lse)
    expect_writable(output=output, softmax_lse=softmax_lse)
    return call.run(output, softmax_lse)
