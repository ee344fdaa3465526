"""torch's own samples for each of its ops give on the npu the CPU's results and gradients, bit for bit."""

import os
import random
import warnings
from itertools import islice

import pytest
import torch
from sim_chips import simulating
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES_PER_OP = 4
UNINITIALISED = ("empty", "new_empty")
NOT_SIMULATED = ("to_sparse", "sparse.", "jiterator")
NO_GRADIENT_ON_THE_CPU = ("scatter", "linalg.eig")
# The last bits of LAPACK's result depend on where its memory lies.
VARIES_ON_THE_CPU = ("linalg.lstsq",)


@pytest.fixture(autouse=True)
def no_limits():
    with simulating(limits=False):
        yield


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


def run(op, sample, device, differentiate):
    first, args, kwargs = tree_map(
        lambda value: moved(value, device), (sample.input, sample.args, sample.kwargs)
    )
    if op.name == "tensor_split":
        args = sample.args
    torch.manual_seed(0)
    inputs = [leaf for leaf in tree_leaves(first) if torch.is_tensor(leaf) and leaf.is_floating_point()]
    if not differentiate:
        return op(first, *args, **kwargs), first
    for tensor in inputs:
        tensor.requires_grad_()
    results = [
        leaf for leaf in tree_leaves(op(first, *args, **kwargs)) if getattr(leaf, "requires_grad", False)
    ]
    weights = [torch.linspace(-1, 1, leaf.numel()).view(leaf.shape).to(leaf) for leaf in results]
    return torch.autograd.grad(results, inputs, weights, allow_unused=True) if inputs and results else ()


@pytest.mark.parametrize("op", chosen_ops(), ids=lambda op: op.full_name)
def test_op_equals_the_cpu(op):
    warnings.simplefilter("ignore")
    differentiable = op.supports_autograd and op.name not in NO_GRADIENT_ON_THE_CPU
    tolerances = {} if op.name in VARIES_ON_THE_CPU else {"rtol": 0, "atol": 0}
    torch.manual_seed(0)
    for sample in islice(op.sample_inputs("cpu", torch.float32, set_seed=False), SAMPLES_PER_OP):
        expected, actual = (
            [run(op, sample, device, differentiate) for differentiate in {False, differentiable}]
            for device in ("cpu", "npu")
        )
        # Only an op's first draw after seeding is the CPU's.
        drew_again = torch.npu.default_generators[0].get_offset() > 4
        for want, got in zip(tree_leaves(expected), tree_leaves(actual), strict=True):
            if not isinstance(want, torch.Tensor):
                assert got == want or (got != got and want != want)
            elif drew_again or op.name.startswith(UNINITIALISED):
                assert (got.shape, got.stride(), got.dtype) == (want.shape, want.stride(), want.dtype)
            else:
                torch.testing.assert_close(got.cpu(), want, equal_nan=True, **tolerances)
