"""The rotary embeddings, against float64."""

import npu_rotary_reference as reference
import pytest
import torch
from npu_layers_support import (
    assert_gradients,
    assert_result,
    assert_rounded,
    compiled,
    each_dtype,
    eager_and_compiled,
    exported,
    npu,
    refused,
    seeded,  # noqa: F401
    strided,
)


@each_dtype
@pytest.mark.parametrize("mode", ["half", "interleave"])
@pytest.mark.parametrize(("shape", "table"), [((2, 3, 4, 12), (1, 3, 1, 12)), ((2, 0, 6), (0, 6))])
def test_rotary_mul_rounds_its_tables(dtype, mode, shape, table):
    x, cos, sin = strided(*shape, dtype=dtype), strided(*table), strided(*table)
    exact = reference.rope(x, cos.to(dtype), sin.to(dtype), mode)
    assert_result(npu.npu_rotary_mul(x, cos, sin, mode), exact, dtype)
    matrix = reference.turn_matrix(shape[-1], mode).to(dtype)
    assert_result(npu.npu_rotary_mul(x, cos, sin, "half", matrix), exact, dtype)


@eager_and_compiled
@pytest.mark.parametrize(("mode", "by_matrix"), [("half", False), ("interleave", False), ("quarter", True)])
def test_rotary_mul_gradients(backend, mode, by_matrix):
    options = ("half", reference.turn_matrix(8, mode).float()) if by_matrix else (mode,)
    assert_gradients(
        lambda *tensors: npu.npu_rotary_mul(*tensors, *options),
        lambda *tensors: reference.rope(*tensors, mode),
        [strided(2, 3, 4, 8), strided(3, 1, 8), strided(2, 3, 4, 8)],
        backend,
    )


@each_dtype
@pytest.mark.parametrize("mode", ["half", "interleave", "quarter"])
@pytest.mark.parametrize("layout", ["BSND", "SBND", "BNSD", "TND", "BSH"])
def test_apply_rotary_pos_emb_writes_views_of_one_tensor(dtype, mode, layout):
    dims = "BSND" if layout == "BSH" else layout
    sizes = {"B": 2, "S": 3, "T": 5, "D": 12}
    fused = strided(*(sizes.get(dim, 7) for dim in dims), dtype=dtype)
    cos, sin = (strided(*(sizes.get(dim, 1) for dim in dims), dtype=dtype) for _ in range(2))
    query, key, value = fused.split([4, 2, 1], dims.index("N"))
    exact = reference.rope(query, cos, sin, mode), reference.rope(key, cos, sin, mode), value.double().clone()
    results = npu.npu_apply_rotary_pos_emb(query, key, cos, sin, layout, mode)
    assert results[0] is query and results[1] is key
    for got, wanted in zip((query, key, value), exact, strict=True):
        assert_rounded(got, wanted, dtype)


@pytest.mark.parametrize("how", ["compile", "export"])
def test_hidden_writes_survive(how):
    def function(query, key, cos, sin):
        npu.npu_apply_rotary_pos_emb(query, key, cos, sin)
        return query + 1

    inputs = [torch.randn(2, 3, heads, 8) for heads in (4, 2, 1, 1)]
    exact = [reference.rope(x, *inputs[2:]) for x in inputs[:2]]
    traced = (
        compiled(function, "aot_eager") if how == "compile" else exported(function, *map(torch.clone, inputs))
    )
    assert_rounded(traced(*inputs), exact[0] + 1, torch.float32)
    assert_rounded(inputs[1], exact[1], torch.float32)


@each_dtype
@pytest.mark.parametrize("length", [1, 3])
def test_interleave_rope(dtype, length):
    x, cos, sin = (strided(2, *middle, 12, dtype=dtype) for middle in ((4, 3), (1, length), (1, length)))
    assert_result(npu.npu_interleave_rope(x, cos, sin), reference.interleave_rope(x, cos, sin), dtype)


@pytest.mark.parametrize(
    ("dtype", "mode", "tokens"),
    [(torch.float32, None, 3), (torch.bfloat16, "interleave", 3), (torch.float16, "half", 0)],
)
@pytest.mark.parametrize(
    ("sections", "cache_mode", "axes"),
    [
        (None, None, [0] * 8),
        ([0, 0, 0], "interleave", [0] * 8),
        ([2, 3, 3], "default", [0, 0, 1, 1, 1, 2, 2, 2]),
        ([1, 2, 2, 3], "default", [0, 1, 1, 2, 2, 3, 3, 3]),
        ([4, 2, 2], "interleave", [0, 1, 2, 0, 1, 2, 0, 0]),
    ],
)
def test_mrope(dtype, mode, tokens, sections, cache_mode, axes):
    positions = torch.randint(9, (max(axes) + 1, tokens), dtype=torch.int32)
    inputs, cache = [strided(tokens, width, dtype=dtype) for width in (60, 20)], strided(9, 16, dtype=dtype)
    options = {"mrope_section": sections, "rotary_mode": mode, "cache_mode": cache_mode}
    results = npu.npu_mrope(positions.squeeze(0), *inputs, cache, 20, **options)
    for got, x in zip(results, inputs, strict=True):
        assert_rounded(got, reference.mrope(positions, x, cache, 20, mode, axes), dtype)


def mrope(x, position=0, **options):
    return npu.npu_mrope(torch.tensor([position]), x[0, 0, :1], x[0, 0, 1:], x[0, 0], 8, **options)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: npu.npu_rotary_mul(x, x, x, "quarter"), "should be half or interleave, but got quarter"),
        (lambda x: npu.npu_rotary_mul(x[:, :1], x, x), "r1 must broadcast"),
        (lambda x: npu.npu_apply_rotary_pos_emb(x, x, x[..., :1, :4], x[..., :1, :4]), "cos must have shape"),
        (
            lambda x: npu.npu_apply_rotary_pos_emb(x, x[:, :2], x[..., :1, :], x[..., :1, :]),
            "cos must broadcast",
        ),
        (lambda x: npu.npu_apply_rotary_pos_emb(x, x, x, x, "TND"), r"query must have shape \[T, N, D\]"),
        (lambda x: mrope(x, rotary_mode="interleaved"), "rotary_mode only support half or interleave"),
        (lambda x: mrope(x, cache_mode="half"), "cache_mode only support default or interleave"),
        (lambda x: mrope(x, mrope_section=[1, 1, 1]), "mrope_section must hold 3 or 4 sizes that sum to 4"),
        (lambda x: mrope(x, -1), r"positions must be rows of cos_sin_cache, in \[0, 2\), got -1"),
    ],
)
def test_refusals_write_nothing(function, message):
    x = torch.ones(1, 3, 2, 8)
    with refused(message):
        function(x)
    assert x.eq(1).all()
