"""The gradient ops of the indexer and of sparse attention, and the formulas that call them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from opreg_core import Call
from opreg_core.authoring.checks import FLOATS, INDICES, expect, expect_choice, expect_device
from opreg_npu.sparse_attention import attention, indexer
from opreg_npu.sparse_attention.batch import Batch, expect_filled

_INDEXER_INPUTS = ("query", "key", "weights")
_ATTENTION_INPUTS = ("query", "key", "value", "query_rope", "key_rope")


def _as_forward(call: Any, **arguments: Any) -> SimpleNamespace:
    """The forward call that a gradient op's arguments describe."""
    layout = "BSND" if call.layout is None else call.layout
    expect_choice("layout", layout, ("BSND", "TND"))
    shared = dict.fromkeys(("layout_query", "layout_key", "layout_kv"), layout)
    mode = 3 if call.sparse_mode is None else call.sparse_mode
    return SimpleNamespace(**vars(call) | shared | arguments | {"block_table": None, "sparse_mode": mode})


def _totals(call: Any, names: tuple[str, ...]) -> list[Tensor]:
    """Float32 zeros for each input's gradient, of shape `[0]` for an absent one."""
    inputs = (getattr(call, name) for name in names)
    return [call.query.new_zeros(0 if one is None else one.shape, dtype=torch.float32) for one in inputs]


def _rounded(call: Any, names: tuple[str, ...], totals: list[Tensor]) -> tuple[Tensor, ...]:
    dtypes = (getattr(getattr(call, name), "dtype", call.query.dtype) for name in names)
    return tuple(total.to(dtype) for total, dtype in zip(totals, dtypes, strict=True))


def _add_rows(total: Tensor, place: tuple[Tensor | int, ...], rows: Tensor) -> None:
    """`total[place] += rows`, where a key may come up many times."""
    total.index_put_(tuple(torch.as_tensor(one, device=total.device) for one in place), rows, accumulate=True)


def _checked_indexer(call: Any) -> Batch:
    batch = indexer.prepare(_as_forward(call, sparse_count=1, return_value=False))[0]
    expect("sparse_indices", call.sparse_indices, (*call.query.shape[:-2], 1, "K"), *INDICES)
    expect_filled(sparse_indices=call.sparse_indices)
    expect("dy", call.dy, call.sparse_indices.shape, *FLOATS)
    expect_device(call.query.device, dy=call.dy, sparse_indices=call.sparse_indices)
    return batch


def indexer_grad_meta(call: Any) -> tuple[Tensor, ...]:
    _checked_indexer(call)
    return _rounded(call, _INDEXER_INPUTS, _totals(call, _INDEXER_INPUTS))


def indexer_grad(call: Any) -> tuple[Tensor, ...]:
    batch = _checked_indexer(call)
    d_query, d_key, d_weights = totals = _totals(call, _INDEXER_INPUTS)
    query, weights, dy = call.query.flatten(0, -3), call.weights.flatten(0, -2), call.dy.flatten(0, -3)
    for rows, place, hidden in attention.listed_keys(batch, call.sparse_indices, 1):
        key, own = call.key[place].float(), query[rows].float()
        products = (own @ key.mT).relu_()
        grad = dy[rows, :, : key.shape[1]].float().masked_fill(hidden[:, None], 0)
        d_weights.view(weights.shape)[rows] = (products @ grad.mT)[..., 0]
        d_products = (weights[rows, :, None] * grad).masked_fill_(products == 0, 0)
        d_query.view(query.shape)[rows] = d_products @ key
        _add_rows(d_key, place, d_products.mT @ own)
    return _rounded(call, _INDEXER_INPUTS, totals)


def _checked_attention(call: Any) -> Batch:
    expect_choice("attention_mode", call.attention_mode, (None, 0, attention.ABSORBED_MLA))
    forward = _as_forward(
        call,
        actual_seq_lengths_query=call.actual_seq_qlen,
        actual_seq_lengths_kv=call.actual_seq_kvlen,
        attention_mode=attention.ABSORBED_MLA,
        return_softmax_lse=True,
        sinks=None,
    )
    batch, out, statistic, _ = attention.prepare(forward)
    for name, like in (("d_out", out), ("out", out), ("softmax_max", statistic), ("softmax_sum", statistic)):
        expect(name, getattr(call, name), like.shape, like.dtype)
        expect_device(like.device, **{name: getattr(call, name)})
    return batch


def attention_grad_meta(call: Any) -> tuple[Tensor, ...]:
    _checked_attention(call)
    return _rounded(call, _ATTENTION_INPUTS, _totals(call, _ATTENTION_INPUTS))


def attention_grad(call: Any) -> tuple[Tensor, ...]:
    batch = _checked_attention(call)
    d_query, d_key, d_value, d_query_rope, d_key_rope = totals = _totals(call, _ATTENTION_INPUTS)
    query, query_rope, out, d_out = (
        one.flatten(0, -3) for one in (call.query, call.query_rope, call.out, call.d_out)
    )
    peaks, sums = (one.reshape(-1, query.shape[1], 1) for one in (call.softmax_max, call.softmax_sum))
    for rows, place, hidden in attention.listed_keys(batch, call.sparse_indices, call.sparse_block_size):
        own, own_rope, grad = query[rows].float(), query_rope[rows].float(), d_out[rows].float()
        key, key_rope = call.key[place].float(), call.key_rope[place].float()
        value = key if call.value is None else call.value[place].float()
        scores = (own @ key.mT).baddbmm_(own_rope, key_rope.mT).mul_(call.scale_value)
        weights = scores.sub_(peaks[rows]).exp_().div_(sums[rows]).masked_fill_(hidden[:, None], 0)
        d_scores = (grad @ value.mT).sub_((grad * out[rows]).sum(-1, keepdim=True))
        d_scores.mul_(weights).mul_(call.scale_value)
        d_query.view(query.shape)[rows] = d_scores @ key
        d_query_rope.view(query_rope.shape)[rows] = d_scores @ key_rope
        _add_rows(d_key, place, d_scores.mT @ own)
        _add_rows(d_key_rope, place, d_scores.mT @ own_rope)
        _add_rows(d_key if call.value is None else d_value, place, weights.mT @ grad)
    return _rounded(call, _ATTENTION_INPUTS, totals)


def _refused(call: Call, grad: Tensor, names: tuple[str, ...], what: str) -> dict[str, Tensor]:
    """Gradients that raise when they are computed. Raising here would stop a forward from compiling."""
    inputs = {name: getattr(call, name) for name in names if call.wants(name)}
    refuse = torch.ops.opreg_core.refuse_backward
    return {name: refuse(grad, one.shape, one.dtype, one.device, what) for name, one in inputs.items()}


def indexer_backward(call: Call, _indices: None, dy: Tensor) -> dict[str, Tensor]:
    if call.block_table is not None or not call.return_value:
        what = "npu::npu_lightning_indexer with a cache or without return_value"
        return _refused(call, dy, _INDEXER_INPUTS, what)
    found = torch.ops.npu.npu_lightning_indexer_grad(
        *(call.query, call.key, dy, call.outputs[0], call.weights),
        *(call.actual_seq_lengths_query, call.actual_seq_lengths_key, call.layout_query, call.sparse_mode),
    )
    return dict(zip(_INDEXER_INPUTS, found, strict=True))


def attention_backward(call: Call, d_out: Tensor, _max: None, _sum: None) -> dict[str, Tensor]:
    if call.block_table is not None or not call.return_softmax_lse:
        what = "npu::npu_sparse_flash_attention with a cache or without return_softmax_lse"
        return _refused(call, d_out, (*_ATTENTION_INPUTS, "sinks"), what)
    found = torch.ops.npu.npu_sparse_flash_attention_grad(
        *(call.query, call.key, call.value, call.sparse_indices, d_out, *call.outputs),
        *(call.scale_value, call.sparse_block_size, call.query_rope, call.key_rope),
        *(call.actual_seq_lengths_query, call.actual_seq_lengths_kv, call.layout_query, call.sparse_mode),
        attention_mode=call.attention_mode,
    )
    sinks = _refused(call, d_out, ("sinks",), "npu::npu_sparse_flash_attention by sinks")
    return dict(zip(_ATTENTION_INPUTS, found, strict=True)) | sinks
