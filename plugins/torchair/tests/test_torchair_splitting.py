"""What may live across a split, with a compiler that only counts its pieces."""

import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode

from opreg_core import fallback
from opreg_core.errors import FallbackWarning
from opreg_torchair.vendor.splitting import compile_around
from support.processes import run

UNCONVERTED = torch.ops.aten.neg.default


def pieces_compiled(function):
    pieces = []

    def compiler(piece, inputs):
        pieces.append(piece)
        return piece

    def backend(module, inputs):
        return compile_around(lambda op: op is UNCONVERTED, compiler, module, inputs)

    x = torch.linspace(-1, 1, 12).view(3, 4)
    fast = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    torch.testing.assert_close(fast(x), function(x))
    return len(pieces)


def a_shape(x):
    shape = (x + 1).shape
    return UNCONVERTED(x).relu().view(shape)


def a_transform_before(x):
    return torch.vmap(torch.sin)(x + 1) + UNCONVERTED(x).relu()


def a_transform_around(x):
    return torch.vmap(lambda row: UNCONVERTED(row.sin()).cos())(x + 1).relu()


def forward_mode_around(x):
    y = x + 1
    with torch.autograd.forward_ad.dual_level():
        y = UNCONVERTED(y.sin()).cos()
    return y.relu()


@pytest.mark.filterwarnings("error::opreg_core.errors.FallbackWarning")
@pytest.mark.parametrize("function", [a_shape, a_transform_before, a_transform_around, forward_mode_around])
def test_both_sides_of_the_split_are_compiled(function):
    assert pieces_compiled(function) == 2


def test_a_value_that_is_neither_tensor_nor_number_keeps_its_pieces_eager(monkeypatch):
    # Dynamo folds most such values away, so this graph is traced without it.
    def function(x):
        dtype = torch.result_type(x + 1, x)
        return UNCONVERTED(x).relu().sum(dtype=dtype)

    x, module = torch.ones(4), torch.fx.symbolic_trace(function)
    fake = FakeTensorMode().from_tensor(x)
    walk = torch.fx.Interpreter(module, garbage_collect_values=False)
    walk.run(fake)
    for node, value in walk.env.items():
        node.meta["example_value"] = value

    monkeypatch.setattr(fallback, "_reported", {})
    with pytest.warns(FallbackWarning, match="neither a tensor nor a number"):
        whole = compile_around(
            lambda op: op is UNCONVERTED, lambda *_: pytest.fail("compiled"), module, [fake]
        )
    assert whole(-x) == 4


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="the simulator needs torch 2.13")
def test_replays_follow_the_lengths_of_each_call():
    pytest.importorskip("opreg_sim")
    lines = run(
        [sys.executable, Path(__file__).with_name("torchair_simulated_captures.py")]
    ).stdout.splitlines()
    assert dict(map(str.split, lines)) == dict.fromkeys(
        [
            "with_a_tensor",
            "computed_on_the_host",
            "with_a_host_scalar",
            "with_a_list",
            "with_a_list_read_from_a_tensor",
        ],
        "2",
    )
