"""Declares the latent attention ops."""

from __future__ import annotations

from opreg_atb.declaring import atb_family
from opreg_atb.mla import docs, limits
from opreg_core.authoring.limits import contiguous

family = atb_family("mla", vendor_module="torch_npu.atb")

_DECODE = (
    "Tensor q_nope, Tensor q_rope, Tensor ctkv, Tensor k_rope, Tensor block_tables, SymInt[] context_lens, "
    "int q_headnum, float qk_scale, int kv_headnum"
)
_DECODE_OPTIONS = (
    "*, Tensor? mask=None, SymInt[]? qseqlen=None, Tensor? qk_descale=None, Tensor? pv_descale=None, "
    "str? mask_type=None, str? calc_type=None, str? cache_mode=None"
)
_DECODE_LSE = f"{_DECODE}, bool return_lse, {_DECODE_OPTIONS}"

family.op(
    f"npu_multi_head_latent_attention({_DECODE}, {_DECODE_OPTIONS}) -> Tensor",
    ".decode:decode",
    doc=docs.DECODE,
    limits=limits.DECODE,
)
family.op(
    f"npu_multi_head_latent_attention.out({_DECODE}, {_DECODE_OPTIONS}, Tensor(a!) output) -> Tensor(a!)",
    ".decode:decode_out",
    doc=docs.DECODE,
    limits=[*limits.DECODE, contiguous("output", inferred=True)],
)
family.op(
    f"npu_multi_head_latent_attention.lse({_DECODE_LSE}, Tensor? workspace=None) -> (Tensor, Tensor)",
    ".decode:decode_lse",
    doc=docs.DECODE,
    limits=[*limits.DECODE, limits.LSE, limits.INT8_LSE],
)
family.op(
    f"npu_multi_head_latent_attention.lse_out({_DECODE_LSE}, Tensor? workspace=None, "
    "Tensor(a!) output, Tensor(b!) lse) -> (Tensor(a!), Tensor(b!))",
    ".decode:decode_lse_out",
    doc=docs.DECODE,
    limits=[*limits.DECODE, limits.LSE, limits.INT8_LSE, contiguous("output lse", inferred=True)],
)
family.op(
    f"_npu_multi_head_latent_attention_get_workspace.lse({_DECODE_LSE}) -> Tensor",
    ".decode:workspace",
    doc=docs.WORKSPACE,
    limits=limits.DECODE,
)

_RING = (
    "Tensor q_nope, Tensor q_rope, Tensor k_nope, Tensor k_rope, Tensor value, Tensor mask, Tensor seqlen, "
    "int head_num, int kv_head_num, *, Tensor? pre_out=None, Tensor? prev_lse=None, float qk_scale=1., "
    "str? kernel_type=None, str? mask_type=None, str? input_layout=None, str? calc_type=None"
)

family.op(
    f"npu_ring_mla({_RING}) -> (Tensor, Tensor)",
    ".ring:ring",
    doc=docs.RING,
    limits=limits.RING,
    host_args=("seqlen",),
)
family.op(
    f"npu_ring_mla.out({_RING}, Tensor(a!) output, Tensor(b!) softmax_lse) -> (Tensor(a!), Tensor(b!))",
    ".ring:ring_out",
    doc=docs.RING,
    limits=[*limits.RING, contiguous("output softmax_lse", inferred=True)],
    host_args=("seqlen",),
)

_PREPROCESS = (
    "Tensor input, Tensor gamma0, Tensor beta0, Tensor wdqkv, Tensor descale0, Tensor gamma1, Tensor beta1, "
    "Tensor wuq, Tensor descale1, Tensor gamma2, Tensor cos, Tensor sin, Tensor wuk, Tensor kv_cache, "
    "Tensor kv_cache_rope, Tensor slotmapping, *, Tensor? quant_scale0=None, Tensor? quant_offset0=None, "
    "Tensor? bias0=None, Tensor? quant_scale1=None, Tensor? quant_offset1=None, Tensor? bias1=None, "
    "Tensor? ctkv_scale=None, Tensor? q_nope_scale=None, str? cache_mode=None, str? quant_mode=None"
)

family.op(
    f"npu_mla_preprocess({_PREPROCESS}) -> (Tensor, Tensor, Tensor, Tensor)",
    ".preprocess:preprocess",
    doc=docs.PREPROCESS,
    limits=limits.PREPROCESS,
)
family.op(
    f"npu_mla_preprocess.out({_PREPROCESS}, Tensor(a!) q_out0, Tensor(b!) kv_cache_out0, Tensor(c!) q_out1, "
    "Tensor(d!) kv_cache_out1) -> (Tensor(a!), Tensor(b!), Tensor(c!), Tensor(d!))",
    ".preprocess:preprocess_out",
    doc=docs.PREPROCESS,
    limits=[*limits.PREPROCESS, contiguous("q_out0 kv_cache_out0 q_out1 kv_cache_out1", inferred=True)],
)
