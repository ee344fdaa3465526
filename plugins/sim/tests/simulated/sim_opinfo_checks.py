"""torch's own samples for each of its ops give on the npu what they give on the CPU."""

import os
import random
import warnings
from itertools import islice

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES_PER_OP = 4
UNINITIALISED = ("empty", "new_empty")
NOT_SIMULATED = ("to_sparse", "sparse.", "jiterator")


def chosen_ops():
    ops = [
        op
        for op in op_db
        if torch.float32 in op.supported_dtypes("cpu") and not op.name.startswith(NOT_SIMULATED)
    ]
    return ops if os.environ.get("SIM_ALL_OPS") else random.Random(0).sample(ops, 80)


def moved(value, device):
    """A copy of the whole storage, so that strides, offsets and what lies between elements survive."""
    if isinstance(value, torch.Tensor):
        storage = value.untyped_storage().clone().to(device=device)
        return torch.empty(0, dtype=value.dtype, device=device).set_(
            storage, value.storage_offset(), value.shape, value.stride()
        )
    return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value


def run(op, sample, device):
    first, args, kwargs = tree_map(
        lambda value: moved(value, device), (sample.input, sample.args, sample.kwargs)
    )
    if op.name == "tensor_split":
        args = sample.args
    torch.manual_seed(0)
    return tree_leaves(op(first, *args, **kwargs)), tree_leaves(first)


@pytest.mark.parametrize("op", chosen_ops(), ids=lambda op: op.full_name)
def test_op_equals_the_cpu(op):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    for sample in islice(op.sample_inputs("cpu", torch.float32, set_seed=False), SAMPLES_PER_OP):
        expected, actual = run(op, sample, "cpu"), run(op, sample, "npu")
        for want, got in zip(tree_leaves(expected), tree_leaves(actual), strict=True):
            if not isinstance(want, torch.Tensor):
                assert got == want or (got != got and want != want)
            elif op.name.startswith(UNINITIALISED):
                assert (got.shape, got.stride(), got.dtype) == (want.shape, want.stride(), want.dtype)
            else:
                torch.testing.assert_close(got.cpu(), want, rtol=0, atol=0, equal_nan=True)
