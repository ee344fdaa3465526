"""Inference attention against float64."""

import random
from itertools import accumulate

import pytest
import torch
from npu_infer_attention_reference import attention, in_band, paginate

import opreg  # noqa: F401
import opreg_npu as npu
from opreg_core import ArgumentError

TRIANGLE = torch.ones(2048, 2048, dtype=torch.bool).triu_(1)
BOUNDS = (-2, 0, 0, 3, 40, 2**63 - 1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def close(got, want, tolerance=2e-5):
    torch.testing.assert_close(got.double(), want.double(), atol=tolerance, rtol=tolerance)


def stored(cache, kind):
    if kind == "sliced":
        cache = torch.nn.functional.pad(cache, (0, 3), value=torch.nan)[..., :-3]
    if kind == "nz":
        return cache.unflatten(3, (-1, 4)).permute(0, 2, 3, 1, 4).contiguous()
    return cache.flatten(2) if kind == "merged" else cache.transpose(1, 2)


def spelt(tensor, layout):
    """From BSND."""
    if layout == "BSH":
        return tensor.flatten(2)
    return tensor.permute(["BSND".index(axis) for axis in layout]).contiguous()


@pytest.mark.parametrize("seed", range(80))
def test_packed_queries_match_float64(seed):
    pick = random.Random(seed).choice
    queries = [pick((0, 1, 1, 1, 5, 5, 257 if seed % 8 == 0 else 9)) for _ in range(4)]
    lengths = [pick((0, 3, 9, 9, 70, 300)) for _ in queries]
    kv_heads, rope, size, mode = pick((1, 2, 4)), pick((0, 0, 4)), pick((8, 8, 12)), pick((0, 1, 2, 3, 4, 4))
    before, after, cache = pick(BOUNDS), pick(BOUNDS), pick((None, "merged", "heads", "sliced", "nz"))
    sink, wants_lse, shares = (
        pick((None, None, torch.randn(4))),
        pick((False, True)),
        size == 8 and seed % 3 == 0,
    )
    mask = TRIANGLE if mode > 1 else torch.rand(4, 1, 260, 301) < 0.6
    query = torch.randn(sum(queries) + 2, 4, 8 + rope)
    keys = [torch.randn(length, kv_heads, 8 + rope) for length in lengths]
    values = [key[..., :8] if shares else torch.randn(len(key), kv_heads, size) for key in keys]
    table = torch.randperm(80, dtype=torch.int32).view(4, 20)

    def given(parts):
        return stored(paginate(parts, table, 16), cache) if cache else torch.cat(parts)

    key = given([key[..., :8] for key in keys])
    out, lse = npu.npu_fused_infer_attention_score_v2(
        *(query[..., :8], key, key if shares else given(values)),
        query_rope=query[..., 8:] if rope else None,
        key_rope=given([key[..., 8:] for key in keys]) if rope else None,
        actual_seq_qlen=list(accumulate(queries)),
        actual_seq_kvlen=lengths if cache else list(accumulate(lengths)),
        block_table=table if cache else None,
        block_size=16,
        atten_mask=mask,
        sparse_mode=mode,
        pre_tokens=before,
        next_tokens=after,
        learnable_sink=sink,
        num_query_heads=4,
        num_key_value_heads=kv_heads,
        softmax_scale=0.3,
        input_layout="TND_NTD" if seed % 2 else "TND",
        return_softmax_lse=wants_lse,
    )
    out = out.transpose(0, 1) if seed % 2 else out
    assert not out[-2:].any()
    for number, (end, count) in enumerate(zip(accumulate(queries), queries, strict=True)):
        rows, visible = slice(end - count, end), in_band(mode, count, lengths[number], before, after)
        if mode < 2:
            visible &= ~mask[number, 0, :count, : lengths[number]]
        want = attention(query[rows], keys[number], values[number], 0.3, visible, sink=sink)
        close(out[rows], want[0])
        close(*((lse[rows, :, 0], want[1]) if wants_lse else (lse, torch.empty(0))))


@pytest.mark.parametrize("rows", [1, 6])
@pytest.mark.parametrize("layout", ["BSH", "BSND", "BNSD", "BNSD_BSND", "BSH_BNSD", "BSND_NBSD", "BNSD_NBSD"])
def test_padded_layouts_with_a_mask_and_a_bias(layout, rows):
    query, key, value = torch.randn(3, rows, 4, 8), torch.randn(3, 9, 2, 8), torch.randn(3, 9, 2, 8)
    shift, mask = torch.randn(1, 4, 7, 10), torch.rand((3, 10) if rows == 1 else (3, 7, 10)) < 0.4
    mask[1] = True
    out, lse = npu.npu_fused_infer_attention_score(
        *(spelt(tensor, layout.split("_")[0]) for tensor in (query, key, value)),
        pse_shift=shift,
        atten_mask=mask,
        actual_seq_lengths=[4],
        actual_seq_lengths_kv=[7, 7, 9, 100],
        num_heads=4,
        num_key_value_heads=2,
        input_layout=layout,
        softmax_lse_flag=True,
    )
    want, want_lse, count = torch.zeros_like(query), torch.full((3, rows, 4, 1), torch.inf), min(rows, 4)
    for number, length in enumerate([7, 7, 9]):
        visible = ~mask.view(3, -1, 10)[number, :count, :length]
        tokens = query[number, :count], key[number, :length], value[number, :length]
        results = attention(*tokens, 1.0, visible, shift[0, :, :count, :length])
        want[number, :count], want_lse[number, :count, :, 0] = results
    assert out.is_contiguous()
    close(out, spelt(want, layout.split("_")[-1]))
    close(lse, want_lse.transpose(1, 2))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_offset", [False, True])
def test_integer_keys_with_left_padding_and_an_int8_output(bits, has_offset):
    query, levels = torch.randn(2, 1, 4, 8), torch.randint(-8, 8, (2, 2, 9, 2, 8))
    scale, offset = torch.rand(2, 1, 2, 8) / 4, torch.randn(2, 1, 2, 8) * has_offset
    data = levels.char() if bits == 8 else ((levels & 15) << 4 * torch.arange(8)).sum(-1, keepdim=True).int()
    options = {"antiquant_scale": scale, "antiquant_offset": offset if has_offset else None, "num_heads": 4}
    options |= {"kv_padding_size": torch.tensor([2]), "actual_seq_lengths": [5], "num_key_value_heads": 2}
    key, value = (levels + offset[:, None]) * scale[:, None]
    visible = torch.ones(1, 5, dtype=torch.bool)
    want = torch.stack([attention(query[b], key[b, 2:7], value[b, 2:7], 1.0, visible)[0] for b in range(2)])
    close(npu.npu_incre_flash_attention(query, *data, input_layout="BSND", **options), want)
    options |= {"quant_scale2": torch.rand(4, 8) * 200, "quant_offset2": torch.tensor([3.0])}
    out = npu.npu_incre_flash_attention(query, *data, input_layout="BSND", **options)
    assert out.dtype is torch.int8
    assert (out - (want * options["quant_scale2"] + 3).clamp(-128, 127)).abs().max() <= 0.501


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
@pytest.mark.parametrize("rows", [1, 3])
def test_an_8_bit_query_scales_the_rope_product_too(dtype, rows):
    query, cache = (torch.randint(-8, 8, shape).to(dtype) for shape in ((1, rows, 2, 8), (2, 1, 4, 8)))
    ropes, own = (torch.randn(1, rows, 2, 4), torch.randn(2, 1, 4, 4)), torch.rand(1, rows, 2) / 8
    out, _ = npu.npu_fused_infer_attention_score_v2(
        *(query, cache, cache),
        query_rope=ropes[0],
        key_rope=ropes[1],
        dequant_scale_query=own,
        dequant_scale_key=torch.tensor([0.3]),
        dequant_scale_value=torch.tensor([0.7]),
        query_quant_mode=3,
        key_dtype=dtype,
        block_table=torch.tensor([[0, 1]]),
        block_size=4,
        actual_seq_kvlen=[7],
        num_query_heads=2,
        num_key_value_heads=1,
        input_layout="BSND",
    )
    joined = torch.cat((query.float(), ropes[0]), -1)[0] * own[0, ..., None]
    key = torch.cat((cache.float(), ropes[1]), -1).view(8, 1, 12)[:7]
    close(out[0], attention(joined, key, 0.7 * key[..., :8], 0.3, torch.ones(rows, 7, dtype=torch.bool))[0])


@pytest.mark.parametrize("mode", [0, 10])
def test_a_prompt_mask_is_causal_by_default(mode):
    query, key, value = torch.randn(3, 1, 5, 2, 8)
    options = {"atten_mask": torch.zeros(5, 5, dtype=torch.bool), "sparse_mode": mode, "input_layout": "BSND"}
    out = npu.npu_prompt_flash_attention(query, key, value, num_heads=2, **options)
    close(out[0], attention(query[0], key[0], value[0], 1.0, in_band(2, 5, 5))[0])


@pytest.mark.parametrize("route", ["eager", "aot_eager", "export"])
def test_out_writes_a_view_and_leaves_the_dummy(route):
    class Step(torch.nn.Module):
        def forward(self, query, key, buffer, dummy):
            torch.ops.npu.npu_fused_infer_attention_score.out(query, key, key, out=[buffer[:2], dummy])
            return buffer + 0

    step, args = (
        Step(),
        (torch.randn(2, 3, 8), torch.randn(2, 5, 8), torch.ones(3, 3, 8), torch.ones(1).half()),
    )
    want = npu.npu_fused_infer_attention_score(args[0], args[1], args[1])[0]
    if route == "aot_eager":
        step = torch.compile(step, backend=route, fullgraph=True, dynamic=True)
    elif route == "export":
        step = torch.export.export(step, tuple(arg.clone() for arg in args)).run_decompositions().module()
    close(step(*args), torch.cat((want, torch.ones(1, 3, 8))))
    close(args[2][:2], want)
    assert args[3].item() == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_query_heads": 0}, "num_query_heads must be positive"),
        ({"input_layout": "bsh"}, "input_layout must"),
        ({"sparse_mode": 3}, "atten_mask must be given"),
        ({"sparse_mode": 9}, "sparse_mode must .* got 9"),
        ({"sparse_mode": 2, "atten_mask": torch.ones(4, 4).bool()}, r"\[2048, 2048\]"),
        ({"atten_mask": torch.ones(4, 3).bool()}, "atten_mask must cover"),
        ({"actual_seq_kvlen": [5]}, "actual_seq_kvlen must"),
        ({"dequant_scale_key": torch.ones(1)}, "dequant_scale_key must be None"),
        ({"key_quant_mode": 1}, "key_quant_mode must"),
        ({"key_dtype": torch.int8}, "key_dtype must"),
        ({"block_table": torch.tensor([[0], [1]]), "actual_seq_kvlen": [2]}, "block_size must"),
        ({"block_table": torch.tensor([[0], [2]]), "actual_seq_kvlen": [2], "block_size": 4}, "block ids"),
    ],
)
def test_bad_input_is_named_before_any_write(options, cause):
    tokens, out = torch.randn(2, 4, 8), torch.ones(2, 4, 8)
    with pytest.raises(ArgumentError, match=cause):
        torch.ops.npu.npu_fused_infer_attention_score_v2.out(
            tokens, tokens, tokens, out=[out, torch.ones(1)], **options
        )
    assert (out == 1).all()


def test_merged_parts_equal_the_whole():
    query, key, value = torch.randn(3, 6, 1, 8)
    visible = in_band(0, 6, 6, 9, -1)
    parts = [attention(query, key[at], value[at], 1.0, visible[:, at]) for at in (slice(3), slice(3, 6))]
    outs, logs = ([part[place][:, 0].float() for part in parts] for place in (0, 1))
    out, total = npu.npu_attention_update(logs, outs, 1)
    want, want_total = attention(query, key, value, 1.0, visible)
    close(out, want[:, 0])
    close(total, want_total[:, 0].nan_to_num(posinf=-torch.inf))
    assert npu.npu_attention_update(logs, outs, 0)[1] is None


def test_the_python_function_compiles_whole_and_passes_its_optional_keywords_on():
    query, key = torch.randn(2, 1, 8), torch.randn(2, 5, 8)

    def attend(query, key):
        return npu.npu_fused_infer_attention_score(query, key, key, actual_seq_lengths_kv=[1, 1])[0]

    torch.testing.assert_close(
        torch.compile(attend, backend="aot_eager", fullgraph=True)(query, key), key[:, :1]
    )
