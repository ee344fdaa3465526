"""What a graph capture refuses, and what it must go on allowing."""

import threading

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import npu

import opreg_sim
from opreg_sim import CaptureError, LimitWarning

pytestmark = pytest.mark.filterwarnings("error::opreg_sim.LimitWarning")


@pytest.fixture(autouse=True)
def can_capture_afterwards():
    yield
    opreg_sim.enable("Ascend910B4", limits=True)
    assert npu.current_stream() == npu.default_stream() and not npu.is_current_stream_capturing()
    x, graph = torch.ones(1).npu(), npu.NPUGraph()
    with npu.graph(graph):
        x += 1
    graph.replay()
    assert x.item() == 2


def captured(function, *args, **options):
    graph = npu.NPUGraph()
    with npu.graph(graph, **options):
        result = function(*args)
    return graph, result


@pytest.mark.parametrize(
    ("name", "value", "fragment"),
    [
        ("TASK_QUEUE_ENABLE", "2", "TASK_QUEUE_ENABLE = 2"),
        (
            "PYTORCH_NPU_ALLOC_CONF",
            "max_split_size_mb:9, pin_memory_expandable_segments:True",
            "pin_memory_exp",
        ),
    ],
)
def test_settings_that_rule_a_capture_out(monkeypatch, name, value, fragment):
    with monkeypatch.context() as patch, pytest.raises(CaptureError, match=fragment):
        patch.setenv(name, value)
        captured(list)


def test_settings_that_allow_it(monkeypatch):
    monkeypatch.setenv("TASK_QUEUE_ENABLE", "2")
    monkeypatch.setenv("ASCEND_LAUNCH_BLOCKING", "1")
    monkeypatch.setenv(
        "PYTORCH_NPU_ALLOC_CONF", "expandable_segments:True,pin_memory_expandable_segments:False"
    )
    assert captured(npu.is_current_stream_capturing)[1]


def test_beginnings_that_are_refused():
    with pytest.raises(CaptureError, match="non-default stream"):
        npu.NPUGraph().capture_begin()
    with pytest.raises(CaptureError, match="non-default stream"):
        captured(list, stream=npu.default_stream())
    with pytest.raises(CaptureError, match="capture_error_mode"):
        captured(list, capture_error_mode="strict")
    with pytest.raises(CaptureError, match="107027"):
        captured(npu.NPUGraph().capture_begin)
    graph, _ = captured(list)
    with pytest.raises(CaptureError, match="already owns a captured graph"), npu.graph(graph):
        pass
    graph.replay()
    graph.reset()
    with pytest.raises(CaptureError, match="without a preceding successful capture"):
        graph.replay()


def recorded():
    return npu.current_stream().record_event(npu.Event(enable_timing=True))


REFUSED = {
    "107027": [
        lambda x: npu.current_stream().synchronize(),
        lambda x: npu.current_stream().query(),
        lambda x: torch.accelerator.current_stream().synchronize(),
        lambda x: npu.synchronize(),
        lambda x: x[0].item(),
        lambda x: bool(x[0]),
        lambda x: torch.equal(x, x),
        lambda x: x.long().bincount(),
        lambda x: x.nonzero(),
        lambda x: x.masked_select(x > 0),
        lambda x: x.unique(),
        lambda x: F.one_hot(x.long()),
        lambda x: x.repeat_interleave(x.long()),
        lambda x: npu.NPUGraph().replay(),
    ],
    "107028": [
        lambda x: recorded().query(),
        lambda x: recorded().synchronize(),
        lambda x: recorded().elapsed_time(recorded()),
    ],
    "107030": [
        lambda x: torch.ones(2).npu(),
        lambda x: torch.ones(2).pin_memory().npu(),
        lambda x: x.copy_(torch.ones(2)),
        lambda x: torch.tensor([1, 2], device="npu"),
        lambda x: x.cpu(),
        lambda x: x.tolist(),
        lambda x: torch.ones(2).pin_memory().copy_(x),
    ],
    "107000": [
        lambda x: torch.ones(2).to("npu", non_blocking=True),
        lambda x: x.copy_(torch.ones(2), non_blocking=True),
        lambda x: torch.ones(2).copy_(x, non_blocking=True),
    ],
    "Cannot run aclop operators": [
        lambda x: torch.lstm_cell(x[None], (x[None], x[None]), *[x.repeat(8, 1)] * 2)
    ],
    "during NPU graph capture": [
        lambda x: torch.Generator("npu"),
        lambda x: torch.Generator(device=x.device),
        lambda x: npu.seed(),
        lambda x: npu.default_generators[0].clone_state(),
        lambda x: npu.default_generators[0].get_offset(),
        lambda x: npu.default_generators[0].set_offset(4),
    ],
}


@pytest.mark.parametrize(
    ("fragment", "call"), [(key, one) for key, calls in REFUSED.items() for one in calls]
)
@pytest.mark.parametrize("mode", ["global", "relaxed"])
def test_calls_that_are_refused(fragment, call, mode):
    expected = "107027" if (fragment, mode) == ("107030", "relaxed") else fragment
    with pytest.raises(CaptureError, match=f"Ascend910B4.*{expected}"):
        captured(call, torch.ones(2).npu(), capture_error_mode=mode)


def test_only_an_npus_generator_is_guarded():
    mine = torch.Generator("npu")
    for call in (mine.seed, mine.clone_state().clone_state):
        with pytest.raises(CaptureError, match="during NPU graph capture"):
            captured(call)
    assert type(captured(lambda: torch.Generator().clone_state().seed())[1]) is int
    assert type(mine) is torch.Generator


def test_inferred_rules_warn():
    x = torch.ones(2).npu()
    with pytest.warns(LimitWarning, match="107027"):
        captured(torch.normal, x, x)
    with pytest.warns(Warning) as caught:
        graph, result = captured(torch.special.i1, x)
    assert any(one.category is LimitWarning and "107030" in str(one.message) for one in caught)
    graph.replay()
    assert torch.equal(result.cpu(), torch.special.i1(torch.ones(2)))


def test_legacy_kernels_are_refused():
    x = torch.ones(16, 16).half().npu()
    tiled = torch_npu.npu_format_cast(x, 29)
    captured(torch.mm, x, tiled)
    with pytest.raises(CaptureError, match="Cannot run aclop operators"):
        captured(torch.add, x, tiled)
    opreg_sim.enable("310P")
    with pytest.raises(CaptureError, match=r"Cannot run aclop operators.*jit_compile=False"):
        captured(torch.add, x, x)


def test_calls_that_are_allowed():
    x, earlier, other = torch.ones(2).npu(), recorded(), npu.Stream()

    def allowed():
        assert earlier.query() and other.query()
        y = torch.full((2,), 3.0, device="npu") * 2 + torch.normal(x, 0.0)
        y[0] = 5
        hot = F.one_hot(x.long(), 3)
        return y, hot, x.repeat_interleave(x.long() * 2, output_size=4), torch.ones_like(x, device="cpu")

    graph, results = captured(allowed)
    graph.replay()
    assert [one.tolist() for one in results] == [[5, 7], [[0, 1, 0]] * 2, [1] * 4, [1, 1]]


def test_pinned_memory_is_copied_at_each_replay():
    x, target = torch.zeros(2).npu(), torch.empty(2, pin_memory=True)
    source = torch.zeros(3).npu().to("cpu", non_blocking=True)

    def round_trip():
        target.copy_(x.copy_(source[1:], non_blocking=True) * 2, non_blocking=True)
        return (x + 1).to("cpu", non_blocking=True).to("npu", non_blocking=True).to("cpu", non_blocking=True)

    target.fill_(-1)
    graph, result = captured(round_trip)
    assert target.tolist() == [-1, -1]
    for value in (3, 4):
        source.fill_(value)
        graph.replay()
        assert target.tolist() == [2 * value] * 2 and result.tolist() == [value + 1] * 2


def test_forks_and_joins():
    x, first, second = torch.ones(1).npu(), npu.Stream(), npu.Stream()

    def fork(join):
        main = npu.current_stream()
        first.wait_stream(main)
        second.wait_event(first.record_event())
        with second:
            assert npu.is_current_stream_capturing()
            y = x * 2
        join(main)
        return y

    def through_first(main):
        first.wait_stream(second)
        main.wait_stream(first)

    def too_early(main):
        main.wait_stream(second)
        with second:
            x.neg()

    graph, y = captured(fork, through_first)
    x.fill_(4)
    graph.replay()
    assert y.item() == 8
    for join in (lambda main: None, lambda main: main.wait_stream(first), too_early):
        with pytest.raises(CaptureError, match="107025"):
            captured(fork, join)


def test_a_stream_that_has_not_joined_runs_at_once():
    x, seen = torch.zeros(1).npu(), []

    def beside():
        thread = threading.Thread(target=lambda: seen.append(x.add_(1).item()))
        thread.start()
        thread.join()

    def read():
        with npu.Stream():
            return x.item()

    captured(beside, capture_error_mode="thread_local")[0].replay()
    assert seen == [1] and captured(read, capture_error_mode="relaxed")[1] == 1
    with pytest.raises(CaptureError, match="107030"):
        captured(read)


def test_ending_on_another_stream():
    graph = npu.NPUGraph()
    with npu.Stream():
        graph.capture_begin()
    with pytest.raises(CaptureError, match="same stream it began on"):
        graph.capture_end()
    with pytest.raises(CaptureError, match="without a preceding successful capture"):
        graph.replay()


def test_without_limits_only_what_cannot_be_simulated_is_refused():
    opreg_sim.enable(limits=False)
    graph = npu.NPUGraph()
    graph.capture_begin()
    with npu.Stream():
        result = torch.ones(1).npu() * 2
    npu.current_stream().synchronize()
    with pytest.raises(CaptureError, match="107027") as caught:
        result.item()
    graph.capture_end()
    graph.replay()
    assert result.item() == 2 and "--no-limits" not in str(caught.value)
