"""The device's entries in torch's dispatcher: one fallback, and the few ops that it cannot serve."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NoReturn

import torch
from torch import Tensor, UntypedStorage
from torch.library import Library

from opreg_sim import _torch
from opreg_sim.device import autocast, batch_norm, composites, pinning, whole
from opreg_sim.device.execution import execute
from opreg_sim.device.memory import CPU, device_storage, follow_host, host_storage
from opreg_sim.device.plans import Plan, plan_for
from opreg_sim.errors import NotSimulatedError, not_simulated
from opreg_sim.rules.verdicts import forbid

# Their CPU kernels look at geometry only, so they can take the device's tensors as they are.
_GEOMETRIC = (
    "as_strided",
    "view",
    "_reshape_alias",
    "unfold",
    "view_as_real",
    "view_as_complex",
    "is_set_to",
)
_COMPOSITE_KEYS = (
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)
# Composites that would end in an op that only a real backend has.
_OVERRIDABLE = ("convolution", "_convolution", "convolution_backward")
# Composites that would work, but as several trips to the host.
_COMMON = """
    clone zeros ones full arange arange.start arange.start_step rand randn randint randint.low
    empty_like zeros_like ones_like full_like rand_like randn_like embedding stack repeat constant_pad_nd
    _linalg_check_errors
"""

_plan = cache(plan_for)
_libraries: list[Library] = []


def register() -> None:
    everything, aten = Library("_", "IMPL"), Library("aten", "IMPL")
    _libraries.extend((everything, aten))
    everything.fallback(_run, _torch.DEVICE_KEY)
    for key in _torch.OTHER_LAYOUT_KEYS:
        everything.fallback(_refuse_layout, key)
    autocast.register(everything, aten)
    composites.register(aten)
    whole.register(aten)

    # A composite kernel outranks the fallback, even where the CPU has a kernel of its own.
    composite = set().union(*map(_torch.aten_ops_with_kernel, _COMPOSITE_KEYS))
    on_host = (composite & _torch.aten_ops_with_kernel("CPU")) | {*_OVERRIDABLE, *_COMMON.split()}
    on_host |= set(whole.ON_THE_HOST.split())
    kernels: dict[str, Any] = {name: partial(_run_named, name) for name in on_host}
    kernels |= {name: _torch.on_cpu_key(_torch.aten_op(name)) for name in _GEOMETRIC}
    kernels |= batch_norm.kernels()
    kernels |= {
        "copy_": _copy,
        "_to_copy": _to_copy,
        "_efficientzerotensor": partial(_run_named, "zeros"),
        "record_stream": lambda tensor, stream: None,
        # This keeps nn.TransformerEncoder from its path through nested tensors.
        "_nested_tensor_from_mask_left_aligned": lambda tensor, mask: False,
        "set_": _set_empty,
        "set_.source_Tensor": _set_tensor,
        "set_.source_Storage": _set_storage,
        "set_.source_Storage_storage_offset": _set_storage,
    }
    for name, kernel in kernels.items():
        aten.impl(name, kernel, _torch.DEVICE_KEY)
    pinning.register(aten)


@_torch.hide_from_dynamo
def _run(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    return execute(_plan(op), args, kwargs)


def _refuse_layout(op: Any, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotSimulatedError(f"{not_simulated(f'{op.name()} on sparse or quantized tensors')}.")


@cache
def _named_plan(name: str) -> Plan:
    return plan_for(_torch.aten_op(name))


@_torch.hide_from_dynamo
def _run_named(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return execute(_named_plan(name), args, kwargs)


@_torch.hide_from_dynamo
def _copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    return execute(_named_plan("copy_"), (target, source, non_blocking), {})


@_torch.hide_from_dynamo
def _to_copy(tensor: Tensor, **options: Any) -> Any:
    copy = execute(_named_plan("_to_copy"), (tensor,), options)
    return pinning.mark(copy) if options.get("non_blocking") and copy.is_cpu else copy


@_torch.hide_from_dynamo
def _set_storage(tensor: Tensor, source: Any, *geometry: Any) -> Tensor:
    storage: UntypedStorage = source.untyped()
    if tensor.device != storage.device:
        forbid(
            "aten::set_",
            f"Attempted to set the storage of a tensor on {tensor.device} to a storage on {storage.device}.",
        )
    with _torch.no_torch_function(), _torch.below_callers_modes():
        # The host checks the geometry, and grows the storage if it must.
        view = torch.empty(0, dtype=tensor.dtype, device=CPU).set_(host_storage(storage), *geometry)
        follow_host(storage)
        _torch.lay_over(tensor, storage, view)
    return tensor


@_torch.hide_from_dynamo
def _set_tensor(tensor: Tensor, source: Tensor) -> Tensor:
    return _set_storage(
        tensor, source.untyped_storage(), source.storage_offset(), source.shape, source.stride()
    )


@_torch.hide_from_dynamo
def _set_empty(tensor: Tensor) -> Tensor:
    return _set_storage(tensor, device_storage(UntypedStorage(0, device=CPU), tensor.device))
