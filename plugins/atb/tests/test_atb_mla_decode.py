import pytest
import torch
from atb_cache_support import FLOATS, assert_refused, assert_rounded_from, ints, randn, strided, to_nz
from hypothesis import given
from hypothesis import strategies as st

import opreg_atb as atb

BLOCK, LATENT, ROPE = 4, 64, 16
SEQUENCES = st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 3, 4, 7, 11])), max_size=4)


def make(dtype, counts, lengths, cache_mode=None, heads=3):
    """A call whose unused slots hold NaN and whose unused table entries hold junk; and each sequence's tokens."""
    torch.manual_seed(0)
    latent_dtype = torch.int8 if cache_mode == "int8_nzcache" else dtype
    tokens = [(randn(latent_dtype, length, LATENT), randn(dtype, length, ROPE)) for length in lengths]
    caches = [
        torch.full((12, BLOCK, width), 99 if kind == torch.int8 else torch.nan, dtype=kind)
        for kind, width in ((latent_dtype, LATENT), (dtype, ROPE))
    ]
    table, free = torch.full((len(lengths), 3), 777, dtype=torch.int32), torch.randperm(12).tolist()
    for sequence, parts in enumerate(tokens):
        for token in range(lengths[sequence]):
            if token % BLOCK == 0:
                table[sequence, token // BLOCK] = block = free.pop()
            for cache, part in zip(caches, parts, strict=True):
                cache[block, token % BLOCK] = part[token]
    ctkv, k_rope = (to_nz(cache) if cache_mode else cache.unsqueeze(2) for cache in caches)
    call = {
        "q_nope": randn(latent_dtype, sum(counts), heads, LATENT),
        "q_rope": strided(randn(dtype, sum(counts), heads, ROPE)),
        "ctkv": ctkv,
        "k_rope": k_rope,
        "block_tables": table,
        "context_lens": lengths,
        "q_headnum": heads,
        "qk_scale": 0.2,
        "kv_headnum": 1,
        "cache_mode": cache_mode,
    }
    if latent_dtype == torch.int8:
        call |= {"qk_descale": torch.rand(heads) / 4000, "pv_descale": torch.rand(heads) / 50}
    return call, tokens


def reference(call, tokens, counts, causal=False, mask=None):
    output = torch.zeros(call["q_nope"].shape, dtype=torch.float64)
    lse = torch.full((*output.shape[:2], 1), -torch.inf, dtype=torch.float64)
    places = [
        (parts, count, query) for parts, count in zip(tokens, counts, strict=True) for query in range(count)
    ]
    for row, ((latent, rope), count, query) in enumerate(places):
        if not len(latent):
            continue
        seen = len(latent) - count + query + 1 if causal else len(latent)
        latent, rope = latent[:seen].double(), rope[:seen].double()
        scores = call["q_nope"][row].double() @ latent.T
        if "qk_descale" in call:
            scores *= call["qk_descale"][:, None]
        scores = 0.2 * (scores + call["q_rope"][row].double() @ rope.T) + (
            0 if mask is None else mask[row, :seen]
        )
        weights = scores.softmax(1)
        if "pv_descale" in call:
            for block in weights.split(BLOCK, 1):
                unit = block.amax(1, keepdim=True) / 127
                block.copy_((block / unit).half().round() * unit * call["pv_descale"][:, None])
        output[row], lse[row, :, 0] = weights @ latent, scores.logsumexp(1)
    return output, lse


@given(st.sampled_from(FLOATS), SEQUENCES, st.sampled_from([None, "nzcache", "int8_nzcache"]))
def test_decoding(dtype, sequences, cache_mode):
    lengths = [length for _, length in sequences]
    call, tokens = make(dtype, [1] * len(lengths), lengths, cache_mode)
    expected, expected_lse = reference(call, tokens, [1] * len(lengths))
    output, lse = atb.npu_multi_head_latent_attention(**call, return_lse=True)
    assert (output.dtype, lse.dtype) == (dtype, torch.float32 if cache_mode == "int8_nzcache" else dtype)
    assert_rounded_from(output, expected)
    assert_rounded_from(lse, expected_lse)
    assert_rounded_from(atb.npu_multi_head_latent_attention(**call, qseqlen=[9]), expected)


@given(st.sampled_from(FLOATS), SEQUENCES, st.sampled_from(["undefined", "mask_type_spec", "mask_type_free"]))
def test_several_queries(dtype, sequences, mask_type):
    counts, lengths = [count for count, _ in sequences], [length for _, length in sequences]
    call, tokens = make(dtype, counts, lengths)
    mask = randn(dtype, sum(counts), 11)
    output = atb.npu_multi_head_latent_attention(
        **call, qseqlen=counts, calc_type="calc_type_spec", mask_type=mask_type, mask=mask
    )
    added = mask if mask_type == "mask_type_spec" else None
    assert_rounded_from(output, reference(call, tokens, counts, mask_type == "mask_type_free", added)[0])


@pytest.mark.parametrize("variant", [{"heads": 128}, {"cache_mode": "int8_nzcache"}])
@pytest.mark.parametrize("mask_type", [None, "mask_type_spec"])
def test_some_variants_are_causal_whatever_the_mask(variant, mask_type):
    call, tokens = make(torch.float16, [3, 2], [9, 2], **variant)
    options = {"qseqlen": [3, 2], "calc_type": "calc_type_spec", "mask": randn(torch.float16, 5, 9)}
    output = atb.npu_multi_head_latent_attention(**call, **options, mask_type=mask_type)
    assert_rounded_from(output, reference(call, tokens, [3, 2], causal=True)[0])


def test_out_tensors_keep_the_rows_of_empty_sequences():
    call, tokens = make(torch.float16, [1, 1, 1], [5, 0, 3])
    expected = reference(call, tokens, [1, 1, 1])
    call["context_lens"] = ints(call["context_lens"])
    outs = {"output": strided(torch.full((3, 3, LATENT), 7.0).half()), "lse": torch.full((3, 3, 1), 7.0)}
    results = atb.npu_multi_head_latent_attention(**call, return_lse=True, calc_type="calc_type_ring", **outs)
    for result, out, wanted in zip(results, outs.values(), expected, strict=True):
        wanted[1] = 7
        assert result is out
        assert_rounded_from(result, wanted)


def test_without_return_lse_no_lse_is_made_or_written():
    call, _ = make(torch.float32, [1], [5])
    workspace = atb._npu_multi_head_latent_attention_get_workspace(**call, return_lse=False)
    assert (workspace.dtype, workspace.shape) == (torch.uint8, (0,))
    output, lse = atb.npu_multi_head_latent_attention(**call, return_lse=False, workspace=workspace)
    assert lse is None
    outs = {"output": torch.zeros_like(output), "lse": torch.zeros(1, 3, 1)}
    atb.npu_multi_head_latent_attention(**call, return_lse=False, **outs)
    assert torch.equal(outs["output"], output)
    assert not outs["lse"].any()


SPEC = {"calc_type": "calc_type_spec", "qseqlen": [1, 1]}


@pytest.mark.parametrize(
    ("culprit", "changes"),
    [
        ("q_headnum", {"q_headnum": 4}),
        ("kv_headnum", {"kv_headnum": 3}),
        ("q_nope", {"cache_mode": "int8_nzcache"}),
        ("ctkv", {"cache_mode": "nzcache"}),
        ("k_rope", {"k_rope": torch.zeros(12, 5, 1, ROPE)}),
        ("k_rope", {"k_rope": torch.zeros(11, BLOCK, 1, ROPE)}),
        ("context_lens", {"context_lens": [5, 13]}),
        ("context_lens", {"context_lens": [5, -1]}),
        ("context_lens", {"context_lens": [1, 1, 1]}),
        ("block_tables", {"context_lens": [5, 5]}),
        ("calc_type", {"mask_type": "mask_type_free", "mask": torch.zeros(2, 5)}),
        ("qseqlen", {"calc_type": "calc_type_spec"}),
        ("qseqlen", SPEC | {"qseqlen": [2, 1]}),
        ("mask", SPEC | {"mask_type": "mask_type_spec"}),
        ("mask", SPEC | {"mask_type": "mask_type_spec", "mask": torch.zeros(2, 4)}),
        (
            "context_lens",
            SPEC
            | {
                "qseqlen": [2, 0],
                "context_lens": [1, 3],
                "mask_type": "mask_type_free",
                "mask": torch.ones(1),
            },
        ),
        ("output", {"output": torch.zeros(2, 3, LATENT).half()}),
        ("lse", {"return_lse": True, "lse": torch.zeros(2, 3)}),
    ],
)
def test_bad_calls(culprit, changes):
    call, _ = make(torch.float32, [1, 1], [5, 3])
    assert_refused(
        atb.npu_multi_head_latent_attention, call | {"output": torch.zeros(2, 3, LATENT)} | changes, culprit
    )


@pytest.mark.parametrize("name", ["cache_mode", "mask_type", "calc_type"])
@pytest.mark.parametrize(
    "op", ["npu_multi_head_latent_attention", "_npu_multi_head_latent_attention_get_workspace"]
)
def test_unknown_options_are_refused_in_the_vendors_words(op, name):
    call, _ = make(torch.float32, [1], [5])
    error = assert_refused(getattr(atb, op), call | {"return_lse": True, name: "other"}, name)
    assert f"Unsupported {name} value" in str(error)


def test_a_part_of_no_width_is_refused():
    call = {"q_nope": torch.ones(1, 2, 8), "q_rope": torch.ones(1, 2, 0), "ctkv": torch.ones(1, 4, 1, 8)}
    call |= {"k_rope": torch.ones(1, 4, 1, 0), "block_tables": ints([[0]]), "context_lens": [3]}
    call |= {"q_headnum": 2, "qk_scale": 1.0, "kv_headnum": 1}
    assert_refused(atb.npu_multi_head_latent_attention, call, "k_rope")
