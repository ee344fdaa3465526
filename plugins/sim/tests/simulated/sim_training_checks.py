"""What torch's training machinery asks of a device: Parameters, random state, streams and interrupts."""

import random
import signal
import struct
import sys
import time

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from opreg_core import ArgumentError
from opreg_sim import native_guard


def test_moving_a_module_keeps_its_parameters_and_gradients():
    model = nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4, bias=False))
    weight = model[1].weight = model[0].weight
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    model(torch.tensor([1])).sum().backward()
    gradient, expected = weight.grad, weight.detach() - 2 * weight.grad
    model.to("npu")
    assert model[0].weight is model[1].weight is weight and weight.grad is gradient
    assert weight.is_npu and gradient.is_npu
    model(torch.tensor([1]).npu()).sum().backward()
    optimizer.step()
    assert model.cpu()[0].weight is weight
    torch.testing.assert_close(weight.detach(), expected)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_data_can_come_from_the_host_but_not_from_another_kind_of_tensor(mode):
    with mode():
        tensor = torch.ones(2)
        tensor.data = tensor.npu() * 2
        assert tensor.is_npu and tensor.tolist() == [2, 2]
        for other in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
            with pytest.raises(RuntimeError, match="incompatible tensor type"):
                tensor.data = other


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LazyLinear(3).npu(),
        lambda: nn.LazyLinear(3, device="npu"),
        lambda: nn.LazyBatchNorm1d().npu(),
    ],
)
def test_lazy_modules(make):
    module = make()
    module(torch.ones(2, 3).npu()).sum().backward()
    assert module.bias.grad.is_npu and module.bias.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_mask_again(reentrant):
    x = torch.ones(256, device="npu", requires_grad=True)
    torch.manual_seed(0)
    expected, following = F.dropout(F.dropout(x)), torch.rand(4, device="npu")
    torch.manual_seed(0)
    y = checkpoint(lambda x: F.dropout(F.dropout(x)), x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y) and torch.equal(y, expected)
    assert torch.equal(torch.rand(4, device="npu"), following)


def test_the_random_state_is_a_seed_and_an_offset():
    def draw_at(*pair):
        torch.npu.set_rng_state(torch.tensor(pair).view(torch.uint8))
        return tuple(torch.rand(4, device="npu").tolist())

    torch.npu.manual_seed(7)
    first = torch.rand(4, device="npu", generator=torch.npu.default_generators[0])
    assert struct.unpack("=QQ", bytes(torch.npu.get_rng_state().tolist())) == (7, 4)
    second = torch.rand(4, device="npu")
    assert draw_at(7) == tuple(first.tolist()) and draw_at(7, 4) == tuple(second.tolist())
    assert len({draw_at(seed, offset) for seed in range(8) for offset in range(0, 32, 4)}) == 64
    with pytest.raises(ArgumentError, match="multiple of 4"):
        draw_at(7, 3)


def test_a_cpu_generators_state_is_accepted():
    draws = []
    for _ in range(2):
        torch.npu.set_rng_state(torch.Generator().manual_seed(5).get_state())
        draws.append(torch.rand(4, device="npu"))
    assert torch.equal(*draws) and torch.npu.initial_seed() == 5


@pytest.mark.parametrize(
    "update",
    [
        lambda x, mean, var: F.batch_norm(x, mean, var, training=True),
        lambda x, mean, var: F.instance_norm(x, mean, var),
        lambda x, mean, var: torch.batch_norm_update_stats(x, mean, var, 0.1),
        lambda x, mean, var: torch.native_batch_norm(
            x, None, None, mean, var, True, 0.1, 1e-5, out=tuple(x.new_empty(0) for _ in range(3))
        ),
    ],
)
def test_a_capture_takes_back_running_statistics(update):
    x, mean, var = torch.full((4, 2, 3), 5.0).npu(), torch.zeros(2).npu(), torch.ones(2).npu()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        update(x, mean, var)
    assert (mean.tolist(), var.tolist()) == ([0, 0], [1, 1])
    graph.replay()
    assert mean.tolist() + var.tolist() == pytest.approx([0.5, 0.5, 0.9, 0.9])


def test_a_capture_takes_back_its_draws_and_a_write_to_a_tensor_that_grew():
    torch.manual_seed(0)
    expected = torch.rand(4, device="npu")
    torch.manual_seed(0)
    graph, grown = torch.npu.NPUGraph(), torch.zeros(2).npu()
    with torch.npu.graph(graph):
        drawn = torch.rand(4, device="npu")
        grown.add_(1).resize_(8)
    assert grown[:2].tolist() == [0, 0]
    graph.replay()
    assert torch.equal(drawn, expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_histc_counts_integers(dtype):
    values, out = torch.tensor([0, 3, 3, 1, 9], dtype=dtype).npu(), torch.empty(0, dtype=dtype).npu()
    counts = torch.histc(values, bins=4, min=0, max=3)
    assert counts.dtype == dtype and counts.tolist() == [1, 1, 0, 2]
    assert torch.histc(values, 2, out=out) is out and out.tolist() == [4, 1]


def test_torch_and_the_device_module_share_the_current_stream():
    side, default = torch.npu.Stream(), torch.accelerator.current_stream()
    with torch.npu.stream(side):
        assert torch.accelerator.current_stream() == side != default
        with torch.Stream(side.stream_id + 1, side.device_index, side.device_type) as generic:
            assert torch.npu.current_stream() == generic != side
        assert torch.npu.current_stream() == side
        torch.accelerator.set_stream(default)
        assert torch.npu.current_stream() == torch.npu.default_stream()


@pytest.mark.parametrize("stream", [torch.Stream, torch.npu.Stream])
@pytest.mark.parametrize("event", [torch.Event, torch.npu.Event])
def test_generic_events_and_streams_mix_with_the_devices(event, stream):
    start, end = event(enable_timing=True), torch.Event(enable_timing=True)
    start.synchronize()
    stream().record_event(start)
    stream().wait_event(start)
    end.record()
    end.synchronize()
    assert isinstance(start, torch.Event) and end.query() and start.elapsed_time(end) > 0
    with pytest.raises(RuntimeError, match="enable_timing"):
        stream().record_event().elapsed_time(end)


def test_torch_refuses_a_device_that_is_not_there():
    with pytest.raises(RuntimeError, match="npu:99"):
        torch.accelerator.set_device_index(99)


def test_autocast_follows_the_vendors_table():
    x = torch.full((2, 2), 0.5).half().npu()
    with torch.autocast("npu"):
        assert F.rms_norm(x, [2]).dtype == torch.float16
        assert torch.linalg.vecdot(x.float(), x.float()).dtype == torch.float32
        assert F.pdist(x).dtype == F.soft_margin_loss(x, x).dtype == torch.float32
        assert torch.linalg.matrix_norm(x).dtype == torch.linalg.matrix_norm(x, "nuc").dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x, x)


def test_a_static_scaler_keeps_its_scale_and_skips_no_step():
    weight = nn.Parameter(torch.zeros(1).npu())
    optimizer, scaler = torch.optim.SGD([weight], lr=1), torch.npu.amp.GradScaler(8.0, 2.0, 0.5, 1, False)
    for factor, expected in ((3, -3), (torch.inf, -torch.inf)):
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (weight.item(), scaler.get_scale()) == (expected, 8)


def test_the_native_guard_fits_this_torch():
    device = torch.ones(1).npu().device
    assert native_guard.install()
    assert (torch.Stream().device, torch.Stream().stream_id) == (device, 0)


def test_every_interrupt_reaches_the_training_loop(monkeypatch):
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Dropout(), nn.ReLU()).npu(), torch.ones(4, 16).npu()
    model(x).sum().backward()
    swallowed, delays = [], random.Random(0)
    monkeypatch.setattr(sys, "unraisablehook", swallowed.append)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(150):
            with torch.enable_grad(), pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, delays.uniform(0.001, 0.004))
                give_up = time.process_time() + 2
                while time.process_time() < give_up:
                    model(x).sum().backward()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert not swallowed
