"""Gating, routing and permutation against naive references, alone and as whole layers."""

import npu_moe_reference as reference
import pytest
import torch

import opreg
import opreg_npu as npu
from opreg_core.authoring.draws import Draws
from opreg_core.maths import mx
from support.plugins import runner

F32 = torch.float32
seeds = pytest.mark.parametrize("seed", range(4))


def close(ours, wanted, tolerance=2e-5):
    torch.testing.assert_close(ours.double(), wanted.double(), rtol=tolerance, atol=tolerance)


def picks(draw, tokens, k, low=0, high=6):
    return draw.integers(tokens, k, low=low, high=high, dtype=torch.int32)


@pytest.mark.parametrize("renorm", [0, 1])
def test_softmax_gating_breaks_ties_towards_the_lower_id(renorm):
    x = Draws().integers(2, 3, 7, low=0, high=3).float()
    finished = torch.tensor([[0, 1, 0], [0, 0, 1]]).bool()
    weights, ids, whole = npu.npu_moe_gating_top_k_softmax_v2(
        x, k=4, finished=finished, renorm=renorm, output_softmax=True
    )
    wanted = torch.tensor([reference.best(row, 4) for row in x.view(6, 7).tolist()]).view(2, 3, 4)
    chosen = x.double().softmax(-1).gather(-1, wanted)
    close(weights, chosen / chosen.sum(-1, keepdim=True) if renorm else chosen)
    assert ids.tolist() == wanted.masked_fill(finished[..., None], 7).tolist()
    assert whole.shape == ((0,) if renorm else x.shape)
    assert npu.npu_moe_gating_top_k_softmax(x, None, 2)[2].view(6, 2).tolist() == [
        [t, 6 + t] for t in range(6)
    ]


@pytest.mark.parametrize(("norm_type", "mode", "backend"), [(0, 0, None), (1, 0, None), (1, 1, "aot_eager")])
def test_grouped_gating_and_its_gradient(norm_type, mode, backend):
    draw = Draws(norm_type + mode)
    x, bias = draw.normal(5, 12, dtype=F32).requires_grad_(), draw.normal(12, dtype=F32) - 2
    options = {"k_group": 2, "group_count": 4, "group_select_mode": mode, "norm_type": norm_type}
    op = torch.ops.npu.npu_moe_gating_top_k
    weights, ids, _ = runner(lambda x: op(x, 3, bias=bias, routed_scaling_factor=2.5, **options), backend)(x)
    wanted, wanted_ids = reference.gating(x, 3, bias, **options, factor=2.5)
    close(weights, wanted)
    assert torch.equal(ids, wanted_ids)
    close(*(torch.autograd.grad(one.sin().sum(), x)[0] for one in (weights, wanted)))


@pytest.mark.parametrize("norm_type", [0, 1])
def test_the_lower_id_wins_a_tie_anywhere_in_a_row(norm_type):
    for value in Draws().normal(100, dtype=F32):
        ids = npu.npu_moe_gating_top_k(value.expand(1, 37), 37, norm_type=norm_type)[1]
        assert ids.tolist() == [list(range(37))]


def test_softmax_gating_compiles_once_for_any_number_of_tokens():
    gate = torch.compile(
        lambda x: torch.ops.npu.npu_moe_gating_top_k_softmax(x, None, 2), backend="aot_eager", dynamic=True
    )
    gate(torch.ones(5, 9))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert gate(torch.ones(3, 9))[2].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_renormalised_gating_is_the_softmax_of_the_chosen():
    x = Draws().normal(5, 8, dtype=F32).requires_grad_()
    weights, ids, _ = npu.npu_moe_gating_top_k(x, 3, group_select_mode=1, renorm=1)
    best = x.double().topk(3)
    wanted = best.values.softmax(1)
    close(weights, wanted)
    assert ids.tolist() == best.indices.tolist()
    close(*(torch.autograd.grad(one.sin().sum(), x)[0] for one in (weights, wanted)))


@seeds
def test_routing_within_a_range_of_experts(seed):
    draw = Draws(seed)
    x, ids = draw.normal(5, 9, dtype=F32).t(), picks(draw, 9, 3, low=-1, high=8)
    rows, place, counts = reference.routing(x, ids, 2, 6)
    options = {"expert_num": 8, "active_expert_range": [2, 6], "expert_tokens_num_flag": True}
    got = npu.npu_moe_init_routing_v2(
        x, ids, scale=x[:, 0], active_num=20, expert_tokens_num_type=1, **options
    )
    assert [one.tolist() for one in got] == [rows[:20].tolist(), place, counts, rows[:20, 0].tolist()]

    _, order, pairs, _ = npu.npu_moe_init_routing_v2(
        x, ids, row_idx_type=1, expert_tokens_num_type=2, **options
    )
    flat = ids.flatten().tolist()
    later = [route for route in reference.sorted_routes(ids) if flat[route] >= 2]
    assert order.tolist() == later + [route for route, expert in enumerate(flat) if expert < 2]
    busy = [[2 + local, count] for local, count in enumerate(counts) if count]
    assert pairs.tolist() == busy + [[0, 0]] * (8 - len(busy))


@seeds
def test_routing_with_a_capacity(seed):
    draw = Draws(seed)
    x, ids = draw.normal(7, 4, dtype=F32), picks(draw, 7, 2)
    rows, place, counts = reference.routing(x, ids, 0, 6, capacity=2)
    options = {"expert_num": 6, "drop_pad_mode": 1, "expert_capacity": 2, "expert_tokens_num_type": 1}
    got = npu.npu_moe_init_routing_v2(x, ids, **options)
    assert [one.tolist() for one in got[:3]] == [rows.view(6, 2, 4).tolist(), place, counts]
    scale, offset = torch.tensor([20.0]), torch.tensor([3.0])
    codes = npu.npu_moe_init_routing_v2(x, ids, scale=scale, offset=offset, quant_mode=0, **options)[0]
    assert torch.equal(codes.view(12, 4).double(), (rows * 20 + 3).round() * rows.any(1, keepdim=True))


@pytest.mark.parametrize(("mode", "step"), [(1, 1 / 254), (13, 1 / 14), (2, 1 / 8), (17, 1 / 16), (9, 1 / 4)])
def test_quantised_rows_decode_to_within_half_a_step(mode, step):
    draw = Draws(mode)
    x, ids, smooth = draw.normal(4, 70, dtype=F32), picks(draw, 4, 2), draw.scales(4, 70, around=1)
    rows, _, counts = reference.routing(x, ids, 1, 5)
    codes, _, _, scales = npu.npu_moe_init_routing_v2(
        x, ids, scale=smooth, active_expert_range=[1, 5], quant_mode=mode
    )
    if mode in (1, 13):
        rows[: sum(counts)] *= smooth.repeat_interleave(torch.tensor(counts), 0)
        nibbles = ((torch.stack((codes, codes >> 4), -1).long() & 15) ^ 8) - 8
        values = (codes if mode == 1 else nibbles.flatten(1)) * scales[:, None].double()
    else:
        powers = 2.0 ** (scales.view(torch.uint8).flatten(1).double() - 127)
        values = (mx.decode_fp4(codes) if mode == 9 else codes.float()) * powers.repeat_interleave(32, 1)[
            :, :70
        ]
    assert ((values - rows).abs() <= rows.abs().amax(1, keepdim=True) * step * 1.001).all()
    assert not scales.view(torch.uint8).view(8, -1)[sum(counts) :].any()


@pytest.mark.parametrize("mode", [-1, 0, 1, 3, 9])
def test_no_tokens(mode):
    x, ids = torch.ones(0, 64), torch.ones(0, 2, dtype=torch.int32)
    rows, place, counts, _ = npu.npu_moe_init_routing_v2(
        x, ids, scale=torch.ones(3), expert_num=2, quant_mode=mode
    )
    assert (len(rows), len(place), counts.tolist()) == (0, 0, [0, 0])
    assert npu.npu_moe_token_unpermute(*npu.npu_moe_token_permute(x, ids), torch.ones(0, 2)).shape == (0, 64)


def test_skipped_routes_add_nothing_even_from_nan():
    rows, place = (
        torch.tensor([[1.0], [torch.nan], [4.0]]),
        torch.tensor([0, -1, 1, 2, 3, 2], dtype=torch.int32),
    )
    probs, ids = (
        torch.tensor([[2.0, 5.0], [0.0, 3.0], [7.0, 1.0]]),
        torch.tensor([[0, 1]] * 3, dtype=torch.int32),
    )
    assert npu.npu_moe_token_unpermute(rows, place, probs).flatten().tolist() == [2, 12, 4]
    bias, skip = torch.tensor([[10.0], [20.0]]), torch.full((3, 1), 100.0)
    out = npu.npu_moe_finalize_routing(rows.nan_to_num(), skip, skip, bias, probs, place, ids, 2)
    assert out.flatten().tolist() == [222, 272, 224]


def test_re_routing():
    counts, tokens = torch.tensor([[2, 0, 1], [1, 2, 0]]), torch.arange(6.0).half()[:, None]
    rows, scales, sources, totals = npu.npu_moe_re_routing(tokens, counts, per_token_scales=torch.arange(6.0))
    assert rows.flatten().tolist() == scales.tolist() == sources.tolist() == [0, 1, 3, 4, 5, 2]
    assert totals.tolist() == [3, 2, 1]


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("kept", [None, 11, -3])
def test_permute_and_unpermute_have_gradients(backend, kept):
    draw = Draws(5)
    x, probs = (draw.normal(7, size, dtype=F32).requires_grad_() for size in (4, 2))
    ids, ops = picks(draw, 7, 2), torch.ops.npu

    def ours(x, probs):
        rows, place = ops.npu_moe_token_permute(x, ids, kept)
        return ops.npu_moe_token_unpermute(rows.sin(), place, probs)

    live = torch.zeros(14).index_fill_(0, torch.tensor(reference.sorted_routes(ids)[:kept]), 1).view(7, 2)
    wanted, got = (
        x.double().sin() * (probs.double() * live).sum(1, keepdim=True),
        runner(ours, backend)(x, probs),
    )
    close(got, wanted)
    for pair in zip(
        *(torch.autograd.grad(one.square().sum(), (x, probs)) for one in (got, wanted)), strict=True
    ):
        close(*pair)


@pytest.mark.parametrize("chain", ["training", "serving", "old", "split"])
def test_a_whole_layer_equals_the_dense_one(chain):
    draw = Draws(6)
    x, up, down = (draw.normal(*shape, dtype=F32, scale=0.5) for shape in ((9, 8), (6, 8, 10), (6, 5, 8)))
    probs, ids, by_slot = npu.npu_moe_gating_top_k_softmax(draw.normal(9, 6, dtype=F32), None, 2)

    def experts(rows, counts, first=0, kind=1):
        options = {"group_list": counts.long(), "split_item": 2, "group_type": 0, "group_list_type": kind}
        (hidden,) = npu.npu_grouped_matmul([rows], [up[first : first + len(counts)]], **options)
        return npu.npu_grouped_matmul(
            [npu.npu_swiglu(hidden)], [down[first : first + len(counts)]], **options
        )[0]

    def share(first, end):
        rows, place, counts, _ = npu.npu_moe_init_routing_v2(
            x, ids, expert_num=6, active_expert_range=[first, end], expert_tokens_num_type=1
        )
        return experts(rows, counts, first), place

    if chain == "training":
        rows, place = npu.npu_moe_token_permute(x, ids)
        out = npu.npu_moe_token_unpermute(experts(rows, ids.flatten().bincount(minlength=6)), place, probs)
    elif chain == "old":
        rows, place, sorted_ids = npu.npu_moe_init_routing(x, by_slot, ids, 9)
        rows = experts(rows, npu.npu_moe_compute_expert_tokens(sorted_ids, 6), kind=0)
        out = npu.npu_moe_finalize_routing(rows, None, None, None, probs, place, ids)
    elif chain == "serving":
        rows, place = share(0, 6)
        out = npu.npu_moe_finalize_routing(rows, None, None, None, probs, place, ids, 2)
    else:
        parts = (share(0, 3), share(3, 6))
        out = sum(
            npu.npu_moe_token_unpermute(rows, at.abs(), probs * (at >= 0).view(9, 2)) for rows, at in parts
        )
    close(out, reference.dense_layer(x, ids, probs, up, down))


X, IDS = torch.ones(2, 4), torch.zeros(2, 1, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: npu.npu_moe_gating_top_k_softmax(X, None, 5), "k must lie in"),
        (lambda: npu.npu_moe_gating_top_k(X, 1, renorm=2), "renorm must be 0 or 1, got 2"),
        (lambda: npu.npu_moe_gating_top_k(X, 3, group_count=2), "k must lie in"),
        (lambda: npu.npu_moe_gating_top_k(X, 1, input_ids=IDS[:, 0] + 2, tid2eid=IDS), "input_ids must hold"),
        (lambda: npu.npu_moe_init_routing_v2(X, IDS), "expert_num must be positive"),
        (
            lambda: npu.npu_moe_init_routing_v2(X, IDS, expert_num=2, quant_mode=4),
            "quant_mode must be .* got 4",
        ),
        (
            lambda: npu.npu_moe_init_routing_v2(X, IDS, expert_num=2, quant_mode=1, x_dtype=285),
            "quant_mode=13",
        ),
        (lambda: npu.npu_moe_init_routing_v2(X, IDS, expert_num=2, offset=X[0, :1]), "offset must be None"),
        (
            lambda: npu.npu_moe_init_routing_v2(X, IDS, expert_num=2, x_dtype=999),
            "x_dtype must be .* got 999",
        ),
        (lambda: npu.npu_moe_token_permute(X, IDS, -3), "num_out_tokens must drop at most"),
        (lambda: npu.npu_moe_token_permute(X, IDS, None, True), "padded_mode must be False"),
        (lambda: npu.npu_moe_token_unpermute(X, IDS[:, 0], X), "sorted_indices must have one entry"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(opreg.ArgumentError, match=message):
        call()
