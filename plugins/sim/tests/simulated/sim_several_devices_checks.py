"""One process with two devices."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import opreg_sim
from opreg_sim import NotSimulatedError, SimulatorError, state

FIRST, SECOND = torch.device("npu:0"), torch.device("npu:1")


@pytest.fixture(autouse=True)
def two_devices(monkeypatch):
    monkeypatch.setattr(state, "current", state.current)
    opreg_sim.enable(devices=2)


def test_a_bare_npu_is_the_device_that_the_thread_selected():
    def places():
        x = torch.ones(2)
        made = [x.npu(), x.to("npu"), torch.tensor([1], device="npu"), torch.zeros(1, device="npu")]
        return {one.device for one in (*made, torch.npu.current_stream(), torch.npu.Stream(), torch.Stream())}

    with torch.npu.device(1), ThreadPoolExecutor(1) as pool:
        assert places() == {SECOND}
        assert torch.accelerator.current_device_index() == 1
        assert pool.submit(places).result() == {FIRST}
        x = torch.ones(1, device=SECOND)
        assert x.to("npu") is x
    assert places() == {FIRST}
    assert torch.Stream(SECOND).device == SECOND


def test_results_stay_on_their_device():
    x = torch.arange(4.0, device=SECOND)
    saved = io.BytesIO()
    torch.save(x, saved)
    saved.seek(0)
    for result in (x * 1, x.clone(), x.view(2, 2).flatten(), copy.deepcopy(x), torch.load(saved)):
        assert (type(result), result.device, result.tolist()) == (torch.Tensor, SECOND, [0, 1, 2, 3])
    with torch.inference_mode():
        assert (x + 1).is_inference()
    assert not (x + 1).is_inference()


@pytest.mark.parametrize("mix", [torch.add, torch.dot, lambda a, b: torch.cat([a, b]), lambda a, b: a * b[0]])
def test_devices_do_not_mix(mix):
    with pytest.raises(SimulatorError, match="npu:0 and npu:1"):
        mix(torch.ones(2, device=FIRST), torch.ones(2, device=SECOND))


def test_gradients_cross_devices():
    x = torch.tensor([1.0, 2.0], device=FIRST, requires_grad=True)
    w = torch.tensor([3.0, 4.0], device=SECOND, requires_grad=True)
    y = x.to(SECOND)
    (y * w + y * y).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == (FIRST, [5, 8])
    assert (w.grad.device, w.grad.tolist()) == (SECOND, [1, 2])


def test_each_device_has_its_own_random_state():
    torch.manual_seed(3)
    second = torch.rand(4, device=SECOND)
    assert [generator.get_offset() for generator in torch.npu.default_generators] == [0, 4]
    assert torch.rand(4, device=FIRST).tolist() == second.tolist()
    torch.npu.manual_seed(5)
    assert [generator.initial_seed() for generator in torch.npu.default_generators] == [5, 3]


def test_each_device_counts_its_own_memory():
    before = [torch.npu.memory_allocated(index) for index in (0, 1)]
    x = torch.empty(256, device=SECOND)
    assert [torch.npu.memory_allocated(index) for index in (0, 1)] == [before[0], before[1] + x.nbytes + 512]


def test_a_stream_selects_its_device():
    side = torch.npu.Stream(1)
    with torch.npu.stream(side):
        assert (torch.npu.current_device(), torch.npu.current_stream()) == (1, side)
        assert torch.npu.current_stream(0) == torch.npu.default_stream(0)
    assert (torch.npu.current_device(), torch.npu.current_stream(1)) == (0, torch.npu.default_stream(1))


@pytest.mark.parametrize(
    ("mask", "count"),
    [
        ("1", 1),
        ("0,1,", 2),
        ("0, 1", 1),
        ("0,,1", 1),
        (" 0", 0),
        ("0,5,1", 1),
        ("0,0", 0),
        ("1,0", 0),
        ("", 0),
    ],
)
def test_visible_devices(monkeypatch, mask, count):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", mask)
    assert (torch.npu.device_count(), torch.npu.is_available()) == (count, count > 0)
    with pytest.raises(NotSimulatedError, match="ASCEND_RT_VISIBLE_DEVICES"):
        torch.npu.set_device(count)


@pytest.mark.parametrize("number", [0, 33, 1.5, "two", True])
def test_a_bad_number_of_devices(number):
    with pytest.raises(SimulatorError, match="from 1 to 32"):
        opreg_sim.enable(devices=number)


def test_code_compiles_for_the_selected_device():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def place(x):
        return (x.to("npu") + torch.ones(1, device="npu")) * torch.npu.device_count()

    with torch.npu.device(SECOND):
        result = place(torch.ones(1))
    assert (result.device, result.item()) == (SECOND, 4)


def test_device_queries_are_constants_for_dynamo():
    @torch.compile(backend="eager", fullgraph=True)
    def traced(x):
        index = torch.npu.current_device() if torch.npu.is_available() else -1
        return x + index, torch.npu.get_device_properties(index).name

    for index in (0, 1):
        with torch.npu.device(index):
            assert traced(torch.zeros(())) == (index, torch.npu.get_device_name())
