"""The card's memory: its size, its blocks, and running out of it."""

import gc
import re

import pytest
import torch

import opreg_sim
from opreg_sim import LimitError, state
from opreg_sim.device.memory import Usage
from opreg_sim.rules import memory as rules
from opreg_sim.standins import memory as figures

MIB = 2**20
npu = torch.npu


@pytest.fixture(autouse=True)
def held(monkeypatch):
    """A card with 8 MiB to spare, besides what other checks have left on it."""
    monkeypatch.setattr(state, "current", state.current)
    gc.disable()
    opreg_sim.enable(memory=npu.memory_allocated() + 8 * MIB)
    yield npu.memory_allocated()
    gc.enable()
    npu.set_per_process_memory_fraction(1.0)


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="npu")


@pytest.mark.parametrize(
    ("chip", "size", "block"),
    [("910B", 0, 0), ("910B", 1, 512), ("910B", 480, 512), ("310P", 481, 1024), ("950", 512, 512)],
)
def test_blocks(held, chip, size, block):
    opreg_sim.enable(chip)
    kept = empty(size)
    assert npu.memory_allocated() - held == block >= kept.nbytes


def test_the_message_starts_as_the_vendors():
    size = r"\d+\.\d\d [KMG]iB"
    with pytest.raises(torch.OutOfMemoryError) as caught:
        empty(9 * MIB)
    assert re.match(
        rf"NPU out of memory. Tried to allocate 9.00 MiB \(NPU 0; {size} total capacity; {size} already allocated; "
        rf"{size} current active; 8.00 MiB free; {size} reserved in total by PyTorch\).\nAscend910B4 .*--memory",
        str(caught.value),
    )


@pytest.mark.parametrize("count", [9 * MIB, 2**50])
@pytest.mark.parametrize(
    "request_",
    [
        lambda x, n: empty(n),
        lambda x, n: torch.zeros(n, device="npu"),
        lambda x, n: torch.full((n,), True, device="npu"),
        lambda x, n: torch.randint(1, 5, (n,), device="npu"),
        lambda x, n: torch.arange(n, device="npu"),
        lambda x, n: torch.ones(1).expand(n).npu(),
        lambda x, n: x[:1].expand(n).contiguous(),
        lambda x, n: x[:1].expand(n) + 1,
        lambda x, n: x.repeat(n),
        lambda x, n: x.resize_(n),
        lambda x, n: x.untyped_storage().resize_(n),
        lambda x, n: torch.UntypedStorage(n, device="npu"),
    ],
)
def test_every_way_to_run_out_leaves_things_as_they_were(request_, count):
    x = torch.arange(4.0, device="npu")
    alias, before = x[:], npu.memory_allocated()
    with pytest.raises(torch.OutOfMemoryError, match=r"^NPU out of memory"):
        request_(x, count)
    assert npu.memory_allocated() == before
    assert x.shape == (4,) and x.untyped_storage().nbytes() == 16
    assert (alias + 1).tolist() == [1, 2, 3, 4]


def test_a_call_with_several_results_keeps_none(held):
    x = torch.zeros(1, device="npu").expand(MIB, 1)
    outs = torch.ones(2, device="npu"), torch.ones(2, dtype=torch.int64, device="npu")
    before = npu.memory_allocated()
    with pytest.raises(torch.OutOfMemoryError) as caught:
        x.max(1)
    assert npu.memory_allocated() == before and caught.value
    for rows in (3 * MIB, 2**50):
        emptied = tuple(out[:0] for out in outs)
        with pytest.raises(torch.OutOfMemoryError):
            torch.max(x[:1].expand(rows, 1), 1, out=emptied)
        assert npu.memory_allocated() == before and [out.shape for out in emptied] == [(0,), (0,)]
        assert [out.fill_(3).tolist() for out in outs] == [[3, 3], [3, 3]]


def test_the_host_is_not_asked_for_what_cannot_fit(monkeypatch):
    monkeypatch.setattr("opreg_sim.device.execution.refused_by_host", pytest.fail)
    with pytest.raises(torch.OutOfMemoryError):
        torch.ones(2**50, device="npu")


def test_freed_memory_serves_again(held):
    for _ in range(3):
        empty(7 * MIB).untyped_storage().resize_(0)
    npu.reset_peak_memory_stats()
    assert npu.max_memory_allocated() == held


def test_a_download_needs_no_room():
    assert torch.ones(1, device="npu").expand(4 * MIB).cpu().shape == (4 * MIB,)


def test_without_limits_there_is_no_end():
    opreg_sim.enable(limits=False)
    assert empty(9 * MIB).is_npu and npu.mem_get_info()[1] == state.current.memory


def test_a_refusal_that_returns_is_made_once(monkeypatch, held):
    refusals = []
    monkeypatch.setattr(rules, "refuse", lambda *args, **kwargs: refusals.append(args))
    kept = torch.ones(3 * MIB, device="npu")
    assert len(refusals) == 1 and npu.memory_allocated() - held == kept.nbytes + 512


def test_a_fraction_caps_the_process(held):
    npu.set_per_process_memory_fraction((held + 4 * MIB) / (held + 8 * MIB))
    with pytest.raises(torch.OutOfMemoryError, match=r"free; [\d.]+ MiB allowed; "):
        empty(5 * MIB)
    assert empty(3 * MIB).is_npu and npu.get_per_process_memory_fraction() < 1
    npu.set_per_process_memory_fraction(1.0, "npu:0")
    assert empty(5 * MIB).is_npu
    for bad, error in ((1, TypeError), ("0.5", TypeError), (1.5, ValueError), (-0.1, ValueError)):
        with pytest.raises(error, match="fraction"):
            npu.set_per_process_memory_fraction(bad)


def test_the_allocators_variable(monkeypatch):
    opreg_sim.enable(memory="8MiB")
    monkeypatch.setenv(
        "PYTORCH_NPU_ALLOC_CONF", "expandable_segments:True, per_process_memory_fraction: 0.25"
    )
    with pytest.raises(torch.OutOfMemoryError, match=r"2.00 MiB allowed"):
        Usage(0).lease(3 * MIB)
    monkeypatch.setenv("PYTORCH_NPU_ALLOC_CONF", "per_process_memory_fraction:half")
    with pytest.raises(LimitError, match="per_process_memory_fraction is invalid"):
        Usage(0).lease(1)


def test_free_memory_is_the_cards_or_the_hosts_whichever_is_less(monkeypatch, held):
    assert npu.mem_get_info() == (8 * MIB, held + 8 * MIB)
    monkeypatch.setattr(figures, "_host_shares", {})
    monkeypatch.setattr(figures.host_memory, "available", lambda: 4 * MIB)
    assert npu.mem_get_info() == (4 * MIB, held + 8 * MIB)
    kept = empty(MIB)
    assert npu.mem_get_info()[0] == 4 * MIB - kept.nbytes - 512
    opreg_sim.enable(devices=4)
    assert npu.mem_get_info()[0] == MIB
