"""Compares a compiled function with eager: results, whole input storages, and what shares memory."""

import pytest
import torch
import torchair_toy_ops
from torch.utils._pytree import tree_leaves

import opreg

toy = torch.ops.toy
ROWS = torch.tensor([3, 0])


@pytest.fixture(scope="module", autouse=True)
def toy_plugin():
    handle = opreg.register_plugin(torchair_toy_ops, name="toy")
    yield
    torch.compiler.reset()
    handle.undo()


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def numbers(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def compiled(function, **settings):
    return torch.compile(function, backend="opreg", fullgraph=True, **settings)


def assert_like_eager(function, make_inputs, fast=None):
    ours, theirs = make_inputs(), make_inputs()
    got, expected = (fast or compiled(function))(*ours), function(*theirs)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
    for mine, reference in zip(ours, theirs, strict=True):
        torch.testing.assert_close(whole_storage(mine), whole_storage(reference), rtol=0, atol=0)
    assert sharing(got, ours) == sharing(expected, theirs)


def whole_storage(tensor):
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def sharing(results, inputs):
    tensors = [*inputs, *(leaf for leaf in tree_leaves(results) if leaf is not None)]
    pointers = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [pointers.index(pointer) for pointer in pointers]
