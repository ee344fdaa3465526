"""The quantising ops, against float64."""

import math

import pytest
import torch
from npu_layers_support import npu, seeded  # noqa: F401
from npu_quant_reference import (
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    HIFLOAT8,
    QMAX,
    assert_dynamic,
    assert_nearest,
    assert_rounded,
    narrow_matrix,
    packed_word,
    stretched,
    strided,
    transposed,
    unpack,
    values_of,
)

from opreg_core import ArgumentError

INT8, INT4 = torch.int8, torch.quint4x2
BYTES = [INT8, E4M3, E5M2, HIFLOAT8]


def normal(*shape, dtype=torch.bfloat16):
    return strided(torch.randn(shape).to(dtype))


@pytest.mark.parametrize("kind", [*BYTES, torch.uint8, torch.int32])
@pytest.mark.parametrize(("axis", "view"), [(0, (3, 1, 1)), (1, (5, 1)), (-1, (7,))])
def test_quantize_divides(kind, axis, view):
    x, scales, zeros = normal(3, 5, 7), torch.rand(view) / 50, torch.randint(-9, 9, view)
    scales.view(-1)[0] = 1e-12
    got = npu.npu_quantize(x, scales.flatten(), zeros.flatten(), kind, axis)
    assert_nearest(got, x.double() / scales + zeros, kind)


@pytest.mark.parametrize("kind", [*BYTES, INT4])
@pytest.mark.parametrize(("axis", "view"), [(1, (8,)), (-2, (8, 1))])
def test_quantize_multiplies_along_the_last_axes(kind, axis, view):
    x, scales = transposed(normal(2, 8, 8)), torch.rand(view) * 9
    got = npu.npu_quantize(x, scales.flatten(), None, torch.int32 if kind == INT4 else kind, axis, False)
    assert_nearest(got, x.double() * scales, kind)


@pytest.mark.parametrize("kind", [*BYTES, INT4])
@pytest.mark.parametrize("shape", [(1,), (16,), (1, 3, 1)])
def test_anti_quant(kind, shape):
    stored, values = narrow_matrix(kind, 2, 3, 16)
    kept, scale, offset = stored.clone(), torch.rand(shape), torch.randn(shape)
    got = npu.npu_anti_quant(strided(stored), scale, offset=offset, src_dtype=kind)
    assert_rounded(got, (values + offset) * scale, torch.float16)
    assert torch.equal(stored, kept)


@pytest.mark.parametrize("kind", [*BYTES, INT4])
@pytest.mark.parametrize("mode", ["pertoken", "perchannel", "pertensor"])
def test_dynamic_quant(kind, mode):
    x, smooth = normal(2, 5, 16), normal(5 if mode == "perchannel" else 16)
    x[1, 2] = 0
    v = x.double() * (smooth[:, None] if mode == "perchannel" else smooth)
    axes = {"pertoken": [-1], "perchannel": [-2], "pertensor": [0, 1, 2]}[mode]
    shape = {"pertoken": (2, 5), "perchannel": (2, 16), "pertensor": (1,)}[mode]
    options = {"smooth_scales": smooth, "dst_type": kind, "quant_mode": mode}
    y, scale = npu.npu_dynamic_quant(x, **options)
    wanted = v.abs().amax(axes, keepdim=True) / QMAX[kind]
    torch.testing.assert_close(scale, wanted.float().view(shape))
    assert_nearest(y, (v / wanted).nan_to_num(0), kind)

    y, scale, offset = npu.npu_dynamic_quant_asymmetric(x, **options)
    high, low = v.amax(axes, keepdim=True), v.amin(axes, keepdim=True)
    wanted = ((high - low) / {INT8: 255, INT4: 15}.get(kind, 2 * QMAX[kind])).clamp(min=1e-12)
    torch.testing.assert_close(scale, wanted.float().view(shape), rtol=1e-6, atol=0)
    shift = QMAX[kind] - high / wanted
    torch.testing.assert_close(offset, shift.float().view(shape), rtol=0, atol=1e-6 * QMAX[kind])
    assert_nearest(y, v / wanted + shift, kind)


def test_dynamic_quant_smooths_by_group():
    x, smooth = normal(2, 3, 8), normal(3, 8)
    got = npu.npu_dynamic_quant(x, smooth_scales=smooth, group_index=torch.tensor([4, 4, 6]))
    assert_dynamic(*got, x.double() * smooth[[0, 0, 0, 0, 2, 2]].view(2, 3, 8))


@pytest.mark.parametrize(
    ("kind", "emax", "algorithm"), [(E2M1, 2, 0), (E1M2, 0, None), (E4M3, 8, 0), (E5M2, 15, 0), (E4M3, 8, 1)]
)
@pytest.mark.parametrize(("axis", "size"), [(-1, 32), (0, 32), (1, 64)])
def test_mx_quant(kind, emax, algorithm, axis, size):
    x = (normal(3, 2, 70) * 2.0 ** torch.randint(-20, 20, (3, 2, 1))).movedim(-1, axis)
    x = x.narrow(-1, 0, x.shape[-1] // 2 * 2)
    options = {"max_low_bound": 0.01} if algorithm else {}
    y, scales = npu.npu_dynamic_mx_quant(
        x, axis=axis, dst_type=kind, block_size=size, scale_alg=algorithm, **options
    )
    exponents, scaled = [], []
    for block in x.double().split(size, axis):
        peak = block.abs().amax(axis, keepdim=True)
        exponents.append(
            (peak.clamp(min=0.01) / 448).log2().ceil() if algorithm else peak.log2().floor() - emax
        )
        scaled.append(block / 2 ** exponents[-1])
    assert_nearest(y, torch.cat(scaled, axis), kind)
    exponents += [torch.full_like(exponents[0], -127)] * (len(exponents) % 2)
    pairs = torch.stack([torch.cat(exponents[place::2], axis) for place in (0, 1)], -1)
    assert torch.equal(scales, (pairs + 127).to(torch.uint8))


@pytest.mark.parametrize("kind", BYTES)
@pytest.mark.parametrize(("rows", "columns", "min_scale"), [(1, 128, 0), (2, 3, 0), (128, 4, 200.0)])
def test_block_quant(kind, rows, columns, min_scale):
    x = normal(2, 5, 7)
    x[0, :2] = 0
    rounding = "round" if kind == HIFLOAT8 else "rint"
    y, scale = npu.npu_dynamic_block_quant(
        x,
        dst_type=kind,
        row_block_size=rows,
        col_block_size=columns,
        min_scale=min_scale,
        round_mode=rounding,
    )
    peaks = [[[tile.abs().max() for tile in band.split(columns, 1)] for band in one.split(rows)] for one in x]
    wanted = (torch.tensor(peaks).double() / QMAX[kind]).clamp(max=1 / min_scale if min_scale else math.inf)
    torch.testing.assert_close(scale, wanted.float(), rtol=1e-6, atol=0)
    assert_nearest(y, (x / stretched(wanted, rows, columns, x.shape)).nan_to_num(0), kind)


@pytest.mark.parametrize("kind", BYTES[1:])
def test_quant_max(kind):
    x, scale = normal(7, 2, 3), torch.tensor([3.0, 1.0, 1e5])
    options = {"dst_dtype": kind, "round_mode": "round" if kind == HIFLOAT8 else "rint"}
    y, largest = npu.npu_quant_max(x, scale, group_list=torch.tensor([2, 2, 6]), **options)
    assert_nearest(y, x.double() * torch.tensor([3, 3, 1e5, 1e5, 1e5, 1e5, 0])[:, None, None], kind)
    assert largest.tolist() == [x[:2].abs().max(), 0, x[2:6].abs().max()]
    y, largest = npu.npu_quant_max(x, scale[:1], **options)
    assert_nearest(y, x.double() * 3, kind)
    assert (largest.dtype, largest.tolist()) == (x.dtype, [x.abs().max()])


def test_trans_quant_param():
    scale, offset = torch.randn(2, 5), torch.tensor([-300, -2.5, 0.5, 3.5, 300])
    wanted = [
        [packed_word(*pair) for pair in zip(row, offset.tolist(), strict=True)] for row in scale.tolist()
    ]
    assert npu.npu_trans_quant_param(scale, offset).tolist() == wanted
    ties = 1 + torch.tensor([0.5, 1.5, 0.75]) / 1024
    rounded = [packed_word(1 + steps / 1024) for steps in (0, 2, 1)]
    assert npu.npu_trans_quant_param(ties, None, 1).tolist() == rounded


def test_int4pack():
    weight = torch.randint(-8, 8, (2, 3, 8), dtype=torch.int32)
    assert torch.equal(values_of(npu.npu_convert_weight_to_int4pack(weight), INT4), weight.double())
    floats = torch.tensor([[0.5, -6, 0.75, 3.9, 8, -0.25, 1.6, math.nan]])
    assert unpack(npu.npu_convert_weight_to_int4pack(floats).view(torch.int32)).tolist() == [
        [1, 15, 0, 5, 0, 0, 3, 0]
    ]


def added_norm(x1, x2, gamma, beta):
    total = x1.double() + x2.double()
    mean = (
        total.square().flatten(-gamma.dim()).mean(-1).view(*total.shape[: -gamma.dim()], *[1] * gamma.dim())
    )
    return total, total / (mean + 0.1).sqrt() * gamma + beta


@pytest.mark.parametrize("kind", BYTES)
@pytest.mark.parametrize(("width", "divide"), [((8,), True), ((3, 8), False)])
def test_add_rms_norm_quant(kind, width, divide):
    x1, x2, gamma, beta = normal(2, 3, 8), normal(2, 3, 8), normal(*width), normal(*width)
    scales, zeros = torch.rand(width) + 0.1, torch.randint(-9, 9, width, dtype=torch.int32)
    y1, y2, x_out = npu.npu_add_rms_norm_quant(
        x1, x2, gamma, scales, zeros, beta, epsilon=0.1, div_mode=divide, dst_type=kind
    )
    total, v = added_norm(x1, x2, gamma, beta)
    assert_nearest(y1, (v / scales if divide else v * scales) + zeros, kind)
    assert_nearest(y2, v, kind)
    assert_rounded(x_out, total, x1.dtype)


@pytest.mark.parametrize("kind", [INT8, INT4, E4M3])
@pytest.mark.parametrize("mask", [None, [False, True], [True, False]])
def test_add_rms_norm_dynamic_quant(kind, mask):
    x1, x2, (gamma, beta, *smooth) = normal(2, 3, 8), normal(2, 3, 8), normal(4, 8)
    y1, y2, x_out, scale1, scale2 = npu.npu_add_rms_norm_dynamic_quant(
        x1, x2, gamma, beta=beta, epsilon=0.1, smooth_scale1=smooth[0], smooth_scale2=smooth[1],
        output_mask=mask, y_dtype=kind,
    )  # fmt: skip
    total, v = added_norm(x1, x2, gamma, beta)
    assert_rounded(x_out, total, x1.dtype)
    for made, y, scale, factor in zip(mask or [True, True], (y1, y2), (scale1, scale2), smooth, strict=True):
        if made:
            assert_dynamic(y, scale, v * factor, kind)
        else:
            assert (y.tolist(), scale.tolist(), y1.dtype) == (0, 0, y2.dtype)


@pytest.mark.parametrize(("mode", "left"), [(0, False), (0, True), (1, True), (2, False)])
@pytest.mark.parametrize(
    ("dynamic", "kind", "bias_dtype"), [(0, INT8, torch.int32), (1, E4M3, torch.float32)]
)
def test_dequant_swiglu_quant(mode, left, dynamic, kind, bias_dtype):
    x, bias = torch.randint(-99, 99, (6, 12), dtype=torch.int32), (torch.randn(3, 12) * 3).to(bias_dtype)
    weight, token, scale = torch.rand(3, 12), torch.rand(6) / 5, torch.rand((3, 6) if dynamic else (3,)) + 0.1
    offset = None if dynamic else torch.randn(3, 6)
    y, scales = npu.npu_dequant_swiglu_quant(
        strided(x), weight_scale=weight, activation_scale=token, bias=bias, quant_scale=scale, quant_offset=offset,
        group_index=torch.tensor([2, 0, 3]), activate_left=left, quant_mode=dynamic, dst_type=kind,
        swiglu_mode=mode, clamp_limit=2.0, glu_alpha=1.5, glu_bias=0.5,
    )  # fmt: skip
    exact = torch.zeros(6, 6).double()
    for row, group in enumerate([0, 0, 2, 2, 2]):
        factor = weight[group].double() * token[row]
        v = x[row] * factor + bias[group] * (factor if bias_dtype == torch.int32 else 1)
        a, b = (v[::2], v[1::2]) if mode == 1 else (v[:6], v[6:]) if left else (v[6:], v[:6])
        a, b, alpha = (a.clamp(max=2), b.clamp(-2, 2) + 0.5, 1.5) if mode else (a, b, 1)
        u = a / (1 + (-alpha * a).exp()) * b
        exact[row] = u * scale[group] if dynamic else u / scale[group] + offset[group]
    if dynamic:
        assert_dynamic(y, scales, exact, kind)
    else:
        assert_nearest(y, exact, kind)
        assert scales.tolist() == [0] * 6


def test_no_tokens():
    x, row = torch.ones(0, 64), torch.ones(64)
    results = [
        npu.npu_quantize(x, row, None, INT4, -1, False),
        npu.npu_anti_quant(x.int()[:, :8], row),
        *npu.npu_dynamic_quant(x),
        *npu.npu_dynamic_quant_asymmetric(x),
        *npu.npu_dynamic_mx_quant(x),
        *npu.npu_dynamic_mx_quant(x, axis=0),
        *npu.npu_dynamic_block_quant(x),
        *npu.npu_add_rms_norm_quant(x, x, row, row, None),
        *npu.npu_add_rms_norm_dynamic_quant(x, x, row, output_mask=[True, True]),
        *npu.npu_dequant_swiglu_quant(x, quant_mode=1, group_index=torch.tensor([0, 0])),
    ]
    assert {len(result) for result in results} == {0}


X, ROW = torch.ones(4, 12), torch.ones(12)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "text"),
    [
        ("quantize", (X, ROW, None, INT4), {}, "dtype must"),
        ("quantize", (X, ROW, None, INT4, -1, False), {}, "divisible by 8"),
        ("quantize", (X, ROW, None, INT8, 0), {}, "scales must"),
        ("quantize", (X, ROW, None, INT8, 2), {}, "axis must"),
        ("anti_quant", (X.char(), ROW), {"dst_dtype": 999}, "dst_type must be valid, but got UNKNOWN_SCALAR"),
        ("anti_quant", (X.char(), ROW), {"src_dtype": INT4}, "src_dtype must"),
        ("dynamic_quant", (ROW,), {}, "input must"),
        ("dynamic_quant", (X,), {"dst_type_max": 6.0}, "dst_type_max.*6"),
        (
            "dynamic_quant",
            (X,),
            {"smooth_scales": X[:2], "group_index": torch.tensor([1, 3])},
            "group_index must",
        ),
        ("dynamic_mx_quant", (X,), {"block_size": 48}, "block_size must"),
        ("dynamic_mx_quant", (X[:, :3],), {}, "even last size"),
        ("dynamic_mx_quant", (X,), {"scale_alg": 2}, "scale_alg.*2"),
        ("dynamic_block_quant", (X,), {"row_block_size": 0}, "row_block_size must"),
        ("quant_max", (X, ROW[:1]), {"dst_dtype": HIFLOAT8, "round_mode": "hybrid"}, "round_mode.*hybrid"),
        ("trans_quant_param", (ROW, None, 2), {}, "round_mode must"),
        ("convert_weight_to_int4pack", (torch.ones(8, 8).int().t(),), {}, "contiguous"),
        ("add_rms_norm_quant", (X, X, ROW, ROW, None), {"axis": 0}, "axis must"),
        ("add_rms_norm_dynamic_quant", (X, X, ROW), {"output_mask": [False, False]}, "output_mask must"),
        ("dequant_swiglu_quant", (X,), {"clamp_limit": math.inf}, "clamp_limit must"),
        ("dequant_swiglu_quant", (X,), {"weight_scale": ROW}, "weight_scale must be None"),
        ("dequant_swiglu_quant", (X,), {"group_index": torch.tensor([3, 2])}, "group_index must"),
    ],
)
def test_refusals(name, args, kwargs, text):
    with pytest.raises(ArgumentError, match=text):
        getattr(npu, f"npu_{name}")(*args, **kwargs)
