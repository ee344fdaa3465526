"""Tokens travel to the ranks that own their experts, and back.

The ranks first share their counts. A fault in one rank's values then raises on all, and none is left waiting.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from opreg_ascend import scales
from opreg_ascend.dtypes import E4M3, read_type, storage_dtype
from opreg_core import ArgumentError
from opreg_core.authoring.checks import (
    FLOATS,
    expect,
    expect_absent,
    expect_choice,
    expect_device,
    expect_shape,
)
from opreg_core.dtypes import dtype_name
from opreg_core.maths import mx
from opreg_npu.collectives.ranks import exchanged, gathered, sized_group
from opreg_npu.moe.rows import by_expert, expect_indices, expect_rows, take, weighted_sum, within
from opreg_npu.tensors import indexable

_PLAIN, _INT8, _MX = 0, 2, 4
_ASSIST_PER_ROW = 128


def _check(call: Any, rows: Tensor) -> tuple[int, int]:
    """Returns how many tokens all ranks may have together, and how many rows one may receive."""
    ids, mask, ranks = call.expert_ids, call.x_active_mask, call.ep_world_size
    expect_indices("expert_ids", ids, 2)
    if not 0 <= call.ep_rank_id < ranks:
        raise ArgumentError("ep_rank_id", f"be in [0, ep_world_size), which is [0, {ranks})", call.ep_rank_id)
    if call.moe_expert_num < 1 or call.moe_expert_num % ranks:
        expected = f"be a positive multiple of ep_world_size ({ranks})"
        raise ArgumentError("moe_expert_num", expected, call.moe_expert_num)
    expect_choice("tp_world_size", call.tp_world_size, (0, 1))
    expect_choice("shared_expert_num", call.shared_expert_num, (0, 1))
    if mask is not None:
        expect("x_active_mask", mask, ids.shape[:1] if mask.dim() == 1 else ids.shape, torch.bool)
    if call.expert_scales is not None:
        expect("expert_scales", call.expert_scales, ids.shape, torch.float32)
    expect_device(rows.device, expert_ids=ids, x_active_mask=mask, expert_scales=call.expert_scales)
    least = ids.shape[0] * ranks
    if call.global_bs and call.global_bs < least:
        raise ArgumentError("global_bs", f"be 0, or at least T * ep_world_size ({least})", call.global_bs)
    tokens = call.global_bs or least
    return tokens, tokens * torch.sym_min(call.moe_expert_num // ranks, ids.shape[1])


def _group(call: Any) -> ProcessGroup:
    group = sized_group(call, "group_ep", "ep_world_size", call.expert_ids)
    if group.rank() != call.ep_rank_id:
        raise ArgumentError(
            "ep_rank_id", f"be this rank's place in group_ep, {group.rank()}", call.ep_rank_id
        )
    return group


def _routes(call: Any) -> tuple[Tensor, Tensor]:
    """The active routes sorted by expert, and how many each expert has. A last count is of ids out of range."""
    ids, mask, experts = call.expert_ids.long(), call.x_active_mask, call.moe_expert_num
    keys = ids.where(within(ids, experts), experts)
    if mask is not None:
        keys = keys.where(mask if mask.dim() == 2 else mask.unsqueeze(1), experts + 1)
    counts = keys.flatten().bincount(minlength=experts + 2)[:-1]
    return by_expert(keys)[: int(counts.sum())], counts


def _transposing(counts: Tensor) -> Tensor:
    """The order that takes runs of rows, whose lengths are the matrix `counts`, by column and not by row."""
    columns = torch.arange(counts.shape[1], device=counts.device).repeat(counts.shape[0])
    return by_expert(columns.repeat_interleave(counts.flatten()))


def dispatch_meta(call: Any) -> tuple[Tensor, ...]:
    x, ids, mode = call.x, call.expert_ids, call.quant_mode
    expect_rows("x", x)
    expect_shape("expert_ids", ids, (x.shape[0], "K"))
    tokens, room = _check(call, x)
    expect_choice("expert_token_nums_type", call.expert_token_nums_type, (0, 1))
    expect_choice("quant_mode", mode, (_PLAIN, _INT8, _MX))
    kind = {_PLAIN: dtype_name(x), _INT8: "int8", _MX: E4M3}[mode]
    read_type(f"y_dtype, with quant_mode={mode},", call.y_dtype, (kind,), None if mode == _MX else kind)
    if mode != _INT8:
        expect_absent("unless quant_mode is 2", scales=call.scales)
    elif call.scales is not None:
        expect("scales", call.scales, (call.moe_expert_num, x.shape[1]), *FLOATS)
        expect_device(x.device, scales=call.scales)
    spare = 0 if call.expert_scales is None else 2 * tokens * ids.shape[1] * (call.ep_world_size // 8)
    return (
        x.new_empty(room, x.shape[1], dtype=storage_dtype(kind)),
        x.new_empty(room, 2 * mx.cdiv(x.shape[1], 2 * mx.BLOCK), dtype=torch.uint8)
        if mode == _MX
        else x.new_empty(room, dtype=torch.float32),
        x.new_empty(torch.sym_max(ids.numel(), _ASSIST_PER_ROW * room), dtype=torch.int32),
        x.new_empty(call.moe_expert_num // call.ep_world_size, dtype=torch.int64),
        x.new_empty(call.moe_expert_num + spare, dtype=torch.int32),
        x.new_empty(call.tp_world_size, dtype=torch.int32),
        x.new_empty(room, dtype=torch.float32),
    )


def dispatch(call: Any) -> tuple[Tensor, ...]:
    results, group = dispatch_meta(call), _group(call)
    for result in results:
        indexable(result).zero_()
    rows, row_scales, assist, totals, running, _, weights = results
    routes, counts = _routes(call)
    traffic = _agreed_traffic(call, group, counts, len(rows))
    arriving = traffic[:, group.rank()]
    sent, received = traffic[group.rank()].sum(1).tolist(), arriving.sum(1).tolist()
    order = _transposing(arriving)

    def deliver(values: Tensor, into: Tensor) -> None:
        into[: len(order)] = take(exchanged(group, values, sent, received), order)

    values = take(call.x, routes // call.expert_ids.shape[1])
    if call.scales is not None:
        values = values.float() * take(call.scales, call.expert_ids.flatten()[routes])
    if call.quant_mode == _INT8:
        values, factors = scales.dynamic_quantize(values)
        deliver(factors, row_scales)
    elif call.quant_mode == _MX:
        values, factors = scales.mx_quantize(values, E4M3)
        deliver(factors.flatten(1), row_scales)
    deliver(values, rows)
    deliver(routes.int(), assist)
    # Whether a rank gives weights must not decide whether it takes part.
    given = call.expert_scales
    deliver(weights.new_zeros(len(routes)) if given is None else given.flatten()[routes], weights)
    totals.copy_(arriving.sum(0) if call.expert_token_nums_type else arriving.sum(0).cumsum(0))
    running[: call.moe_expert_num] = arriving.T.flatten().cumsum(0)
    return results


def _agreed_traffic(call: Any, group: ProcessGroup, counts: Tensor, room: int) -> Tensor:
    """How many rows go from each rank to each rank's experts: `[source, owner, local expert]`."""
    shared = gathered(group, torch.cat([counts, counts.new_tensor([room])]))
    traffic: Tensor = shared[:, :-2].unflatten(1, (group.size(), -1))
    strays, rooms = shared[:, -2], shared[:, -1]
    if strays.any():
        got = f"others on ranks {strays.nonzero().flatten().tolist()}"
        raise ArgumentError("expert_ids", f"be in [0, {call.moe_expert_num}) on active routes", got)
    if (rooms != room).any():
        expected = "be ep_world_size times the largest T on all ranks, if they differ in T"
        raise ArgumentError("global_bs", expected, f"{call.global_bs}, and room for {rooms.tolist()} rows")
    if (most := int(traffic.sum((0, 2)).max())) > room:
        got = f"{most} rows for a rank that has room for {room}"
        raise ArgumentError("expert_ids", "not hold an id twice in a token", got)
    return traffic


def combine_meta(call: Any) -> Tensor:
    rows = call.expand_x
    expect_rows("expand_x", rows)
    _, room = _check(call, rows)
    expect_shape("expand_x", rows, (room, "H"))
    expect_choice("comm_quant_mode", call.comm_quant_mode, (_PLAIN, _INT8, _MX))
    for name, least in (("assist_info_for_combine", room), ("ep_send_counts", call.moe_expert_num)):
        tensor = getattr(call, name)
        expect(name, tensor, ("entries",), torch.int32)
        expect_device(rows.device, **{name: tensor})
        if tensor.shape[0] < least:
            raise ArgumentError(name, f"have at least {least} entries, as from dispatch", tensor.shape[0])
    result: Tensor = rows.new_empty(call.expert_ids.shape[0], rows.shape[1])
    return result


def combine(call: Any) -> Tensor:
    result, group = combine_meta(call), _group(call)
    routes, counts = _routes(call)
    running = call.ep_send_counts[: call.moe_expert_num].long()
    held = running.diff(prepend=running.new_zeros(1)).view(-1, group.size())
    shared = gathered(group, torch.cat([held.T.flatten(), counts]))
    offered, awaited = (part.unflatten(1, (group.size(), -1)) for part in shared[:, :-1].chunk(2, 1))
    if shared[:, -1].any() or not torch.equal(offered.transpose(0, 1), awaited):
        raise _other_routes()
    sent, received = held.sum(0).tolist(), awaited[group.rank()].sum(1).tolist()
    order = _transposing(held)
    rows = exchanged(group, take(call.expand_x, order), sent, received)
    if not torch.equal(exchanged(group, call.assist_info_for_combine[order], sent, received), routes.int()):
        raise _other_routes()
    places = routes.new_full((call.expert_ids.numel(),), -1)
    places[routes] = torch.arange(len(routes), device=routes.device)
    places = places.view(call.expert_ids.shape)
    active = places >= 0
    return result.copy_(weighted_sum(take(rows, places, active), call.expert_scales.where(active, 0)))


def _other_routes() -> ArgumentError:
    expected = "be those of the dispatch that gave assist_info_for_combine and ep_send_counts, on every rank"
    return ArgumentError("expert_ids and x_active_mask", expected, "other routes")
