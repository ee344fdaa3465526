"""torch.compile on simulated tensors."""

import pytest
import torch
import torch_catlass
import torch_npu
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error::opreg_core.errors.FallbackWarning")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def step(x, cache, slots):
    hidden = torch_catlass.basic_matmul(F.silu(x), torch_npu.npu_format_cast(x, 2), "float16")
    torch_npu._npu_reshape_and_cache_siso(hidden.view(16, 1, 16), cache, slots)
    return F.scaled_dot_product_attention(*[hidden.view(1, 1, 16, 16).float()] * 3)


@pytest.mark.parametrize("backend", ["aot_eager", "opreg", "npu", "npugraph_ex"])
def test_backends(backend):
    torch.manual_seed(0)
    x, slots = torch.randn(16, 16).half().npu(), torch.arange(16, dtype=torch.int32).npu()
    ours, theirs = (torch.zeros(2, 16, 1, 16).half().npu() for _ in range(2))
    compiled = torch.compile(step, backend=backend, fullgraph=True)(x, ours, slots)
    torch.testing.assert_close(compiled, step(x, theirs, slots), rtol=1e-4, atol=1e-4)
    assert ours.any() and torch.equal(ours, theirs)


def test_training_with_dropout():
    x = torch.ones(200, device="npu", requires_grad=True)
    result = torch.compile(lambda x: F.dropout(x, 0.5), backend="opreg", fullgraph=True)(x)
    result.sum().backward()
    assert torch.equal(x.grad, result) and set(result.tolist()) == {0, 2}


def test_dynamo_stays_out_of_the_device_after_a_graph_break():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def broken(x):
        text = repr(x.t() + 1)
        with torch.npu.stream(torch.npu.Stream()):
            y = x * x.sum().item()
        torch.npu.synchronize()
        return y, text

    y, text = torch.compile(broken, backend=backend)(torch.ones(1, 2, device="npu"))
    assert y.tolist() == [[2, 2]] and "npu:0" in text
    traces = [node.stack_trace or "" for graph in graphs for node in graph.graph.nodes]
    assert graphs and not any("opreg_sim/device" in trace for trace in traces)


def test_inductor_says_what_to_use():
    with pytest.raises(RuntimeError, match=r"Inductor on npu is not simulated.*backend='opreg'"):
        torch.compile(lambda x: x.sin() + 1)(torch.ones(2, device="npu"))


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_a_compiled_checkpoint_draws_the_same_numbers_again(device):
    def noisy(x):
        return torch.nn.functional.dropout(x) * torch.rand(64, device=x.device)

    step = torch.compile(
        lambda x: checkpoint(noisy, x, use_reentrant=False), backend="aot_eager", fullgraph=True
    )
    x = torch.ones(64, device=device, requires_grad=True)
    first, second = step(x), step(x)
    first.sum().backward()
    assert torch.equal(x.grad, first) and not torch.equal(first, second)
