"""One spelling for the arguments of all the forms, and their checks. Nothing here reads a tensor's values."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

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
    expect_dtype,
    expect_rank,
    expect_single,
    required,
)
from opreg_npu.attention.layouts import bnsd_sizes, layout_shape
from opreg_npu.attention.masks import TRIANGLE_MODES, expect_triangle

_LAYOUTS = ("BSH", "SBH", "BSND", "BNSD", "TND")
_REPEATS = 8
_RENAMED = {"pre_tockens": "pre_tokens", "next_tockens": "next_tokens", "scale_value": "scale"}
_ON_DEVICE = ("key", "value", "pse", "atten_mask", "query_rope", "key_rope", "sink", "dropout_mask")
_OPTIONAL = (*_ON_DEVICE[2:], "actual_seq_qlen", "actual_seq_kvlen", "seed", "offset")


class Attention(SimpleNamespace):
    """A call of any form, with `_v2`'s names. Making one checks query, key and value, and finds the sizes.

    A packed tensor counts as one sequence here: `batch` is 1, and `queries` and `keys` are its rows.
    """

    def __init__(self, call: Any) -> None:
        given = {_RENAMED.get(name, name): value for name, value in vars(call).items()}
        super().__init__(**{**dict.fromkeys(_OPTIONAL), "pse_type": 1, **given})
        self.layout: str = self.input_layout.upper()
        expect_choice("input_layout", self.layout, _LAYOUTS)
        if self.head_num <= 0:
            raise ArgumentError("head_num", "be greater than 0", self.head_num)
        expect_dtype("query", self.query, *FLOATS)
        self.batch, _, self.queries, self.width = bnsd_sizes("query", self.query, self.layout, self.head_num)
        if self.width == 0:
            raise ArgumentError("query", "have a head size above 0", f"shape {list(self.query.shape)}")
        self.kv_heads = self._kv_heads()
        self.keys = bnsd_sizes("key", self.key, self.layout, self.kv_heads)[2]
        self.value_width = bnsd_sizes("value", self.value, self.layout, self.kv_heads)[3]
        expect("key", self.key, self.key_shape(self.width), self.query.dtype)
        expect("value", self.value, self.key_shape(self.value_width), self.query.dtype)

    def _kv_heads(self) -> int:
        expect_rank("key", self.key, len(self.layout))
        shape = self.key.shape
        heads: int = shape[-1] // self.width if "H" in self.layout else shape[self.layout.index("N")]
        if heads == 0 or self.head_num % heads or ("H" in self.layout and shape[-1] % self.width):
            expected = f"hold heads of size {self.width}, in a number that divides head_num ({self.head_num})"
            raise ArgumentError("key", expected, f"shape {list(shape)}")
        return heads

    @property
    def packed(self) -> bool:
        return self.layout == "TND"

    def query_shape(self, width: int) -> list[int]:
        return layout_shape(self.layout, self.batch, self.head_num, self.queries, width)

    def key_shape(self, width: int) -> list[int]:
        return layout_shape(self.layout, self.batch, self.kv_heads, self.keys, width)

    def statistics_shape(self) -> list[int]:
        return layout_shape(
            "TND" if self.packed else "BNSD", self.batch, self.head_num, self.queries, _REPEATS
        )


def checked(call: Any) -> Attention:
    call = Attention(call)
    expect_device(call.query.device, **{name: getattr(call, name) for name in _ON_DEVICE})
    if not 0 < call.keep_prob <= 1:
        raise ArgumentError("keep_prob", "be in the range (0, 1]", call.keep_prob)
    modes = (0, 1, 2, 3, 4, 6, 7, 8) if call.packed else range(7)
    expect_choice("sparse_mode", call.sparse_mode, modes)
    expect_choice("softmax_layout", call.softmax_layout, ("", "TND"))
    if call.packed:
        _check_lengths(call)
    elif call.softmax_layout:
        raise ArgumentError("softmax_layout", f"be '' in layout {call.layout}", repr(call.softmax_layout))
    if call.atten_mask is not None:
        _check_mask(call, call.atten_mask)
    expect_choice("pse_type", call.pse_type, range(4))
    if call.pse is not None:
        _check_pse(call, call.pse)
    if call.query_rope is not None or call.key_rope is not None:
        _check_rope(call)
    if call.sink is not None:
        expect("sink", call.sink, [call.head_num], torch.float32)
    if call.dropout_mask is not None:
        expect_dtype("dropout_mask", call.dropout_mask, torch.uint8)
    attention: Attention = call
    return attention


def checked_for_gradients(given: Any) -> Attention:
    call = checked(given)
    output = call.query_shape(call.value_width), FLOATS
    statistics = call.statistics_shape(), (torch.float32,)
    wanted = {"dy": output, "attention_in": output, "softmax_max": statistics, "softmax_sum": statistics}
    for name, (shape, dtypes) in wanted.items():
        tensor = required(name, getattr(call, name), "for the gradients, which do not recompute it")
        expect(name, tensor, shape, *dtypes)
        expect_device(call.query.device, **{name: tensor})
    if call.keep_prob < 1:
        for name in ("seed", "offset"):
            if isinstance(value := required(name, getattr(call, name), "with keep_prob below 1"), Tensor):
                expect_single(name, value, *INDICES)
        if call.softmax_in is not None and call.softmax_in.dtype is torch.uint8:
            expect_device(call.query.device, softmax_in=call.softmax_in)
            call.dropout_mask = call.softmax_in
    return call


def _check_lengths(call: Attention) -> None:
    counts = []
    for name in ("actual_seq_qlen", "actual_seq_kvlen"):
        ends = required(name, getattr(call, name), "in layout TND")
        if isinstance(ends, Tensor):
            expect(name, ends, ["B"], *INDICES)
        counts.append(ends.shape[0] if isinstance(ends, Tensor) else len(ends))
        if counts[-1] == 0:
            raise ArgumentError(name, "be given in layout TND", "no entries")
    if counts[0] != counts[1]:
        raise ArgumentError("actual_seq_kvlen", f"have {counts[0]} entries, like actual_seq_qlen", counts[1])


def _check_mask(call: Attention, mask: Tensor) -> None:
    expect_dtype("atten_mask", mask, torch.bool, torch.uint8, torch.int8)
    if call.sparse_mode > 4:
        expected = "be 0 to 4 with atten_mask, since the portable kernel does not implement the others"
        raise ArgumentError("sparse_mode", expected, call.sparse_mode)
    if call.sparse_mode in TRIANGLE_MODES:
        expect_triangle(mask, call.sparse_mode)
    elif call.packed:
        expect_rank("atten_mask", mask, 2)
    else:
        leading = ((), (1, 1), (call.batch, 1), (call.batch, call.head_num))
        _expect_one_shape("atten_mask", mask, [[*sizes, call.queries, call.keys] for sizes in leading])


def _check_pse(call: Attention, pse: Tensor) -> None:
    if call.pse_type > 1:
        expected = "be 0 or 1, since the portable kernel does not implement slopes"
        raise ArgumentError("pse_type", expected, call.pse_type)
    if call.packed:
        expect_absent("in layout TND, where the portable kernel does not implement it", pse=pse)
    expect_dtype("pse", pse, call.query.dtype)
    sizes = ((call.batch, call.queries), (1, call.queries), (call.batch, 1))
    _expect_one_shape("pse", pse, [[batch, call.head_num, rows, call.keys] for batch, rows in sizes])


def _check_rope(call: Attention) -> None:
    query_rope = required("query_rope", call.query_rope, "with key_rope")
    key_rope = required("key_rope", call.key_rope, "with query_rope")
    width = bnsd_sizes("query_rope", query_rope, call.layout, call.head_num)[3]
    expect("query_rope", query_rope, call.query_shape(width), call.query.dtype)
    expect("key_rope", key_rope, call.key_shape(width), call.query.dtype)


def _expect_one_shape(name: str, tensor: Tensor, shapes: list[list[int]]) -> None:
    if list(tensor.shape) not in shapes:
        listed = " or ".join(dict.fromkeys(map(str, shapes)))
        raise ArgumentError(name, f"have shape {listed}", list(tensor.shape))
