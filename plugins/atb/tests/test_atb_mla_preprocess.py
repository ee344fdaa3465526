import pytest
import torch
from atb_cache_support import assert_refused, ints, randn, strided, to_nz

import opreg_atb as atb

HEADS, BLOCK = 2, 4
PER_TENSOR = "per_tensor_quant_asymm"
F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


def make(dtype, quant_mode=None, cache_mode=None, slots=(6, -1, 1), hidden=64, weight_dtype=torch.int8):
    """A call in plain layouts, with caches [blocks, BLOCK, width]; `laid_out` gives what the op takes."""
    torch.manual_seed(0)
    tokens = len(slots)
    call = {
        "input": strided(randn(dtype, tokens, hidden)),
        "quant_mode": quant_mode,
        "cache_mode": cache_mode,
    }
    for suffix, name, outputs, inputs in (("0", "wdqkv", 2112, hidden), ("1", "wuq", HEADS * 192, 1536)):
        weight = randn(weight_dtype, outputs, inputs)
        call[name] = weight if weight_dtype == torch.int8 else weight / inputs**0.5
        call["gamma" + suffix], call["beta" + suffix] = randn(dtype, inputs), randn(dtype, inputs) / 4
        call["descale" + suffix] = (torch.rand(outputs) + 0.5) / (inputs**0.5 * (2000 if quant_mode else 70))
        call["quant_scale" + suffix] = torch.tensor([0.03], dtype=dtype)
        call["quant_offset" + suffix] = torch.tensor([3], dtype=torch.int8)
        call["bias" + suffix] = torch.randint(-9999, 9999, (1, outputs), dtype=torch.int32)
    angles = torch.randn(tokens, 64)
    return call | {
        "gamma2": randn(dtype, 512),
        "cos": angles.cos().to(dtype),
        "sin": angles.sin().to(dtype),
        "wuk": randn(dtype, HEADS, 128, 512) / 11,
        "kv_cache": randn(torch.int8 if cache_mode == "int8_nzcache" else dtype, 2, BLOCK, 512),
        "kv_cache_rope": randn(dtype, 2, BLOCK, 64),
        "slotmapping": ints(slots),
        "ctkv_scale": torch.tensor([0.04], dtype=dtype),
        "q_nope_scale": torch.tensor([20, 35], dtype=dtype),
    }


def cache_as(cache, cache_mode):
    return to_nz(cache) if cache_mode else cache.unsqueeze(2).clone()


def laid_out(call):
    return call | {name: cache_as(call[name], call["cache_mode"]) for name in ("kv_cache", "kv_cache_rope")}


def reference(call, eps=1e-5):
    exact = {name: value.double() for name, value in call.items() if isinstance(value, torch.Tensor)}

    def rms(x):
        return x / (x.square().mean(-1, keepdim=True) + eps).sqrt()

    def int8(x):
        return x.round().clamp(-128, 127)

    def stage(x, name, suffix):
        y = rms(x) * exact["gamma" + suffix] + exact["beta" + suffix]
        if call[name].dtype != torch.int8:
            result = x @ exact[name].T
        elif call["quant_mode"] == PER_TENSOR:
            levels = int8(y / exact["quant_scale" + suffix] + exact["quant_offset" + suffix])
            result = (levels @ exact[name].T + exact["bias" + suffix]) * exact["descale" + suffix]
        else:
            unit = y.abs().amax(1, keepdim=True) / 127
            result = int8(y / unit) @ exact[name].T * exact["descale" + suffix] * unit
        return result.to(call["input"].dtype).double()

    def rope(x):
        return x * exact["cos"][:, None] + torch.cat([-x[..., 32:], x[..., :32]], 2) * exact["sin"][:, None]

    down = stage(exact["input"], "wdqkv", "0")
    queries = stage(down[:, 576:], "wuq", "1").unflatten(1, (HEADS, 192))
    q_latent = torch.einsum("thn,hnl->thl", queries[..., :128], exact["wuk"])
    latents, ropes = rms(down[:, :512]) * exact["gamma2"], rope(down[:, None, 512:576])[:, 0]
    if call["cache_mode"] == "int8_nzcache":
        q_latent, latents = (
            int8(q_latent * exact["q_nope_scale"][:, None]),
            int8(latents / exact["ctkv_scale"]),
        )
    caches = [call["kv_cache"].clone(), call["kv_cache_rope"].clone()]
    for token, slot in enumerate(call["slotmapping"].tolist()):
        if slot >= 0:
            caches[0][divmod(slot, BLOCK)], caches[1][divmod(slot, BLOCK)] = latents[token], ropes[token]
    latent_cache, rope_cache = (cache_as(cache, call["cache_mode"]) for cache in caches)
    return (
        q_latent.to(latent_cache.dtype),
        latent_cache,
        rope(queries[..., 128:]).to(rope_cache.dtype),
        rope_cache,
    )


def assert_matches(results, expected):
    """A value on a rounding boundary of an early stage may go either way, which moves the results a little."""
    for got, wanted in zip(results, expected, strict=True):
        tolerance = {"rtol": 0, "atol": 1} if got.dtype == torch.int8 else {"rtol": 0.008, "atol": 0.004}
        torch.testing.assert_close(got, wanted, **tolerance)


@pytest.mark.parametrize("dtype", [F16, BF16, F32])
@pytest.mark.parametrize("quant_mode", [None, PER_TENSOR])
@pytest.mark.parametrize("cache_mode", [None, "nzcache", "int8_nzcache"])
def test_every_mode_returns_new_caches(dtype, quant_mode, cache_mode):
    plain = make(dtype, quant_mode, cache_mode)
    call = laid_out(plain)
    assert_matches(atb.npu_mla_preprocess(**call), reference(plain))
    assert torch.equal(call["kv_cache"], cache_as(plain["kv_cache"], cache_mode))


@pytest.mark.parametrize("weight_dtype", [torch.int8, F16])
@pytest.mark.parametrize("leading", [(), (None,)])
def test_tiled_weights_and_packed_descales(weight_dtype, leading):
    plain = make(F16, PER_TENSOR, weight_dtype=weight_dtype)
    call = laid_out(plain) | {name: to_nz(plain[name])[leading] for name in ("wdqkv", "wuq")}
    call |= {name: plain[name].view(torch.int32).long() + (1 << 46) for name in ("descale0", "descale1")}
    assert_matches(atb.npu_mla_preprocess(**call | {"wuk": to_nz(plain["wuk"])}), reference(plain))


def outs_for(call, arrange=torch.clone):
    tokens, dtype = len(call["input"]), call["input"].dtype
    return {
        "q_out0": arrange(torch.zeros(tokens, HEADS, 512, dtype=call["kv_cache"].dtype)),
        "kv_cache_out0": arrange(call["kv_cache"]),
        "q_out1": arrange(torch.zeros(tokens, HEADS, 64, dtype=dtype)),
        "kv_cache_out1": arrange(call["kv_cache_rope"]),
    }


@pytest.mark.parametrize("arrange", [torch.clone, strided])
@pytest.mark.parametrize("slots", [(6, -1, 1), ()])
def test_oversized_nz_caches_are_read_as_more_blocks(arrange, slots):
    plain = make(BF16, cache_mode="nzcache", slots=slots)
    call = laid_out(plain)
    call |= {name: call[name].flatten(0, 1).unsqueeze(0) for name in ("kv_cache", "kv_cache_rope")}
    outs = outs_for(call, arrange)
    results = atb.npu_mla_preprocess(**call, **outs)
    assert all(result is out for result, out in zip(results, outs.values(), strict=True))
    expected = reference(plain)
    assert_matches(
        [got.reshape(wanted.shape) for got, wanted in zip(results, expected, strict=True)], expected
    )


@pytest.mark.parametrize(("hidden", "eps"), [(7168, 1e-6), (64, 1e-5)])
def test_epsilon_depends_on_the_hidden_size(hidden, eps):
    plain = make(F32, hidden=hidden, slots=(0,))
    plain["input"] *= 1e-3
    assert_matches(atb.npu_mla_preprocess(**laid_out(plain)), reference(plain, eps))


def test_a_row_of_zeros_gives_zeros():
    call = laid_out(make(F16))
    call |= {name: torch.zeros_like(call[name]) for name in ("input", "beta0", "beta1")}
    q_out0, _, q_out1, _ = atb.npu_mla_preprocess(**call)
    assert not q_out0.any()
    assert not q_out1.any()


@pytest.mark.parametrize(
    ("culprit", "value"),
    [
        ("slotmapping", ints([0, 1, 8])),
        ("wdqkv", torch.zeros(2112, 32, dtype=torch.int8)),
        ("wuq", torch.zeros(2, 48, 384, 32, dtype=torch.int8)),
        ("wuk", torch.zeros(HEADS, 512, 128).half()),
        ("descale1", torch.zeros(384).half()),
        ("gamma0", torch.zeros(63).half()),
        ("cos", torch.zeros(3, 32).half()),
        ("bias1", None),
        ("quant_offset0", None),
        ("ctkv_scale", None),
        ("q_nope_scale", torch.ones(3).half()),
        ("kv_cache", torch.zeros(2, 32, BLOCK, 16).half()),
        ("kv_cache_rope", torch.zeros(2, 6, BLOCK, 16).half()),
        ("kv_cache_out1", torch.zeros(1, 4, BLOCK, 16).half()),
        ("q_out0", torch.zeros(3, HEADS, 512).half()),
        ("quant_mode", "per_channel"),
        ("cache_mode", "nd"),
    ],
)
def test_bad_calls(culprit, value):
    call = laid_out(make(F16, PER_TENSOR, "int8_nzcache"))
    assert_refused(atb.npu_mla_preprocess, call | outs_for(call) | {culprit: value}, culprit)
