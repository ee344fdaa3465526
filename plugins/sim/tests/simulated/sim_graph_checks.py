"""Streams, events, and the capture, replay and update of graphs."""

import pytest
import torch
import torch_npu
from torch import npu
from torch.utils.checkpoint import checkpoint

from opreg_sim import CaptureError, SimulatorError


def test_streams_nest():
    first, second = npu.Stream(), npu.Stream(priority=-1)
    assert first != second and npu.current_stream() == npu.default_stream()
    with npu.stream(first):
        with second:
            assert npu.current_stream() == second
            torch.ones(1, device="npu").record_stream(first)
        with npu.stream(None):
            assert npu.current_stream() == first
    assert npu.current_stream() == npu.default_stream() and first.device == torch.device("npu:0")


def test_events():
    start, end = npu.Event(enable_timing=True), npu.Event(enable_timing=True)
    start.record()
    with pytest.raises(SimulatorError, match="recorded"):
        start.elapsed_time(end)
    npu.Stream().wait_event(npu.current_stream().record_event(end))
    assert end.query() and start.elapsed_time(end) > 0


def test_capture_writes_nothing_and_replay_reads_new_values():
    x, total, graph = torch.ones(3, device="npu"), torch.zeros(3, device="npu"), npu.NPUGraph()
    with npu.graph(graph):
        assert npu.is_current_stream_capturing()
        total[1:] += x[1:]
        result = (total * 2).view(3, 1).t()
    assert total.tolist() == [0, 0, 0] and not npu.is_current_stream_capturing()
    graph.replay()
    x.fill_(10)
    graph.replay()
    assert total.tolist() == [0, 11, 11] and result.tolist() == [[0, 22, 22]]


def test_capture_by_hand_in_inference_mode():
    x, graph = torch.ones(2, device="npu"), npu.NPUGraph()
    with torch.inference_mode(), npu.stream(npu.Stream()):
        graph.capture_begin()
        result = torch.zeros(2, device="npu").add_(x)
        graph.capture_end()
    x.fill_(4)
    graph.replay()
    graph.replay()
    assert result.tolist() == [4, 4]


def test_backward_is_captured():
    weight, x = torch.ones(2, device="npu", requires_grad=True), torch.ones(2, device="npu")
    graph = npu.NPUGraph()
    with npu.graph(graph):
        (weight * x).sum().backward()
    x.fill_(5)
    graph.replay()
    assert weight.grad.tolist() == [5, 5]


def test_host_values_are_baked_in_unless_pinned():
    plain, pinned, graph = torch.tensor(2.0), torch.ones(1).pin_memory(), npu.NPUGraph()
    with npu.graph(graph):
        result = pinned.to("npu", non_blocking=True) * plain
    plain.fill_(100)
    pinned.fill_(3)
    graph.replay()
    assert result.item() == 6


@pytest.mark.parametrize(
    "wait",
    [torch.Tensor.item, torch.Tensor.cpu, torch.nonzero, lambda x: x[x > 0], lambda x: npu.synchronize()],
)
def test_capture_refuses_to_wait_for_the_device(wait):
    x, graph = torch.ones(1, device="npu"), npu.NPUGraph()
    with pytest.raises(CaptureError, match="captured"), npu.graph(graph):
        wait(x.add_(1))
    assert x.item() == 1
    with pytest.raises(CaptureError, match="no successful capture"):
        graph.replay()


class PagedAttention:
    def __init__(self):
        torch.manual_seed(0)
        self.query = torch.randn(2, 2, 64).half().npu()
        self.keys, self.values = torch.randn(2, 4, 16, 2, 64).half().npu()
        self.table = torch.tensor([[0, 1], [2, 3]], dtype=torch.int32).npu()
        self.out = torch.zeros_like(self.query)

    def __call__(self, *lengths, out=None):
        out = self.out if out is None else out
        lengths = torch.tensor(lengths, dtype=torch.int32)
        torch_npu._npu_paged_attention(
            self.query, self.keys, self.values, 2, 2, 0.1, self.table, lengths, out
        )
        return out

    def eager(self, *lengths):
        return self(*lengths, out=torch.empty_like(self.out))


@pytest.mark.parametrize("replay_first", [False, True])
def test_task_update(replay_first):
    attend, graph, event, side = PagedAttention(), npu.NPUGraph(), npu.ExternalEvent(), npu.Stream()
    with npu.graph(graph):
        stream = npu.current_stream()
        event.wait(stream)
        event.reset(stream)
        npu.graph_task_group_begin(stream)
        attend(3, 4)
        handle = npu.graph_task_group_end(stream)
        doubled = attend.out * 2
    for lengths in ((20, 31), (7, 1)):
        if replay_first:
            graph.replay()
        with npu.stream(side):
            expected = attend.eager(*lengths)
            npu.graph_task_update_begin(side, handle)
            attend(*lengths)
            npu.graph_task_update_end(side)
            assert not torch.equal(attend.out, expected)
            event.record(side)
        if not replay_first:
            graph.replay()
        assert torch.equal(doubled, expected * 2)


def test_a_replay_whose_event_never_comes_ends_when_its_result_is_needed():
    x, graph = torch.zeros(1, device="npu"), npu.NPUGraph()
    with npu.graph(graph):
        npu.ExternalEvent().wait()
        x += 1
    graph.replay()
    graph.replay()
    assert x.item() == 2


def test_update_of_an_automatic_capture():
    attend, graph = PagedAttention(), npu.NPUGraph()
    with npu.graph(graph, auto_dispatch_capture=True):
        attend(3, 4)
    graph.update([{"context_lens": torch.tensor([9, 30], dtype=torch.int32)}])
    graph.replay()
    assert torch.equal(attend.out, attend.eager(9, 30))


def test_an_update_must_call_the_same_ops():
    x, graph, stream = torch.zeros(1, device="npu"), npu.NPUGraph(), npu.Stream()
    with npu.graph(graph, stream=stream):
        npu.graph_task_group_begin(stream)
        x.add_(1)
        handle = npu.graph_task_group_end(stream)
    npu.graph_task_update_begin(stream, handle)
    x.sub_(5)
    with pytest.raises(CaptureError, match="same ops"):
        npu.graph_task_update_end(stream)
    graph.replay()
    assert x.item() == 1


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: npu.NPUGraph().capture_end(),
        lambda: npu.NPUGraph().update([{}]),
        lambda: npu.graph_task_group_begin(None),
        lambda: npu.graph_task_group_end(None),
        lambda: npu.graph_task_update_begin(None, "handle"),
        lambda: npu.graph_task_update_end(None),
    ],
)
def test_misuse_is_refused(misuse):
    with pytest.raises(CaptureError):
        misuse()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_captured_checkpoint_draws_its_forwards_numbers_again(reentrant):
    x, graph = torch.ones(256).npu().requires_grad_(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = checkpoint(lambda x: torch.dropout(x, 0.5, True) * x, x, use_reentrant=reentrant)
        y.sum().backward()
    masks = set()
    for _ in range(3):
        graph.replay()
        assert x.grad.tolist() == (2 * y).tolist()
        masks.add(tuple(y.tolist()))
    assert len(masks) == 3


def test_a_replay_saves_and_restores_random_states_as_the_eager_code_does():
    def draw():
        first = torch.rand(4, device="npu")
        saved = torch.npu.get_rng_state().clone()
        torch.npu.set_rng_state(earlier)
        second = torch.rand(4, device="npu")
        torch.npu.set_rng_state(saved)
        return torch.stack([first, second, torch.rand(4, device="npu")])

    earlier, graph = torch.npu.get_rng_state(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        drawn = draw()
    torch.manual_seed(5)
    expected = [draw().tolist() for _ in range(2)]
    torch.manual_seed(5)
    for values in expected:
        graph.replay()
        assert drawn.tolist() == values
