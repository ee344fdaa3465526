"""The private torch APIs that sharding uses.

The public `register_sharding` can neither change an argument such as `head_num` for a rank's share, nor move
tensors that are passed by keyword. A handler can.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for as contiguous_strides
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

__all__ = ["contiguous_strides", "defaults", "expect_replicable", "handle"]

_STRATEGY_TABLES = ("op_to_rules", "op_strategy_funcs", "op_single_dim_strategy_funcs")
_dispatcher: Any = DTensor._op_dispatcher


def handle(op: Any, handler: Callable[..., Any]) -> None:
    """Give DTensor's calls of `op` to `handler(*args, **kwargs)`, unless anyone else has or gets a rule for it."""

    def unless_taken(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Autograd has seen the call already.
        with torch.no_grad():
            if any(op in getattr(_dispatcher.sharding_propagator, name, ()) for name in _STRATEGY_TABLES):
                _dispatcher._custom_op_handlers.pop(op, None)
                return op(*args, **kwargs)
            return handler(*args, **kwargs)

    _dispatcher._custom_op_handlers.setdefault(op, unless_taken)


def defaults(op: Any) -> dict[str, Any]:
    """Every argument in order, with its default or None."""
    return {argument.name: argument.default_value for argument in op._schema.arguments}


def expect_replicable(op: Any, tensor: Tensor, mesh: DeviceMesh) -> None:
    """Raises where DTensor would for a plain tensor among its own."""
    _dispatcher._try_replicate_spec_for_scalar_tensor(op, tensor, mesh)
