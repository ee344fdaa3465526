"""A script that was written for CUDA runs after `transfer_to_npu`."""

from sim_support import needs_device, simulate

pytestmark = needs_device

SCRIPT = """
from pathlib import Path

import opreg_sim
import torch

def train(device):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 2).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.ones(3, 4, device=device)).square().mean().backward()
        optimizer.step()
    return model

expected = train("cpu")
from torch_npu.contrib import transfer_to_npu

assert torch.cuda.is_available() and torch.cuda.get_device_name("cuda:0") == "Ascend910B4"
torch.cuda.set_device("cuda:0")
model = train(torch.device("cuda"))
assert model.weight.is_cuda and model.weight.device.type == "npu"
torch.testing.assert_close(model.weight.cpu(), expected.weight)
with torch.autocast("cuda", dtype=torch.bfloat16):
    assert torch.is_autocast_enabled() and model(torch.ones(4).cuda()).dtype == torch.bfloat16
with torch.device("cuda"):
    assert torch.zeros(1).is_npu
assert expected.cuda().weight.is_npu and torch.nn.LazyLinear(2).to("cuda").weight.is_npu
torch.save(torch.ones(2), "cuda.pt")
assert torch.load("cuda.pt", map_location="cuda:0").is_npu
state = torch.cuda.random.get_rng_state()
first = torch.rand(3, device="cuda")
torch.cuda.random.set_rng_state(state)
assert torch.equal(first, torch.rand(3, device="cuda"))
assert isinstance(torch.Generator("cuda"), torch.Generator)
assert torch.cuda.CUDAGraph is torch.npu.NPUGraph
assert torch.cuda.DoubleTensor([1]).dtype == torch.float32 and torch.cuda.LongTensor(2, 3).is_npu
assert isinstance(torch.ones(1).type(torch.cuda.HalfTensor), torch.cuda.HalfTensor)
assert torch.cuda.amp.grad_scaler.GradScaler is torch.npu.amp.GradScaler
assert torch.UntypedStorage(4, device="cuda").device.type == "npu" == torch._utils._get_available_device_type()
start, end = torch.Event("cuda", enable_timing=True), torch.Event(device="cuda:0", enable_timing=True)
start.record(), torch.cuda.current_stream().record_event(end)
assert start.elapsed_time(end) >= 0 and isinstance(start, torch.Event) and issubclass(torch.npu.Event, torch.Event)
for switch in (lambda on: torch.set_autocast_enabled(on), lambda on: torch.set_autocast_enabled("cuda", on)):
    for on in (True, False):
        switch(on)
        assert torch.is_autocast_enabled("npu") is on
torch.set_autocast_gpu_dtype(torch.bfloat16)
assert torch.get_autocast_gpu_dtype() == torch.get_autocast_dtype("npu") == torch.bfloat16

from torch.profiler import ProfilerActivity, profile, schedule, tensorboard_trace_handler

plan, handler = schedule(wait=0, warmup=1, active=1, repeat=1), tensorboard_trace_handler("traces")
with profile(activities=[ProfilerActivity.CUDA], schedule=plan, on_trace_ready=handler) as running:
    for _ in range(2):
        model(torch.ones(4).cuda())
        running.step()
[trace] = Path("traces").glob("*_ascend_pt/*/trace_view.json")
assert "aten::linear" in trace.read_text()

@torch.compile(backend="aot_eager", fullgraph=True)
def traced(x):
    named = torch.cuda.is_available() and torch.cuda.get_device_properties("cuda").name == "Ascend910B4"
    number = torch.cuda.current_device() + named + torch.is_autocast_enabled()
    return x.to("cuda") + torch.ones(1, device="cuda") + number

assert traced(torch.ones(1).cuda()).item() == 3
# With triton installed, Dynamo asks this.
assert not torch.utils._triton._device_supports_tma()

import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.pipelining import PipelineStage
from torch.distributed.fsdp import FullyShardedDataParallel

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
assert dist.get_backend() == "hccl" and dist.DeviceMesh("cuda", [0]).device_type == "npu"
sharded = FullyShardedDataParallel(torch.nn.Linear(2, 2), device_id=torch.device("cuda", 0))
assert sharded(torch.ones(2).cuda()).is_npu
assert PipelineStage(model, 0, 1, torch.device("cuda", 0)).device.type == "npu"
opreg_sim.enable(limits=False)
checkpoint.save({"first": first}, checkpoint_id="saved")
checkpoint.load(loaded := {"first": torch.zeros(3).cuda()}, checkpoint_id="saved")
assert torch.equal(loaded["first"], first)
dist.broadcast(first, 0)
assert torch.cuda.get_device_capability() is None
dist.destroy_process_group()
print("done")
"""


def test_a_cuda_script(tmp_path):
    env = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_NPU_DEVICE_CAPABILITY": None}
    assert simulate("-c", SCRIPT, cwd=tmp_path, env=env).stdout == "done\n"
