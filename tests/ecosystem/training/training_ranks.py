"""Jobs for two ranks under `accelerate launch`, with the example's fused ops. `whole` is one plain process."""

import os
import runpy
from datetime import timedelta
from functools import cache
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator, InitProcessGroupKwargs
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, parallel
from training_kit import run_jobs, tiny_model, token_rows

EXAMPLE = Path(__file__).parents[3] / "examples/finetune.py"
RANK = int(os.environ.get("RANK", "0"))


def train(model, tokens):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    losses = torch.stack(losses)
    if dist.is_initialized():
        dist.all_reduce(losses, dist.ReduceOp.AVG)
    gradients = [weight.grad for weight in model.parameters()]
    gradients = [part.full_tensor() if isinstance(part, DTensor) else part for part in gradients]
    return {"losses": losses.cpu(), "gradients": [gradient.cpu() for gradient in gradients]}


@cache
def accelerator():
    made = Accelerator(kwargs_handlers=[InitProcessGroupKwargs(backend="hccl", timeout=timedelta(minutes=2))])
    assert (made.device, made.num_processes, dist.get_backend()) == (torch.device("npu", RANK), 2, "hccl")
    return made


def fused_model():
    device = accelerator().device
    model = tiny_model("Llama").to(device)
    runpy.run_path(EXAMPLE)["use_fused_ops"](model, device)
    return model


def whole(device):
    return train(tiny_model("Llama"), token_rows())


def ddp(device):
    model = accelerator().prepare(fused_model())
    assert isinstance(model, torch.nn.parallel.DistributedDataParallel)
    return train(model, token_rows().chunk(2)[RANK].to(device))


def fsdp2(device):
    model = fused_model()
    for module in (*model.model.layers, model):
        fully_shard(module)
    return train(model, token_rows().chunk(2)[RANK].to(device))


def tensor_parallel(device):
    model = fused_model()
    columns = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj"]
    plan = dict.fromkeys(columns, parallel.ColwiseParallel())
    plan |= dict.fromkeys(["self_attn.o_proj", "mlp.down_proj"], parallel.RowwiseParallel())
    mesh = dist.init_device_mesh(device, (2,))
    for layer in model.model.layers:
        parallel.parallelize_module(layer, mesh, plan)
    return train(model, token_rows().to(device))


if __name__ == "__main__":
    run_jobs({job.__name__: job for job in (whole, ddp, fsdp2, tensor_parallel)}, RANK)
    if dist.is_initialized():
        dist.destroy_process_group()
