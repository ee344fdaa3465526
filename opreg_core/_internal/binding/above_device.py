"""What happens to a call before it reaches a device's kernel: autocast, torch.func, tracing and autograd.

A Python kernel on autograd's key more than doubles the cost of a call, so only ops that have a gradient get
one. The others are guarded in the device's kernel, and on two keys that plain eager calls never reach.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, is_grad_enabled
from torch.library import Library

from opreg_core._internal.binding import _torch, refusal
from opreg_core._internal.binding._torch import any_requires_grad, forward_mode
from opreg_core._internal.binding.backward import Backward
from opreg_core._internal.binding.cell import Function
from opreg_core._internal.binding.lookup import find_overload
from opreg_core._internal.binding.recompute import recomputed_backward
from opreg_core._internal.binding.tensors import device_type, map_tensors, tensors_in

if TYPE_CHECKING:
    from opreg_core._internal.binding.bound_op import BoundOp

Args = Sequence[Any]
Kwargs = Mapping[str, Any]

_AUTOCAST_KEYS = {"cpu": "CPU", "cuda": "CUDA", "xpu": "XPU", "mps": "MPS", "": _torch.EXTENSION_DEVICE}


class AboveDevice:
    def __init__(self, bound: BoundOp) -> None:
        self._bound = bound
        self._name = bound.entry.name
        self._owns_autograd = False
        # What autograd's kernel does for each key set that it has seen.
        self._routes: dict[int, Function] = {}

    def bind(self, library: Library) -> None:
        bound, name = self._bound, self._name
        entry = bound.entry
        # A vendor's formula on its own device's key outranks this one, and so stays in charge there.
        if (entry.has_gradient or not _torch.CAN_WRAP_KERNELS) and not _torch.has_kernel(name, "Autograd"):
            _torch.impl(library, name, self._autograd, "Autograd", keys=True)
            self._owns_autograd = True
        for key, kernel in (
            (_torch.TRANSFORMS, self._transformed),
            (_torch.SUBCLASSES_AND_MODES, self._watched),
        ):
            if _torch.CAN_WRAP_KERNELS and not _torch.has_kernel(name, key):
                _torch.impl(library, name, partial(kernel, _torch.boxed_kernel(name, key)), key, keys=True)
        for device, backend in _AUTOCAST_KEYS.items() if entry.op.autocast else ():
            key = f"Autocast{backend}"
            if not bound.vendor_serves(backend) and not _torch.has_kernel(name, key):
                _torch.impl(library, name, partial(self._autocast, device), key)

    def forget_choices(self) -> None:
        self._routes = {}

    @cached_property
    def _overload(self) -> Any:
        return find_overload(self._name)

    @cached_property
    def _backward(self) -> Backward:
        bound = self._bound
        entry = bound.entry
        if declared := entry.op.backward:
            load = partial(bound.load, declared, "backward", entry.plugin)
            return Backward(entry, bound.defaults, load, entry.op.saves)
        if not entry.has_gradient:
            return Backward(entry, bound.defaults, lambda: partial(refusal.refuse_backward, entry.label), ())
        return Backward(
            entry, bound.defaults, lambda: partial(recomputed_backward, entry, bound.inline), None
        )

    @_torch.hide_from_dynamo
    def _autograd(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        routes = self._routes
        try:
            route = routes[keys.raw_repr()]
        except KeyError:
            route = routes[keys.raw_repr()] = self._route(keys, device_type(args, kwargs))
        return route(*args, **kwargs)

    def _route(self, keys: Any, device: str) -> Function:
        bound = self._bound
        if not bound.inlines_on(device, eager=_torch.is_eager(keys)):
            onwards: Function = partial(self._below_autograd, keys & _torch.AFTER_AUTOGRAD)
            kernel = bound.slots.get("CPU")
            if kernel is None and not _torch.has_kernel(self._name, "CPU"):
                kernel = bound.any_device_kernel
            if kernel is not None and _torch.is_plain_cpu(keys) and not bound.vendor_serves("CPU"):
                onwards = _unless_taken(self._name, kernel, onwards)
            if not (_torch.CAN_WRAP_KERNELS or _torch.is_eager(keys)):
                # No other kernel sees a subclass there.
                count = self._count_subclass_writes
                return lambda *args, **kwargs: count(self._run(onwards, args, kwargs), args, kwargs)
            return lambda *args, **kwargs: self._run(onwards, args, kwargs)
        if not _torch.CAN_WRAP_KERNELS:
            # No other kernel sees a trace there.
            bound.traced_on.add(device)
        if bound.entry.op.backward is None:
            return bound.inline
        return lambda *args, **kwargs: self._run(bound.inline, args, kwargs)

    def _below_autograd(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _torch.below_autograd():
            return self._overload.redispatch(keys, *args, **kwargs)

    @_torch.hide_from_dynamo
    def _transformed(self, original: Function, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """torch.func unwraps tensors before a kernel sees them, and would take the op for a constant."""
        device, op = device_type(args, kwargs), self._bound.entry.op
        differentiated = any(map(_torch.is_differentiated_by_transform, tensors_in(*args, *kwargs.values())))
        if self._is_autocast(device) and (differentiated or op.traceable):
            return self._cast_first(device, args, kwargs)
        if op.traceable and self._bound.inlines_on(device) and not self._has_users_autograd(device):
            self._bound.traced_on.add(device)
            return self._run_inline(args, kwargs, transformed=True)
        if self._has_other_autograd(device):
            return original(keys, *args, **kwargs)
        unruled = self._may_decompose(device) and not _torch.has_kernel(self._name, "FuncTorchBatched")
        if unruled or (differentiated and op.traceable and op.backward is None):
            return self._run_inline(args, kwargs, transformed=True)
        if differentiated:
            return self._run(self._overload, args, kwargs, transformed=True)
        return original(keys, *args, **kwargs)

    @_torch.hide_from_dynamo
    def _watched(self, original: Function, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A tracer or a subclass takes the call before any device's kernel could guard it."""
        bound, device = self._bound, device_type(args, kwargs)
        entry = bound.entry
        if entry.op.traceable and self._is_autocast(device):
            return self._cast_first(device, args, kwargs)
        if entry.op.traceable and bound.inlines_on(device) and not self._has_users_autograd(device):
            self._note_trace(args, kwargs)
            return self._run_inline(args, kwargs)
        if self._may_decompose(device) and self._lacks_rule(args, kwargs):
            return self._run_inline(args, kwargs)
        if entry.op.rules is not None:
            self._share_flop_formula()
        onwards = partial(original, keys)
        if self._owns_autograd or self._has_other_autograd(device):
            result = onwards(*args, **kwargs)
        else:
            result = self._run(onwards, args, kwargs)
        return self._count_subclass_writes(result, args, kwargs)

    def _count_subclass_writes(self, result: Any, args: Args, kwargs: Kwargs) -> Any:
        """The device's kernel counts its writes on the tensors inside a subclass, not on the subclass."""
        entry = self._bound.entry
        if entry.written:
            written = tensors_in(*map(entry.schema.by_name(args, kwargs).get, entry.written))
            _torch.increment_versions(list(filter(_torch.is_wrapper_subclass, written)))
        return result

    @_torch.hide_from_dynamo
    def _autocast(self, device: str, /, *args: Any, **kwargs: Any) -> Any:
        entry, device = self._bound.entry, device or _torch.extension_device_name()
        dtype = torch.get_autocast_dtype(device) if entry.op.autocast == "lower" else torch.float32

        def cast(tensor: Tensor) -> Tensor:
            eligible = tensor.dtype in (torch.float32, torch.float16, torch.bfloat16)
            return tensor.to(dtype) if eligible and tensor.device.type == device else tensor

        arguments = entry.schema.by_name(args, kwargs)
        values = [one if name in entry.written else map_tensors(cast, one) for name, one in arguments.items()]
        with _torch.autocast_disabled():
            return self._overload(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

    def _is_autocast(self, device: str) -> bool:
        return (
            _torch.any_autocast_enabled()
            and torch.amp.is_autocast_available(device)
            and torch.is_autocast_enabled(device)
            and _torch.has_kernel(self._name, "Autocast" + _torch.dispatch_key(device))
        )

    def _cast_first(self, device: str, args: Args, kwargs: Kwargs) -> Any:
        """Autocast's key comes later, and a call that is inlined or recorded here would miss it."""
        return _torch.call_at(self._overload, "Autocast" + _torch.dispatch_key(device), args, kwargs)

    def _run_inline(self, args: Args, kwargs: Kwargs, *, transformed: bool = False) -> Any:
        bound = self._bound
        if bound.entry.op.backward is None:
            return bound.inline(*args, **kwargs)
        if transformed and _torch.may_be_differentiated_outside(tensors_in(*args, *kwargs.values())):
            # Whatever is outside this transform would differentiate the kernel's parts.
            return self._backward.apply(bound.inline, args, kwargs, transformed=True)
        return self._run(bound.inline, args, kwargs, transformed=transformed)

    def _run(self, forward: Function, args: Args, kwargs: Kwargs, *, transformed: bool = False) -> Any:
        """Run something that autograd must not look into."""
        entry = self._bound.entry
        if forward_mode["_current_level"] >= 0:
            refusal.refuse_tangents(entry, args, kwargs)
        if not (is_grad_enabled() and any_requires_grad(*args, **kwargs)):
            return forward(*args, **kwargs)
        if entry.has_gradient:
            return self._backward.apply(forward, args, kwargs, transformed=transformed)
        return refusal.run_without_backward(entry, forward, args, kwargs)

    def _has_other_autograd(self, device: str) -> bool:
        """Whether a vendor, or `torch.library.register_autograd`, gives the gradient."""
        own_key = "Autograd" + _torch.dispatch_key(device)
        shared = not self._owns_autograd and _torch.has_kernel(self._name, "Autograd")
        own = device != "meta" and _torch.has_kernel(self._name, own_key)
        return shared or own or self._has_users_autograd(device)

    def _has_users_autograd(self, device: str) -> bool:
        """A formula from `torch.library` replaces ours, and inlining the kernel would lose it."""
        keys = ("Autograd", "Autograd" + _torch.dispatch_key(device))
        return any(_torch.library_slot(self._name, key) in _torch.library_slots for key in keys)

    def _may_decompose(self, device: str) -> bool:
        """Where vmap, DTensor or the FLOP counter knows no rule for the op, it does for its kernel's parts."""
        if not self._bound.entry.op.traceable:
            return False
        return not (self._bound.runs_natively_on(device) or self._has_users_autograd(device))

    def _lacks_rule(self, args: Args, kwargs: Kwargs) -> bool:
        if any(map(_torch.is_wrapper_subclass, tensors_in(*args, *kwargs.values()))):
            return self._bound.entry.op.rules is None
        return bool(_torch.flop_tables()) and self._overload.overloadpacket not in _torch.flop_formulas()

    def _note_trace(self, args: Args, kwargs: Kwargs) -> None:
        if torch.compiler.is_compiling() or any(map(_torch.is_traced, tensors_in(*args, *kwargs.values()))):
            self._bound.traced_on.add(device_type(args, kwargs))

    def _share_flop_formula(self) -> None:
        """A counter that was made before the op's first use has missed its rules."""
        packet = self._overload.overloadpacket
        for table in _torch.flop_tables():
            if packet in _torch.flop_formulas():
                table.setdefault(packet, _torch.flop_formulas()[packet])


def _unless_taken(name: str, kernel: Function, redispatch: Function) -> Function:
    """Spares a second trip into Python, for as long as nobody gives the op a kernel for the CPU."""
    slot, taken = _torch.library_slot(name, "CPU"), _torch.library_slots
    return lambda *args, **kwargs: (redispatch if slot in taken else kernel)(*args, **kwargs)
