"""Training stacks under the simulator give what a process without it gives on the CPU."""

import re
import socket
import sys
from functools import cache
from pathlib import Path

import pytest
import torch

from support.processes import run

HERE = Path(__file__).parent
SIMULATE = [sys.executable, "-m", "opreg_core.cli", "simulate"]
ENVIRONMENT = {
    "OPREG_STRICT": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "ASCEND_RT_VISIBLE_DEVICES": None,
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_MODE": "disabled",
}

FLOAT32 = {"rtol": 1e-4, "atol": 1e-5}
# torch.testing's own tolerance for the dtype.
BFLOAT16 = {"rtol": 1.6e-2, "atol": 1e-5}

ATTENTION = {"npu_fusion_attention"}
DENSE = {"npu_rms_norm", "npu_rotary_mul", "npu_swiglu"}
MOE = DENSE | {"npu_moe_token_permute", "npu_grouped_matmul", "npu_moe_token_unpermute"}

TRAINER_JOBS = {
    "lora_dense": BFLOAT16,
    "lora_moe": BFLOAT16,
    "fused_adamw": FLOAT32,
    "flash_attention_dense": FLOAT32,
    "flash_attention_moe": FLOAT32,
    "trl_sft": FLOAT32,
}
DIFFUSERS_JOBS = {"flux": ATTENTION, "diffusers_layers": {"npu_rms_norm", "npu_geglu"}}
RANK_JOBS = ("ddp", "fsdp2", "tensor_parallel")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Runs a script's jobs once, together, and gives a function that reads the record of one."""

    @cache
    def start(script, device, jobs, ranks=1):
        folder = tmp_path_factory.mktemp(device)
        launcher = [*SIMULATE, "--devices", ranks] if device == "npu" else [sys.executable]
        if ranks > 1:
            launcher += ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", ranks]
            launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
        env = ENVIRONMENT | {"HF_HUB_OFFLINE": "1", "HF_HOME": folder, "MODELSCOPE_CACHE": folder}
        run([*launcher, HERE / f"training_{script}.py", folder, device, *jobs], env=env, cwd=folder)

        def read(job, rank=0):
            record = torch.load(folder / f"{job}-{rank}.pt")
            if "error" in record:
                pytest.fail(f"{job} on the {device}:\n{record['error']}", pytrace=False)
            return record

        return read

    return start


def assert_same(simulated, plain, ops, tolerance=FLOAT32):
    assert simulated["ops"] >= ops and not plain["ops"]
    torch.testing.assert_close(simulated["result"], plain["result"], **tolerance)


@pytest.mark.parametrize("job", TRAINER_JOBS)
def test_trainers(records, job):
    simulated, plain = (records("trainers", device, tuple(TRAINER_JOBS))(job) for device in ("npu", "cpu"))
    assert_same(simulated, plain, ATTENTION, TRAINER_JOBS[job])


@pytest.fixture
def unpatched(records):
    return records("patches", "cpu", (*DIFFUSERS_JOBS, "unpatched_dense", "unpatched_moe"))


@pytest.mark.parametrize("job", DIFFUSERS_JOBS)
def test_diffusers(records, unpatched, job):
    assert_same(records("patches", "npu", tuple(DIFFUSERS_JOBS))(job), unpatched(job), DIFFUSERS_JOBS[job])


@pytest.mark.parametrize(("kind", "ops"), [("dense", DENSE), ("moe", MOE)], ids=["dense", "moe"])
@pytest.mark.parametrize("framework", ["llamafactory", "swift", "verl"])
def test_npu_patches(records, unpatched, framework, kind, ops):
    # Each framework patches transformers for good, so each has a process of its own.
    patched = records("patches", "npu", (f"{framework}_dense", f"{framework}_moe"))(f"{framework}_{kind}")
    own = {"npu_cross_entropy_loss"} if framework == "verl" else set()
    assert_same(patched, unpatched(f"unpatched_{kind}"), ops | own)


@pytest.mark.parametrize("job", RANK_JOBS)
def test_two_ranks(records, job):
    whole = records("ranks", "cpu", ("whole",))("whole")
    for rank in range(2):
        assert_same(records("ranks", "npu", RANK_JOBS, ranks=2)(job, rank), whole, DENSE | ATTENTION)


def test_the_example_learns():
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    command = [*SIMULATE, "--devices", 2, *launcher.split(), HERE.parents[2] / "examples/finetune.py"]
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", run(command, env=ENVIRONMENT).stdout)]
    assert len(losses) == 4 and losses == sorted(losses, reverse=True) and losses[-1] < losses[0] / 2
