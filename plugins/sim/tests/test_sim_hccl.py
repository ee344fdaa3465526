"""Two ranks under torchrun, on loopback. What they check is in `sim_ranks.py`."""

import socket
from pathlib import Path

import pytest
from sim_support import needs_device, simulate

pytestmark = needs_device


def run_ranks(folder, *checks, backend):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    program = [Path(__file__).with_name("sim_ranks.py"), folder, *checks]
    env = {"GLOO_SOCKET_IFNAME": "lo", "BACKEND": backend, "ASCEND_RT_VISIBLE_DEVICES": None}
    return simulate("--devices", "2", *launcher.split(), *program, env=env, timeout=300).stdout


def test_two_ranks(tmp_path):
    assert run_ranks(tmp_path, "collectives", "subgroups", "graphs", backend="hccl").count("passed") == 6


@pytest.mark.exhaustive
@pytest.mark.parametrize("backend", [None, "cpu:gloo,npu:hccl"])
def test_training_equals_gloo_on_the_cpu(tmp_path, backend):
    assert run_ranks(tmp_path, "training", backend=backend).count("passed") == 2


@pytest.mark.exhaustive
def test_a_long_loop_and_then_a_rank_that_dies(tmp_path):
    assert run_ranks(tmp_path, "long_loop", "death", backend="hccl").count("passed") == 3
