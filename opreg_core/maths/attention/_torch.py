"""The private torch APIs that the attention core uses."""

from __future__ import annotations

import torch
from torch import Tensor

_SUM = 0


def row_dots(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    """`(left[left_rows] * right[right_rows]).sum(1)` without gathering either. The rows are not checked.

    This is the gradient of `embedding_bag` by its weights, which needs no offsets once it has each row's bag.
    """
    dots: Tensor = torch.ops.aten._embedding_bag_per_sample_weights_backward.default(
        left, right, right_rows, right_rows[:1], left_rows, _SUM
    )
    return dots
