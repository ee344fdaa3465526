"""The hooks that opreg calls. This module imports no torch."""

from __future__ import annotations

from collections.abc import Sequence

from opreg_core import Check, Kernel, Op, hookimpl

_FLOAT_MATMULS = """
    basic_matmul basic_matmul_tla basic_matmul_preload_zN optimized_matmul optimized_matmul_tla padding_matmul
    matmul_full_loadA small_matmul single_core_splitk_matmul streamk_matmul splitk_matmul padding_splitk_matmul
    ascend950_basic_matmul ascend950_basic_matmul_gemv ascend950_streamk_matmul ascend950_multi_core_splitk_matmul
    ascend950_tail_multi_core_splitk_matmul ascend950_matmul_fixpipe_opti ascend950_matmul_full_loadA
"""
_INT8_MATMULS = """
    quant_matmul quant_optimized_matmul_tla quant_matmul_full_loadA_tla quant_multi_core_splitk_matmul_tla
"""
PLANNERS = {
    "atb::_npu_paged_attention": "decode:paged_attention",
    "atb::_npu_paged_attention_v2.out": "decode:paged_attention_v2",
    "atb::_npu_paged_attention_mla": "decode:paged_attention_mla",
    "npu::npu_fused_infer_attention_score": "decode:fused",
    "npu::npu_fused_infer_attention_score.out": "decode:fused",
    "npu::npu_fused_infer_attention_score_v2": "decode:fused_v2",
    "npu::npu_fused_infer_attention_score_v2.out": "decode:fused_v2",
    "atb::_npu_rotary_embedding": "tokens:rotary_embedding",
    "atb::_npu_reshape_and_cache": "tokens:reshape_and_cache",
    "atb::_npu_reshape_and_cache_siso": "tokens:reshape_and_cache_siso",
    "npu::npu_scatter_pa_kv_cache": "tokens:scatter_pa_kv_cache",
    "npu::npu_rms_norm": "tokens:rms_norm",
    "npu::npu_gemma_rms_norm": "tokens:gemma_rms_norm",
    "npu::npu_add_rms_norm": "tokens:add_rms_norm",
    "npu::npu_grouped_matmul": "matmul:grouped_matmul",
    **{f"catlass::{name}": "matmul:matmul" for name in _FLOAT_MATMULS.split()},
    **{f"catlass::{name}": "int8:quant_matmul" for name in _INT8_MATMULS.split()},
}


@hookimpl
def opreg_kernels(ops: Sequence[Op]) -> list[Kernel]:
    return [
        Kernel(
            name,
            f"opreg_cpu.{PLANNERS[name]}",
            provider="cpu",
            device="cpu",
            obstacle="opreg_cpu.library:obstacle",
            planned=True,
            eager_only=True,
        )
        for name in (op.name for op in ops)
        if name in PLANNERS
    ]


@hookimpl
def opreg_checks() -> list[Check]:
    return [Check("Native CPU kernels", "opreg_cpu.library:check")]
