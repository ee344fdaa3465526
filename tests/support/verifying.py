"""Small ops for the tests of `opreg verify`."""

import itertools

import pytest
import torch

from opreg_core import Kernel, Meta, Op, Sample
from opreg_core.verification import engine
from opreg_core.verification.plan import make_plan
from support.plugins import plugin_of

EAGER = "schema targets run writes meta repeat providers backward"
UNARY, WRITING = "(Tensor x) -> Tensor", "(Tensor x, Tensor(a!) out) -> ()"


def values(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(dtype)


def double(x):
    return (x * 2).contiguous()


def double_into(x, out):
    out.copy_(x * 2)


def like(x):
    return x.new_empty(x.shape)


def calls(*argument_lists, **options):
    return lambda: [Sample(args, **options) for args in argument_lists]


@pytest.fixture
def check(opreg_registry, ns):
    """Registers one op, which is right unless told otherwise, and verifies it."""
    numbers = itertools.count()

    def run(signature=UNARY, kernel=double, *, meta=like, rival=None, checks=EAGER, backends=None, **op):
        name = f"{ns}::op{next(numbers)}"
        op.setdefault("samples", calls((values(3, 4),)))
        parts = [Op(name + signature, **op)]
        parts += [Kernel(name, kernel, provider="portable")] if kernel else []
        parts += [Meta(name, meta)] if meta else []
        if rival is not None:
            options = rival if isinstance(rival, dict) else {"target": rival}
            parts.append(Kernel(name, **{"provider": "rival", "priority": -1, **options}))
        opreg_registry.register(plugin_of(*parts))
        return engine.verify(opreg_registry, name, make_plan("cpu", checks, backends))[name]

    return run


def found(result, status="failed"):
    return {one.title: one.detail for one in result.with_status(status)}


def assert_fails(result, title, text):
    assert result.status == "failed"
    assert list(found(result)) == [title], result
    assert text in found(result)[title]
