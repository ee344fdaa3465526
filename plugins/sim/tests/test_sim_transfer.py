"""A script that was written for CUDA runs after `transfer_to_npu`."""

from sim_support import needs_device, simulate

pytestmark = needs_device

SCRIPT = """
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

import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
assert dist.get_backend() == "hccl" and dist.DeviceMesh("cuda", [0]).device_type == "npu"
sharded = FullyShardedDataParallel(torch.nn.Linear(2, 2), device_id=torch.device("cuda", 0))
assert sharded(torch.ones(2).cuda()).is_npu
dist.broadcast(first, 0)
dist.destroy_process_group()
print("done")
"""


def test_a_cuda_script(tmp_path):
    env = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_NPU_DEVICE_CAPABILITY": "8.0"}
    assert simulate("-c", SCRIPT, cwd=tmp_path, env=env).stdout == "done\n"
