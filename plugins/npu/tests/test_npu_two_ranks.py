"""Simulated ranks on loopback run every check that needs a process group."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import opreg
from support.processes import run


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="the simulator needs torch 2.13 or newer")
@pytest.mark.parametrize(
    ("ranks", "modules"),
    [
        (2, ["npu_collective_checks", "npu_sharding_checks"]),
        pytest.param(4, ["npu_collective_checks"], marks=pytest.mark.exhaustive),
    ],
)
def test_ranks(tmp_path, ranks, modules):
    pytest.importorskip("opreg_sim")
    simulate = [sys.executable, "-m", "opreg_core.cli", "simulate", "--devices", ranks]
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "ASCEND_RT_VISIBLE_DEVICES": None}

    def rank(number):
        program = [Path(__file__).with_name("npu_ranks.py"), number, ranks, tmp_path / "store", *modules]
        return run([*simulate, *program], env=env, timeout=400, check=False)

    with ThreadPoolExecutor(ranks) as pool:
        results = list(pool.map(rank, range(ranks)))
    assert [one.returncode for one in results] == [0] * ranks, "\n".join(one.stderr for one in results)
    assert all("passed" in one.stdout for one in results)


def test_without_a_group_shapes_are_known_and_a_call_says_what_it_lacks():
    op, x, weight = opreg.get_op("npu::npu_mm_reduce_scatter_base"), torch.ones(8, 3), torch.ones(3, 5)
    assert op(x.to("meta"), weight.to("meta"), "world", 4).shape == (2, 5)
    with pytest.raises(opreg.OpregError, match="hcom must name a live process group"):
        op(x, weight, "world", 4)
    with pytest.raises(opreg.OpregError, match="reduce_op"):
        op(x, weight, "world", 4, reduce_op="max")
