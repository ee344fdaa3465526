"""The communicating ops on one of several ranks. Each rank draws the data of all, for the reference."""

import pytest
import torch
import torch.distributed as dist
from torch.nn.functional import silu
from torch.testing import assert_close

from opreg_core import ArgumentError
from opreg_core.authoring.draws import Draws

npu = torch.ops.npu
RANKS = dist.get_world_size()
EXPERTS, PICKS, WIDTH = 3 * RANKS, 2, 96


def group_name(device, group=dist.group.WORLD):
    if device.type == "cpu":
        return group.group_name
    return group._get_backend(torch.device("npu")).get_hccl_comm_name(dist.get_rank())


def fused_matmuls(device):
    rank, name, draws = dist.get_rank(), group_name(device), Draws()
    x, weight, bias, x3 = (draws.normal(RANKS, *shape) for shape in ((8, 256), (5, 256), (5,), (8, 5)))
    parts = x.double() @ weight.double().mT
    # The chip takes a bias other than zero only in the all-reduce.
    kept = int(device.type == "cpu")
    mine, w, b = x[rank].to(device), weight[rank].to(device).T, bias[rank].to(device)

    def calls(mine, w, b, x3):
        return (
            npu.npu_mm_all_reduce_base(mine.view(2, 4, -1), w, name, bias=b, x3=x3.view(2, 4, -1)),
            npu.npu_mm_reduce_scatter_base(mine, w, name, RANKS, bias=b * kept),
            *npu.npu_all_gather_base_mm(mine, w, name, RANKS, bias=b * kept),
            npu.npu_all_gather_base_mm(mine, w, name, RANKS, gather_output=False)[1],
        )

    rows = x.flatten(0, 1)
    expected = (
        (parts + bias[:, None] + x3).sum(0).view(2, 4, 5),
        (parts + bias[:, None] * kept).sum(0).chunk(RANKS)[rank],
        rows.double() @ weight[rank].double().T + bias[rank] * kept,
        rows,
        torch.empty(0),
    )
    for run in (calls, torch.compile(calls, backend="aot_eager", fullgraph=True)):
        assert_close(
            [one.cpu() for one in run(mine, w, b, x3[rank].to(device))], [e.half() for e in expected]
        )
    with pytest.raises(ArgumentError, match=f"world_size must be the size of hcom, {RANKS}"):
        npu.npu_all_gather_base_mm(mine, w, name, 8)
    with pytest.raises(ArgumentError, match="divides"):
        npu.npu_mm_reduce_scatter_base(mine[:3], w, name, RANKS)
    with pytest.raises(ArgumentError, match="hcom must name a live process group"):
        npu.npu_mm_all_reduce_base(mine, w, "nobody")


def tokens_of(rank, count, mask_rank):
    draws = Draws(rank)
    ids = draws.normal(count, EXPERTS, dtype=torch.float32).argsort()[:, :PICKS].int()
    mask = [None, torch.arange(count) < count - 2, draws.normal(count, PICKS) > -0.5][mask_rank]
    active = torch.ones_like(ids).bool() if mask is None else mask.view(count, mask_rank).expand_as(ids)
    weights = draws.uniform(count, PICKS, low=0, high=1).where(active, torch.nan)
    return draws.normal(count, WIDTH), ids.where(active, -7), weights, mask, active


def rows_for(rank, everyone):
    """(expert, row), in the order in which they arrive."""
    return [
        (expert, x[token])
        for expert in range(3 * rank, 3 * rank + 3)
        for x, ids, *_ in everyone
        for token in range(len(x))
        if expert in ids[token]
    ]


def expert_parallel_moe(device):
    rank, draws = dist.get_rank(), Draws(9)
    group = (group_name(device), RANKS, rank, EXPERTS)
    up, down = draws.normal(EXPERTS, WIDTH, 32, scale=0.1), draws.normal(EXPERTS, 16, WIDTH, scale=0.1)
    own_up, own_down = (one.chunk(RANKS)[rank].to(device) for one in (up, down))

    def layer(x, ids, weights, mask, global_bs):
        shared = {"x_active_mask": mask, "global_bs": global_bs}
        rows, _, assist, counts, sent, *_ = npu.npu_moe_distribute_dispatch_v2(x, ids, *group, **shared)
        grouped = {"group_list": counts, "split_item": 2, "group_type": 0, "group_list_type": 1}
        hidden = npu.npu_swiglu(npu.npu_grouped_matmul([rows], [own_up], **grouped)[0])
        done = npu.npu_grouped_matmul([hidden], [own_down], **grouped)[0]
        return npu.npu_moe_distribute_combine_v2(done, ids, assist, sent, weights, *group, **shared), rows

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    cases = [
        ((5, 5), 0, layer),
        ((7, 3), 1, layer),
        ((4, 9), 2, layer),
        ((0, 3), 0, layer),
        ((4, 9), 2, compiled),
    ]
    for counts, mask_rank, run in cases:
        everyone = [tokens_of(one, count, mask_rank) for one, count in enumerate(counts * (RANKS // 2))]
        x, ids, weights, mask, active = everyone[rank]
        moved = [one if one is None else one.to(device) for one in (x, ids, weights, mask)]
        out, rows = run(*moved, 0 if counts[0] == counts[1] else RANKS * max(counts))
        dense = torch.zeros(x.shape, dtype=torch.float64)
        for token, pick in active.nonzero().tolist():
            expert = ids[token, pick]
            gate, other = (x[token].double() @ up[expert].double()).half().double().chunk(2)
            row = (silu(gate) * other).half().double() @ down[expert].double()
            dense[token] += weights[token, pick] * row.half().double()
        assert_close(out.cpu(), dense.half(), atol=5e-4, rtol=1e-3)
        arrived = torch.stack([row for _, row in rows_for(rank, everyone)])
        assert rows.shape == (RANKS * max(counts) * PICKS, WIDTH)
        assert torch.equal(rows[: len(arrived)].cpu(), arrived) and not rows[len(arrived) :].any()


def quantised_dispatch(device):
    rank, smooth = dist.get_rank(), Draws().uniform(EXPERTS, WIDTH, low=0.5, high=2)
    everyone = [tokens_of(one, 5, 0) for one in range(RANKS)]
    call = (*(one.to(device) for one in everyone[rank][:2]), group_name(device), RANKS, rank, EXPERTS)
    experts, rows = zip(*rows_for(rank, everyone), strict=True)
    rows, count = torch.stack(rows).double(), len(rows)
    options = {"quant_mode": 2, "scales": smooth.to(device), "expert_token_nums_type": 0}
    codes, scales, _, totals, *_ = (one.cpu() for one in npu.npu_moe_distribute_dispatch_v2(*call, **options))
    smoothed = rows * smooth[list(experts)]
    assert_close(scales[:count], (smoothed.abs().amax(1) / 127).float())
    assert codes.dtype == torch.int8 and (codes[:count] - smoothed / scales[:count, None]).abs().max() < 0.501
    assert totals.tolist() == [sum(one <= 3 * rank + local for one in experts) for local in range(3)]
    if device.type == "cpu":
        codes, scales, *_ = npu.npu_moe_distribute_dispatch_v2(*call, quant_mode=4, y_dtype=292)
        blocks = rows.view(count, 3, 32)
        powers = blocks.abs().amax(2).log2().floor() - 8
        assert scales.shape == (10 * RANKS, 4) and torch.equal(scales[:count, :3], (powers + 127).byte())
        expected = (blocks / 2 ** powers[..., None]).clamp(-448, 448).to(torch.float8_e4m3fn)
        assert torch.equal(codes[:count].float(), expected.flatten(1).float())


def faults_raise_on_every_rank(device):
    rank = dist.get_rank()
    group = (group_name(device), RANKS, rank, EXPERTS)
    x, ids, weights = (one.to(device) for one in tokens_of(rank, 4, 0)[:3])
    dispatch = npu.npu_moe_distribute_dispatch_v2
    with pytest.raises(ArgumentError, match=r"others on ranks \[1\]"):
        dispatch(x, ids + EXPERTS * (rank == 1), *group)
    with pytest.raises(ArgumentError, match="global_bs"):
        dispatch(x[rank:], ids[rank:], *group)
    with pytest.raises(ArgumentError, match="twice"):
        dispatch(x, ids * 0, *group[:3], RANKS)
    with pytest.raises(ArgumentError, match="ep_rank_id"):
        dispatch(x, ids, group[0], RANKS, rank ^ 1, EXPERTS)
    rows, _, assist, _, sent, *_ = dispatch(x, ids, *group)
    for other in (ids * rank, ids.flip(1)):
        with pytest.raises(ArgumentError, match="other routes"):
            npu.npu_moe_distribute_combine_v2(rows, other, assist, sent, weights, *group)


def chip_limits(device):
    if device.type == "cpu":
        return
    from opreg_sim import LimitError

    rank, name = dist.get_rank(), group_name(device)
    x, weight = (torch.ones(shape, dtype=torch.half, device=device) for shape in ((8, 256), (256, 5)))
    for op in (npu.npu_mm_reduce_scatter_base, npu.npu_all_gather_base_mm):
        with pytest.raises(LimitError, match="bias must be absent or all zeros"):
            op(x, weight, name, RANKS, bias=weight[0])
    ids = torch.tensor([[0, 0], [3, 4]] * 4, dtype=torch.int32, device=device)
    dispatch = npu.npu_moe_distribute_dispatch_v2
    with pytest.raises(LimitError, match="an id twice"):
        dispatch(x, ids, name, RANKS, rank, EXPERTS)
    with pytest.raises(LimitError, match="moe_expert_num must be at most 1024"):
        dispatch(x[1::2], ids[1::2], name, RANKS, rank, 2052)
    if RANKS > 3:
        trio = dist.new_group([1, 2, 3])
        if rank:
            with pytest.raises(LimitError, match="1, 2, 4 or 8 ranks"):
                npu.npu_mm_all_reduce_base(x, weight, group_name(device, trio))
        pair, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
        total = npu.npu_mm_all_reduce_base(x * rank, weight, group_name(device, pair))
        assert total.cpu().unique().tolist() == [256 * (2 + 2 * (rank % 2))]


CHECKS = [fused_matmuls, expert_parallel_moe, quantised_dispatch, faults_raise_on_every_rank, chip_limits]
