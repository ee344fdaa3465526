"""Each device's random state: a seed and an offset, as on the hardware. The numbers are the CPU's kind."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_sim import _torch
from opreg_sim.device import capturing, indices

Function = Callable[..., Any]

_STATE = struct.Struct("=QQ")
_STEP = 4
# Odd, so that the offsets of one seed differ in the low 32 bits, which are all that the CPU's generator reads.
_SPREAD = 0x9E3779B97F4A7C15

# A state that is taken in a capture has no offset yet. In its place it has this bit, and the number of a `_Mark`.
_MARKED = 1 << 63

_lock = threading.RLock()
_marks: list[_Mark] = []


@dataclass
class _Mark:
    """A step of a graph that notes a generator's state, as a checkpoint does before its forward."""

    generator: DeviceGenerator
    seed: int
    offset: int

    def run(self) -> None:
        self.seed, self.offset = self.generator.initial_seed(), self.generator._offset


@dataclass
class _Return:
    """A step of a graph that takes a generator back to a noted state."""

    generator: DeviceGenerator
    mark: _Mark

    def run(self) -> None:
        self.generator._move_to(self.mark.offset)
        torch.Generator.manual_seed(self.generator, self.mark.seed)


def _record(step: _Mark | _Return) -> bool:
    """Whether a capture has taken the step. It is no work of a stream, so no stream need wait for it."""
    if capturing.active is None or not capturing.is_captured():
        return False
    capturing.active.steps.append(step)
    return True


class DeviceGenerator(torch.Generator):
    """Each op draws from a CPU generator of its own, seeded from the pair, and moves the offset on."""

    _offset = 0

    def manual_seed(self, seed: int) -> DeviceGenerator:
        super().manual_seed(seed)
        self._offset = 0
        return self

    def seed(self) -> int:
        seed, self._offset = super().seed(), 0
        return seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> DeviceGenerator:
        self._move_to(offset)
        return self

    def _move_to(self, offset: int) -> None:
        if offset % _STEP or offset < 0:
            raise ArgumentError("offset", f"be a multiple of {_STEP} that is not negative", offset)
        self._offset = offset

    def get_state(self) -> Tensor:
        seed, offset = self.initial_seed(), self._offset
        with _lock:
            if _record(mark := _Mark(self, seed, offset)):
                offset = _MARKED + len(_marks)
                _marks.append(mark)
        with _torch.no_torch_function(), _torch.outside_traces():
            state = _STATE.pack(seed, offset)
            return torch.tensor(list(state), dtype=torch.uint8, device="cpu")

    def set_state(self, new_state: Tensor) -> DeviceGenerator:
        with _torch.no_torch_function(), _torch.outside_traces():
            if new_state.dtype == torch.uint8 and new_state.shape in ((_STATE.size,), (_STATE.size // 2,)):
                # A seed alone starts at offset 0.
                seed, offset = _STATE.unpack(bytes(new_state.tolist()).ljust(_STATE.size, b"\0"))
            else:
                # A CPU generator's state has no offset, so its next number serves as one.
                host = torch.Generator().set_state(new_state)
                seed = host.initial_seed()
                offset = _STEP * int(torch.randint(2**31, (), generator=host, device="cpu"))
        is_marked = 0 <= offset - _MARKED < len(_marks)
        step = _Return(self, _marks[offset - _MARKED] if is_marked else _Mark(self, seed, offset))
        step.run()
        _record(step)
        return self

    def for_one_op(self) -> torch.Generator:
        with _lock:
            offset, self._offset = self._offset, self._offset + _STEP
        return torch.Generator().manual_seed((self.initial_seed() + offset // _STEP * _SPREAD) % 2**64)


generators = tuple(DeviceGenerator() for _ in indices.DEVICES)


@contextmanager
def undrawn() -> Iterator[None]:
    """Take back what a block draws from the devices' generators."""
    with _lock:
        offsets = [generator._offset for generator in generators]
        try:
            yield
        finally:
            for generator, offset in zip(generators, offsets, strict=True):
                generator._offset = offset


def _generator_for(args: Any, kwargs: Any) -> DeviceGenerator:
    tensors = [value for value in _torch.tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
    device = kwargs.get("device") or next(filter(indices.is_on_npu, tensors)).device
    return generators[indices.resolve(torch.device(device)).index]


def run_and_save_state(op: Function, /, *args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
    return _generator_for(args, kwargs).get_state(), op(*args, **kwargs)


def run_with_state(state: Tensor, op: Function, /, *args: Any, **kwargs: Any) -> Any:
    generator = _generator_for(args, kwargs)
    before = generator.get_state()
    try:
        generator.set_state(state)
        return op(*args, **kwargs)
    finally:
        generator.set_state(before)


def drawing(op: Any, compute: Function) -> Function:
    """`compute` for a random op, drawing from the selected device's generator unless the call brings its own."""
    names = [argument.name for argument in _torch.arguments_of(op)]
    if "generator" in names:
        return partial(_draw_by_argument, compute, names.index("generator"))
    if op.namespace == "aten":
        for sibling in (getattr(op.overloadpacket, overload) for overload in op.overloadpacket.overloads()):
            theirs = [argument.name for argument in _torch.arguments_of(sibling)]
            if "generator" in theirs and [name for name in theirs if name != "generator"] == names:
                return partial(_draw_by_argument, _torch.direct(sibling), len(theirs))
    return partial(_draw_by_swapping, compute)


def _draw_by_argument(draw: Function, place: int, /, *args: Any, **kwargs: Any) -> Any:
    given = args[place] if place < len(args) else kwargs.get("generator")
    generator: DeviceGenerator | None = generators[indices.current()]
    if given is not None:
        generator = next((one for one in generators if _torch.is_same_generator(given, one)), None)
    if generator is None:
        return draw(*args, **kwargs)
    if place < len(args):
        return draw(*args[:place], generator.for_one_op(), *args[place + 1 :], **kwargs)
    return draw(*args, **kwargs | {"generator": generator.for_one_op()})


def _draw_by_swapping(draw: Function, /, *args: Any, **kwargs: Any) -> Any:
    host, generator = torch.default_generator, generators[indices.current()]
    with _lock:
        saved, offset = host.get_state(), generator._offset
        lent = generator.for_one_op().get_state()
        try:
            host.set_state(lent)
            return draw(*args, **kwargs)
        finally:
            # A call that drew nothing, such as attention without dropout, leaves the device's state alone.
            if torch.equal(host.get_state(), lent):
                generator._offset = offset
            host.set_state(saved)
