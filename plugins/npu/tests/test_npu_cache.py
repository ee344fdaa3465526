"""The cache ops, against loops over tokens."""

import pytest
import torch
from npu_cache_reference import gathered, int8, stored
from npu_layers_support import (
    assert_result,
    assert_rounded,
    compiled,
    each_dtype,
    exported,
    npu,
    refused,
    seeded,  # noqa: F401
    strided,
)
from npu_norm_reference import rms_norm
from npu_rotary_reference import interleave_rope

SLOTS = [5, -1, 11, 0, 1, 7]
# For two sequences of three tokens, in blocks of two: the index, and the slots that it stands for.
PLACES = {
    "Norm": ([[5, -1, 2], [0, 1, 3]], [5, -1, 2, 6, 7, 9]),
    **dict.fromkeys(["PA", "PA_BNSD", "PA_NZ"], (SLOTS, SLOTS)),
    **dict.fromkeys(["PA_BLK_BNSD", "PA_BLK_NZ"], ([9, 2, -1, 4], [8, 9, 2, -1, -1, 4])),
}


@pytest.mark.parametrize("mode", PLACES)
@pytest.mark.parametrize(
    ("dtype", "quantised", "with_v"),
    [(torch.float32, False, False), (torch.bfloat16, True, False), (torch.float16, False, True)],
)
def test_kv_rmsnorm_rope_cache(mode, dtype, quantised, with_v):
    kv, gamma = strided(2, 1, 3, 96, dtype=dtype), strided(96 if with_v else 64, dtype=dtype)
    cos, sin, v = (strided(2, 1, 3, width, dtype=dtype) for width in (32, 32, 128))
    c = rms_norm(kv[..., : len(gamma)], gamma, 0.1)[0]
    k = interleave_rope(kv[..., 64:], cos, sin)
    if with_v:
        k, c = torch.cat([interleave_rope(c[..., :32], cos, sin), c[..., 32:]], -1), v.double()
    leading, (index, slots) = (2, 1, 6) if mode == "Norm" else (6, 2, 1), PLACES[mode]
    caches = [strided(*leading, one.shape[3], dtype=torch.int8 if quantised else dtype) for one in (k, c)]
    scales = [torch.rand(one.shape[3]) * 90 if quantised else None for one in (k, c)]
    pages = [cache.transpose(1, 2) if mode == "Norm" else cache for cache in caches]
    wanted = [
        stored(cache, slots, (int8(one * scale) if quantised else one).flatten(0, 2), mode.endswith("NZ"))
        for cache, one, scale in zip(pages, (k, c), scales, strict=True)
    ]
    options = {"k_rope_scale": scales[0], "c_kv_scale": scales[1], "v": v if with_v else None}
    results = npu.npu_kv_rmsnorm_rope_cache(
        kv, gamma, cos, sin, torch.tensor(index), *caches, epsilon=0.1, cache_mode=mode, **options
    )
    assert results[0] is caches[0] and results[1] is caches[1]
    for result, exact, cache, content in zip(results[2:], (k, c), pages, wanted, strict=True):
        assert_result(result, exact, dtype)
        assert_rounded(cache.to(dtype), content, dtype)


@pytest.mark.parametrize("how", ["compile", "export"])
def test_hidden_writes_survive_discarded_results(how):
    def function(kv, gamma, cos, index, k_cache, ckv_cache):
        npu.npu_kv_rmsnorm_rope_cache(kv, gamma, cos, cos, index, k_cache, ckv_cache, cache_mode="PA")
        return k_cache + 1

    inputs = [torch.randn(2, 1, 3, 12), torch.randn(8), torch.randn(2, 1, 3, 4), torch.tensor(SLOTS)]
    ours, eager, example = ([torch.zeros(3, 4, 1, 4), torch.zeros(3, 4, 1, 8)] for _ in range(3))
    traced = compiled(function, "aot_eager") if how == "compile" else exported(function, *inputs, *example)
    torch.testing.assert_close([traced(*inputs, *ours), *ours], [function(*inputs, *eager), *eager])
    assert ours[1].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("layout", ["Norm", None, "4-D", "5-D"])
@pytest.mark.parametrize("dense", [True, False])
def test_scatter_pa_kv_cache(dtype, layout, dense):
    nz, strip = layout in ("4-D", "5-D"), 32 // dtype.itemsize
    tokens, caches, wanted = [], [], []
    for size in (512, 32):
        shapes = {"4-D": (2 * size // strip, 4, strip), "5-D": (2, size // strip, 4, strip)}
        token, cache = (
            strided(6, 2, size, dtype=dtype),
            strided(3, *shapes.get(layout, (4, 2, size)), dtype=dtype),
        )
        tokens.append(token.contiguous() if dense else token)
        caches.append(cache.contiguous() if dense else cache)
        wanted.append(stored(cache.reshape(3, 4, 2, size), SLOTS, token.double(), nz).view(cache.shape))
    arguments, options = (*tokens, *caches, torch.tensor(SLOTS)), {} if nz else {"cache_mode": layout}
    before = caches[0].double()
    results = list(npu.npu_scatter_pa_kv_cache_functional(*arguments, **options))
    assert torch.equal(caches[0].double(), before)
    if not nz:
        results[0] = npu.npu_scatter_pa_cache(tokens[0], torch.tensor(SLOTS), key_cache=caches[0].clone())
    npu.npu_scatter_pa_kv_cache(*arguments, **options)
    assert all(map(torch.equal, [one.double() for one in results + caches], wanted * 2))


@pytest.mark.parametrize("rows", [0, 9, 30])
@pytest.mark.parametrize(("cumulative", "dtype"), [(False, torch.float16), (True, torch.float8_e5m2)])
def test_gather_pa_kv_cache(rows, cumulative, dtype):
    caches, results = (
        [strided(*leading, 2, size, dtype=dtype) for size in (8, 4)] for leading in ((5, 4), (rows,))
    )
    table = torch.tensor([[3, 1], [0, 0], [2, 4], [-1, 5], [4, 0]], dtype=torch.int32)
    lengths, offsets = [6, 0, 7, 5, 2], [3, 0, 7, 0, 4]
    wanted = [
        gathered(cache.double(), table, lengths, offsets, one.double())
        for cache, one in zip(caches, results, strict=True)
    ]
    given = torch.tensor([0, *lengths]).cumsum(0) if cumulative else torch.tensor(lengths)
    options = {"seq_offset": torch.tensor(offsets), "is_seq_lens_cumsum": cumulative}
    clones = npu.npu_gather_pa_kv_cache_functional(*caches, table, given, *results, **options)
    npu.npu_gather_pa_kv_cache(*caches, table, given, *results, **options)
    assert all(map(torch.equal, [one.double() for one in (*clones, *results)], wanted * 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bool, torch.float8_e4m3fn], ids=str)
def test_scatter_nd_update_skips_what_is_out_of_range(dtype):
    x, updates = strided(4, 3, 5, dtype=dtype), (strided(2, 3, 5) > 0).to(dtype)
    indices = torch.tensor([[[1, 2], [-1, 0], [0, 3]], [[4, 0], [3, 0], [2, -1]]], dtype=torch.int32)
    before, wanted = x.double(), x.double()
    wanted[1, 2], wanted[3, 0] = updates[0, 0].double(), updates[1, 1].double()
    assert torch.equal(npu.npu_scatter_nd_update(x, indices, updates).double(), wanted)
    assert torch.equal(x.double(), before)
    assert npu.npu_scatter_nd_update_(x, indices, updates) is x and torch.equal(x.double(), wanted)


@each_dtype
@pytest.mark.parametrize("axis", [1, -2, 3])
@pytest.mark.parametrize("indices", [[3, 0], [[2, 1], [0, 3], [2, 3]]])
def test_scatter_update(dtype, axis, indices):
    x = strided(3, 5, 6, 7, dtype=dtype)
    updates, wanted = strided(*x[: len(indices)].narrow(axis, 0, 2).shape, dtype=dtype), x.clone()
    for row, index in enumerate(indices):
        batch, start = index if isinstance(index, list) else (row, index)
        wanted.narrow(axis, start, 2)[batch] = updates[row]
    assert torch.equal(npu.scatter_update(x, torch.tensor(indices), updates, axis), wanted)
    assert not torch.equal(x, wanted)
    assert npu.scatter_update_(x, torch.tensor(indices), updates, axis) is x and torch.equal(x, wanted)


def latent(cache, index, **options):
    kv, table = torch.randn(2, 1, 1, 8), torch.ones(2, 1, 1, 4)
    return npu.npu_kv_rmsnorm_rope_cache(
        kv, torch.ones(4), table, table, torch.tensor(index), cache, cache, **options
    )


def scatter(cache, slots, **options):
    tokens = torch.zeros(2, 1, 4)
    return npu.npu_scatter_pa_kv_cache(tokens, tokens, cache, cache, torch.tensor(slots), **options)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: latent(x, [0, 6], cache_mode="PA"), "index must be below 6"),
        (lambda x: latent(x.transpose(1, 2), [3, 0]), "index must be below the caches' length, 3"),
        (lambda x: latent(x, [0, 1], cache_mode="PA_NZ"), "k_cache must have a size that is a multiple of 8"),
        (lambda x: latent(x, [0, 1], cache_mode="PA", c_kv_scale=x), "c_kv_scale must be None"),
        (lambda x: latent(x.char(), [0, 1], cache_mode="PA"), "k_rope_scale must be given"),
        (lambda x: latent(x, [0, 1], k_rope_offset=x), "k_rope_offset must be None"),
        (lambda x: scatter(x, [0, 6], cache_mode="Norm"), "slot_mapping must be below 6"),
        (lambda x: scatter(x, [0, 1]), "under cache_mode='PA_NZ'"),
        (
            lambda x: npu.scatter_update_(x, torch.tensor([0, 2]), x[:, :2] * 0, 1),
            "starts from 0 to 1, got 2",
        ),
        (lambda x: npu.scatter_update_(x, torch.tensor([0, 0]), x * 0, -4), "axis must not be dimension 0"),
        (lambda x: npu.npu_scatter_nd_update_(x, torch.tensor([[0]]), x), "updates must have shape"),
    ],
)
def test_refusals_write_nothing(function, message):
    x = torch.ones(2, 3, 1, 4)
    with refused(message):
        function(x)
    assert x.eq(1).all()
