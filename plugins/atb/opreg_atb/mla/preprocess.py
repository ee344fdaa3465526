"""From hidden states to latent attention's two query parts and its cache entries."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opreg_atb.arguments import option, write_back
from opreg_atb.mla.layout import INT8_NZ, ND, cache_layout, check_caches, pages
from opreg_atb.mla.projection import Projection
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    INDICES,
    expect,
    expect_device,
    expect_dtype,
    expect_single,
    expect_writable,
    required,
)
from opreg_core.maths import nz
from opreg_core.maths.matmul import widened_matmul
from opreg_core.maths.norms import rms_norm
from opreg_core.maths.nz import fits_nz
from opreg_core.maths.paged import Slots
from opreg_core.maths.quantise import quantize, to_int8_range_
from opreg_core.maths.rotary import rotated_halves

_LATENT, _ROPE, _NOPE, _QUERY_RANK = 512, 64, 128, 1536
# For this hidden size, with int8 weights, the vendor has a kernel with an epsilon of its own.
_FUSED_HIDDEN, _FUSED_EPS, _EPS = 7168, 1e-6, 1e-5


class _Results(NamedTuple):
    q_out0: Tensor
    kv_cache_out0: Tensor
    q_out1: Tensor
    kv_cache_out1: Tensor


@dataclass
class _Call:
    """The arguments of both overloads, bar the out tensors. Making one checks them."""

    input: Tensor
    gamma0: Tensor
    beta0: Tensor
    wdqkv: Tensor
    descale0: Tensor
    gamma1: Tensor
    beta1: Tensor
    wuq: Tensor
    descale1: Tensor
    gamma2: Tensor
    cos: Tensor
    sin: Tensor
    wuk: Tensor
    kv_cache: Tensor
    kv_cache_rope: Tensor
    slotmapping: Tensor
    _: KW_ONLY
    quant_scale0: Tensor | None = None
    quant_offset0: Tensor | None = None
    bias0: Tensor | None = None
    quant_scale1: Tensor | None = None
    quant_offset1: Tensor | None = None
    bias1: Tensor | None = None
    ctkv_scale: Tensor | None = None
    q_nope_scale: Tensor | None = None
    cache_mode: str | None = None
    quant_mode: str | None = None

    def __post_init__(self) -> None:
        self.layout = cache_layout(self.cache_mode)
        quant_mode = option("quant_mode", self.quant_mode, ("per_token_quant_symm", "per_tensor_quant_asymm"))
        per_tensor = quant_mode == "per_tensor_quant_asymm"
        self.down, self.up = (
            Projection(suffix, weight, per_tensor, getattr(self, weight), *self._with_suffix(suffix))
            for suffix, weight in (("0", "wdqkv"), ("1", "wuq"))
        )
        self._check()

    def _with_suffix(self, suffix: str) -> list[Any]:
        names = ("gamma", "beta", "descale", "quant_scale", "quant_offset", "bias")
        return [getattr(self, name + suffix) for name in names]

    def _int8_scales(self) -> tuple[Tensor, Tensor]:
        reason = "with cache_mode='int8_nzcache'"
        return required("ctkv_scale", self.ctkv_scale, reason), required(
            "q_nope_scale", self.q_nope_scale, reason
        )

    def _check(self) -> None:
        x, wuk = self.input, self.wuk
        expect("input", x, ("T", "hidden_size"), *FLOATS)
        tokens, hidden = x.shape
        plain = wuk.dim() == 3 and wuk.shape[2] == _LATENT
        if not (plain or (wuk.dim() == 4 and fits_nz(wuk, _LATENT))) or wuk.shape[-2] != _NOPE:
            raise ArgumentError(
                "wuk", "have shape [H, 128, 512] or, as NZ, [H, 32, 128, 16]", list(wuk.shape)
            )
        expect_dtype("wuk", wuk, x.dtype)
        heads = wuk.shape[0]
        self.down.check(x, hidden, _LATENT + _ROPE + _QUERY_RANK)
        self.up.check(x, _QUERY_RANK, heads * (_NOPE + _ROPE))
        expect("gamma2", self.gamma2, (_LATENT,), *FLOATS)
        expect("cos", self.cos, (tokens, _ROPE), *FLOATS)
        expect("sin", self.sin, (tokens, _ROPE), *FLOATS)
        expect("slotmapping", self.slotmapping, (tokens,), *INDICES)
        expect_dtype("kv_cache", self.kv_cache, torch.int8 if self.layout == INT8_NZ else x.dtype)
        expect_dtype("kv_cache_rope", self.kv_cache_rope, x.dtype)
        caches = ("kv_cache", self.kv_cache, _LATENT), ("kv_cache_rope", self.kv_cache_rope, _ROPE)
        check_caches(self.layout, *caches, oversized=True)
        names = ("gamma2", "cos", "sin", "wuk", "kv_cache", "kv_cache_rope", "slotmapping")
        expect_device(x.device, **{name: getattr(self, name) for name in names})
        if self.layout == INT8_NZ:
            ctkv_scale, q_nope_scale = self._int8_scales()
            expect_single("ctkv_scale", ctkv_scale, *FLOATS)
            expect("q_nope_scale", q_nope_scale, (heads,), *FLOATS)
            expect_device(x.device, ctkv_scale=ctkv_scale, q_nope_scale=q_nope_scale)

    def new_results(self, *, copy_caches: bool) -> _Results:
        rows = self.input.shape[0], self.wuk.shape[0]
        like = torch.clone if copy_caches else torch.empty_like
        q_out0 = self.input.new_empty((*rows, _LATENT), dtype=self.kv_cache.dtype)
        return _Results(
            q_out0, like(self.kv_cache), self.input.new_empty((*rows, _ROPE)), like(self.kv_cache_rope)
        )

    def check_results(self, results: _Results) -> _Results:
        rows = self.input.shape[0], self.wuk.shape[0]
        expect("q_out0", results.q_out0, (*rows, _LATENT), self.kv_cache.dtype)
        expect("kv_cache_out0", results.kv_cache_out0, self.kv_cache.shape, self.kv_cache.dtype)
        expect("q_out1", results.q_out1, (*rows, _ROPE), self.input.dtype)
        expect("kv_cache_out1", results.kv_cache_out1, self.kv_cache_rope.shape, self.input.dtype)
        expect_device(self.input.device, **results._asdict())
        return results

    def run(self, results: _Results) -> _Results:
        expect_writable(**results._asdict())
        latents = _Store(self.layout, results.kv_cache_out0, _LATENT, self.slotmapping)
        ropes = _Store(self.layout, results.kv_cache_out1, _ROPE, self.slotmapping)
        tokens, hidden = self.input.shape
        eps = _FUSED_EPS if hidden == _FUSED_HIDDEN and self.wdqkv.dtype == torch.int8 else _EPS

        latent, k_rope, compressed = self.down.apply(self.input, eps).split([_LATENT, _ROPE, _QUERY_RANK], 1)
        queries = self.up.apply(compressed, eps).view(tokens, len(self.wuk), _NOPE + _ROPE)
        q_nope, q_rope = queries.split([_NOPE, _ROPE], 2)
        wuk = self.wuk if self.wuk.dim() == 3 else nz.untile(self.wuk)
        q_latent = widened_matmul(q_nope.transpose(0, 1), wuk).transpose(0, 1)
        latent = rms_norm(latent, eps).mul_(self.gamma2)
        if self.layout == INT8_NZ:
            ctkv_scale, q_nope_scale = self._int8_scales()
            q_latent = to_int8_range_(q_latent.mul_(q_nope_scale.unsqueeze(1)))
            latent = quantize(latent, ctkv_scale.flatten())
        cos, sin = self.cos.unsqueeze(1), self.sin.unsqueeze(1)
        q_rope, k_rope = rotated_halves(q_rope, cos, sin), rotated_halves(k_rope.unsqueeze(1), cos, sin)

        results.q_out0.copy_(q_latent)
        results.q_out1.copy_(q_rope)
        latents.write(latent)
        ropes.write(k_rope)
        return results


class _Store:
    """A cache and its checked slots. An NZ cache with too many strips a block is read as more blocks."""

    def __init__(self, layout: str, cache: Tensor, width: int, slotmapping: Tensor) -> None:
        self._cache = self._blocks = cache
        if layout != ND:
            count, strips, block_size, strip = cache.shape
            needed = width // strip
            self._blocks = cache.reshape(count * strips // needed, needed, block_size, strip)
        self._pages = pages(layout, self._blocks)
        self._slots = Slots("slotmapping", slotmapping, self._pages)

    def write(self, tokens: Tensor) -> None:
        self._slots.store(tokens.to(self._cache.dtype), self._pages)
        write_back(self._cache, self._blocks)


def _split_results(options: dict[str, Any]) -> _Results:
    return _Results(*(options.pop(name) for name in _Results._fields))


def preprocess_meta(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    return tuple(_Call(*args, **options).new_results(copy_caches=False))


def preprocess(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    call = _Call(*args, **options)
    return tuple(call.run(call.new_results(copy_caches=True)))


def preprocess_out_meta(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    results = _split_results(options)
    return tuple(_Call(*args, **options).check_results(results))


def preprocess_out(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    results = _split_results(options)
    call = _Call(*args, **options)
    return tuple(call.run(call.check_results(results)))
