"""The MLA prolog in each mode, against float64."""

import pytest
import torch
from npu_cache_reference import int8, stored
from npu_layers_support import compiled, exported, npu, refused, seeded, strided  # noqa: F401
from npu_mla_reference import prolog

BF16, INT8 = torch.bfloat16, torch.int8
HIDDEN, RANK, HEADS, HEAD_SIZE, LATENT, ROPE, TILE = 40, 24, 3, 10, 64, 32, 16
SLOTS = [9, -1, 0, 4, 3, 11]
V3_ONLY = ("weight_quant_mode", "kv_cache_quant_mode", "query_quant_mode")


def make_call(weights, cache, tokens=6):
    options = dict(zip(V3_ONLY, (weights, cache, int(cache == 1)), strict=True))
    options |= {"rmsnorm_epsilon_cq": 0.1, "rmsnorm_epsilon_ckv": 0.2}

    def operand(name, rows, columns, quantised):
        if not quantised:
            return strided(rows, columns, dtype=BF16) / 4
        options[f"dequant_scale_{name}"] = (torch.rand((rows, 1) if name == "x" else (1, columns)) + 1) / 400
        return torch.randint(-128, 128, (columns, rows), dtype=INT8).T

    inputs = [
        operand("x", tokens, HIDDEN, weights == 2),
        operand("w_dq", HIDDEN, RANK, weights == 2),
        operand("w_uq_qr", RANK, HEADS * (HEAD_SIZE + ROPE), weights > 0),
        strided(HEADS, HEAD_SIZE, LATENT, dtype=BF16),
        operand("w_dkv_kr", HIDDEN, LATENT + ROPE, weights == 2),
        *(strided(*shape, dtype=BF16) for shape in ((RANK,), (LATENT,), (tokens, ROPE), (tokens, ROPE))),
    ]
    for name, width, used in (
        ("smooth_scales_cq", RANK, weights == 1),
        ("quant_scale_ckv", LATENT, cache in (1, 2)),
        ("quant_scale_ckr", ROPE, cache == 2),
    ):
        if used:
            options[name] = torch.rand(1, width) * 30 + 10
    if cache == 3:
        options |= {"ckvkr_repo_mode": 1, "quant_scale_repo_mode": 1, "tile_size": TILE}
    width = LATENT + 2 * ROPE + 4 * LATENT // TILE if cache == 3 else LATENT
    kv_cache = strided(3, 4, 1, width, dtype=INT8 if cache else BF16)
    return inputs, [kv_cache, strided(3, 4, 1, ROPE, dtype=INT8 if cache == 2 else BF16)], options


def assert_near(got, exact):
    """Equal but for a step of the dtype, where float32 and float64 fall on either side of a tie."""
    exact = exact.view(got.shape)
    step = {INT8: 1, BF16: 2**-7 * exact.abs() + 1e-5, torch.float32: 1e-5 * exact.abs()}[got.dtype]
    assert ((got.double() - exact).abs() <= step).all()
    assert (got != exact.to(got.dtype)).float().mean() < 0.02 or got.dtype == torch.float32


@pytest.mark.parametrize("modes", [(0, 0), (1, 0), (1, 2), (2, 0), (2, 1)])
@pytest.mark.parametrize(
    ("version", "cache_mode", "leading"), [(3, "PA_BSND", (2, 3)), (3, "PA_NZ", (6,)), (2, "PA_NZ", (3, 2))]
)
def test_prolog(modes, version, cache_mode, leading):
    inputs, caches, options = make_call(*modes)
    options |= {"cache_mode": cache_mode} | ({"qc_qr_scale": 1.5, "kc_scale": 0.7} if version == 3 else {})
    exact, (c, kr) = prolog(*inputs, options)
    if modes[1]:
        c = int8(c * options["quant_scale_ckv"][0, 0 if modes[1] == 1 else slice(None)])
        kr = int8(kr * options["quant_scale_ckr"]) if modes[1] == 2 else kr
    wanted = [
        stored(cache, SLOTS, rows, cache_mode == "PA_NZ") for cache, rows in zip(caches, (c, kr), strict=True)
    ]
    for place in (0, 7, 8):
        inputs[place] = inputs[place].unflatten(0, leading)
    slots = torch.tensor(SLOTS).view(leading)
    if version == 3:
        options |= {"cache_index": slots, "query_norm_flag": True}
        functional = npu.npu_mla_prolog_v3_functional(*inputs, *caches, **options)
        assert not torch.equal(functional[5], caches[0])
        results = npu.npu_mla_prolog_v3(*inputs, *caches, **options)
        torch.testing.assert_close(functional, (*results, *caches), rtol=0, atol=0)
    else:
        shared = {name: value for name, value in options.items() if name not in V3_ONLY}
        query, query_rope, *returned, scale = npu.npu_mla_prolog_v2(*inputs, slots, *caches, **shared)
        assert returned[0] is caches[0] and returned[1] is caches[1]
        results = query, query_rope, scale
    assert results[0].shape == (*leading, HEADS, LATENT)
    for got, values in (*zip(results, exact, strict=False), *zip(caches, wanted, strict=True)):
        if values is None:
            assert got.tolist() == ([] if version == 3 else [0])
        else:
            assert_near(got, values)


@pytest.mark.parametrize(("weights", "clip"), [(1, None), (2, 0.8)])
def test_per_tile_rows(weights, clip):
    inputs, (cache, _), options = make_call(weights, 3)
    c, kr = prolog(*inputs, options)[1]
    options |= {"cache_index": torch.arange(6), "k_nope_clip_alpha": clip and torch.tensor([clip])}
    npu.npu_mla_prolog_v3(*inputs, cache, torch.empty(0), **options)
    codes, rope, units = cache.flatten(0, 2)[:6].contiguous().tensor_split([LATENT, LATENT + 2 * ROPE], 1)
    tiles = c.view(6, -1, TILE)
    peaks = tiles.abs().amax(2, keepdim=True) * (clip or 1)
    assert_near(codes, int8(tiles.clamp(-peaks, peaks) / peaks * 127))
    assert_near(rope.view(BF16), kr)
    assert_near(units.view(torch.float32), peaks / 127)


@pytest.mark.parametrize("modes", [(0, 0), (2, 1), (1, 3)])
@pytest.mark.parametrize("tokens", [0, 1])
def test_no_tokens_and_tokens_of_zeros(modes, tokens):
    inputs, caches, options = make_call(*modes, tokens)
    inputs[0].zero_()
    query, query_rope, *_ = npu.npu_mla_prolog_v3(
        *inputs, *caches, cache_index=torch.arange(tokens), **options
    )
    assert query.shape == (tokens, HEADS, LATENT) and not query.any() and not query_rope.any()


@pytest.mark.parametrize("how", ["compile", "export"])
def test_hidden_writes_survive(how):
    def function(*tensors):
        return npu.npu_mla_prolog_v2(*tensors)[0]

    inputs = [*make_call(0, 0)[0], torch.tensor(SLOTS)]
    ours, eager, example = (
        [torch.zeros(3, 4, 1, width, dtype=BF16) for width in (LATENT, ROPE)] for _ in range(3)
    )
    traced = compiled(function, "aot_eager") if how == "compile" else exported(function, *inputs, *example)
    torch.testing.assert_close([traced(*inputs, *ours), *ours], [function(*inputs, *eager), *eager])
    assert ours[0].any() and ours[1].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_quant_mode": 3}, "weight_quant_mode must be 0, 1 or 2, got 3"),
        ({"kv_cache_quant_mode": 1}, "with weight_quant_mode 1, must be 0, 2 or 3, got 1"),
        ({"ckvkr_repo_mode": 1}, "ckvkr_repo_mode, with kv_cache_quant_mode 0, must be 0"),
        ({"cache_mode": "TND"}, "cache_mode must be 'PA_BSND' or 'PA_NZ', got 'TND'"),
        ({"dequant_scale_w_uq_qr": None}, "dequant_scale_w_uq_qr must be given"),
        ({"quant_scale_ckv": torch.ones(1)}, "quant_scale_ckv must be None"),
        ({"cache_index": torch.arange(7, 13)}, "cache_index must be below 12"),
        ({"kv_cache_dtype": 290}, "kv_cache_dtype must be None"),
    ],
)
def test_refusals_write_nothing(change, message):
    inputs, caches, options = make_call(1, 0)
    before = [cache.clone() for cache in caches]
    with refused(message):
        npu.npu_mla_prolog_v3(*inputs, *caches, **options | {"cache_index": torch.tensor(SLOTS)} | change)
    assert all(map(torch.equal, caches, before))
