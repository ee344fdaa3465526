"""Kernels for ops that no plugin owns, such as torch's. They run only while their provider is preferred."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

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
from opreg_core.schema import namespace_of, parse

_EVERY_DEVICE = ("cpu", "cuda", "xpu", "mps")


class _Running(threading.local):
    inside = False
    repeating = False


class ForeignOp:
    def __init__(self, name: str) -> None:
        self._name = name
        self._chain: list[Owned[Kernel]] = []
        self._library: Library | None = None
        self._running = _Running()

    def update(self, kernels: Sequence[Owned[Kernel]], preferred: Sequence[str]) -> None:
        chain = preferred_kernels(kernels, preferred)
        if chain != self._chain:
            self.release()
            if chain and self._is_defined(chain):
                self._override(chain)

    def release(self) -> None:
        library, self._library, self._chain = self._library, None, []
        if library is not None:
            _torch.destroy(library)

    def _is_defined(self, chain: Sequence[Owned[Kernel]]) -> bool:
        if _torch.defined_schema(self._name) is None:
            # A `custom_op` exists only once its module is imported.
            with _torch.outside_any_trace():
                for module in (module for owned in chain for module in owned.declaration.requires):
                    import_module(module)
        return _torch.defined_schema(self._name) is not None

    def _override(self, chain: list[Owned[Kernel]]) -> None:
        name = self._name
        if not _torch.CAN_WRAP_KERNELS:
            raise PluginError(f"a kernel for {name}, which no plugin defines, needs torch 2.9 or newer")
        self._library, self._chain = Library(namespace_of(name), "IMPL"), chain
        composite = _torch.has_kernel(name, "CompositeImplicitAutograd")
        devices = {owned.declaration.device for owned in chain}
        everywhere = (*_EVERY_DEVICE, _torch.extension_device_name()) if None in devices else ()
        for key, device in {
            _torch.dispatch_key(one): one for one in (*everywhere, *filter(None, devices))
        }.items():
            links = [self._link(owned) for owned in chain if owned.declaration.device in (None, device)]
            # A device's kernel switches a composite off for autograd too, which would lose the gradient.
            needs_composite = composite and not _torch.has_kernel(name, key)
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
        slots = parse(str(_torch.defined_schema(self._name))).arguments
        places = [place for place, slot in enumerate(slots) if slot.type == "Tensor"]

        def original(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._running.repeating or all(
                isinstance(args[at], Tensor) for at in places if at < len(args)
            ):
                self._running.repeating = False
                return boxed(keys, *args, **kwargs)
            # `x * 2` passes a number for a tensor, which torch takes back only inside a call through torch.ops.
            self._running.repeating = True
            try:
                return _torch.call_at(find_overload(self._name), key, args, kwargs)
            finally:
                self._running.repeating = False

        return original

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
        if not (self._running.inside or self._running.repeating):
            self._running.inside = True
            try:
                with _torch.autocast_disabled():
                    for supports, run in links:
                        if supports()(*args, **kwargs):
                            return run()(*args, **kwargs)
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
        differentiated = _torch.forward_mode["_current_level"] >= 0 or (
            is_grad_enabled() and _torch.any_requires_grad(*args, **kwargs)
        )
        plain = not differentiated and all(map(_torch.is_plain, tensors_in(*args, *kwargs.values())))
        return (partial(self._run, links, original) if plain else original)(keys, *args, **kwargs)

    def _refuse(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self._name} has no kernel for this call on {device_type(args, kwargs)}.")
