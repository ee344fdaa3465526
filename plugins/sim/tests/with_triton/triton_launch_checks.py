"""Launches: memory, options, autotuning, graphs and torch.compile."""

import pytest
import torch
import triton
import triton.language as tl

from opreg_sim import SimulatorError


@triton.jit
def add_to(total, x, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.store(total + at, tl.load(total + at, inside) + tl.load(x + at, inside), inside)


@triton.jit
def count_through(table, unused):
    target = tl.load(table).to(tl.pointer_type(tl.int32))
    tl.store(target, tl.load(target) + 1)
    tl.atomic_add(target + 1, 1)


def test_a_launch_writes_through_views_and_ignores_compiler_options():
    total, x = torch.zeros(12, device="npu"), torch.arange(10.0).npu()
    add_to[lambda meta: [triton.cdiv(meta["count"], meta["BLOCK"])]](
        total[1:], x, count=10, BLOCK=3, multibuffer=True, num_warps=4
    )
    assert total.tolist() == [0, *range(10), 0]


def test_host_memory_must_be_pinned():
    total = torch.zeros(2, device="npu")
    with pytest.raises(SimulatorError, match="'x' of triton::add_to is on cpu"):
        add_to[(1,)](total, torch.ones(2), 2, 2)
    add_to[(1,)](total, torch.ones(2).pin_memory(), 2, 2)
    assert total.tolist() == [1, 1]


def test_stores_through_loaded_pointers_stay():
    counts = torch.zeros(2, dtype=torch.int32, device="npu")
    count_through[(3,)](torch.tensor([counts.data_ptr()]).npu(), counts)
    assert counts.tolist() == [3, 3]


def test_autotuning_takes_the_first_config_and_runs_once():
    configs = [triton.Config({"BLOCK": size}, multibuffer=True) for size in (2, 4)]
    total = torch.zeros(4, device="npu")
    triton.autotune(configs, key=["count"])(add_to)[(1,)](total, torch.ones(4).npu(), 4)
    assert total.tolist() == [1, 1, 0, 0]


def test_the_one_driver_describes_the_chip():
    assert [backend.driver.is_active() for backend in triton.backends.backends.values()] == [True]
    properties = triton.runtime.driver.active.utils.get_device_properties(torch.npu.current_device())
    assert (properties["num_aicore"], properties["num_vectorcore"]) == (20, 40)


def test_a_graph_captures_and_replays_launches():
    total, x, graph = torch.zeros(3, device="npu"), torch.ones(3, device="npu"), torch.npu.NPUGraph()
    counts = torch.zeros(2, dtype=torch.int32, device="npu")
    table = torch.tensor([8]).npu()
    with torch.npu.graph(graph):
        add_to[(2,)](total, x * 2, 3, 2)
        count_through[(2,)](table, None)
        result = total + 1
    assert total.tolist() == [0, 0, 0] and counts.tolist() == [0, 0]
    # The capture did not follow the placeholder address.
    table.fill_(counts.data_ptr())
    graph.replay()
    x.fill_(10)
    graph.replay()
    assert result.tolist() == [23, 23, 23] and counts.tolist() == [4, 4]


def plus(total: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    total = total.clone()
    add_to[(1,)](total, x, 3, 4)
    return total * 2


def test_a_compiled_function_launches_between_its_graphs():
    x = torch.arange(3.0).npu()
    assert torch.compile(plus, backend="aot_eager")(x, x).tolist() == [0, 4, 8]


def test_a_launch_in_a_custom_op_stays_in_the_graph():
    op = torch.library.custom_op("triton_checks::plus", plus, mutates_args=())
    op.register_fake(lambda total, x: torch.empty_like(total))
    x = torch.arange(3.0).npu()
    assert torch.compile(lambda x: op(x, x) + 1, backend="aot_eager", fullgraph=True)(x).tolist() == [1, 5, 9]
