"""Bad calls of the ATB attention ops, and calls that only Ascend would refuse."""

import pytest
import torch
from atb_attention_calls import ATTENDING, DECLARED, overload, samples, written

from opreg_core import ArgumentError
from opreg_core.services import refusals

A2, INFERENCE, NEWEST = "Ascend910B4", "Ascend310P3", "Ascend950PR_9599"
FLASH, DECODE, ENCODER = (
    "_npu_flash_attention",
    "_npu_paged_attention",
    "npu_self_attention_prefix_encoder.out",
)


def lengths(*values):
    return torch.tensor(values, dtype=torch.int32)


def changed(name, sample, changes):
    """A sample with some arguments replaced by a value, or by a function of the old one."""
    call = samples(name)[sample]
    return call | {key: change(call[key]) if callable(change) else change for key, change in changes.items()}


def assert_refused(name, call, pattern):
    out = written(call)
    before = None if out is None else out.clone()
    with pytest.raises(ArgumentError, match=pattern) as raised:
        overload(name)(**call)
    assert name.partition(".")[0] in str(raised.value)
    assert out is None or torch.equal(out, before)


def last_id(value):
    return lambda table: table.index_put((torch.tensor(-1), torch.tensor(0)), lengths(value)[0])


BAD_CALLS = [
    (DECODE, 0, {"num_heads": 0}, "num_heads must be positive"),
    (DECODE, 0, {"num_heads": 8}, r"query must have shape \[T, 8, D\] to match num_heads"),
    (DECODE, 0, {"num_kv_heads": 3}, r"num_kv_heads must be 0 or divide num_heads \(4\)"),
    (DECODE, 0, {"num_kv_heads": -2}, "num_kv_heads must"),
    (DECODE, 0, {"num_kv_heads": 0}, r"key_cache must have shape \[N, bs, 4, 32\]"),
    (DECODE, 0, {"value_cache": lambda cache: cache[1:]}, "value_cache must have shape"),
    (DECODE, 1, {"value_cache": lambda cache: cache[..., :8]}, "value_cache must have shape"),
    (DECODE, 0, {"out": lambda out: out[:3]}, r"out must have shape \[4 or more, 4, 32\]"),
    (DECODE, 0, {"out": lambda out: out[:1].expand(4, -1, -1)}, "out must not be an expanded view"),
    (DECODE, 0, {"query": lambda query: query[:2]}, "query must have the 3 rows that context_lens asks for"),
    (DECODE, 0, {"block_table": lambda table: table[:3]}, "block_table must have the 4 rows"),
    (DECODE, 0, {"block_table": last_id(-1)}, r"block_table must hold block ids in \[0, 7\).*-1 at \[3, 0\]"),
    (DECODE, 1, {"block_table": last_id(7)}, "block_table must hold block ids"),
    (DECODE, 0, {"context_lens": lengths(21, 0, 5, 65)}, "context_lens must fit in a row of block_table"),
    (DECODE, 0, {"context_lens": lengths(21, 0, 5, -1)}, "context_lens must hold no negative length"),
    (f"{DECODE}_get_workspace", 0, {"num_heads": 0}, "num_heads must"),
    (f"{DECODE}_v2_get_workspace", 0, {"value_cache": None}, "value_cache must be given"),
    (f"{DECODE}_v2.out", 0, {"value_cache": None}, "value_cache must be given"),
    (f"{DECODE}_v2.out", 0, {"mask_type": 2}, "mask must be given"),
    (f"{DECODE}_v2.out", 1, {"mask_type": 1}, "mask_type must be 0 or 2"),
    (f"{DECODE}_v2.out", 1, {"mask": lambda mask: mask[..., :39]}, "mask must have at least 40 columns"),
    (f"{DECODE}_v2.out", 1, {"mask": lambda mask: mask[:2]}, "mask must have at least 3 sequences"),
    (f"{DECODE}_v2.out", 1, {"mask": lambda mask: mask[:, :2]}, "mask must have shape"),
    (f"{DECODE}_v2.out", 2, {"mask": lambda mask: mask[:, :2]}, "mask must have at least 40 columns"),
    (f"{DECODE}_mla", 0, {"num_kv_heads": 0}, "num_kv_heads must be 1"),
    (f"{DECODE}_mla", 0, {"mla_vheadsize": 0}, "mla_vheadsize must"),
    (f"{DECODE}_mla", 0, {"mla_vheadsize": 33}, "mla_vheadsize must"),
    (f"{DECODE}_quant", 0, {"quant_type": 0}, "quant_type must be 1 or 3"),
    (f"{DECODE}_quant", 0, {"quant_type": 3}, "query must have dtype int8"),
    (f"{DECODE}_quant", 0, {"v_descale": lambda scale: scale[:4]}, r"v_descale must have shape \[64\]"),
    (f"{DECODE}_quant", 2, {"outdata_type": 0}, "outdata_type must be 1 or 27"),
    (f"{DECODE}_quant", 2, {"outdata_type": 1}, "out must have dtype float16"),
    (f"{DECODE}_quant", 2, {"block_table": last_id(7)}, "block_table must hold block ids"),
    (
        f"{DECODE}_splitfuse",
        0,
        {"seq_len": lengths(6, 1)},
        "seq_len must have as many entries as context_lens",
    ),
    (f"{DECODE}_splitfuse", 0, {"seq_len": lengths(5, 1, 10)}, "seq_len must not exceed context_lens"),
    (f"{DECODE}_splitfuse", 0, {"mask": lambda mask: mask[:15]}, "mask must have at least 16 rows"),
    (f"{DECODE}_splitfuse", 1, {"mask": lambda mask: mask[:, :2]}, "mask must have at least 40 columns"),
    (f"{DECODE}_splitfuse_v2", 1, {"mask_type": 3}, "mask_type must be 5 or None"),
    (FLASH, 0, {"seq_len": lengths(19, 3, 7)}, "query must have the 29 rows that seq_len asks for"),
    (FLASH, 0, {"seq_len": lengths([1, 1], [19, 19])}, "key must have the 38 rows"),
    (FLASH, 0, {"seq_len": lengths([1], [1], [1])}, r"seq_len must have shape \[B\] or \[2, B\]"),
    (FLASH, 0, {"seq_len": lengths(19, -1)}, "seq_len must hold no negative length"),
    (FLASH, 0, {"seq_len": lengths(1, 21)}, "mask must have at least 21 rows"),
    (FLASH, 2, {"seq_len": lengths(1, 2)}, r"mask must have shape \[S, S\], \[2, S, S\]"),
    (FLASH, 0, {"key": lambda key: key[..., :16]}, "key must have query's head size"),
    (FLASH, 0, {"value": lambda value: value[1:]}, "value must have shape"),
    (FLASH, 0, {"out": lambda out: torch.cat([out, out])}, "out must have shape"),
    (f"{FLASH}_unpad_v2", 0, {"kernel_type": 1}, "kernel_type must be 0, 2 or None"),
    (f"{FLASH}_v2.out", 0, {"mask": None}, "mask must be given"),
    (f"{FLASH}_v2.out", 0, {"mask_type": 0}, "mask_type must"),
    (f"{FLASH}_v2.out", 0, {"mask_type": 3}, "mask_type must"),
    (f"{FLASH}_v2.out", 0, {"kernel_type": 3}, "kernel_type must"),
    (f"{FLASH}_v2.out", 0, {"seq_len": [1, 21]}, "mask must have at least 21"),
    (f"{FLASH}_v2.out", 1, {"mask_type": 2}, r"mask must have shape .*\(ALiBi, the default\)"),
    (f"{FLASH}_v2.out", 2, {"slopes": lambda slopes: slopes[:2]}, r"slopes must have shape \[4\]"),
    (f"{FLASH}_v2.out", 4, {"slopes": None}, "slopes must be given"),
    (f"{FLASH}_v2.out", 4, {"mask_type": 6}, r"mask must have shape \[256, 256\], got"),
    (f"{FLASH}_v3", 0, {"mask_type": 1}, "mask_type must be 3 or None"),
    (f"{FLASH}_v3", 0, {"mask": lambda mask: mask[:64, :64]}, r"mask must have shape \[128, 128\]"),
    (f"{FLASH}_v3", 0, {"seq_len": lengths([3], [2])}, r"seq_len\[0\] must not exceed seq_len\[1\]"),
    (
        f"{FLASH}_qlens",
        0,
        {"value_cache": lambda cache: cache[:, :64]},
        "value_cache must have the blocks of",
    ),
    (f"{FLASH}_prefix_v2.out", 0, {"kernel_type": 0}, "kernel_type must be 1"),
    (f"{FLASH}_prefix_v2.out", 1, {"mask_type": 6}, "mask_type must be 3, 4 or 5"),
    (f"{FLASH}_prefix_v2.out", 3, {"mask": lambda mask: mask[:, :132]}, "mask must have at least 133 rows"),
    (
        ENCODER,
        3,
        {"mask_type": "mask_type_alibi_compress_sqrt"},
        "mask_type must .*Unsupported mask_type value",
    ),
    (ENCODER, 1, {"mask": None}, "mask must be given with mask_type_norm_compress"),
    (ENCODER, 0, {"q_headnum": 0}, "q_headnum must"),
    (ENCODER, 0, {"seqlen": [4, 10]}, "seqlen must not exceed kv_seqlen"),
    (ENCODER, 0, {"block_tables": last_id(4)}, "block_tables must hold block ids"),
]


@pytest.mark.parametrize(("name", "sample", "changes", "message"), BAD_CALLS)
def test_a_bad_call_names_its_fault_and_writes_nothing(name, sample, changes, message):
    assert_refused(name, changed(name, sample, changes), message)


@pytest.mark.parametrize("spoil", [lambda tensor: tensor.flatten()[0], lambda tensor: tensor.to(torch.int16)])
@pytest.mark.parametrize("name", ATTENDING)
def test_every_tensor_is_checked_for_rank_and_dtype(name, spoil):
    call = samples(name)[0]
    for key, value in call.items():
        if torch.is_tensor(value):
            assert_refused(name, call | {key: spoil(value)}, rf"\b{key} must")


def broken(name, chip, call):
    slots = overload(name)._schema.arguments
    args = [call[slot.name] for slot in slots if not slot.kwarg_only]
    kwargs = {slot.name: call[slot.name] for slot in slots if slot.kwarg_only}
    texts = [limit.text for limit in refusals(f"atb::{name}", chip, args, kwargs)]
    # These samples are on the CPU, which has no formats.
    return [text for text in texts if "format tag" not in text]


@pytest.mark.parametrize("name", DECLARED)
def test_some_sample_suits_the_hardware(name):
    found = {chip: [broken(name, chip, call) for call in samples(name)] for chip in (A2, INFERENCE, NEWEST)}
    assert [] in found[INFERENCE if name.endswith("splitfuse_v2") else A2]


def shaped(*shape):
    return lambda tensor: tensor.new_empty(shape)


def latent(heads):
    shapes = {"query": (4, heads, 576), "key_cache": (7, 256, 1, 576), "out": (4, heads, 512)}
    return {key: shaped(*shape) for key, shape in shapes.items()} | {"num_heads": heads, "mla_vheadsize": 512}


def blocks_of(*shape):
    return {"key_cache": shaped(*shape), "value_cache": shaped(*shape)}


LIMITS = [
    (DECODE, 1, INFERENCE, {}, None),
    (DECODE, 2, A2, {}, "query must be float16 or bfloat16"),
    (DECODE, 1, A2, {}, "must not be tiled"),
    (DECODE, 0, A2, {"block_table": torch.Tensor.long}, "block_table must be int32"),
    (DECODE, 0, A2, {"out": lambda out: out.mT.contiguous().mT}, "out must be contiguous"),
    (DECODE, 0, A2, blocks_of(7, 24, 2, 32), "multiple of 16"),
    (DECODE, 0, A2, blocks_of(7, 512, 2, 32), None),
    (DECODE, 0, A2, blocks_of(7, 528, 2, 32), "at most 16384"),
    (DECODE, 1, INFERENCE, blocks_of(7, 4, 528, 16), "at most 16384"),
    (f"{DECODE}_mla", 0, A2, latent(16), None),
    (f"{DECODE}_mla", 0, A2, latent(64), "block size must be at most 128"),
    (f"{DECODE}_mla", 0, INFERENCE, {}, "910B or A3"),
    (f"{DECODE}_quant", 1, A2, {}, None),
    (f"{DECODE}_quant", 0, A2, {"k_descale": torch.Tensor.long}, "int64 descales need a float16 query"),
    (f"{DECODE}_splitfuse", 0, A2, blocks_of(7, 256, 2, 32), "block size must be at most 128"),
    (f"{DECODE}_splitfuse", 1, INFERENCE, {"seq_len": lengths(6, 0, 9)}, "must have a query"),
    (FLASH, 3, INFERENCE, {}, None),
    (FLASH, 0, NEWEST, {}, "mask must be bool, int8 or uint8"),
    (f"{FLASH}_unpad", 1, A2, {}, None),
    (f"{FLASH}_unpad", 0, A2, {"seq_len": lengths([2], [3])}, "one query, or as many as keys"),
    (f"{FLASH}_unpad", 0, INFERENCE, {"seq_len": lengths([1], [3])}, "as many queries as keys"),
    (f"{FLASH}_unpad_v2", 1, A2, {}, "kernel_type 2 needs a 310P"),
    (f"{FLASH}_v2.out", 3, A2, {"kernel_type": 0}, "need kernel_type 1 in float16"),
    (f"{FLASH}_v2.out", 0, A2, {"seq_len": [19, 0]}, "every length above 0"),
    (f"{FLASH}_v2.out", 5, INFERENCE, {}, "mask_type 6 needs"),
    (f"{FLASH}_v3", 0, NEWEST, {}, "mask must be [2048, 2048]"),
    (f"{FLASH}_v3", 2, INFERENCE, {}, None),
    (f"{FLASH}_qlens", 0, A2, {"context_lens": lengths(132, 9)}, "must be a multiple of 128"),
    (ENCODER, 0, A2, {"block_tables": lambda table: table.repeat(2, 1)}, "exactly one row for each sequence"),
    (ENCODER, 1, A2, {"mask": shaped(2048, 2048)}, "triangle mask must be [128, 128]"),
]


@pytest.mark.parametrize(("name", "sample", "chip", "changes", "words"), LIMITS)
def test_a_limit_is_broken_by_just_what_it_states(name, sample, chip, changes, words):
    texts = broken(name, chip, changed(name, sample, changes))
    assert [words in text for text in texts] == [True] if words else texts == []
