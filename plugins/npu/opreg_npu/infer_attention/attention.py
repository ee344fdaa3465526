"""One checked call, and its way through the attention core."""

from __future__ import annotations

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_core.authoring.checks import FLOATS, expect
from opreg_core.maths.attention import Joined, Packed, Padded, Paged, PageTable, Source, attend
from opreg_core.maths.quantise import to_int8_range_
from opreg_npu.attention.layouts import as_bsnd
from opreg_npu.infer_attention.forms import Arguments, Form
from opreg_npu.infer_attention.quantisation import by_head, check_scales, decoded, int8_softmax, result_dtype
from opreg_npu.infer_attention.shapes import Sizes, check_keys
from opreg_npu.infer_attention.visibility import check_rule, fit, locate

_TABLE_NAMES = ("block_table", "actual_seq_lengths_kv")
_UNREAD = ("workspace", "padding_mask", "key_rope_antiquant_scale", "dequant_scale_key_rope")


def blank_results(call: Arguments, sizes: Sizes) -> tuple[Tensor, Tensor]:
    """The results of a call in which no query sees a key, unless the output has an offset."""
    out = call.query.new_zeros(sizes.out_shape(), dtype=result_dtype(call))
    if call.softmax_lse_flag:
        return out, out.new_full(sizes.lse_shape(), torch.inf, dtype=torch.float32)
    return out, out.new_empty(0, dtype=torch.float32)


class Attention:
    """Making one checks all that needs no values."""

    def __init__(self, form: Form, call: Arguments) -> None:
        self.call = call
        self.sizes = sizes = Sizes(form, call)
        self.scales = check_scales(form, call, sizes)
        check_keys(form, call, sizes)
        self.rule = check_rule(call, sizes)
        if call.learnable_sink is not None:
            expect("learnable_sink", call.learnable_sink, (sizes.heads,), *FLOATS)
        self.device = device = call.query.device
        for name, value in vars(call).items():
            if (
                value is not None
                and hasattr(value, "device")
                and value.device != device
                and name not in _UNREAD
            ):
                raise ArgumentError(name, f"be on device {device}", value.device)

    def run(self) -> tuple[Tensor, Tensor]:
        call, sizes = self.call, self.sizes
        out, lse_out = blank_results(call, sizes)
        target = out if sizes.out_layout == "TND" else as_bsnd(out, sizes.out_layout, sizes.heads)
        needs_lse = call.softmax_lse_flag or call.learnable_sink is not None
        is_final = self.scales is None and call.quant_scale2 is None and call.learnable_sink is None
        # The core wants one axis of rows, which only some layouts can be viewed with.
        in_place = is_final and (sizes.out_layout != "BNSD" or sizes.batch == 1 or sizes.rows == 1)
        shape = (sizes.batch * sizes.rows, sizes.heads, sizes.value_width)
        if in_place:
            result = out if sizes.out_layout == "TND" else target.view(shape)
        else:
            result = out.new_zeros(shape, dtype=out.dtype if is_final else torch.float32)
        lse = out.new_full(shape[:2], -torch.inf, dtype=torch.float32) if needs_lse else None
        if call.key.numel() and out.numel():
            self._attend(result, lse)

        if lse is not None:
            empty = lse.isneginf()
            if call.learnable_sink is not None:
                sink = call.learnable_sink.float()
                result.mul_((lse - sink).sigmoid_().masked_fill_(empty, 0)[..., None])
                lse = torch.logaddexp(lse, sink)
            if call.softmax_lse_flag:
                rows = as_bsnd(lse_out, "TND" if sizes.is_packed else "BNSD", sizes.heads)
                rows.copy_(lse.masked_fill_(empty, torch.inf).view(rows.shape))
        if not in_place:
            target.copy_(self._rescaled(result).view(target.shape))
        return out, lse_out

    def _attend(self, result: Tensor, lse: Tensor | None) -> None:
        call = self.call
        spans, lengths = locate(call, self.sizes)
        keys, values = self._sources(lengths)
        spans, causal, bias = fit(self.rule, spans, self.device)
        attend(
            self._query(),
            keys,
            values,
            spans,
            scale=call.scale,
            out=result,
            causal=causal,
            bias=bias,
            softmax=None if call.quant_scale1 is None else int8_softmax(call.quant_scale1),
            lse=lse,
        )

    def _query(self) -> Tensor:
        """`[rows, N, D]`, with its rope part after it and the keys' scale folded in."""
        call, sizes = self.call, self.sizes
        query = self._by_rows(call.query)
        rope = None if call.query_rope is None else self._by_rows(call.query_rope)
        if self.scales is not None:
            factor = by_head(self.scales.key, sizes.kv_heads, sizes.heads)
            if (own := call.dequant_scale_query) is not None:
                factor = factor * self._by_rows(own if "H" in sizes.layout else own[..., None])
                rope = None if rope is None else rope * factor
            query = query.float() * factor
        return query if rope is None else torch.cat((query, rope), -1)

    def _by_rows(self, tensor: Tensor) -> Tensor:
        layout = self.sizes.layout
        return tensor if layout == "TND" else as_bsnd(tensor, layout, self.sizes.heads).flatten(0, 1)

    def _sources(self, lengths: list[int]) -> tuple[Source, Source | int]:
        call, sizes, scales = self.call, self.sizes, self.scales
        key, table = self._tokens(call.key), None
        if sizes.is_paged:
            table = PageTable(call.block_table, lengths, key, _TABLE_NAMES)

        def source(tokens: Tensor) -> Source:
            if table is not None:
                return Paged(tokens, table, sizes.kv_heads)
            return Packed(tokens[0]) if sizes.is_packed else Padded(tokens)

        keys, values = source(key), source(self._tokens(call.value))
        are_alike = call.value is call.key
        if scales is not None:
            keys = decoded(keys, key.dtype, scales.key_offset, sizes.kv_heads)
            values = decoded(values, key.dtype, scales.value_offset, sizes.kv_heads)
            are_alike = are_alike and scales.key_offset is scales.value_offset
        if call.key_rope is not None:
            keys = Joined(keys, source(self._tokens(call.key_rope)))
        return keys, sizes.width if are_alike else values

    def _tokens(self, tensor: Tensor) -> Tensor:
        """A view `[sequences or blocks, rows, Nk, ...]` of a tensor like the keys."""
        sizes = self.sizes
        if not sizes.is_paged:
            return as_bsnd(tensor, sizes.layout, sizes.kv_heads)
        if (rank := tensor.dim()) == 5:
            return tensor.permute(0, 3, 1, 2, 4)
        if rank == 4:
            return tensor.transpose(1, 2)
        return tensor.view(sizes.groups, sizes.key_rows, sizes.kv_heads, -1)

    def _rescaled(self, result: Tensor) -> Tensor:
        call, heads = self.call, self.sizes.heads
        if self.scales is not None:
            result.mul_(by_head(self.scales.value, self.sizes.kv_heads, heads))
        if call.quant_scale2 is not None:
            result.mul_(by_head(call.quant_scale2, heads, heads))
            if call.quant_offset2 is not None:
                result.add_(by_head(call.quant_offset2, heads, heads))
            to_int8_range_(result)
        return result
