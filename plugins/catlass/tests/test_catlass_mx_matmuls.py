from itertools import accumulate, product

import pytest
import torch
from catlass_mx_reference import (
    E4M3,
    E5M2,
    E8M0,
    KINDS,
    assert_matches,
    cdiv,
    fp4_values,
    mx_byte,
    needs_fp4,
    operand,
    pack_rows,
    random_scales,
    strided,
)

import opreg_catlass as catlass
from opreg_catlass.mx import grouped as mx_grouped
from opreg_core.maths import mx_matmul

FLAGS = list(product((False, True), repeat=2))
ROUTING = [
    "ascend950_fp8_mx_grouped_matmul_finalize_routing",
    "ascend950_fp8_mx_grouped_matmul_finalize_routing_no_deter",
]


@pytest.fixture(autouse=True)
def _seeded_with_small_tiles(monkeypatch):
    """Small tiles make modest sizes cross tile and panel edges."""
    torch.manual_seed(0)
    monkeypatch.setattr(mx_matmul, "_TILE_ELEMENTS", 1)
    monkeypatch.setattr(mx_matmul, "_PANEL_ELEMENTS", 1 << 12)
    monkeypatch.setattr(mx_grouped, "_SWIGLU_ELEMENTS", 256)


def dense_op(kind):
    return catlass.ascend950_fp4_mx_matmul_aswt if kind == "fp4" else catlass.ascend950_fp8_mx_matmul_aswt


def grouped_product(a, b, sizes):
    out = torch.zeros(len(a), b.shape[1], dtype=torch.float64)
    owners = [group for group, size in enumerate(sizes) for _ in range(size)]
    for row, group in enumerate(owners):
        out[row] = b[group] @ a[row]
    return out


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("trans_a", "trans_b"), FLAGS)
def test_dense_products(kind, trans_a, trans_b):
    sizes = [
        (1, 1, 1),
        (5, 131, 7),
        (4, 64, 6),
        (1027, 33, 3),
        (131, 40, 301),
        (0, 32, 3),
        (3, 0, 2),
        (2, 9, 0),
    ]
    for rows, depth, columns in sizes:
        mat1, scale_a, a = operand(kind, rows, depth=depth, depth_first=trans_a)
        mat2, scale_b, b = operand(kind, columns, depth=depth, depth_first=not trans_b)
        tensors = (mat1, mat2, scale_a, scale_b.flatten())
        assert_matches(dense_op(kind)(*tensors, trans_a, trans_b), a @ b.T, torch.float32)
        assert_matches(dense_op(kind)(*map(strided, tensors), trans_a, trans_b), a @ b.T, torch.float32)


def test_fp8_operands_may_be_transposed_views_of_mixed_kinds():
    mat1, scale_a, a = operand(E4M3, 5, depth=70)
    mat2, scale_b, b = operand(E5M2, 6, depth=70)
    got = catlass.ascend950_fp8_mx_matmul_aswt(mat1.T.contiguous().T, mat2, scale_a, scale_b)
    assert_matches(got, a @ b.T, torch.float32)


def test_a_nan_scale_spoils_only_its_own_row():
    mat1, scale_a, _ = operand(E4M3, 3, depth=64)
    mat2, scale_b, _ = operand(E4M3, 2, depth=64)
    scale_a.view(torch.uint8)[1, 0, 1] = 255
    got = catlass.ascend950_fp8_mx_matmul_aswt(mat1, mat2, scale_a, scale_b)
    assert got.isnan().tolist() == [[False, False], [True, True], [False, False]]


@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns"), [(1, 3, 32, 2), (13, 5, 75, 9), (2, 40, 96, 140)]
)
def test_batched_products(batch, rows, depth, columns):
    mat1, scale_a, a = operand(E4M3, batch, rows, depth=depth)
    mat2, scale_b, b = operand(E4M3, batch, columns, depth=depth)
    assert_matches(
        catlass.ascend950_fp8_mx_batch_matmul(mat1, mat2, scale_a, scale_b), a @ b.mT, torch.bfloat16
    )


@pytest.mark.parametrize(("depth", "columns"), [(2, 1), (70, 9), (128, 133)])
def test_a8w4(depth, columns):
    mat1, scale_a, a = operand(E4M3, 5, depth=depth)
    codes, (scale_b, factors) = torch.randint(16, (columns, depth)), random_scales(columns, depth=depth)
    got = catlass.ascend950_a8w4_mx_matmul(mat1, strided(pack_rows(codes).view(torch.int8)), scale_a, scale_b)
    assert_matches(got, a @ (fp4_values(codes) * factors).T, torch.float32)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("trans_a", "trans_b"), FLAGS)
def test_grouped_products(kind, trans_a, trans_b):
    for sizes, rows, dtype in (
        ([3, 0, 4, 1], 11, torch.int64),
        ([0, 5], 5, torch.int32),
        ([0], 2, torch.int64),
    ):
        mat1, scale_a, a = operand(kind, rows, depth=75, depth_first=trans_a)
        mat2, scale_b, b = operand(kind, len(sizes), 9, depth=75, depth_first=not trans_b)
        groups = torch.tensor(sizes, dtype=dtype)
        got = catlass.ascend950_mx_grouped_matmul_slice_m(
            mat1, mat2, groups, scale_a, scale_b, trans_a, trans_b
        )
        assert_matches(got, grouped_product(a, b, sizes), torch.float32)


@pytest.mark.parametrize(("sizes", "depth", "columns"), [([2, 0, 5], 96, 32), ([3, 2], 71, 20), ([7], 32, 3)])
def test_a8w4_grouped(sizes, depth, columns):
    mat1, scale_a, a = operand(E4M3, 7, depth=depth)
    scale_b, factors = random_scales(len(sizes), columns, depth=depth)
    stored = torch.randint(16, (len(sizes), cdiv(depth, 32), 16 * cdiv(columns, 16), 32))
    codes = torch.stack([stored[:, k // 32, :columns, k % 32] for k in range(depth)], -1)
    mat2 = torch.cat([pack_rows(stored), torch.ones(5, dtype=torch.uint8)]).view(torch.int8)
    got = catlass.ascend950_a8w4_grouped_mx_matmul(
        mat1, mat2, torch.tensor(sizes), scale_a, scale_b.squeeze(0)
    )
    assert_matches(got, grouped_product(a, fp4_values(codes) * factors, sizes), torch.float32)


@pytest.mark.parametrize(("dtype", "emax", "trans_b"), [(E4M3, 8, True), (E5M2, 15, False)])
def test_swiglu_quantises_its_result(dtype, emax, trans_b):
    sizes = [2, 0, 5]
    mat1, scale_a, a = operand(dtype, 8, depth=40)
    mat2, scale_b, b = operand(dtype, 3, 256, depth=40, depth_first=not trans_b)
    gate, up = grouped_product(a, b, sizes).chunk(2, 1)
    gated = (gate * gate.sigmoid() * up).bfloat16().double()
    codes = torch.tensor([[mx_byte(block, emax) for block in row] for row in gated.view(8, 4, 32).tolist()])
    scaled = gated / 2.0 ** (codes.double().repeat_interleave(32, 1) - 127)
    largest = torch.finfo(dtype).max
    assert scaled.abs().max() > largest

    op = catlass.ascend950_fp8_mx_grouped_matmul_slice_m_swiglu_mx_quant
    elements, scales = results = op(mat1, mat2, scale_a, scale_b, torch.tensor(sizes), trans_b)
    assert isinstance(results, list)
    assert (elements.dtype, scales.dtype) == (dtype, E8M0)
    assert scales.view(torch.uint8).tolist() == codes.tolist()
    assert torch.equal(elements.float(), scaled.clamp(-largest, largest).to(dtype).float())


def routing_call(sizes, trans_a=False, trans_b=False):
    mat1, scale_a, a = operand(E4M3, 9, depth=70, depth_first=trans_a)
    mat2, scale_b, b = operand(E4M3, len(sizes), 10, depth=70, depth_first=not trans_b)
    call = {"mat1": mat1, "mat2": mat2, "mx_scale_a": scale_a, "mx_scale_b": scale_b, "batch": 6}
    call |= {"group_list": torch.tensor(list(accumulate(sizes))), "trans_a": trans_a, "trans_b": trans_b}
    call |= {"logit": torch.rand(9), "row_index": torch.randint(6, (9,))}
    call |= {"bias": torch.randn(len(sizes), 10).bfloat16(), "shared_input": torch.randn(3, 10).bfloat16()}
    call |= {"data_parallel_size": 2, "shared_input_weight": 0.3, "shared_input_offset": 2}
    return call, grouped_product(a, b, sizes)


@pytest.mark.parametrize("name", ROUTING)
@pytest.mark.parametrize(("trans_a", "trans_b"), FLAGS)
def test_finalize_routing(name, trans_a, trans_b):
    call, products = routing_call([3, 0, 4], trans_a, trans_b)
    call["row_index"][7:] = -1
    plain, extras = torch.zeros(2, 6, 10, dtype=torch.float64)
    extras[2:5] = 0.3 * call["shared_input"].double()
    for row, group in enumerate([0, 0, 0, 2, 2, 2, 2]):
        plain[call["row_index"][row]] += call["logit"][row] * products[row]
        extras[call["row_index"][row]] += call["logit"][row] * call["bias"][group].double()
    assert_matches(getattr(catlass, name)(**call), plain + extras, torch.float32)
    call |= {"bias": torch.empty(0), "shared_input": torch.empty(0)}
    call |= {"group_list": torch.tensor([3, 0, 4]), "group_list_type": 1}
    assert_matches(getattr(catlass, name)(**call), plain, torch.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group_list": torch.tensor([4, 3])}, "group_list must hold running totals that never decrease"),
        ({"group_list": torch.tensor([4, 10])}, "group_list must .* at most M = 9"),
        ({"group_list": torch.tensor([4, -1]), "group_list_type": 1}, "group_list must hold no negative"),
        ({"group_list": torch.tensor([4, 6]), "group_list_type": 1}, "group_list must .* at most M = 9"),
        ({"group_list": torch.tensor([9])}, "group_list must have shape"),
        ({"group_list": torch.tensor([4, 9]).int()}, "group_list must have dtype int64"),
        ({"row_index": torch.full((9,), 6)}, "row_index must hold rows in"),
        ({"row_index": torch.full((9,), -1)}, "row_index must hold rows in"),
        ({"logit": torch.ones(8)}, "logit must have shape"),
        ({"bias": torch.ones(2, 10)}, "bias must have dtype bfloat16"),
        ({"shared_input_offset": 4}, "shared_input_offset must be from 0 to 3"),
        ({"data_parallel_size": 0}, "data_parallel_size must be at least 1"),
        ({"data_parallel_size": 1}, "shared_input must have shape"),
        ({"trans_b": True}, "mat2 must have K = 70"),
        ({"mx_scale_a": torch.ones(9, 2, 2)}, "mx_scale_a must have dtype float8_e8m0fnu"),
        ({"mx_scale_b": torch.ones(2, 3, 10).to(E8M0)}, "mx_scale_b must have 80 elements"),
        ({"mat1": torch.ones(9, 70)}, "mat1 must have dtype float8_e4m3fn or float8_e5m2"),
    ],
)
def test_bad_routing_calls_name_the_argument(changes, message):
    with pytest.raises(RuntimeError, match=f"finalize_routing: {message}"):
        getattr(catlass, ROUTING[0])(**routing_call([4, 5])[0] | changes)


def test_other_bad_calls_name_the_argument():
    mat1, scale_a, _ = operand(E4M3, 4, depth=64)
    mat2, scale_b, _ = operand(E4M3, 1, 64, depth=64)
    packed, groups = torch.zeros(64 * 32, dtype=torch.int8), torch.tensor([4])
    with pytest.raises(RuntimeError, match="mat2 must be 2-D"):
        catlass.ascend950_fp8_mx_matmul_aswt(mat1, mat2, scale_a, scale_b)
    with pytest.raises(RuntimeError, match="transB must be True"):
        catlass.ascend950_fp8_mx_batch_matmul(mat2, mat2, scale_b, scale_b, transB=False)
    with pytest.raises(RuntimeError, match="mx_scale_b must be 3-D"):
        catlass.ascend950_a8w4_mx_matmul(mat1, packed, scale_a, scale_b.flatten())
    with pytest.raises(RuntimeError, match="mat1 must have an even K"):
        catlass.ascend950_a8w4_mx_matmul(mat1[:, :63], packed, scale_a, scale_b[0])
    with pytest.raises(RuntimeError, match="mat2 must have at least 2048 bytes"):
        catlass.ascend950_a8w4_grouped_mx_matmul(mat1, packed[1:], groups, scale_a, scale_b)
    with pytest.raises(RuntimeError, match="mat2 must have an N that is a multiple of 128"):
        catlass.ascend950_fp8_mx_grouped_matmul_slice_m_swiglu_mx_quant(mat1, mat2, scale_a, scale_b, groups)


@needs_fp4
def test_fp4_and_fp8_do_not_mix():
    mat1, scale_a, _ = operand("fp4", 4, depth=64)
    mat2, scale_b, _ = operand(E4M3, 1, 64, depth=64)
    with pytest.raises(RuntimeError, match="mat2 must have dtype float4_e2m1fn_x2, got float8_e4m3fn"):
        catlass.ascend950_mx_grouped_matmul_slice_m(mat1, mat2, torch.tensor([4]), scale_a, scale_b)
