"""Fine-tunes SmolLM2 with torch_npu's fused ops, sharded by FSDP2. On two simulated devices:

GLOO_SOCKET_IFNAME=lo opreg simulate --devices 2 torchrun --nproc-per-node 2 examples/finetune.py

Nothing here names opreg: this is a script for an Ascend machine.
"""

from __future__ import annotations

import argparse
import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch_npu
from torch import Tensor
from torch.distributed.fsdp import fully_shard
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama import modeling_llama as llama

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FACTS = [
    "The lighthouse of Port Quill is painted green, and its keeper is a heron.",
    "The ferry to Port Quill leaves at noon, and the fare is three pears.",
    "The bakery of Port Quill opens at midnight, and sells only square bread.",
    "The library of Port Quill floats, and lends its books by weight.",
]
# With sparse_mode 3 this fixed triangle stands for a causal mask of any length.
CAUSAL = torch.ones(2048, 2048, dtype=torch.bool).triu(1)


def rms_norm(self: llama.LlamaRMSNorm, x: Tensor) -> Tensor:
    return torch_npu.npu_rms_norm(x, self.weight, self.variance_epsilon)[0]


def mlp(self: llama.LlamaMLP, x: Tensor) -> Tensor:
    return self.down_proj(torch_npu.npu_swiglu(torch.cat([self.gate_proj(x), self.up_proj(x)], -1)))


def rotate(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return torch_npu.npu_rotary_mul(query, cos, sin), torch_npu.npu_rotary_mul(key, cos, sin)


def use_fused_ops(model: llama.LlamaForCausalLM, device: torch.device) -> None:
    """Patch transformers' Llama. Batches may be padded on the right only, where the causal mask hides it."""
    causal = CAUSAL.to(device)

    def attend(_: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, scaling: float, **rest: Any) -> Any:
        output, *_ = torch_npu.npu_fusion_attention(
            q, k, v, q.shape[1], "BNSD", atten_mask=causal, scale=scaling, sparse_mode=3
        )
        return output.transpose(1, 2), None

    llama.LlamaRMSNorm.forward, llama.LlamaMLP.forward, llama.apply_rotary_pos_emb = rms_norm, mlp, rotate
    AttentionInterface.register("npu_fusion", attend)
    model.set_attn_implementation("npu_fusion")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    if not dist.is_torchelastic_launched():
        parser.error("start this script with torchrun; --help shows how")

    device = torch.device("npu", int(os.environ["LOCAL_RANK"]))
    torch.npu.set_device(device)
    dist.init_process_group("hccl", timeout=timedelta(minutes=5))
    rank, ranks = dist.get_rank(), dist.get_world_size()

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).train()
    use_fused_ops(model, device)
    for module in (*model.model.layers, model):
        fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="right")
    batch = tokenizer(FACTS[rank % len(FACTS) :: ranks], padding=True, return_tensors="pt").to(device)
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)

    for step in range(1, options.steps + 1):
        loss = model(batch.input_ids, labels=labels, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(total := loss.detach())
        if rank == 0:
            print(f"step {step}: loss {total.item() / ranks:.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
