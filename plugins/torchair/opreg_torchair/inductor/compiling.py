"""Hands a graph to Inductor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule

from opreg_torchair.dropout import dropout_decompositions
from opreg_torchair.inductor import _torch


def compile_with_inductor(module: GraphModule, inputs: Sequence[Any], *, on_npu: bool) -> Callable[..., Any]:
    return _torch.compile_fx(module, inputs, dropout_decompositions() if on_npu else {})
