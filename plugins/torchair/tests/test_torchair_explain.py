import pytest
import torch
import torchair_toy_ops

import opreg
import opreg_torchair
from opreg_core import Converter, hookimpl

toy = torch.ops.toy


class Converters:
    @hookimpl
    def opreg_converters(self):
        return [Converter("toy::double", print, compiler="ge")]


@pytest.fixture(scope="module", autouse=True)
def plugins():
    handles = [
        opreg.register_plugin(torchair_toy_ops, "toy"),
        opreg.register_plugin(Converters(), "converters"),
    ]
    yield
    for handle in reversed(handles):
        handle.undo()


def step(cache, x, *, scale):
    toy.secret_bump(cache)
    toy.secret_bump(cache)
    torch._dynamo.graph_break()
    return toy.double(x) * scale


def test_the_report_has_each_op_and_each_break():
    report = opreg_torchair.explain(step, torch.zeros(4), torch.ones(4), scale=3)
    rows = {
        row.op: (row.graph, row.calls, row.provider, row.ge_converter, row.in_place) for row in report.rows
    }
    assert rows["toy::secret_bump"] == (1, 2, "portable", False, True)
    assert rows["toy::double"] == (2, 1, "portable", True, None)
    assert rows["aten::mul.Tensor"][:3] == (2, 1, "torch")
    (cut,) = report.breaks
    assert cut.where == f"{__file__}:{step.__code__.co_firstlineno + 3}" and "graph_break" in cut.reason

    lines = str(report).splitlines()
    assert lines[0].split() == ["graph", "op", "calls", "provider", "GE", "converter", "writes"]
    assert lines[2].split() == ["1", "toy::secret_bump", "2", "portable", "no", "in", "place"]
    assert lines[2].index("portable") == lines[0].index("provider")
    assert "graphs: 2, graph breaks: 1" in lines


def test_a_graph_that_runs_as_dynamo_traced_it_still_lists_its_registry_ops():
    def function(cache, bits):
        toy.bump(cache)
        return bits + 1

    report = opreg_torchair.explain(function, cache := torch.zeros(4), cache.view(torch.int32))
    assert [(row.op, row.in_place) for row in report.rows] == [("toy::bump", True)]


def test_a_write_that_autograd_must_see_is_reported_as_copied():
    def scale_and_bump(x):
        x.mul_(2)
        with torch.no_grad():
            toy.bump(x)
        return x.sin()

    report = opreg_torchair.explain(scale_and_bump, torch.ones(4, requires_grad=True) * 1)
    assert [row.in_place for row in report.rows if row.op == "aten::copy_"] == [False]
