"""One collective on host views: gives gloo the dtypes, shapes and layouts that it takes."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opreg_sim._torch import arguments_of, tree_leaves, tree_map_only
from opreg_sim.distributed import _torch

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_GLOO_DTYPES = (*_FLOATS, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64)
# gloo has no int16, and would add bools as bytes.
_WIDENED = (torch.bool, torch.int16)
# gloo takes their results only concatenated, not stacked.
_FLATTENED = (
    "_allgather_base_",
    "allgather_into_tensor_coalesced_",
    "_reduce_scatter_base_",
    "reduce_scatter_tensor_coalesced_",
)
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
        """Returns gloo's own Work, so that waiting has gloo's timeouts and errors."""
        return self._run(args, factor, wait=False)

    def finish(self, factor: Any, /, *args: Any) -> Any:
        """As a step of a graph, which has no Work to wait for when it is replayed."""
        if self.name == "send":
            # The peer may send before it receives, so a copy leaves in the background.
            work = self._run((tree_map_only(Tensor, Tensor.clone, args[0]), *args[1:]), None, wait=False)
            threading.Thread(target=_torch.Work.unbox(work).wait).start()
            return _torch.finished_work()
        work = self._run(args, factor, wait=True)
        # A second wait would wait for a second message.
        return _torch.finished_work() if self.is_point_to_point else work

    def _run(self, args: Sequence[Any], factor: Any, *, wait: bool) -> Any:
        operands, rest = list(args[: self.group_place]), list(args[self.group_place :])
        if factor is not None:
            scale = Tensor.mul_ if len(operands) == 1 else Tensor.mul
            operands[-1] = tree_map_only(Tensor, lambda tensor: scale(tensor, factor), operands[-1])
            rest[1] = _torch.SUM
        copies: list[tuple[Tensor, Tensor]] = []
        outputs = tree_map_only(Tensor, lambda tensor: self._for_gloo(tensor, copies), operands[0])
        inputs = tree_map_only(Tensor, lambda tensor: self._for_gloo(tensor, []), operands[1:])
        if self.name == "allgather_" and len({tensor.shape for tensor in tree_leaves(outputs)}) > 1:
            work = _gather_unequal(outputs[0], inputs[0][0], rest[0])
        else:
            # Unlike a boxed call of the original kernel, this lets go of the GIL, which gloo's threads need.
            result = self.op(outputs, *inputs, *rest)
            work = result[1] if isinstance(result, tuple) else result
        if wait or (copies and self.name != "send"):
            _torch.Work.unbox(work).wait()
            for target, copy in copies:
                target.copy_(copy)
            if self.is_point_to_point:
                return _torch.finished_work()
        return work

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


def _gather_unequal(outputs: list[Tensor], own: Tensor, group: Any) -> Any:
    rank = torch.distributed.ProcessGroup.unbox(group).rank()
    outputs[rank].copy_(own.view_as(outputs[rank]))
    for root, output in enumerate(outputs):
        _, work = torch.ops.c10d.broadcast_([output], group, root, 0)
        _torch.Work.unbox(work).wait()
    return work
