"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family
from opreg_npu.infer_attention import docs, limits, schemas

family = Family("npu", "opreg_npu.infer_attention", vendor_module="torch_npu", limits=[NO_BFLOAT16])


def _fused(suffix: str, arguments: str, of_outputs: str, doc: str, lengths: str, refuses: str) -> None:
    """One form of fused attention, with the three ops that graph capture needs."""
    name, kernel, rules = f"npu_fused_infer_attention_score{suffix}", f"fused{suffix}", limits.fused(lengths)
    family.op(
        f"{name}({arguments}) -> (Tensor, Tensor)",
        kernel,
        doc=doc,
        limits=rules,
        refuses=refuses,
        bundled=True,
    )
    family.op(
        f"{name}.out({arguments}, Tensor? workspace=None, Tensor[] out) -> (Tensor, Tensor)",
        f"{kernel}_out",
        doc=docs.OUT,
        limits=rules,
        refuses=refuses,
        bundled=True,
        writes=("out",),
        returns=("out[0]", "out[1]"),
    )
    family.op(
        f"_{name}_get_max_workspace({arguments}) -> Tensor",
        f"{kernel}_workspace",
        doc=docs.WORKSPACE,
        samples=kernel,
        limits=rules,
        refuses=refuses,
        bundled=True,
    )
    family.op(
        f"_{name}_infer_output({of_outputs}) -> (Tensor, Tensor)",
        f"{kernel}_infer_output",
        doc=docs.INFER_OUTPUT,
        bundled=True,
    )


_fused(
    "",
    schemas.FUSED,
    schemas.INFER_OUTPUT,
    docs.FUSED,
    "actual_seq_lengths",
    "query_padding_size key_shared_prefix value_shared_prefix actual_shared_prefix_len "
    "antiquant_mode key_antiquant_mode value_antiquant_mode",
)
_fused(
    "_v2",
    schemas.FUSED_V2,
    schemas.INFER_OUTPUT_V2,
    docs.FUSED_V2,
    "actual_seq_qlen",
    "quant_scale_p key_quant_mode value_quant_mode key_shared_prefix_dtype value_shared_prefix_dtype",
)
family.op(
    f"npu_prompt_flash_attention({schemas.PROMPT}) -> Tensor",
    "prompt",
    doc=docs.PROMPT,
    limits=limits.PROMPT,
    bundled=True,
)
family.op(
    f"npu_incre_flash_attention({schemas.INCREMENTAL}) -> Tensor",
    "incremental",
    doc=docs.INCREMENTAL,
    limits=limits.INCREMENTAL,
    bundled=True,
)
family.op(
    "npu_attention_update(Tensor[] lse, Tensor[] local_out, int update_type) -> (Tensor, Tensor)",
    ".update:update",
    doc=docs.UPDATE,
    limits=limits.UPDATE,
)
