"""One overload in the dispatcher. Each slot holds a thin wrapper over a cell that selection fills."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import torch
from torch.library import Library

from opreg_core._internal.binding import _torch, repair, wrappers
from opreg_core._internal.binding.cell import Cell, Function
from opreg_core._internal.binding.lookup import find_overload, load_target
from opreg_core._internal.binding.tensors import device_type, pack, tensors_in
from opreg_core._internal.plugins import Plugin
from opreg_core._internal.selection import Selection, VendorStanding, candidates, own_obstacle, select
from opreg_core.catalogue import Entry
from opreg_core.declarations import Kernel
from opreg_core.errors import NoKernelError, PluginError, did_you_mean
from opreg_core.fallback import report_fallback
from opreg_core.schema import argument_at, namespace_of, parse
from opreg_core.targets import Factory, Target

if TYPE_CHECKING:
    from opreg_core._internal.binding.above_device import AboveDevice


class BoundOp:
    """`adopted` means that the vendor's library defined the op, so only what it lacks is added."""

    def __init__(
        self, entry: Entry, library: Library, standing: VendorStanding | None, adopted: bool
    ) -> None:
        self.entry = entry
        self.standing = standing
        self.adopted = adopted
        self.vendor_has_meta = adopted and _torch.has_meta(entry.name)
        # The devices for which a trace holds the portable kernel in the op's place.
        self.traced_on: set[str] = set()
        self.any_device_kernel: Function | None = None
        self._library = library
        self._preferred: Sequence[str] = ()
        self._cells: dict[str, Cell] = {}
        # The kernels that we have bound, by dispatch key.
        self.slots: dict[str, Function] = {}
        self._selections: dict[str | None, Selection] = {}
        self._loaded: dict[tuple[Plugin, str | Factory], Function] = {}
        self._overrides: dict[str, Library] = {}
        self._native: dict[str, Function | None] = {}
        self._above: AboveDevice | None = None

    @property
    def left_to_vendor(self) -> bool:
        return self.standing is not None and self.standing.mismatch is not None

    @property
    def overrules_meta(self) -> bool:
        """Whether our meta serves the devices that are not the vendor's, in place of the vendor's."""
        has_one = self.entry.meta is not None or self.entry.op.traceable
        return self.vendor_has_meta and has_one and self.any_device_kernel is not None

    def bind_slots(self) -> None:
        """What every op needs at once. The rest waits for `prepare`."""
        name, library = self.entry.name, self._library
        if self.left_to_vendor:
            return
        if not self.adopted:
            _torch.define(library, self.entry.op.schema, _tags(tuple(self.entry.op.tags)))
        if not self._vendor_has(_torch.ANY_DEVICE, "CompositeImplicitAutograd"):
            takes_tensors = any("Tensor" in slot.type for slot in self.entry.schema.arguments)
            self.any_device_kernel = self._slot(_torch.ANY_DEVICE, None if takes_tensors else "cpu")
            _torch.impl(library, name, self.any_device_kernel, _torch.ANY_DEVICE)

    def prepare(self, twin_library: Callable[[], Library]) -> None:
        """Bind the meta and the part above the device's kernel, before the op's first use."""
        from opreg_core._internal.binding.above_device import AboveDevice

        entry = self.entry
        if self._above or self.left_to_vendor or self._vendor_has("CompositeImplicitAutograd"):
            return
        if self.any_device_kernel is not None and not _torch.has_meta(entry.name):
            _torch.register_fake(self._library, entry.name, self.meta)
        # A vendor's own way to functionalize leads to its other ops, which only its device need have.
        functionalized = self._vendor_has("Functionalize") and not entry.op.writes
        if (repair.needs_repair(entry) or functionalized) and not _torch.defined_schema(
            repair.twin_name(entry.name)
        ):

            def spared(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
                return functionalized and self.is_vendors(device_type(args, kwargs))

            other = self.standing and self.standing.other_schema
            installed = replace(entry, schema=parse(other)) if other else entry
            repair.bind_twin(installed, self._library, twin_library(), _tags(tuple(entry.op.tags)), spared)
        above = AboveDevice(self)
        above.bind(self._library)
        self._above = above

    def update(self, entry: Entry, preferred: Sequence[str]) -> bool:
        """Follow a change of kernels, meta or preference. True if that outdates compiled code."""
        before = self.entry.portable if self.traced_on else None
        self.entry, self._preferred, self._selections = entry, preferred, {}
        # A plugin that was undone may come back with new code under the same names.
        self._loaded = {key: function for key, function in self._loaded.items() if key[0] in entry.plugins}
        if self.left_to_vendor:
            return False
        devices = {owned.declaration.device for owned in entry.kernels}
        if self.standing is not None:
            devices.add(self.standing.vendor.device)
        for device in filter(None, devices):
            self._bind_device(device)
        for cell in self._cells.values():
            cell.reset()
        if self._above is not None:
            self._above.forget_choices()
        if before is None or (before == entry.portable and all(map(self.inlines_on, list(self.traced_on)))):
            return False
        self.traced_on.clear()
        return True

    def release(self) -> None:
        """Undo what the shared library does not hold."""
        for library in self._overrides.values():
            _torch.destroy(library)

    def standalone(self, kernel: Kernel) -> Function:
        alone = [one for one in candidates(self.entry, None) if one.kernel is kernel]
        refuse = partial(self._refuse, Selection(alone, [], []))
        return wrappers.device_kernel(
            self.entry, Cell(partial(self._ready, kernel, refuse, dispatched=False))
        )

    @cached_property
    def meta(self) -> Function:
        self._cells["meta"] = Cell(self._choose_meta)
        return wrappers.transparent(self.entry, self._cells["meta"])

    @cached_property
    def inline(self) -> Function:
        """A traceable op's portable kernel, for autograd and tracers to see through."""
        self._cells["inline"] = Cell(self._choose_inline)
        return wrappers.transparent(self.entry, self._cells["inline"])

    @cached_property
    def defaults(self) -> dict[str, Any]:
        other = self.standing and self.standing.other_schema
        return _torch.schema_defaults(self.entry.op.schema) | (_torch.schema_defaults(other) if other else {})

    def inlines_on(self, device: str | None, *, eager: bool = False) -> bool:
        selection, portable = self._select(device), self.entry.portable
        if not (self.entry.op.traceable and portable and self.any_device_kernel is not None):
            return False
        kernels = [
            one.kernel for one in selection.chain if eager or not (one.kernel and one.kernel.eager_only)
        ]
        return kernels == [portable.declaration] and not selection.stand_ins

    def runs_natively_on(self, device: str) -> bool:
        return any(candidate.kernel is None for candidate in self._select(device).chain)

    def is_vendors(self, device: str) -> bool:
        return self.adopted and self.standing is not None and self.standing.vendor.device == device

    def vendor_serves(self, key: str) -> bool:
        return key in self._native

    def load(self, target: Target, role: str, owner: Plugin) -> Function:
        if not isinstance(target, str | Factory):
            return target
        if (owner, target) not in self._loaded:
            self._loaded[owner, target] = load_target(
                target, f"the {role} of {self.entry.name} from plugin {owner}"
            )
        return self._loaded[owner, target]

    def _vendor_has(self, *keys: str) -> bool:
        return self.adopted and any(_torch.has_kernel(self.entry.name, key) for key in keys)

    def _bind_device(self, device: str) -> None:
        name, key = self.entry.name, _torch.dispatch_key(device)
        if key not in self._cells and key not in self._native:
            if self._vendor_has(key):
                self._native[key] = _torch.native_kernel(name, key)
            else:
                _torch.impl(self._library, name, self._slot(key, device), key)
        if key not in self._native or not self.is_vendors(device):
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
        self.slots[key] = wrappers.device_kernel(self.entry, self._cells[key])
        return self.slots[key]

    def _select(self, device: str | None) -> Selection:
        selections = self._selections
        if device not in selections:
            selections[device] = select(self.entry, device, self._preferred, self.standing)
        return selections[device]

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
        return wrappers.counting_writes(self.entry, run) if self.entry.written else run

    def _link(self, kernel: Kernel, stands_in: bool, otherwise: Function, first: bool) -> Function:
        """A kernel in a chain. Only one that is sure to run is imported before it is needed."""
        load = cache(partial(self._ready, kernel, otherwise))
        if first and kernel.supports is None and not stands_in:
            return load()
        supports = kernel.supports and cache(partial(self._load_kernel, kernel, "supports"))

        def run(*args: Any, **kwargs: Any) -> Any:
            if supports and not supports()(*args, **kwargs):
                return otherwise(*args, **kwargs)
            if stands_in:
                self._report_stand_in(kernel)
            return load()(*args, **kwargs)

        return run

    def _ready(self, kernel: Kernel, otherwise: Function, dispatched: bool = True) -> Function:
        """The function that runs a kernel's calls, or passes them on."""
        if kernel.obstacle is not None:
            with _torch.outside_any_trace():
                if own_obstacle(kernel):
                    return otherwise
        if not kernel.planned:
            return self._load_kernel(kernel)
        from opreg_core._internal.binding import planning

        def load(target: Target) -> Function:
            if target is kernel.target:
                return self._load_kernel(kernel)
            return self._as_installed(self.load(target, "checks", self.entry.plugin))

        signature = planning.cpu_signature if kernel.device == "cpu" else planning.device_signature
        plan = planning.planner(self.entry, kernel, load)
        return planning.running(plan, otherwise, signature if dispatched else None)

    def _report_stand_in(self, kernel: Kernel) -> None:
        assert self.standing is not None
        vendor = self.standing.vendor
        what = (
            f"{self.entry.label} runs its {kernel.provider} kernel on {vendor.device}, not {vendor.module}'s"
        )
        report_fallback(what, str(self.standing.cause), self.standing.cure, topic=vendor.namespace)

    def _refuse(self, selection: Selection, /, *args: Any, **kwargs: Any) -> Any:
        devices = sorted({tensor.device.type for tensor in tensors_in(*args, *kwargs.values())}) or [
            "no device"
        ]
        others = [(one, "it does not support this call") for one in selection.chain]
        reasons = "; ".join(f"{one.provider}: {why}" for one, why in others + selection.rejected)
        raise NoKernelError(
            f"{self.entry.label} has no kernel for this call on {' and '.join(devices)} "
            f"({reasons or 'no plugin declares one'})."
        )

    def _choose_inline(self) -> Function:
        entry = self.entry
        if entry.portable is None:
            raise PluginError(f"{entry.label} is traceable, but has no 'portable' kernel for all devices.")
        kernel = self._load_kernel(entry.portable.declaration)
        return wrappers.detaching_constants(entry, kernel) if entry.op.non_differentiable else kernel

    def _choose_meta(self) -> Function:
        entry = self.entry
        if unavailable := entry.unavailable:
            raise NoKernelError(f"{entry.label} is unavailable: {unavailable}.")
        if "nondeterministic_seeded" in entry.op.tags:
            _torch.mark_random(find_overload(entry.name))
        if entry.meta is not None:
            return self._as_installed(self.load(entry.meta.declaration.target, "meta", entry.meta.plugin))
        if entry.op.traceable:
            return self._choose_inline()
        if None in entry.returned:
            raise PluginError(
                f"{entry.label} has no meta function, so it cannot be traced or compiled. "
                f"Plugin {entry.plugin} should declare a Meta for it."
            )
        return lambda *args, **kwargs: pack(
            argument_at(entry.schema.by_name(args, kwargs), str(alias)) for alias in entry.returned
        )

    def _load_kernel(self, kernel: Kernel, part: str = "target") -> Function:
        owner = next((owned.plugin for owned in self.entry.kernels if owned.declaration is kernel), None)
        role = f"{kernel.provider} kernel" if part == "target" else f"{kernel.provider} kernel's {part}"
        return self._as_installed(self.load(getattr(kernel, part), role, owner or self.entry.plugin))

    def _as_installed(self, function: Function) -> Function:
        differs = self.standing is not None and self.standing.other_schema is not None
        return wrappers.with_defaults(self.entry, self.defaults, function) if differs else function


@cache
def _tags(names: tuple[str, ...]) -> tuple[torch.Tag, ...]:
    known = torch.Tag.__members__
    for name in names:
        if name not in known:
            raise PluginError(f"torch has no tag {name!r}.{did_you_mean(name, known)}")
    return tuple(known[name] for name in dict.fromkeys(("pt2_compliant_tag", *names)))
