"""The limits of the attention, convolution, MX and fused ops, and what surrounds their vendor kernels."""

import pytest
import torch
from catlass_declared import OPS, chip_for
from torch.utils._pytree import tree_leaves

import opreg
from opreg_catlass.declaring import HABITS
from opreg_core.services import refusals
from opreg_core.targets import resolve

MX_ATTENTION = "ascend950_fp8_mx_flash_attention_infer"
PREFILL = "ascend950_flash_attention_chunk_prefill"
ROUTING = "ascend950_fp8_mx_grouped_matmul_finalize_routing"
SWIGLU = "ascend950_fp8_mx_grouped_matmul_slice_m_swiglu_mx_quant"


def first_sample(name, **changes):
    """The raw arguments. A change is a new value, or a function of the old one."""
    op = OPS[name]
    sample = next(iter(resolve(op.samples)()))
    call = dict(zip(op.arg_names, sample.args, strict=True))
    call |= {name: change(call[name]) if callable(change) else change for name, change in changes.items()}
    return tuple(call.values())


def broken(name, **changes):
    op = OPS[name]
    return [
        limit.text
        for limit in refusals(op.name, chip_for(op), first_sample(name, **changes), {})
        if not limit.silent
    ]


def widened(table):
    return torch.cat([table, table], 1)


@pytest.mark.parametrize(
    ("name", "changes", "text"),
    [
        ("mla", {"actual_seq_lengths": torch.tensor([5, 1])}, "at most 4 queries"),
        ("mla", {"block_table": widened}, "exactly as many columns"),
        ("mla", {"actual_seq_lengths_kv": torch.tensor([9, 0])}, "every sequence has keys"),
        ("mla", {"key_cache": lambda cache: cache[:0]}, "add up to at most"),
        ("flash_attention_infer", {"query": torch.Tensor.float, "sparse_mode": 0}, "float16 or bfloat16"),
        ("flash_attention_infer", {"atten_mask": torch.empty(0)}, "(1024, 1024)"),
        ("flash_attention_infer", {"atten_mask": torch.neg}, "ones above its diagonal"),
        ("flash_attention_infer", {"actual_seq_lengths": torch.Tensor.int}, "must be int64"),
        ("ascend950_flash_attention_infer", {"actual_seq_lengths": torch.tensor([2, 4])}, "are equal"),
        ("ascend950_flash_attention_infer", {"atten_mask": widened}, "exactly as many columns"),
        (MX_ATTENTION, {"p_scale": torch.tensor([449.0])}, "at most 448"),
        (MX_ATTENTION, {"key": lambda key: key.view(torch.int8).expand(2, -1, -1, -1)}, "of page 0"),
        (PREFILL, {"num_blocks": 2048}, "num_blocks is P"),
        (PREFILL, {"atten_mask": torch.empty(0), "sparse_mode": 0}, "(2048, 2048)"),
        ("basic_conv2d", {"filter": torch.ones(2, 3, 3, 8, 16), "stride": [2, 2]}, "at most 1024"),
        ("basic_conv2d", {"padding": [0, 0, 0, 256]}, "below 256"),
        ("ascend950_basic_conv2d_tla", {"fmap": torch.Tensor.bfloat16}, "not bfloat16"),
        ("conv_bias", {"fmap_related": [1, 3, 1, 4, 4096, 16]}, "below 524288"),
        ("ascend950_mx_grouped_matmul_slice_m", {"transA": True}, "transA"),
        (ROUTING, {"trans_a": True}, "trans_a"),
        ("ascend950_svd_quant_matmul", {"qmax": 13.0}, "from 6 to 12"),
        ("broadcast_matmul_perblock_quant", {"a": lambda a: a[:, :64]}, "128 or 256"),
        ("broadcast_matmul_perblock_quant", {"a": torch.zeros_like}, "all zeros"),
        ("ascend950_matmul_full_dequant", {"x2QuantMode": "default"}, "x2QuantMode is"),
        ("ascend950_matmul_full_dequant", {"x1QuantMode": "per_tensor"}, "without a bias"),
        ("ascend950_matmul_evg", {"extra": torch.Tensor.half}, "the dtype outDType"),
        ("ascend950_matmul_evg", {"mode": "leaky_relu", "negative_slope": 1e-7}, "six decimals"),
    ],
)
def test_a_call_breaks_just_its_limit(name, changes, text):
    (only,) = broken(name, **changes)
    assert text in only


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mla", {"actual_seq_lengths": ints(1, 1), "block_table": torch.Tensor.long}),
        ("flash_attention_infer", {"actual_seq_lengths": ints(1, 2), "actual_seq_lengths_kv": ints(130, 2)}),
        ("ascend950_flash_attention_infer", {"actual_seq_lengths": ints(2, 2)}),
        (MX_ATTENTION, {"actual_seq_lengths": ints(2)}),
        (PREFILL, {"query": lambda query: query.repeat(1, 1, 2), "key": lambda key: key.repeat(1, 1, 1, 2)}),
        ("basic_conv2d", {"filter": lambda weight: weight[:, :, :, :20]}),
        ("conv_bias", {"bias": lambda bias: bias[:20], "filter_related": [2, 3, 1, 20]}),
        ("ascend950_mx_grouped_matmul_slice_m", {"groupList": ints(1, 2, 3)}),
        ("ascend950_a8w4_grouped_mx_matmul", {"groupList": ints(1, 2)}),
        (SWIGLU, {"group_list": torch.tensor([1, 0, 2])}),
    ],
)
def test_the_vendor_gets_what_it_reads_and_its_junk_is_cleared(name, changes):
    op, arguments = OPS[name], first_sample(name, **changes)
    portable = opreg.get_op(op.name)

    def vendor(*given):
        assert all(limit.silent for limit in refusals(op.name, chip_for(op), given, {}))
        results = portable(*given)
        for result in tree_leaves(results):
            bits = result.view({1: torch.int8, 2: torch.int16, 4: torch.int32}[result.element_size()])
            unwritten = (bits == 0).all(1, keepdim=True) if bits.dim() == 2 else bits == 0
            assert unwritten.any()
            bits.masked_fill_(unwritten, -1)
        return results

    got, want = resolve(HABITS[op.name].on_npu)(vendor, *arguments), portable(*arguments)
    for ours, reference in zip(tree_leaves(got), tree_leaves(want), strict=True):
        assert torch.equal(ours.view(torch.uint8), reference.view(torch.uint8))


@pytest.mark.parametrize(
    ("name", "argument", "change"),
    [
        ("mla", "block_table", lambda table: table + 9),
        ("flash_attention_infer", "actual_seq_lengths_kv", torch.tensor([131, 1])),
        ("ascend950_flash_attention_infer", "atten_mask", lambda mask: mask[:, 1:]),
        (MX_ATTENTION, "p_scale", torch.zeros(1)),
        (PREFILL, "actual_seq_lengths", torch.tensor([0, 3, 6])),
        ("ascend950_mx_grouped_matmul_slice_m", "groupList", torch.tensor([3, 3, 8])),
        (SWIGLU, "group_list", torch.tensor([3, -1, 1])),
        ("sparse_matmul_tla", "idx", lambda idx: idx | 3),
        (ROUTING, "row_index", lambda index: index + 6),
    ],
)
def test_bad_values_never_reach_the_vendor(name, argument, change):
    with pytest.raises(RuntimeError, match=f"{argument} must"):
        resolve(HABITS[OPS[name].name].on_npu)(pytest.fail, *first_sample(name, **{argument: change}))


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if HABITS[op.name].on_npu])
def test_no_sample_needs_the_guard(name):
    """`opreg verify` calls the raw op, so the guard must have nothing to convert or to clear."""
    op = OPS[name]
    portable = opreg.get_op(op.name)
    for sample in resolve(op.samples)():
        if refusals(op.name, chip_for(op), sample.args, {}):
            continue

        def vendor(*given, sample=sample):
            for ours, raw in zip(given, sample.args, strict=True):
                if isinstance(raw, torch.Tensor):
                    assert ours.dtype == raw.dtype and ours.shape == raw.shape, sample.name
            results = portable(*given)
            for result in tree_leaves(results):
                result.view(torch.uint8).fill_(1)
            return results

        for result in tree_leaves(resolve(HABITS[op.name].on_npu)(vendor, *sample.args)):
            assert result.view(torch.uint8).all(), sample.name
