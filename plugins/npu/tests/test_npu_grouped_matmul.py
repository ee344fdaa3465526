"""The grouped matmuls, against float64 row by row."""

import pytest
import torch
from npu_layers_support import npu, seeded  # noqa: F401
from npu_quant_reference import (
    E2M1,
    E4M3,
    E8M0,
    assert_dynamic,
    assert_nearest,
    assert_rounded,
    cut,
    mx_scale,
    narrow_matrix,
    packed,
    stretched,
    strided,
    transposed,
)

from opreg_core import ArgumentError

INT8, INT4, HALF, BF16, FLOAT = torch.int8, torch.quint4x2, torch.float16, torch.bfloat16, torch.float32
# Seven rows: expert 1 has none, and the last row has no expert.
OWNERS = [0, 0, 2, 2, 2, 3]
ENDS, COUNTS = torch.tensor([2, 2, 5, 6]), torch.tensor([2, 0, 3, 1])
each_packing = pytest.mark.parametrize("along", [-1, -2])


def by_row(formula, rows=7, owners=OWNERS):
    done = torch.stack([formula(row, expert) for row, expert in enumerate(owners)])
    return torch.cat([done, done.new_zeros(rows - len(owners), done.shape[1])])


def grouped(x, weight, listed=False, **options):
    """Tensors among the options go in lists, one per expert if `listed`."""
    for name, value in {"weight": weight, **options}.items():
        if isinstance(value, torch.Tensor) and name != "group_list":
            options[name] = list(value) if listed and name != "per_token_scale" else [value]
    (result,) = npu.npu_grouped_matmul(
        [x], **{"group_list": ENDS, "group_type": 0, "split_item": 2, **options}
    )
    return result


@pytest.mark.parametrize("dtype", [FLOAT, HALF, BF16])
@pytest.mark.parametrize("arrange", [torch.clone, strided, transposed])
@pytest.mark.parametrize(
    ("layout", "groups", "owners"),
    [
        (0, ENDS, OWNERS),
        (1, COUNTS.int(), OWNERS),
        (1, torch.tensor([1, 9, 0, 2]), [0] + [1] * 6),
        (2, torch.tensor([[3, 2], [0, 1], [1, 0], [2, 4]]), [3, 3, 0]),
    ],
)
def test_floats(dtype, arrange, layout, groups, owners):
    x, weight, bias = torch.randn(7, 9).to(dtype), torch.randn(4, 9, 5).to(dtype), torch.randn(4, 5)
    options = {"group_list": groups, "group_list_type": layout}
    got = grouped(arrange(x), arrange(weight), **options)
    assert_rounded(got, by_row(lambda row, e: x[row].double() @ weight[e].double(), owners=owners), dtype)
    got = grouped(arrange(x), arrange(weight), listed=True, bias=bias, **options)
    assert_rounded(
        got, by_row(lambda row, e: x[row].double() @ weight[e].double() + bias[e], owners=owners), dtype
    )


def test_lists_of_inputs_and_results():
    xs, weights = (
        [torch.randn(2, 3), torch.randn(0, 4), torch.randn(3, 5)],
        [torch.randn(k, 6) for k in (3, 4, 5)],
    )
    exact = [x.double() @ weight.double() for x, weight in zip(xs, weights, strict=True)]
    for got, wanted in zip(npu.npu_grouped_matmul(xs, weights, group_type=-1), exact, strict=True):
        assert_rounded(got, wanted, FLOAT)
    for options in ({"group_type": 0}, {"group_list": [2, 2, 5]}):
        assert_rounded(*npu.npu_grouped_matmul(xs, weights, split_item=3, **options), torch.cat(exact), FLOAT)


@pytest.mark.parametrize("groups", [[2, 2, 5], torch.tensor([2, 2, 5])])
def test_a_result_for_each_group_compiles(groups):
    x, weights = torch.randn(6, 3), [torch.randn(3, n) for n in (2, 4, 5)]

    def run(x):
        return npu.npu_grouped_matmul([x], weights, group_list=groups, group_type=0)

    # Newer releases of torch imply this by `fullgraph`.
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(run, backend="aot_eager", fullgraph=True)(x)
    for results in (run(x), compiled):
        for got, rows, weight in zip(results, (x[:2], x[:0], x[2:5]), weights, strict=True):
            assert_rounded(got, rows.double() @ weight.double(), FLOAT)


def test_the_three_products_of_training_are_autograds():
    x, weight, grad = torch.randn(7, 4), torch.randn(4, 4, 3), torch.randn(7, 3)
    wide = x.double().requires_grad_(), weight.double().requires_grad_()
    dx, dw = torch.autograd.grad(by_row(lambda row, e: wide[0][row] @ wide[1][e]), wide, grad.double())
    assert_rounded(grouped(grad, weight.mT), dx, FLOAT)
    assert_rounded(grouped(x.t(), grad, group_type=2), dw, FLOAT)
    for shape, op in (((4, 4, 3), npu.npu_grouped_matmul_add_), ((16, 3), npu.npu_grouped_matmul_add)):
        total = transposed(torch.ones(shape))
        result = op(total, x, grad, COUNTS, group_list_type=1)
        assert_rounded(total.contiguous(), dw.view(shape) + 1, FLOAT)
        assert torch.equal(result, total)
        assert (result is total) == (op is npu.npu_grouped_matmul_add_)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("act_type", "activation"),
    [
        (0, lambda v: v),
        (1, lambda v: v.clamp(min=0)),
        (2, lambda v: v / 2 * (1 + ((2 / torch.pi) ** 0.5 * (v + 0.044715 * v**3)).tanh())),
        (4, lambda v: v / (1 + (-1.702 * v).exp())),
        (5, lambda v: v / (1 + (-v).exp())),
    ],
)
def test_w8a8(listed, act_type, activation):
    (x, a), (weight, b) = narrow_matrix(INT8, 7, 16), narrow_matrix(INT8, 4, 16, 8)
    scale, tokens, bias = (
        torch.rand(4, 8) / 999,
        torch.rand(7),
        torch.randint(-999, 999, (4, 8), dtype=torch.int32),
    )
    got = grouped(
        x,
        weight,
        listed,
        scale=scale,
        per_token_scale=tokens,
        bias=bias,
        output_dtype=HALF,
        act_type=act_type,
    )
    assert_rounded(
        got, by_row(lambda row, e: activation((a[row] @ b[e] + bias[e]) * scale[e] * tokens[row])), HALF
    )
    got = grouped(x, weight, listed, scale=packed(scale))
    assert_nearest(got, by_row(lambda row, e: a[row] @ b[e] * cut(scale[e])), INT8)


@each_packing
@pytest.mark.parametrize("groups", [(), (1,), (3,)])
def test_int4_weights(along, groups):
    (weight, b), scale = narrow_matrix(INT4, 4, 24, 16, along=along), cut(torch.rand(4, *groups, 16)).float()
    rows = scale.view(4, -1, 16)
    b = b * stretched(rows, 24 // rows.shape[1], 1, b.shape)
    bias, tokens = torch.randn(4, 16), torch.rand(7, 1)
    options = {"scale": packed(scale), "per_token_scale": tokens, "output_dtype": HALF}
    x, a = narrow_matrix(INT8, 7, 24)
    exact = by_row(lambda row, e: ((a[row] - 8) @ b[e] + bias[e]) * tokens[row])
    assert_rounded(grouped(x, weight, bias=bias, **options), exact, HALF)
    x, a = narrow_matrix(INT4, 7, 24)
    assert_rounded(grouped(x, weight, **options), by_row(lambda row, e: a[row] @ b[e] * tokens[row]), HALF)
    x = torch.randn(7, 24).to(BF16)
    exact = by_row(lambda row, e: x[row].double() @ b[e].to(BF16).double() + bias[e])
    assert_rounded(grouped(x, weight, antiquant_scale=scale, bias=bias), exact, BF16)


def test_fp8_blocks():
    (x, a), (weight, b) = narrow_matrix(E4M3, 7, 200), narrow_matrix(E4M3, 4, 200, 130)
    scale, tokens = torch.rand(4, 2, 2), torch.rand(7, 2)
    a, b = a * stretched(tokens, 1, 128, a.shape), b * stretched(scale, 128, 128, b.shape)
    got = grouped(x, weight, scale=scale, per_token_scale=tokens, output_dtype=BF16, x_dtype=E4M3)
    assert_rounded(got, by_row(lambda row, e: a[row] @ b[e]), BF16)


@each_packing
@pytest.mark.parametrize(("kind", "result"), [(E4M3, E4M3), (E2M1, E2M1)])
def test_mx(along, kind, result):
    (x, a), (weight, b) = narrow_matrix(kind, 8, 80, along=along), narrow_matrix(kind, 4, 80, 64, along=along)
    (tokens, p), (scale, s) = mx_scale(8, 80), mx_scale(4, 64, 80)
    scale, exact = scale.transpose(1, 2), by_row(lambda row, e: (a * p)[row] @ (b * s.mT)[e], rows=8)
    codes = dict.fromkeys(["x_dtype", "weight_dtype"], E2M1 if kind == E2M1 else None)
    assert_rounded(
        grouped(x, weight, scale=scale, per_token_scale=tokens, output_dtype=BF16, **codes), exact, BF16
    )
    if result == E2M1 and not hasattr(torch, "float4_e2m1fn_x2"):
        pytest.skip("an e2m1 result needs torch 2.8")
    y, scales = npu.npu_grouped_matmul_swiglu_quant_v2(
        x,
        list(weight),
        list(scale),
        tokens,
        ENDS,
        quant_mode=2,
        quant_dtype=result,
        weight_scale_dtype=E8M0,
        **codes,
    )
    u = gated(exact).to(BF16).double()
    exponents = (u.abs().amax(-1, keepdim=True).log2().floor() - (8 if result == E4M3 else 2)).clamp(min=-127)
    assert scales.dtype == torch.float8_e8m0fnu
    assert scales.view(torch.uint8).tolist() == [
        [[exponent + 127, 0]] for exponent in exponents.flatten().tolist()
    ]
    assert y.dtype == (E4M3 if result == E4M3 else torch.float4_e2m1fn_x2)
    assert_nearest(y if result == E4M3 else y.view(torch.uint8), u / 2**exponents, result)


def gated(product):
    left, right = product.chunk(2, -1)
    return left / (1 + (-left).exp()) * right


def tiled(weight, width):
    experts, depth, _ = weight.shape
    return weight.reshape(experts, depth // 16, 16, -1, width).permute(0, 3, 1, 2, 4).contiguous()


@pytest.mark.parametrize("tile", [False, True])
@pytest.mark.parametrize(("left", "right"), [(INT8, INT8), (INT8, INT4), (INT4, INT4)])
def test_swiglu_quant(left, right, tile):
    (x, a), (weight, b) = narrow_matrix(left, 7, 32), narrow_matrix(right, 4, 32, 128)
    weight = tiled(weight, 32 if right == INT8 else 8) if tile else weight
    # The weights have more columns than their scales.
    scale, tokens, extra = cut(torch.rand(4, 64) / 99).float(), torch.rand(7) / 9, torch.randn(4, 64)
    b, w4a8 = b[..., :64] * scale[:, None], left != right
    exact = gated(by_row(lambda row, e: ((a[row] - 8 * w4a8) @ b[e] + extra[e] * w4a8) * tokens[row]))
    scale = packed(scale) if w4a8 else scale
    options = {"weight_assist_matrix": [extra]} if w4a8 else {}
    if left == INT4:
        options["smooth_scale"] = extra[:, :32]
        exact = exact * by_row(lambda row, e: extra[e, :32])
    else:
        *pair, spare = npu.npu_grouped_matmul_swiglu_quant(
            x, weight, ENDS, scale, tokens, bias=extra if w4a8 else None
        )
        assert_dynamic(*pair, exact)
        assert spare.tolist() == 0
    got = npu.npu_grouped_matmul_swiglu_quant_v2(
        x, [weight], [scale], tokens, COUNTS, group_list_type=1, **options
    )
    assert_dynamic(*got, exact)


X, W = torch.ones(7, 4), torch.ones(4, 4, 2)


def test_no_tokens():
    none = torch.zeros(4, dtype=torch.int64)
    assert grouped(X[:0], W, group_list=none).shape == (0, 2)
    assert grouped(X[:0].t(), X[:0], group_list=none, group_type=2).tolist() == torch.zeros(4, 4, 4).tolist()
    y, scale, _ = npu.npu_grouped_matmul_swiglu_quant(X[:0].char(), W.char(), none, W[:, 0], X[:0, 0])
    assert (y.shape, scale.shape) == ((0, 1), (0,))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"group_type": None}, "Requires manual passing group_type"),
        ({"group_type": 1}, "The group type must be"),
        ({"split_item": 4}, "split_item must"),
        ({"split_item": 0}, "split_item must"),
        ({"group_list": ENDS[:3]}, "each of 4 experts"),
        ({"group_list": COUNTS}, "never decrease"),
        ({"group_list": -COUNTS, "group_list_type": 1}, "negative"),
        ({"group_list": torch.tensor([[4, 1]]), "group_list_type": 2}, "an expert below 4"),
        ({"group_list": None}, "x must be one tensor with a group_list"),
        ({"bias": torch.ones(3, 2)}, "bias must"),
        ({"scale": W[:, 0]}, "scale must be None"),
        ({"offset": W[:, 0]}, "offset must be None"),
        ({"act_type": 1}, "act_type must"),
        ({"output_dtype": INT8}, "output_dtype must"),
    ],
)
def test_refusals(options, text):
    with pytest.raises(ArgumentError, match=text):
        grouped(X, W, **options)


def test_bad_groups_add_nothing():
    total = torch.zeros(4, 4, 4)
    with pytest.raises(ArgumentError, match="group_list"):
        npu.npu_grouped_matmul_add_(total, X, X, torch.tensor([2, 3, 4, 8]))
    assert not total.any()


def test_large_transposed_float32_experts_with_few_and_many_rows():
    generator, counts = torch.Generator().manual_seed(0), [7, 8, 20, 64, 65]
    x = torch.randn(512, sum(counts), generator=generator).t()
    weight = torch.randn(5, 520, 512, generator=generator).mT / 32
    options = {"group_list": torch.tensor(counts), "split_item": 2, "group_type": 0, "group_list_type": 1}
    (got,) = torch.ops.npu.npu_grouped_matmul([x], [weight], **options)
    exact = [rows.double() @ one.double() for rows, one in zip(x.split(counts), weight, strict=True)]
    torch.testing.assert_close(got, torch.cat(exact).float())
