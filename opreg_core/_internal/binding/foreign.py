"""Kernels for ops that no plugin owns, such as torch's. They run only while their provider is preferred."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.library import Library

from opreg_core._internal.binding import _torch
from opreg_core._internal.binding.cell import Function
from opreg_core._internal.binding.lookup import find_overload, load_target
from opreg_core._internal.binding.tensors import device_type, tensors_in
from opreg_core._internal.selection import preferred_kernels
from opreg_core.catalogue import Owned
from opreg_core.declarations import Kernel
from opreg_core.errors import ArgumentError, PluginError
from opreg_core.import_hooks import is_importing, once_imported
from opreg_core.schema import namespace_of, parse

_EVERY_DEVICE = ("cpu", "cuda", "xpu", "mps")
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class _Running(threading.local):
    inside = False
    repeating = False


class ForeignOp:
    """`retry` has `update` called again."""

    def __init__(self, name: str, retry: Callable[[], None]) -> None:
        self._name, self._retry = name, retry
        self._awaited: set[str] = set()
        self._chain: list[Owned[Kernel]] = []
        self._library: Library | None = None
        self._running = _Running()

    @property
    def in_force(self) -> bool:
        return bool(self._chain)

    def update(self, kernels: Sequence[Owned[Kernel]], preferred: Sequence[str]) -> None:
        chain = preferred_kernels(kernels, preferred)
        if chain != self._chain or not chain:
            self.release()
            if chain and self._is_defined(chain):
                self._override(chain)
                self._chain = chain

    def release(self) -> None:
        library, self._library, self._chain = self._library, None, []
        if library is not None:
            _torch.destroy(library)

    def _is_defined(self, chain: Sequence[Owned[Kernel]]) -> bool:
        if _torch.defined_schema(self._name) is None:
            # A `custom_op` exists only once its module is imported.
            with _torch.outside_any_trace():
                for module in (module for owned in chain for module in owned.declaration.requires):
                    if not is_importing(module):
                        import_module(module)
                    elif module not in self._awaited:
                        # It may be what is importing opreg.
                        self._awaited.add(module)
                        once_imported(module, self._retry)
        return _torch.defined_schema(self._name) is not None

    def _override(self, chain: list[Owned[Kernel]]) -> None:
        name = self._name
        if not _torch.CAN_WRAP_KERNELS:
            raise PluginError(f"a kernel for {name}, which no plugin defines, needs torch 2.9 or newer")
        if any(owned.declaration.planned or owned.declaration.obstacle for owned in chain):
            raise PluginError(
                f"a kernel for {name}, which no plugin defines, can have no plans and no obstacle"
            )
        self._library = Library(namespace_of(name), "IMPL")
        self._composite = _torch.has_kernel(name, "CompositeImplicitAutograd")
        self._schema = parse(str(_torch.defined_schema(name)))
        slots = self._schema.arguments
        self._tensor_places = [place for place, slot in enumerate(slots) if slot.type == "Tensor"]
        counted = _torch.has_kernel(name, "ADInplaceOrView")
        self._uncounted_writes = [slot.name for slot in slots if slot.written and not counted]
        devices = {owned.declaration.device for owned in chain}
        everywhere = (*_EVERY_DEVICE, _torch.extension_device_name()) if None in devices else ()
        for key, device in {
            _torch.dispatch_key(one): one for one in (*everywhere, *filter(None, devices))
        }.items():
            links = [self._link(owned) for owned in chain if owned.declaration.device in (None, device)]
            # A device's kernel switches a composite off for autograd too, which would lose the gradient.
            needs_composite = self._composite and not _torch.has_kernel(name, key)
            originals = {
                slot: self._original(slot) for slot in (key, f"Autograd{key}")[: 1 + needs_composite]
            }
            for slot, original in originals.items():
                kernel = partial(self._run if slot == key else self._run_if_plain, links, original)
                _torch.override(self._library, name, kernel, slot, keys=True)

    def _original(self, key: str) -> Function:
        try:
            boxed = _torch.boxed_kernel(self._name, key)
        except RuntimeError:
            return self._refuse

        def original(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._running.repeating or not (numbers := self._numbers_in(args)):
                self._running.repeating = False
                return boxed(keys, *args, **kwargs)
            if not _torch.takes_numbers_for_tensors(self._name):
                return boxed(keys, *_as_tensors(args, numbers), **kwargs)
            # torch takes the number back only inside a call through torch.ops.
            self._running.repeating = True
            try:
                return _torch.call_at(find_overload(self._name), key, args, kwargs)
            finally:
                self._running.repeating = False

        return original

    def _numbers_in(self, args: Sequence[Any]) -> list[int]:
        """The places where the schema has a tensor and the call a number, as in `x * 2`."""
        return [at for at in self._tensor_places if at < len(args) and type(args[at]) in _WIDEST]

    def _link(self, owned: Owned[Kernel]) -> tuple[Function, Function]:
        kernel, role = owned.declaration, f"the {owned.declaration.provider} kernel of {self._name}"
        targets = (kernel.supports or (lambda *args, **kwargs: True), kernel.target)
        supports, run = (
            cache(partial(load_target, one, f"{role} from plugin {owned.plugin}")) for one in targets
        )
        return supports, run

    @_torch.hide_from_dynamo
    def _run(self, links: Sequence[Any], original: Function, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A kernel may well call the op that it stands in for.
        if not (self._running.inside or self._running.repeating or self._needs_original(args, kwargs)):
            self._running.inside = True
            try:
                with _torch.autocast_disabled():
                    for supports, run in links:
                        if supports()(*args, **kwargs):
                            return self._counting_writes(run(), args, kwargs)
            except ArgumentError as error:
                error.op = error.op or self._name
                raise
            finally:
                self._running.inside = False
        return original(keys, *args, **kwargs)

    @_torch.hide_from_dynamo
    def _run_if_plain(
        self, links: Sequence[Any], original: Function, keys: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        tensors = tensors_in(*args, *kwargs.values())
        plain = not _is_differentiated(args, kwargs) and all(map(_torch.is_plain, tensors))
        return (partial(self._run, links, original) if plain else original)(keys, *args, **kwargs)

    def _needs_original(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Autocast and autograd act on the parts of an op that has no rule of its own for them."""
        if self._numbers_in(args) or (self._composite and _torch.any_autocast_enabled()):
            return True
        if not _is_differentiated(args, kwargs):
            return False
        own_key = "Autograd" + _torch.dispatch_key(device_type(args, kwargs))
        return not (_torch.has_kernel(self._name, "Autograd") or _torch.has_kernel(self._name, own_key))

    def _counting_writes(self, kernel: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = kernel(*args, **kwargs)
        if self._uncounted_writes:
            given = self._schema.by_name(args, kwargs)
            _torch.increment_versions(tensors_in(*map(given.get, self._uncounted_writes)))
        return result

    def _refuse(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self._name} has no kernel for this call on {device_type(args, kwargs)}.")


def _is_differentiated(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    forward = _torch.forward_mode["_current_level"] >= 0
    return forward or (is_grad_enabled() and _torch.any_requires_grad(*args, **kwargs))


def _as_tensors(args: Sequence[Any], numbers: Sequence[int]) -> list[Any]:
    """Each number as a tensor of the dtype that it has beside the other operand."""
    operands = sorted(tensors_in(*args), key=lambda tensor: tensor.dtype == torch.bool)

    def tensor(number: Any) -> Tensor:
        dtype = torch.result_type(operands[0] if operands else number, number)
        # A cast, like torch's own, takes a number that does not fit.
        return torch.scalar_tensor(number, dtype=_WIDEST[type(number)], device="cpu").to(dtype)

    return [tensor(one) if place in numbers else one for place, one in enumerate(args)]
