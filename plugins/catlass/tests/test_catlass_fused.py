import math
from itertools import product

import pytest
import torch
from catlass_mx_reference import (
    E4M3,
    E8M0,
    assert_matches,
    cdiv,
    fp4_values,
    mx_byte,
    pack_rows,
    random_scales,
    round4,
    strided,
)

import opreg_catlass as catlass
from opreg_catlass.fused import dequant as fused_dequant
from opreg_catlass.fused import kernels as fused_quant

FLAGS = list(product((False, True), repeat=4))


@pytest.fixture(autouse=True)
def _seeded_with_small_tiles(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(fused_quant, "_PIECE_ELEMENTS", 1 << 9)
    monkeypatch.setattr(fused_dequant, "_TILE_ROWS", 7)
    monkeypatch.setattr(fused_dequant, "_TILE_BLOCKS", 2)


def int8(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def stored(matrix, trans, nz):
    matrix = matrix.T if trans else matrix
    if nz:
        strips = matrix.split(32 // matrix.element_size(), 1)
        return torch.cat([strip.flatten() for strip in strips]).view(matrix.shape)
    return matrix


def stored_pair(a, b, flags):
    return stored(a, flags[0], flags[2]), stored(b, flags[1], flags[3])


def rounded(value, dtype):
    return torch.tensor(value, dtype=torch.float64).to(dtype).item()


def svd_activations(row, qmax):
    out = []
    for start in range(0, len(row), 32):
        block = row[start : start + 32]
        bound = rounded(max(map(abs, block)) * rounded(1 / qmax, torch.float16), torch.float16)
        scale = 2.0 ** math.ceil(math.log2(bound)) if bound else 0
        out += [scale and round4(value / scale) * scale for value in block]
    return out


@pytest.mark.parametrize(("depth", "qmax"), [(96, 8.0), (70, 6.0), (160, 7.3)])
def test_svd_quant(depth, qmax):
    x, smooth = torch.randn(9, depth).half(), (torch.rand(depth) + 0.5).half()
    x[1, 32:64], x[2, :32], x[3] = 0, 2**-24, 4
    svd1, svd2 = torch.randn(8, depth).half().T, torch.randn(11, 8).half().T
    codes, (w_scale, factors) = torch.randint(16, (11, depth)), random_scales(11, depth=depth)
    smoothed = (x.double() * smooth).half().double()
    quantised = torch.tensor([svd_activations(row, qmax) for row in smoothed.tolist()], dtype=torch.float64)
    want = (smoothed @ svd1.double()).half().double() @ svd2.double()
    want += quantised @ (fp4_values(codes) * factors).T
    w = pack_rows(codes).view(torch.int8)
    for tensors in ((x, svd1, svd2), map(strided, (x, svd1, svd2))):
        got = catlass.ascend950_svd_quant_matmul(*tensors, w, w_scale, smooth, qmax)
        assert_matches(got, want, torch.float16)
    with pytest.raises(RuntimeError, match="qmax must be positive"):
        catlass.ascend950_svd_quant_matmul(x, svd1, svd2, w, w_scale, smooth, 0.0)
    with pytest.raises(RuntimeError, match="w must have"):
        catlass.ascend950_svd_quant_matmul(x, svd1, svd2, w[1:], w_scale, smooth)


def quantised_twice(stack):
    values, coarse, fine = [], [], []
    for row in stack.flatten(0, 1).float():
        for block in row.split(512):
            coarse.append(rounded(block.abs().max().item() * rounded(1 / 6, torch.float32), torch.float32))
            for part in (block / (coarse[-1] or 1)).to(stack.dtype).split(32):
                fine.append(mx_byte(part.tolist(), 2))
                scale = 2.0 ** (fine[-1] - 127)
                values += [round4(value / scale) * scale for value in part.tolist()]
        fine += [0] * (len(fine) % 2)
    lead = stack.shape[:2]
    values = torch.tensor(values, dtype=torch.float64).view(stack.shape)
    return values, torch.tensor(coarse).view(*lead, -1), torch.tensor(fine, dtype=torch.uint8).view(*lead, -1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("depth", [2, 96, 512, 1090])
def test_dual_level_quantisation(dtype, depth):
    mat1, mat2 = (torch.randn(2, rows, depth).mul(torch.rand(depth) ** 4).to(dtype) for rows in (3, 2))
    mat1[0, 1, :512], mat2[1, 0, 32:64] = 0, 0
    (a, *scales_a), (b, *scales_b) = quantised_twice(mat1), quantised_twice(mat2)
    out, *scales = catlass.ascend950_dual_level_quant_mx_batch_matmul(strided(mat1), mat2.mT.contiguous().mT)
    assert_matches(out, a @ b.mT, torch.bfloat16)
    assert [scale.dtype for scale in scales] == [torch.float32, E8M0] * 2
    for got, want in zip(scales, scales_a + scales_b, strict=True):
        assert torch.equal(got.view(want.dtype), want)


def test_dual_level_refuses_an_odd_depth():
    with pytest.raises(RuntimeError, match="mat1 must have an even K"):
        catlass.ascend950_dual_level_quant_mx_batch_matmul(*torch.ones(2, 1, 2, 3).half())


def test_each_broadcast_product_gets_one_scale():
    a, b = int8(7, 6, 48).bfloat16(), int8(48, 20).bfloat16()
    a[2] = 0
    products = (a.double() @ b.double()).bfloat16().float()
    peaks = [max(matrix.abs().max().item(), 1e-12) for matrix in products]
    want = torch.stack(
        [(matrix * (448 / peak)).to(E4M3) for matrix, peak in zip(products, peaks, strict=True)]
    )
    elements, scales = catlass.broadcast_matmul_perblock_quant(strided(a), b)
    assert elements.dtype == E4M3
    assert torch.equal(elements.float(), want.float())
    torch.testing.assert_close(scales, torch.tensor(peaks) / 448, rtol=2e-7, atol=0)


@pytest.mark.parametrize(
    ("size", "flags"),
    [((32, 160, 288), flags) for flags in FLAGS] + [((5, 270, 141), FLAGS[0]), ((3, 0, 2), FLAGS[0])],
)
def test_scales_per_group_and_block(size, flags):
    rows, depth, columns = size
    a, b = int8(rows, depth), int8(depth, columns)
    scale1, scale2 = torch.rand(rows, cdiv(depth, 128)), torch.rand(cdiv(depth, 128), cdiv(columns, 128))
    slab, strip = torch.arange(depth) // 128, torch.arange(columns) // 128
    want = (a.double() * scale1[:, slab]) @ (b.double() * scale2[slab][:, strip])
    op = catlass.ascend950_quant_matmul_per_group_per_block_tla
    for dtype in (torch.float32, torch.bfloat16):
        assert_matches(op(*stored_pair(a, b, flags), scale1, scale2.flatten(), dtype, *flags), want, dtype)


def test_block_products_cancel_exactly():
    a, b = torch.tensor([[3, 5, -8] * 40], dtype=torch.int8), torch.full((120, 1), 127, dtype=torch.int8)
    scales = torch.tensor([0.1]), torch.tensor([0.7])
    assert catlass.ascend950_quant_matmul_per_group_per_block_tla(a, b, *scales, torch.float32).item() == 0


@pytest.mark.parametrize(("mode1", "size1"), [("per_token", 32), ("per_tensor", 1), ("default", 0), ("?", 0)])
@pytest.mark.parametrize(("mode2", "size2"), [("per_channel", 64), ("per_tensor", 1), ("default", 0)])
def test_full_dequant(mode1, size1, mode2, size2):
    a, b = int8(32, 96), int8(96, 64)
    scale1, scale2 = (torch.rand(size) / 100 if size else None for size in (size1, size2))
    want = a.double() @ b.double() * (scale1[:, None] if size1 else 1) * (scale2 if size2 else 1)
    for flags, bias in ((FLAGS[0], None), (FLAGS[6], torch.randn(64)), (FLAGS[9], torch.randn(64))):
        tensors = (*stored_pair(a, b, flags), scale1, scale2, bias)
        got = catlass.ascend950_matmul_full_dequant(*tensors, "BFloat16", *flags, mode1, mode2)
        assert_matches(got, want if bias is None else want + bias, torch.bfloat16)


def test_a_scale_comes_exactly_when_its_mode_uses_one():
    a, b, op = int8(2, 8), int8(8, 3), catlass.ascend950_matmul_full_dequant
    with pytest.raises(RuntimeError, match="x1Scale must be given when x1QuantMode is 'per_token'"):
        op(a, b)
    with pytest.raises(RuntimeError, match="x2Scale must be None when x2QuantMode is 'default'"):
        op(a, b, torch.ones(2), torch.ones(3), x2QuantMode="default")
    with pytest.raises(RuntimeError, match="x2Scale must have 3 elements"):
        op(a, b, torch.ones(2), torch.ones(1))


EPILOGUES = {
    "add": lambda c, extra: c + extra,
    "add_ub": lambda c, extra: c + extra,
    "bias": lambda c, extra: c + extra,
    "leaky_relu": lambda c, _: torch.where(c >= 0, c, 0.25 * c),
    "sigmoid": lambda c, _: 1 / (1 + (-c).exp()),
    "silu": lambda c, _: c / (1 + (-c).exp()),
    "tanh": lambda c, _: c.tanh(),
}


def test_the_modes_are_strings_in_the_vendors_order():
    assert list(catlass.EvgPostprocessMode) == list(EPILOGUES)
    assert [mode.name.lower() for mode in catlass.EvgPostprocessMode] == list(EPILOGUES)


@pytest.mark.parametrize("mode", EPILOGUES)
def test_epilogues(mode):
    # Sixteenths keep the product exact, so that both sides round the same value to outDType.
    a, b = int8(16, 32) / 16, int8(32, 48) / 1024
    cases = [(torch.float32, FLAGS[0], catlass.EvgPostprocessMode(mode))]
    if mode != "add_ub":
        cases += [(torch.float16, FLAGS[6], mode), (torch.float32, FLAGS[9], mode)]
    for dtype, flags, given in cases:
        extra = torch.randn((48,) if mode == "bias" else (16, 48)).to(dtype)
        named = dict(zip(("transA", "transB", "formatA", "formatB"), flags, strict=True))
        operands = stored_pair(a.to(dtype), b.to(dtype), flags)
        got = catlass.ascend950_matmul_evg(
            *operands, mode=given, extra=extra, negative_slope=0.25, outDType=dtype, **named
        )
        assert_matches(got, EPILOGUES[mode]((a.double() @ b.double()).to(dtype).double(), extra), dtype)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, RuntimeError, r"extra must have shape \[4, 4\]"),
        ({"mode": "ADD"}, ValueError, "mode must be an EvgPostprocessMode"),
        ({"mode": None}, ValueError, "mode must be an EvgPostprocessMode"),
        ({"mode": "bias", "extra": torch.ones(1, 4)}, RuntimeError, r"extra must have shape \[4\]"),
        ({"mode": "add_ub", "extra": torch.ones(4, 4), "transB": True}, RuntimeError, "transB must be False"),
        ({"mode": "add_ub", "extra": torch.ones(4, 4).half()}, RuntimeError, "extra must have dtype float32"),
        ({"mode": "tanh", "outDType": "bf16"}, ValueError, "outDType"),
    ],
)
def test_bad_epilogues(options, error, message):
    with pytest.raises(error, match=message):
        catlass.ascend950_matmul_evg(torch.ones(4, 4), torch.ones(4, 4), **options)
