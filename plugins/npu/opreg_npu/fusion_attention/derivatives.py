"""Autograd's formulas: each forward form calls its own gradient op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opreg_core import Call

_PASSED = (
    "pse atten_mask query_rope key_rope keep_prob pre_tockens next_tockens pre_tokens next_tokens "
    "actual_seq_qlen actual_seq_kvlen sparse_mode pse_type softmax_layout sink"
)


def through(gradient_op: str, results: str) -> Callable[..., dict[str, Tensor | None]]:
    """A backward that calls `gradient_op`, whose results belong to the arguments named in `results`."""

    def backward(call: Call, dy: Tensor, *dropped: Any) -> dict[str, Tensor | None]:
        # Arguments that are absent are left out, since older wheels lack some of them.
        given = {name: getattr(call, name, None) for name in _PASSED.split()}
        keywords = {name: value for name, value in given.items() if value is not None}
        if not call.softmax_layout:
            del keywords["softmax_layout"]
        keywords |= zip(("attention_in", "softmax_max", "softmax_sum"), call.outputs, strict=False)
        if call.keep_prob < 1:
            keywords |= zip(("seed", "offset", "numels"), call.outputs[4:], strict=False)
            keywords["softmax_in"] = getattr(call, "dropout_mask", None)
        found = getattr(torch.ops.npu, gradient_op).default(
            call.query,
            call.key,
            call.value,
            dy,
            call.head_num,
            call.input_layout,
            scale_value=call.scale,
            **keywords,
        )
        return dict(zip(results.split(), found, strict=False))

    return backward
