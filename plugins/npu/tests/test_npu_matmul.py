"""The quantised and transposed matmuls, against float64."""

import pytest
import torch
from npu_layers_support import npu, seeded  # noqa: F401
from npu_quant_reference import (
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    HIFLOAT8,
    assert_nearest,
    assert_rounded,
    cut,
    mx_scale,
    narrow_matrix,
    packed,
    stretched,
    transposed,
)

from opreg_core import ArgumentError
from opreg_npu.matmul import blocks

INT8, INT4, HALF, BF16 = torch.int8, torch.quint4x2, torch.float16, torch.bfloat16
FLOAT = {"output_dtype": torch.float32}
each_packing = pytest.mark.parametrize("along", [-1, -2])


@pytest.fixture(autouse=True)
def narrow_panels(monkeypatch):
    """So that 136 columns take two panels."""
    monkeypatch.setattr(blocks, "_PANEL_ELEMENTS", 1)


def code(kind):
    return kind if isinstance(kind, int) else None


@each_packing
@pytest.mark.parametrize(("left", "right"), [(INT8, INT8), (INT4, INT4), (E4M3, E5M2), (HIFLOAT8, HIFLOAT8)])
@pytest.mark.parametrize("bias_dtype", [torch.int32, torch.float32])
def test_channels(left, right, along, bias_dtype):
    (x1, a), (x2, b) = narrow_matrix(left, 2, 1, 5, 24), narrow_matrix(right, 3, 24, 8, along=along)
    scale, tokens, bias = torch.rand(8), torch.rand(5), (torch.randn(3, 1, 8) * 50).to(bias_dtype)
    options = {"bias": bias, "x1_dtype": code(left), "x2_dtype": code(right), **FLOAT}
    factor = scale.double() * tokens[:, None]
    exact = a @ b * factor + bias * (factor if bias_dtype == torch.int32 else 1)
    assert_rounded(
        npu.npu_quant_matmul(x1, x2, scale, pertoken_scale=tokens, **options), exact, torch.float32
    )
    for given in (scale, packed(scale)):
        assert_rounded(
            npu.npu_quant_matmul(x1, x2, given, **options), (a @ b + bias) * cut(scale), torch.float32
        )


def test_only_bfloat16_results_keep_the_scale_whole():
    x1, x2, scale = (
        torch.full((1, 1), 3, dtype=INT8),
        torch.ones(1, 1, dtype=INT8),
        torch.tensor([1.0 + 0.0027]),
    )
    assert npu.npu_quant_matmul(x1, x2, scale, output_dtype=BF16).item() == 3.015625
    assert npu.npu_quant_matmul(x1, x2, scale, output_dtype=BF16, x1_dtype=INT8).item() == 3


def test_integer_results():
    x1, x2 = torch.randint(100, 128, (3, 3000), dtype=INT8), torch.randint(100, 128, (3000, 4), dtype=INT8)
    bias = torch.randint(-9, 9, (4,), dtype=torch.int32)
    total = x1.long() @ x2.long() + bias
    got = npu.npu_quant_matmul(x1, x2, torch.rand(1), bias=bias, output_dtype=torch.int32)
    assert (got.dtype, got.tolist()) == (torch.int32, total.tolist())
    scale, offset = torch.tensor([1e-6, 1e-4, -1e-4, 3e-6]), torch.tensor([-3.5, -200, 200, 100])
    wanted = ((total * cut(scale.abs()) * scale.sign()).round().clamp(-256, 255) + offset.round()).clamp(
        -128, 127
    )
    assert npu.npu_quant_matmul(x1, x2, scale, offset=offset, bias=bias).tolist() == wanted.tolist()


@each_packing
@pytest.mark.parametrize(("left", "right"), [(E5M2, E4M3), (E2M1, E1M2), (E4M3, E2M1)])
@pytest.mark.parametrize("paired", [True, False])
def test_mx(left, right, along, paired):
    (x1, a), (x2, b) = narrow_matrix(left, 2, 6, 80, along=along), narrow_matrix(right, 80, 136, along=along)
    (tokens, p), (scale, s), bias = mx_scale(2, 6, 80), mx_scale(136, 80), torch.randn(136)
    if not paired:
        tokens, scale = tokens.flatten(-2)[..., :3], scale.flatten(-2)[..., :3]
    got = npu.npu_quant_matmul(
        x1, x2, scale.transpose(0, 1), pertoken_scale=tokens, bias=bias, x1_dtype=code(left), x2_dtype=code(right),
        scale_dtype=E8M0, output_dtype=BF16,
    )  # fmt: skip
    assert_rounded(got, (a * p) @ (b * s.T) + bias, BF16)


@pytest.mark.parametrize(
    ("sizes", "given"),
    [((1, 128, 128), False), ((128, 128, 128), False), ((2, 34, 50), False), ((3, 100, 64), True)],
)
def test_blocks(sizes, given):
    (x1, a), (x2, b) = narrow_matrix(E4M3, 2, 4, 200), narrow_matrix(E4M3, 2, 200, 136, along=-2)
    gm, gn, gk = sizes
    tokens, scale = torch.rand(2, -(-4 // gm), -(-200 // gk)), torch.rand(2, -(-200 // gk), -(-136 // gn))
    got = npu.npu_quant_matmul(
        x1, x2, scale, pertoken_scale=tokens, group_sizes=sizes if given else None, **FLOAT
    )
    exact = (a * stretched(tokens, gm, gk, a.shape)) @ (b * stretched(scale, gk, gn, b.shape))
    assert_rounded(got, exact, torch.float32)


@each_packing
def test_int4_groups(along):
    (x2, b), scale, tokens = narrow_matrix(INT4, 768, 136, along=along), torch.rand(3, 136), torch.rand(3, 1)
    (x1, a), offset = narrow_matrix(INT8, 3, 768), torch.randn(136)
    got = npu.npu_quant_matmul(x1, x2, packed(scale), offset=offset, pertoken_scale=tokens, **FLOAT)
    exact = ((a - 8) @ (b * stretched(cut(scale), 256, 1, b.shape)) + offset) * tokens
    assert_rounded(got, exact, torch.float32)
    (x1, a), offset = narrow_matrix(INT4, 3, 768), torch.randn(3, 136)
    got = npu.npu_quant_matmul(x1, x2, scale, offset=offset, pertoken_scale=tokens, **FLOAT)
    exact = a @ ((b - stretched(offset, 256, 1, b.shape)) * stretched(scale, 256, 1, b.shape)) * tokens
    assert_rounded(got, exact, torch.float32)


@each_packing
@pytest.mark.parametrize(
    ("kind", "dtype"), [(INT8, HALF), (INT4, BF16), (E4M3, torch.float32), (HIFLOAT8, HALF)]
)
@pytest.mark.parametrize(("shape", "size"), [((1,), 0), ((136,), 0), ((3, 136), 32)])
def test_weight_quant(kind, dtype, shape, size, along):
    x, (weight, b) = torch.randn(2, 3, 72).to(dtype), narrow_matrix(kind, 72, 136, along=along)
    scale, offset, bias = (torch.rand(shape) / 9).to(dtype), torch.randn(shape).to(dtype), torch.randn(136)
    got = npu.npu_weight_quant_batchmatmul(x, weight, scale, offset, None, None, bias, size, 0, code(kind))
    s, o = (stretched(one, size, 1, b.shape) if size else one.double() for one in (scale, offset))
    shifted = (b + o).to(HALF if dtype == HALF else torch.float32)
    assert_rounded(got, x.double() @ (shifted * s).float().to(dtype).double() + bias, dtype)


@each_packing
def test_weight_quant_of_fp4_in_float32(along):
    x, (pairs, b), (scale, s) = (
        torch.randn(3, 64).to(BF16),
        narrow_matrix(E2M1, 64, 16, along=along),
        mx_scale(16, 64),
    )
    weight = pairs.view(torch.float32) if along == -1 else pairs.mT.view(torch.float32).mT
    got = npu.npu_weight_quant_batchmatmul(x, weight, scale.flatten(1).T, antiquant_group_size=32)
    assert_rounded(got, x.double() @ (b * s.T), BF16)


def test_weight_quant_to_int8():
    x, (weight, b), scale = torch.randn(3, 16), narrow_matrix(INT8, 16, 8), torch.rand(8) / 9
    got = npu.npu_weight_quant_batchmatmul(x, weight, torch.ones(1), None, scale, torch.full((8,), 7.0))
    assert_nearest(got, x.double() @ b * cut(scale) + 7, INT8)


@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_transpose_batchmatmul(dtype):
    x, weight, scale = torch.randn(4, 3, 5).to(dtype), torch.randn(4, 5, 2).to(dtype), torch.rand(8) * 30
    exact = torch.einsum("bmk,bkn->mbn", x.double(), weight.double())
    got = npu.npu_transpose_batchmatmul(x.transpose(0, 1), weight.mT, perm_x1=[1, 0, 2], perm_x2=[0, 2, 1])
    assert_rounded(got, exact, dtype)
    got = npu.npu_transpose_batchmatmul(x, transposed(weight), batch_split_factor=2)
    assert_rounded(got, torch.stack([exact[:, :2].flatten(1), exact[:, 2:].flatten(1)]), dtype)
    got = npu.npu_transpose_batchmatmul(x, weight, scale=packed(scale))
    assert_nearest(got, exact.reshape(3, 1, 8) * cut(scale), INT8)


X, W, S = torch.ones(2, 64, dtype=INT8), torch.ones(64, 8, dtype=INT8), torch.ones(8)
BATCH = torch.ones(2, 2, 2)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "text"),
    [
        ("quant_matmul", (X, W[:9], S), {}, "x2 must have K = 64"),
        ("quant_matmul", (X.expand(2, 2, 64), W.expand(3, 64, 8), S), {}, "x2 must have batch axes"),
        ("quant_matmul", (X, W, S[:3]), {}, "scale must"),
        ("quant_matmul", (X, W, S), {"bias": S.expand(2, 8)}, "bias must"),
        ("quant_matmul", (X, W, S), {"pertoken_scale": S, **FLOAT}, "pertoken_scale must"),
        ("quant_matmul", (X, W, S), {"group_sizes": [1, 1]}, "group_sizes must"),
        ("quant_matmul", (X, W, S), {"y_scale": S}, "y_scale must"),
        ("quant_matmul", (X, W, S), {"scale_dtype": E8M0}, "scale_dtype must"),
        ("quant_matmul", (X, W, S), {"x2_dtype": 285}, "x2_dtype.*285"),
        ("quant_matmul", (X.byte(), W.byte(), S), {}, "x1_dtype"),
        (
            "quant_matmul",
            (X, W, S.expand(2, 8)),
            {"pertoken_scale": torch.ones(2, 4), **FLOAT},
            "blocks of 32",
        ),
        (
            "weight_quant_batchmatmul",
            (X.half(), W, S),
            {"antiquant_group_size": 64},
            "antiquant_group_size must",
        ),
        ("weight_quant_batchmatmul", (X.half(), W, S.expand(2, 8)), {}, "antiquant_scale must"),
        ("weight_quant_batchmatmul", (X.half(), W, S), {"quant_offset": S}, "quant_offset must"),
        ("transpose_batchmatmul", (BATCH, BATCH), {"perm_x1": [2, 1, 0]}, "perm_x1 should be"),
        ("transpose_batchmatmul", (BATCH, BATCH), {"bias": S}, "bias is not supported"),
        ("transpose_batchmatmul", (BATCH, BATCH), {"batch_split_factor": 3}, "batch_split_factor must"),
    ],
)
def test_refusals(name, args, kwargs, text):
    with pytest.raises(ArgumentError, match=text):
        getattr(npu, f"npu_{name}")(*args, **kwargs)
