"""One collective on host views: gives gloo the dtypes, shapes and layouts that it takes."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_core import ArgumentError
from opreg_sim._torch import arguments_of, tree_leaves, tree_map_only
from opreg_sim.distributed import _torch, ordering

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_GLOO_DTYPES = (*_FLOATS, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64)
# gloo has no int16, and would add bools as bytes.
_WIDENED = (torch.bool, torch.int16)
# gloo writes their results only when it is waited for, and again at each wait.
_WRITTEN_LATE = ("_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_", "reduce_scatter_")
# gloo takes their tensors only concatenated, not stacked.
_FLATTENED = ("_allgather_base_", "allgather_into_tensor_coalesced_", *_WRITTEN_LATE[:2])
# The attribute by which a host tensor names the device tensor that it stands for.
ORIGINAL = "opreg_original"


class Collective:
    """A `c10d::` op. Each writes its first argument, except `send`."""

    def __init__(self, op: Any) -> None:
        self.op = op
        self.name = op.name().removeprefix("c10d::")
        self.names = tuple(argument.name for argument in arguments_of(op))
        self.reduces = "reduce_op" in self.names
        # A second argument, if it comes before the group, holds the inputs.
        self.group_place = self.names.index("process_group")
        self.is_point_to_point = self.name.startswith(("send", "recv"))

    def start(self, factor: Any, /, *args: Any) -> Any:
        """Returns gloo's own Work where it can, so that waiting has gloo's timeouts and errors."""
        return self._run(args, factor, wait=self.name in _WRITTEN_LATE)

    def finish(self, factor: Any, /, *args: Any) -> Any:
        """As a step of a graph, which has no Work to wait for when it is replayed."""
        if self.name != "send":
            return self._run(args, factor, wait=True)
        # The peer may send before it receives, so a copy leaves in the background.
        ordering.wait_for_turn(args[1], args[0])
        work = self._run(([tensor.clone() for tensor in args[0]], *args[1:]), None, wait=False)
        threading.Thread(target=_torch.Work.unbox(work).wait).start()
        return _torch.finished_work([])

    def rehearse(self, *args: Any) -> Any:
        """For a capture, which checks sizes and talks to no peer."""
        if self.name in _FLATTENED:
            ranks = _torch.unboxed(args[self.group_place]).size()
            wholes, parts = args[:2] if "gather" in self.name else args[1::-1]
            for whole, part in zip(tree_leaves(wholes), tree_leaves(parts), strict=True):
                if whole.numel() != ranks * part.numel():
                    expected = f"have {ranks} times the {part.numel()} elements of a rank's part"
                    raise ArgumentError("the whole tensor", expected, whole.numel(), self.op.name())
        return _torch.finished_work(tree_leaves(args[0]))

    def _run(self, args: Sequence[Any], factor: Any, *, wait: bool) -> Any:
        operands, (group, *options) = list(args[: self.group_place]), args[self.group_place :]
        tensors = tree_leaves(operands)
        ordering.wait_for_turn(group, tensors)
        if factor is not None:
            scale = Tensor.mul_ if len(operands) == 1 else Tensor.mul
            operands[-1] = tree_map_only(Tensor, lambda tensor: scale(tensor, factor), operands[-1])
            options[0] = _torch.SUM
        copies: list[tuple[Tensor, Tensor]] = []
        outputs = tree_map_only(Tensor, lambda tensor: self._for_gloo(tensor, copies), operands[0])
        inputs = tree_map_only(Tensor, lambda tensor: self._for_gloo(tensor, []), operands[1:])
        if self.name == "allgather_" and len({tensor.shape for tensor in tree_leaves(outputs)}) > 1:
            _gather_unequal(outputs[0], inputs[0][0], group)
        elif self.name == "alltoall_":
            _exchange_unequal(outputs, inputs[0], group)
        else:
            # Unlike a boxed call of the original kernel, this lets go of the GIL, which gloo's threads need.
            result = self.op(outputs, *inputs, group, *options)
            work = result[1] if isinstance(result, tuple) else result
            if self.name == "send" or not (wait or copies):
                is_async = dict(zip(self.names, args, strict=False)).get("async_op", True)
                if is_async and not self.is_point_to_point:
                    ordering.occupy(group, tensors, work)
                return work
            _torch.Work.unbox(work).wait()
        for target, copy in copies:
            target.copy_(copy)
        return _torch.finished_work(tree_leaves(args[0]))

    def _for_gloo(self, tensor: Tensor, copies: list[tuple[Tensor, Tensor]]) -> Tensor:
        """gloo reads past the gaps of a strided tensor, and lacks some dtypes."""
        dtype = torch.int32 if self.reduces and tensor.dtype in _WIDENED else tensor.dtype
        fit = tensor.resolve_conj().resolve_neg().to(dtype).contiguous()
        if fit is not tensor:
            copies.append((tensor, fit))
        if dtype not in _GLOO_DTYPES and not self.reduces:
            fit = fit.unsqueeze(-1).view(torch.uint8)
        if self.name in _FLATTENED:
            fit = fit.view(-1)
        vars(fit).update(vars(tensor))
        return fit


def _gather_unequal(outputs: list[Tensor], own: Tensor, group: Any) -> None:
    rank = _torch.unboxed(group).rank()
    outputs[rank].copy_(own.view_as(outputs[rank]))
    for root, output in enumerate(outputs):
        _torch.unboxed(group).broadcast(output, root).wait()


def _exchange_unequal(outputs: list[Tensor], inputs: list[Tensor], group: Any) -> None:
    """gloo exchanges lists only of equal tensors, and no rank can tell whether the others' are."""
    sizes = [[tensor.numel() for tensor in side] for side in (outputs, inputs)]
    received, sent = outputs[0].new_empty(sum(sizes[0])), torch.cat([tensor.view(-1) for tensor in inputs])
    _torch.unboxed(group).alltoall_base(received, sent, *sizes).wait()
    for output, part in zip(outputs, received.split(sizes[0]), strict=True):
        output.copy_(part.view_as(output))
