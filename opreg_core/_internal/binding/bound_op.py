"""One overload in the dispatcher. Each slot holds a thin wrapper over a cell that selection fills."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.library import Library

from opreg_core._internal.binding import _torch, gradients, repair
from opreg_core._internal.binding._torch import any_autocast_enabled, any_requires_grad
from opreg_core._internal.binding.cell import Cell, Function
from opreg_core._internal.binding.lookup import find_overload, load_target
from opreg_core._internal.plugins import Plugin
from opreg_core._internal.selection import Candidate, Selection, VendorStanding, select
from opreg_core.catalogue import Entry
from opreg_core.declarations import Kernel
from opreg_core.errors import ArgumentError, NoKernelError, PluginError
from opreg_core.fallback import report_fallback
from opreg_core.schema import namespace_of
from opreg_core.targets import Factory, Target


class BoundOp:
    """`adopted` means that the vendor's library defined the op, so only what it lacks is added."""

    def __init__(
        self, entry: Entry, library: Library, standing: VendorStanding | None, adopted: bool
    ) -> None:
        self.entry = entry
        self.standing = standing
        self.vendor_has_meta = adopted and _torch.has_meta(entry.name)
        self._library = library
        self._adopted = adopted
        self._preferred: Sequence[str] = ()
        self._cells: dict[str, Cell] = {}
        self._loaded: dict[tuple[Plugin, str | Factory], Function] = {}
        self._overrides: dict[str, Library] = {}
        self._native: dict[str, Function | None] = {}
        self._needs_traced_guard = False
        self._guarded: Any = None

    @property
    def left_to_vendor(self) -> bool:
        return self.standing is not None and self.standing.mismatch is not None

    def bind_slots(self) -> None:
        name = self.entry.name
        if self.left_to_vendor:
            return
        takes_tensors = any("Tensor" in slot.type for slot in self.entry.schema.arguments)
        if not self._adopted:
            _torch.define(self._library, self.entry.op.schema)
        if not (self._adopted and self._vendor_has(_torch.ANY_DEVICE, "CompositeImplicitAutograd")):
            self._library.impl(
                name, self._slot(_torch.ANY_DEVICE, None if takes_tensors else "cpu"), _torch.ANY_DEVICE
            )
            if not self.vendor_has_meta:
                self._cells["Meta"] = Cell(self._choose_meta)
                _torch.register_fake(self._library, name, self._naming(self._cells["Meta"]))

    def bind_tracing(self, twin_library: Callable[[], Library]) -> None:
        """The part that needs torch's op object, and so comes after all the op's overloads exist."""
        entry = self.entry
        if self.left_to_vendor or (self._adopted and self._vendor_has("CompositeImplicitAutograd")):
            return
        if repair.needs_repair(entry):
            repair.bind_twin(entry, self._library, twin_library())
        if self._adopted and self._vendor_has("Autograd", "AutogradPrivateUse1"):
            return
        gradients.guard_transforms(self._library, entry)
        if entry.op.backward is not None:
            gradients.bind_backward(
                self._library, entry, partial(self._load, entry.op.backward, "backward", entry.plugin)
            )
        else:
            self._needs_traced_guard = True

    def guard_traces(self) -> None:
        if self._needs_traced_guard and self._guarded is None:
            self._guarded = find_overload(self.entry.name)
            _torch.set_traced_autograd(self._guarded, gradients.traced_guard(self.entry, self._guarded))

    def update(self, entry: Entry, preferred: Sequence[str]) -> None:
        """Follow a change of kernels, meta or preference."""
        self.entry, self._preferred = entry, preferred
        # A plugin that was undone may come back with new code under the same names.
        self._loaded = {key: function for key, function in self._loaded.items() if key[0] in entry.plugins}
        if self.left_to_vendor:
            return
        devices = {owned.declaration.device for owned in entry.kernels}
        if self.standing is not None:
            devices.add(self.standing.vendor.device)
        for device in filter(None, devices):
            self._bind_device(device)
        for cell in self._cells.values():
            cell.reset()

    def release(self) -> None:
        """Undo what the shared library does not hold."""
        for library in self._overrides.values():
            _torch.destroy(library)
        if self._guarded is not None:
            _torch.set_traced_autograd(self._guarded, None)

    def standalone(self, kernel: Kernel) -> Function:
        return self._wrapper(Cell(partial(self._load_kernel, kernel)))

    def _vendor_has(self, *keys: str) -> bool:
        return any(_torch.has_kernel(self.entry.name, key) for key in keys)

    def _bind_device(self, device: str) -> None:
        name, key = self.entry.name, _torch.dispatch_key(device)
        if key not in self._cells and key not in self._native:
            if self._adopted and self._vendor_has(key):
                self._native[key] = _torch.native_kernel(name, key)
            else:
                self._library.impl(name, self._slot(key, device), key)
        if key not in self._native or self.standing is None or device != self.standing.vendor.device:
            return
        # The vendor's kernel keeps its slot unless another one comes first.
        chain = self._select(device).chain
        outranked = bool(chain) and chain[0].kernel is not None
        if outranked and key not in self._overrides:
            self._overrides[key] = Library(namespace_of(name), "FRAGMENT")
            _torch.override(self._overrides[key], name, self._slot(key, device), key)
        elif not outranked and key in self._overrides:
            _torch.destroy(self._overrides.pop(key))

    def _slot(self, key: str, device: str | None) -> Function:
        self._cells[key] = Cell(partial(self._choose_kernel, key, device))
        return self._wrapper(self._cells[key])

    def _wrapper(self, cell: Cell) -> Function:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            try:
                if any_autocast_enabled():
                    # Autocast would change the precision and the dtypes inside a portable kernel.
                    with _torch.autocast_disabled():
                        return kernel(*args, **kwargs)
                if is_grad_enabled() and any_requires_grad(*args, **kwargs):
                    return gradients.run_without_backward(self.entry, cell.run, args, kwargs)
                return cell.run(*args, **kwargs)
            except ArgumentError as error:
                error.op = error.op or self.entry.label
                raise

        return _torch.hide_from_dynamo(kernel)

    def _naming(self, cell: Cell) -> Function:
        def meta(*args: Any, **kwargs: Any) -> Any:
            try:
                return cell.run(*args, **kwargs)
            except ArgumentError as error:
                error.op = error.op or self.entry.label
                raise

        return _torch.hide_from_dynamo(meta)

    def _select(self, device: str | None) -> Selection:
        return select(self.entry, device, self._preferred, self.standing)

    def _choose_kernel(self, key: str, device: str | None) -> Function:
        # The extension device may get its name only after binding.
        selection = self._select(_torch.extension_device_name() if key == _torch.EXTENSION_DEVICE else device)
        run: Function = partial(self._refuse, selection)
        for candidate in reversed(selection.chain):
            if candidate.kernel is None:
                run = self._native.get(key) or run
            else:
                run = self._link(
                    candidate.kernel, candidate in selection.stand_ins, run, candidate is selection.chain[0]
                )
        if self.entry.written:
            return gradients.counting_writes(self.entry, run, always=key == _torch.EXTENSION_DEVICE)
        return run

    def _link(self, kernel: Kernel, stands_in: bool, otherwise: Function, first: bool) -> Function:
        """A kernel in a chain. Only one that is sure to run is imported before it is needed."""
        load = partial(self._load_kernel, kernel)
        if first and kernel.supports is None and not stands_in:
            return load()

        def run(*args: Any, **kwargs: Any) -> Any:
            if kernel.supports is not None and not self._load_kernel(kernel, "supports")(*args, **kwargs):
                return otherwise(*args, **kwargs)
            if stands_in:
                self._report_stand_in(kernel)
            return load()(*args, **kwargs)

        return run

    def _report_stand_in(self, kernel: Kernel) -> None:
        assert self.standing is not None
        vendor = self.standing.vendor
        what = (
            f"{self.entry.label} runs its {kernel.provider} kernel on {vendor.device}, not {vendor.module}'s"
        )
        report_fallback(what, str(self.standing.cause), self.standing.cure, topic=vendor.namespace)

    def _refuse(self, selection: Selection, /, *args: Any, **kwargs: Any) -> Any:
        leaves = _torch.tree_leaves((args, kwargs))
        devices = sorted({leaf.device.type for leaf in leaves if isinstance(leaf, Tensor)}) or ["no device"]
        others: list[tuple[Candidate, str]] = [
            (one, "it does not support this call") for one in selection.chain
        ]
        reasons = "; ".join(f"{one.provider}: {why}" for one, why in others + selection.rejected)
        raise NoKernelError(
            f"{self.entry.label} has no kernel for this call on {' and '.join(devices)} "
            f"({reasons or 'no plugin declares one'})."
        )

    def _choose_meta(self) -> Function:
        entry = self.entry
        if unavailable := entry.unavailable:
            raise NoKernelError(f"{entry.label} is unavailable: {unavailable}.")
        if entry.meta is not None:
            return self._load(entry.meta.declaration.target, "meta", entry.meta.plugin)
        if None in entry.returned:
            raise PluginError(
                f"{entry.label} has no meta function, so it cannot be traced or compiled. "
                f"Plugin {entry.plugin} should declare a Meta for it."
            )
        return lambda *args, **kwargs: repair.pack(
            entry.schema.by_name(args, kwargs).get(str(alias)) for alias in entry.returned
        )

    def _load_kernel(self, kernel: Kernel, part: str = "target") -> Function:
        owner = next((owned.plugin for owned in self.entry.kernels if owned.declaration is kernel), None)
        role = f"{kernel.provider} kernel" if part == "target" else f"{kernel.provider} kernel's {part}"
        return self._load(getattr(kernel, part), role, owner or self.entry.plugin)

    def _load(self, target: Target, role: str, owner: Plugin) -> Function:
        if not isinstance(target, str | Factory):
            return target
        if (owner, target) not in self._loaded:
            self._loaded[owner, target] = load_target(
                target, f"the {role} of {self.entry.name} from plugin {owner}"
            )
        return self._loaded[owner, target]
