"""Declares the flash and paged attention ops."""

from __future__ import annotations

from opreg_atb.attention import docs, limits
from opreg_atb.declaring import atb_family

family = atb_family("attention")

family.op(
    "_npu_flash_attention(Tensor query, Tensor key, Tensor value, Tensor mask, Tensor seq_len, "
    "float scale_value, int num_heads, int num_kv_heads, Tensor(a!) out) -> ()",
    ".packed:flash_attention",
    doc=docs.FLASH_ATTENTION,
    limits=limits.FLASH_ATTENTION,
    host_args=("seq_len",),
)
family.op(
    "_npu_flash_attention_unpad(Tensor query, Tensor key, Tensor value, Tensor seq_len, float scale_value, "
    "int num_heads, int num_kv_heads, Tensor(a!) out) -> ()",
    ".packed:unpad",
    doc=docs.UNPAD,
    limits=limits.UNPAD,
    host_args=("seq_len",),
)
family.op(
    "_npu_flash_attention_unpad_v2(Tensor query, Tensor key, Tensor value, Tensor seq_len, "
    "float scale_value, int num_heads, int num_kv_heads, *, int? kernel_type=0, Tensor(a!) out) -> ()",
    ".packed:unpad_v2",
    doc=docs.UNPAD_V2,
    limits=limits.UNPAD_V2,
    host_args=("seq_len",),
)
family.op(
    "_npu_flash_attention_v2.out(Tensor query, Tensor key, Tensor value, SymInt[] seq_len, *, "
    "Tensor? mask=None, Tensor? slopes=None, int kernel_type=0, int mask_type=2, float scale_value=1., "
    "int num_heads=0, int num_kv_heads=0, Tensor(a!) out) -> Tensor(a!)",
    ".packed:flash_attention_v2",
    doc=docs.FLASH_ATTENTION_V2,
    limits=limits.FLASH_ATTENTION_V2,
    vendor_module="torch_npu.atb",
)
family.op(
    "_npu_flash_attention_v3(Tensor query, Tensor key, Tensor value, Tensor mask, Tensor seq_len, "
    "float scale_value, int num_heads, int num_kv_heads, *, int? mask_type=3, Tensor(a!) out) -> ()",
    ".packed:flash_attention_v3",
    doc=docs.FLASH_ATTENTION_V3,
    limits=limits.FLASH_ATTENTION_V3,
    host_args=("seq_len",),
)
family.op(
    "_npu_paged_attention(Tensor query, Tensor key_cache, Tensor value_cache, int num_kv_heads, "
    "int num_heads, float scale_value, Tensor block_table, Tensor context_lens, Tensor(a!) out, *, "
    "Tensor? workspace=None) -> ()",
    ".decode:paged_attention",
    doc=docs.PAGED_ATTENTION,
    limits=limits.PAGED_ATTENTION,
    host_args=("context_lens",),
)
family.op(
    "_npu_paged_attention_get_workspace(Tensor query, Tensor key_cache, Tensor value_cache, "
    "int num_kv_heads, int num_heads, float scale_value, Tensor block_table, Tensor context_lens, "
    "Tensor(a!) out) -> Tensor",
    ".decode:workspace",
    doc=docs.WORKSPACE,
    limits=limits.PAGED_ATTENTION,
    host_args=("context_lens",),
)
family.op(
    "_npu_paged_attention_v2.out(Tensor query, Tensor key_cache, Tensor block_table, "
    "SymInt[] context_lens, *, Tensor? value_cache=None, Tensor? mask=None, int num_kv_heads=0, "
    "int num_heads=0, float scale_value=1., int mask_type=0, Tensor? workspace=None, "
    "Tensor(a!) out) -> Tensor(a!)",
    ".decode:paged_attention_v2",
    doc=docs.PAGED_ATTENTION_V2,
    limits=limits.PAGED_ATTENTION_V2,
    vendor_module="torch_npu.atb",
)
family.op(
    "_npu_paged_attention_v2_get_workspace(Tensor query, Tensor key_cache, Tensor block_table, "
    "SymInt[] context_lens, *, Tensor? value_cache=None, Tensor? mask=None, int num_kv_heads=0, "
    "int num_heads=0, float scale_value=1., int mask_type=0, Tensor(a!) out) -> Tensor",
    ".decode:workspace_v2",
    doc=docs.WORKSPACE_V2,
    limits=limits.PAGED_ATTENTION_V2,
    vendor_module="torch_npu.atb",
)
family.op(
    "_npu_paged_attention_mla(Tensor query, Tensor key_cache, int num_kv_heads, int num_heads, "
    "float scale_value, Tensor block_table, Tensor context_lens, int mla_vheadsize, Tensor(a!) out) -> ()",
    ".decode:paged_attention_mla",
    doc=docs.PAGED_ATTENTION_MLA,
    limits=limits.PAGED_ATTENTION_MLA,
    host_args=("context_lens",),
)
family.op(
    "_npu_paged_attention_quant(Tensor query, Tensor key_cache, Tensor value_cache, int num_kv_heads, "
    "int num_heads, float scale_value, Tensor block_table, Tensor context_lens, int quant_type, "
    "int outdata_type, Tensor k_descale, Tensor v_descale, Tensor(a!) out) -> ()",
    ".decode:paged_attention_quant",
    doc=docs.PAGED_ATTENTION_QUANT,
    limits=limits.PAGED_ATTENTION_QUANT,
    host_args=("context_lens",),
)
family.op(
    "_npu_paged_attention_splitfuse(Tensor query, Tensor key_cache, Tensor value_cache, "
    "Tensor block_table, Tensor context_lens, Tensor mask, Tensor seq_len, int num_kv_heads, "
    "int num_heads, float scale_value, Tensor(a!) out) -> ()",
    ".chunked:splitfuse",
    doc=docs.SPLITFUSE,
    limits=limits.SPLITFUSE,
    host_args=("seq_len", "context_lens"),
)
family.op(
    "_npu_paged_attention_splitfuse_v2(Tensor query, Tensor key_cache, Tensor value_cache, "
    "Tensor block_table, Tensor context_lens, Tensor mask, Tensor seq_len, int num_kv_heads, "
    "int num_heads, float scale_value, *, int? mask_type=5, Tensor(a!) out) -> ()",
    ".chunked:splitfuse_v2",
    doc=docs.SPLITFUSE_V2,
    limits=limits.SPLITFUSE_V2,
    host_args=("seq_len", "context_lens"),
)
family.op(
    "_npu_flash_attention_qlens(Tensor query, Tensor key_cache, Tensor value_cache, Tensor block_table, "
    "Tensor mask, Tensor seq_len, Tensor context_lens, int num_kv_heads, int num_heads, float scale_value, "
    "Tensor(a!) out) -> ()",
    ".chunked:qlens",
    doc=docs.QLENS,
    limits=limits.QLENS,
    host_args=("seq_len", "context_lens"),
)
family.op(
    "_npu_flash_attention_prefix_v2.out(Tensor query, Tensor key_cache, Tensor value_cache, "
    "Tensor block_table, Tensor mask, SymInt[] seq_len, SymInt[] context_lens, *, Tensor? slopes=None, "
    "int kernel_type=1, int mask_type=3, int num_kv_heads=0, int num_heads=0, float scale_value=1., "
    "Tensor(a!) out) -> Tensor(a!)",
    ".chunked:prefix_v2",
    doc=docs.PREFIX_V2,
    limits=limits.PREFIX_V2,
    vendor_module="torch_npu.atb",
)
family.op(
    "npu_self_attention_prefix_encoder(Tensor query, Tensor key, Tensor value, Tensor block_tables, "
    "SymInt[] seqlen, SymInt[] kv_seqlen, int q_headnum, float qk_scale, int kv_headnum, *, "
    "Tensor? mask=None, Tensor? slopes=None, str? mask_type=None) -> Tensor",
    ".chunked:prefix_encoder",
    doc=docs.PREFIX_ENCODER,
    limits=limits.PREFIX_ENCODER,
    vendor_module="torch_npu.atb",
)
family.op(
    "npu_self_attention_prefix_encoder.out(Tensor query, Tensor key, Tensor value, Tensor block_tables, "
    "SymInt[] seqlen, SymInt[] kv_seqlen, int q_headnum, float qk_scale, int kv_headnum, *, "
    "Tensor? mask=None, Tensor? slopes=None, str? mask_type=None, Tensor(a!) output) -> Tensor(a!)",
    ".chunked:prefix_encoder_out",
    doc=docs.PREFIX_ENCODER_OUT,
    limits=limits.PREFIX_ENCODER_OUT,
    vendor_module="torch_npu.atb",
)
