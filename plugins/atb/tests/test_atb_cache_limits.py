"""The declared Ascend limits of the cache, rotary, quantisation, routing and MLA ops."""

import pytest
import torch
from atb_cache_support import ints, strided

from opreg_atb.attention.ops import family as attention
from opreg_atb.plugin import opreg_families
from opreg_core.schema import parse
from opreg_core.services import refusals
from opreg_core.targets import resolve

OPS = {
    op.name.removeprefix("atb::"): op
    for family in opreg_families()
    if family is not attention
    for op in family.ops
}
A2 = "Ascend910B4"


def broken(name, changes=None, chip=A2):
    """The limits that an op's first sample breaks, once each change has been applied to its argument."""
    sample = next(iter(resolve(OPS[name].samples)()))
    arguments = parse(OPS[name].schema).by_name(sample.args, sample.kwargs)
    for argument in sample.formats:
        arguments[argument].untyped_storage().npu_format = 29
    for argument, change in (changes or {}).items():
        arguments[argument] = change(arguments[argument]) if callable(change) else change
    return [limit.text for limit in refusals(f"atb::{name}", chip, (), arguments)]


@pytest.mark.parametrize("name", OPS)
def test_the_first_sample_is_within_the_limits(name):
    assert broken(name) == []


def widened(tensor):
    return tensor.float()


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("_npu_quantize_per_tensor", {"x": lambda x: x[(None,) * 7]}, "at most 8 dimensions, but got 9"),
        ("_npu_quant_rms_norm", {"eps": 0.0}, "eps"),
        ("_npu_matmul_add_fp32", {"x": widened, "weight": widened}, "float16 or bfloat16"),
        ("_npu_group_topk", {"self": lambda x: x.repeat(1, 43)}, "1024"),
        ("_npu_rotary_embedding", {"cos_sin_cache": torch.Tensor.bfloat16}, "cos_sin_cache"),
        ("_npu_rotary_embedding", {"query": lambda x: x.view(6, 4, 32)}, "2-D or 4-D"),
        ("_npu_reshape_and_cache", {"value_cache": strided}, "contiguous"),
        ("_npu_reshape_and_cache_siso", {"slot_indices": torch.Tensor.long}, "int32"),
        ("npu_paged_cache_load", {"seq_starts": None}, "seq_starts"),
        ("npu_fused_add_topk_div", {"group_num": 4}, "group_num=8"),
        ("npu_multi_head_latent_attention", {"qk_scale": 2.0}, "qk_scale"),
        ("npu_multi_head_latent_attention.lse", {"calc_type": None}, "calc_type_ring"),
        ("npu_ring_mla", {"seqlen": ints([[4, 3], [6, 1]])}, "as many keys as queries"),
        ("npu_mla_preprocess", {"slotmapping": ints([0, -2, 1])}, "padding slot"),
        ("npu_mla_preprocess", {"descale0": widened}, "int64"),
    ],
)
def test_one_change_breaks_one_limit(name, changes, words):
    (text,) = broken(name, changes)
    assert words in text


def test_the_310p_has_no_nd_caches():
    halves = dict.fromkeys(("key", "value", "key_cache", "value_cache"), torch.Tensor.half)
    assert broken("_npu_reshape_and_cache", halves, "Ascend310P3") == ["the caches must be float16 and NZ"]
