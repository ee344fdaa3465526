"""Each op's samples, captured over garbage and then replayed, give the eager results and strides."""

import os
import random
import warnings
from itertools import islice

import pytest
import torch
from sim_opinfo_checks import NO_GRADIENT_ON_THE_CPU, UNINITIALISED, VARIES_ON_THE_CPU, chosen_ops, moved
from sim_provider_checks import ENTRIES, name_of, on_device, overload_of
from torch import npu
from torch.utils._pytree import tree_leaves, tree_map

import opreg_sim
from opreg_core.targets import resolve
from opreg_sim import CaptureError

LOW_RANK = ("svd_lowrank", "pca_lowrank")
SIZED_BY_VALUES = "atb::npu_paged_cache_load"


@pytest.fixture(autouse=True)
def without_limits():
    opreg_sim.enable(limits=False)
    yield
    opreg_sim.enable(limits=True)


def some(items):
    return items if os.environ.get("SIM_ALL_OPS") else random.Random(0).sample(items, 15)


def replayed(function, arguments):
    storages = [leaf.untyped_storage() for leaf in tree_leaves(arguments) if getattr(leaf, "is_npu", False)]
    memories = [torch.empty(0, dtype=torch.uint8, device="npu").set_(storage) for storage in storages]
    saved, graph = [memory.clone() for memory in memories], npu.NPUGraph()
    for memory in memories:
        memory.fill_(0x7F)
    with npu.graph(graph):
        results = function(arguments)
    assert all(memory.eq(0x7F).all() for memory in memories)
    for memory, values in zip(memories, saved, strict=True):
        memory.copy_(values)
    graph.replay()
    return results


def assert_replay_equals_eager(function, make_arguments, *, has_values=True):
    outcomes = []
    for run in (lambda function, arguments: function(arguments), replayed):
        arguments = make_arguments()
        # The seed that torch's samples of random ops set for themselves.
        torch.manual_seed(42)
        outcomes.append(tree_leaves((run(function, arguments), arguments)))
    for want, got in zip(*outcomes, strict=True):
        if isinstance(want, torch.Tensor):
            assert (got.shape, got.dtype, got.device) == (want.shape, want.dtype, want.device)
            steps = zip(want.shape, got.stride(), want.stride(), strict=True)
            assert not want.numel() or all(size == 1 or ours == theirs for size, ours, theirs in steps)
            assert not has_values or bits(got).equal(bits(want))


def bits(tensor):
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    return torch.empty(plain.numel(), dtype=plain.dtype).copy_(plain.flatten()).view(torch.uint8)


@pytest.mark.parametrize(
    "op", some([op for op in chosen_ops() if op.name != "tensor_split"]), ids=lambda op: op.full_name
)
def test_torchs_ops(op):
    warnings.simplefilter("ignore")
    differentiate = op.supports_autograd and op.name not in NO_GRADIENT_ON_THE_CPU

    def run(arguments):
        first, args, kwargs = arguments
        inputs = [leaf for leaf in tree_leaves(first) if torch.is_tensor(leaf) and leaf.is_floating_point()]
        for tensor in inputs:
            tensor.requires_grad_(differentiate)
        results = op(first, *args, **kwargs)
        ends = [leaf for leaf in tree_leaves(results) if getattr(leaf, "requires_grad", False)]
        if not (ends and inputs):
            return results
        return results, torch.autograd.grad(ends, inputs, list(map(torch.ones_like, ends)), allow_unused=True)

    for sample in islice(op.sample_inputs("cpu", torch.float32, set_seed=False), 2):
        given = sample.input, sample.args, sample.kwargs
        try:
            assert_replay_equals_eager(
                run,
                lambda given=given: tree_map(lambda value: moved(value, "npu"), given),
                has_values=not op.name.startswith((*UNINITIALISED, *VARIES_ON_THE_CPU, *LOW_RANK)),
            )
        except CaptureError as error:
            assert "wait for the device's values" in str(error) or "blocking copy" in str(error)
            pytest.skip("it reads values back")


@pytest.mark.parametrize(
    "entry",
    some([entry for entry in ENTRIES if entry.op.samples and entry.name != SIZED_BY_VALUES]),
    ids=name_of,
)
def test_registry_ops(entry):
    for sample in resolve(entry.op.samples)():
        assert_replay_equals_eager(
            lambda arguments: overload_of(entry)(**arguments),
            lambda sample=sample: on_device(entry, sample),
            has_values="workspace" not in entry.name,
        )
