"""Ranks under torchrun, on loopback. What they check is in the `sim_*ranks.py` files."""

import socket
from pathlib import Path

import pytest
from sim_support import needs_device, simulate

pytestmark = needs_device


def run_ranks(folder, *checks, backend, ranks=2, script="sim_ranks.py"):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}"
    )
    program = [Path(__file__).with_name(script), folder, *checks]
    env = {"GLOO_SOCKET_IFNAME": "lo", "BACKEND": backend, "ASCEND_RT_VISIBLE_DEVICES": None}
    env["TORCH_NPU_DEVICE_CAPABILITY"] = None
    return simulate("--devices", ranks, *launcher.split(), *program, env=env, timeout=300).stdout


def test_two_ranks(tmp_path):
    checks = ("collectives", "subgroups", "graphs", "sync_batch_norm")
    assert run_ranks(tmp_path, *checks, backend="hccl").count("passed") == 8


@pytest.mark.exhaustive
def test_a_ddp_script_for_cuda(tmp_path):
    assert run_ranks(tmp_path, "cuda_script", backend="nccl").count("passed") == 2


@pytest.mark.exhaustive
def test_four_ranks(tmp_path):
    assert run_ranks(tmp_path, backend="hccl", ranks=4, script="sim_four_ranks.py").count("passed") == 4


@pytest.mark.exhaustive
@pytest.mark.parametrize("backend", [None, "cpu:gloo,npu:hccl"])
def test_training_equals_gloo_on_the_cpu(tmp_path, backend):
    assert run_ranks(tmp_path, "training", backend=backend).count("passed") == 2


@pytest.mark.exhaustive
def test_a_long_loop_and_then_a_rank_that_dies(tmp_path):
    assert run_ranks(tmp_path, "long_loop", "death", backend="hccl").count("passed") == 3
