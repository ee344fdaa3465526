"""A Qwen3-style MoE layer made of `npu::` ops, against the faster of transformers' two on a CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import torch
from harness import Figure, time_ratio
from torch import Tensor
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import opreg
import opreg_npu as npu

HIDDEN = 1024


def layer(block: Any, x: Tensor) -> Tensor:
    weights, ids, _ = npu.npu_moe_gating_top_k_softmax_v2(
        x @ block.gate.weight.T, k=block.gate.top_k, renorm=1
    )
    rows, place, counts, _ = npu.npu_moe_init_routing_v2(
        x, ids, expert_num=block.gate.num_experts, expert_tokens_num_type=1, expert_tokens_num_flag=True
    )
    product = partial(
        npu.npu_grouped_matmul, group_list=counts, split_item=2, group_type=0, group_list_type=1
    )
    (hidden,) = product([rows], [block.experts.gate_up_proj.mT])
    (rows,) = product([npu.npu_swiglu(hidden)], [block.experts.down_proj.mT])
    return npu.npu_moe_token_unpermute(rows, place, weights)


def theirs(block: Any, implementation: str, x: Tensor) -> Callable[[], Tensor]:
    config = copy(block.experts.config)
    config._experts_implementation = implementation

    def run() -> Tensor:
        block.experts.config = config
        return block(x[None])[0]

    return run


def random_block(experts: int, picked: int, width: int) -> Any:
    config = Qwen3MoeConfig(
        hidden_size=HIDDEN,
        moe_intermediate_size=width,
        num_experts=experts,
        num_experts_per_tok=picked,
        norm_topk_prob=True,
    )
    block = Qwen3MoeSparseMoeBlock(config)
    for weight in block.parameters():
        weight.normal_(std=0.03)
    return block


def against_transformers(block: Any, tokens: int) -> Figure:
    x = torch.randn(tokens, HIDDEN)
    peers = [theirs(block, name, x) for name in ("eager", "grouped_mm")]
    name = f"MoE layer, {block.gate.num_experts} experts, {tokens} tokens / transformers"
    return time_ratio(name, partial(layer, block, x), *peers, at_most=1, rounds=5, agree_within=1e-4)


@torch.inference_mode()
def measure() -> Iterator[Figure]:
    torch.manual_seed(0)
    with opreg.prefer("portable"):
        yield against_transformers(random_block(8, 2, 1536), 4)
        yield against_transformers(random_block(128, 8, 384), 256)
