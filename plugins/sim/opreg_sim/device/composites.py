"""Ops whose composite kernel an accelerator replaces, written in terms of ops that the CPU has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.library import Library

from opreg_sim import _torch
from opreg_sim.device import whole
from opreg_sim.device.indices import is_on_npu
from opreg_sim.device.memory import host_view

_unfused_attention = _torch.composite_kernel(torch.ops.aten.scaled_dot_product_attention.default)
_has_same_backend = _torch.composite_kernel(_torch.aten_op("_has_compatible_shallow_copy_type"))


def register(aten: Library) -> None:
    kernels: dict[str, Callable[..., Any]] = {
        "scaled_dot_product_attention": _attention,
        "_thnn_fused_lstm_cell": _lstm_cell,
        "_thnn_fused_gru_cell": _gru_cell,
    }
    for name, kernel in kernels.items():
        whole.serve(aten, name, kernel)
    for key in (_torch.AUTOGRAD_KEY, _torch.DEVICE_KEY):
        aten.impl("_has_compatible_shallow_copy_type", _torch.hide_from_dynamo(_can_take_data_of), key)


def _can_take_data_of(tensor: Tensor, source: Tensor) -> bool:
    """Whether `tensor.data = source` is allowed. If not, `Module.to` replaces each Parameter."""
    with _torch.no_torch_function():
        return _has_same_backend(tensor, source) or (_is_dense(tensor) and _is_dense(source))


def _is_dense(tensor: Tensor) -> bool:
    is_strided = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return is_strided and tensor.device.type in ("cpu", "npu") and _torch.is_plain(tensor)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    **options: Any,
) -> Any:
    """The CPU's fused kernel where the CPU would choose it, since the unfused one needs quadratic memory."""
    if not _can_fuse([query, key, value, *([] if mask is None else [mask])], dropout, causal, options):
        return _unfused_attention(query, key, value, mask, dropout, causal, **options)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.full_like(mask, -torch.inf, dtype=query.dtype).masked_fill_(mask, 0)
    fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    return fused(query, key, value, dropout, causal, attn_mask=mask, scale=options.get("scale"))[0]


def _can_fuse(tensors: list[Tensor], dropout: float, causal: bool, options: dict[str, Any]) -> bool:
    if not all(_torch.is_plain(tensor) and is_on_npu(tensor) for tensor in tensors):
        return False
    query, key, value, *masks = tensors
    if key.dtype != query.dtype or value.dtype != query.dtype or not query.numel() or not value.numel():
        return False
    # The kernel takes four dimensions only, though torch 2.14 chooses it for three, after adding one.
    if any(tensor.dim() != 4 for tensor in (query, key, value)):
        return False
    if any(causal or mask.requires_grad or mask.dtype not in (torch.bool, query.dtype) for mask in masks):
        return False
    with _torch.no_torch_function(), _torch.below_callers_modes():
        views = map(host_view, tensors)
        return _torch.cpu_would_fuse_attention(*views, dropout_p=dropout, is_causal=causal, **options)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, dim=1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(from_input, input_bias).chunk(3, dim=1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, dim=1)
    candidate = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    update = (input_update + hidden_update).sigmoid()
    return candidate + update * (hidden - candidate), update
