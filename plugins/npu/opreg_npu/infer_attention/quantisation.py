"""The scales of a call. Those of keys and values commute with the products, so no cache is rescaled."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from opreg_ascend.dtypes import read_type, storage_dtype, type_name
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    described,
    expect,
    expect_absent,
    expect_choice,
    expect_dtype,
    expect_single,
    required,
)
from opreg_core.authoring.limits import FLOAT
from opreg_core.dtypes import dtype_name
from opreg_core.maths.attention import Softmax, Source, Span
from opreg_core.maths.quantise import to_int8_range_, unpack_int4
from opreg_npu.attention.layouts import layout_shape
from opreg_npu.infer_attention.forms import FUSED_V2, Arguments, Form
from opreg_npu.infer_attention.shapes import Sizes

_BYTES = (torch.int8, torch.float8_e4m3fn)
_PER_TOKEN_AND_HEAD = 3
_KEY_VALUE_SCALES = ("key_antiquant_scale", "value_antiquant_scale")
_OTHER_CACHE_TERMS = ("key_antiquant_offset", "value_antiquant_offset", "antiquant_scale", "antiquant_offset")
_INT8_SCALES = ("dequant_scale1", "quant_scale1", "dequant_scale2")
_QUERY_SCALES = ("dequant_scale_query", *_INT8_SCALES)
_ALL_TERMS = (*_KEY_VALUE_SCALES, *_OTHER_CACHE_TERMS, *_QUERY_SCALES)
_TYPED = (
    *("query", "key", "value", "query_rope", "key_rope"),
    *("dequant_scale_query", "dequant_scale_key", "dequant_scale_value", "dequant_scale_key_rope"),
)


@dataclass(slots=True)
class Scales:
    """Each has one element, or one for each channel of each kv head."""

    key: Tensor
    value: Tensor
    key_offset: Tensor | None = None
    value_offset: Tensor | None = None


def check_dtype_codes(bundle: object) -> None:
    """The `*_dtype` arguments of `_v2` may only repeat what their tensors say."""
    given = vars(bundle)
    for name in _TYPED:
        code, tensor = given.get(f"{name}_dtype"), given.get(name)
        if code is not None and tensor is not None and type_name(code) != dtype_name(tensor):
            raise ArgumentError(f"{name}_dtype", f"be None or {name}'s own dtype, {dtype_name(tensor)}", code)


def result_dtype(call: Arguments) -> torch.dtype:
    dtype: torch.dtype = call.query.dtype
    if call.quant_scale2 is not None:
        return storage_dtype(read_type("out_dtype", call.out_dtype, ("int8",), "int8"))
    if dtype in FLOATS:
        return dtype
    default = "float16" if call.query_rope is None else dtype_name(call.query_rope)
    return storage_dtype(read_type("out_dtype", call.out_dtype, FLOAT, default))


def check_scales(form: Form, call: Arguments, sizes: Sizes) -> Scales | None:
    """Check every dtype and scale, and return the scales of the keys and values."""
    if call.quant_scale2 is not None:
        _per_channel("quant_scale2", call.quant_scale2, sizes.heads * sizes.value_width)
        _per_channel("quant_offset2", call.quant_offset2, sizes.heads * sizes.value_width)
    elif call.quant_offset2 is not None:
        raise ArgumentError("quant_offset2", "be None without its scale", described(call.quant_offset2))
    dtype, key_dtype = call.query.dtype, call.key.dtype
    expect_dtype("value", call.value, key_dtype)
    if dtype in FLOATS:
        if call.query_quant_mode:
            raise ArgumentError("query_quant_mode", "be 0 for a float query", call.query_quant_mode)
        if key_dtype is dtype:
            _expect_none(call, _ALL_TERMS, "where nothing is quantised")
            return None
        expect_dtype("key", call.key, dtype, torch.int8, torch.int32)
        _expect_none(call, _QUERY_SCALES, "for a float query")
        key, key_offset = _cache_terms(call, "key", 0, sizes.kv_heads * sizes.width)
        value, value_offset = _cache_terms(call, "value", 1, sizes.kv_heads * sizes.value_width)
        return Scales(key, value, key_offset, value_offset)

    expect_dtype("query", call.query, *FLOATS, *(_BYTES if form is FUSED_V2 else (torch.int8,)))
    expect_dtype("key", call.key, dtype)
    _expect_none(call, _OTHER_CACHE_TERMS, "for an 8-bit query")
    if form is not FUSED_V2:
        _expect_none(call, (*_KEY_VALUE_SCALES, "query_rope"), "for an int8 query")
        _expect_scalars(call, _INT8_SCALES)
        return Scales(call.dequant_scale1, call.dequant_scale2)
    expect_choice("query_quant_mode", call.query_quant_mode, (_PER_TOKEN_AND_HEAD,))
    _expect_scalars(call, _KEY_VALUE_SCALES)
    shape = layout_shape(sizes.layout, sizes.batch, sizes.heads, sizes.rows, 1)
    scale = required("dequant_scale_query", call.dequant_scale_query, "for an 8-bit query")
    expect("dequant_scale_query", scale, shape if "H" in sizes.layout else shape[:-1], *FLOATS)
    return Scales(call.key_antiquant_scale, call.value_antiquant_scale)


def _expect_none(call: Arguments, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if (value := getattr(call, name)) is not None:
            expect_absent(reason, **{name: value})


def _expect_scalars(call: Arguments, names: tuple[str, ...]) -> None:
    for name in names:
        expect_single(name, required(name, getattr(call, name), "for an 8-bit query"), *FLOATS)


def _cache_terms(call: Arguments, side: str, place: int, channels: int) -> tuple[Tensor, Tensor | None]:
    """The scale and offset of the keys or the values: their own, or else their half of the stacked ones."""
    own = f"{side}_antiquant_scale"
    is_stacked = getattr(call, own) is None and call.antiquant_scale is not None
    if is_stacked:
        _expect_none(call, (f"{side}_antiquant_offset",), "without its scale")
    elif call.antiquant_scale is None:
        _expect_none(call, ("antiquant_offset",), "without its scale")
    terms = []
    for kind in ("scale", "offset"):
        name = f"antiquant_{kind}" if is_stacked else f"{side}_antiquant_{kind}"
        term = getattr(call, name)
        if is_stacked and term is not None:
            if term.dim() == 0 or term.shape[0] != 2:
                raise ArgumentError(name, "stack the key's and the value's, as [2, ...]", list(term.shape))
            term = term[place]
        _per_channel(name, term, channels)
        terms.append(term)
    return required(own, terms[0], "for an integer key and value"), terms[1]


def _per_channel(name: str, term: Tensor | None, channels: int) -> None:
    if term is not None:
        expect_dtype(name, term, *FLOATS)
        if term.numel() != 1 and term.numel() != channels:
            raise ArgumentError(name, f"have one element, or {channels}", f"shape {list(term.shape)}")


def by_head(term: Tensor, own_heads: int, heads: int) -> Tensor:
    """A checked scale or offset in float32, to broadcast over `[..., heads, D]`."""
    if term.numel() == 1:
        return term.float().reshape(1)
    return term.float().reshape(own_heads, -1).repeat_interleave(heads // own_heads, 0)


def decoded(source: Source, dtype: torch.dtype, offset: Tensor | None, kv_heads: int) -> Source:
    """A source with its 4-bit values unpacked and its offset added."""
    if dtype is not torch.int32 and offset is None:
        return source
    shift = None if offset is None else by_head(offset, kv_heads, kv_heads)

    def read(span: Span) -> Tensor:
        tokens = source(span)
        if dtype is torch.int32:
            tokens = unpack_int4(tokens.clone(memory_format=torch.contiguous_format).view(torch.int8))
        return tokens if shift is None else tokens + shift

    return read


def int8_softmax(scale: Tensor) -> Softmax:
    """The exponentials are rounded to int8, but their sum is not."""

    def softmax(scores: Tensor) -> Tensor:
        powers = scores.sub_(scores.amax(-1, keepdim=True)).exp_()
        return to_int8_range_(powers * scale.float().reshape(1)).div_(powers.sum(-1, keepdim=True))

    return softmax
