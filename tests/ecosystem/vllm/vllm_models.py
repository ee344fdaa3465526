"""Tiny models with seeded random weights, and what transformers generates with a model in float32."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

NEW_TOKENS = 16
# With 128 tokens a step and a block, the last prompt is prefilled in chunks, beside the others' decoding, and
# starts in a second block. The middle one grows into its second block.
PROMPT_LENGTHS = (7, 120, 150)

_SIZES = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "max_position_embeddings": 512,
    # Large enough that attention is sharp, and that each layer changes the tokens.
    "initializer_range": 0.1,
    "bos_token_id": None,
    "eos_token_id": None,
}
_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 128, "norm_topk_prob": True}
CONFIGS = {
    "qwen3": lambda: transformers.Qwen3Config(**_SIZES, **_HEADS),
    "qwen3-moe": lambda: transformers.Qwen3MoeConfig(**_SIZES, **_HEADS, **_EXPERTS, num_experts=8),
    # The vendor's latent attention has these ranks built in.
    "deepseek": lambda: transformers.DeepseekV3Config(
        **_SIZES,
        **_EXPERTS,
        num_attention_heads=4,
        num_key_value_heads=4,
        q_lora_rank=128,
        kv_lora_rank=512,
        qk_nope_head_dim=128,
        qk_rope_head_dim=64,
        v_head_dim=128,
        first_k_dense_replace=1,
        # Each token takes both experts: in bfloat16 a choice between them would flip at near ties.
        n_routed_experts=2,
        n_group=1,
        topk_group=1,
        topk_method="noaux_tc",
        scoring_func="sigmoid",
    ),
}


def save_tiny(name, folder, dtype=torch.float16):
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(CONFIGS[name]()).to(dtype).save_pretrained(folder)
    return folder


def random_prompts():
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(_SIZES["vocab_size"], (n,), generator=generator).tolist() for n in PROMPT_LENGTHS]


def load(model):
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)


def greedy_tokens(model, prompts):
    options = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "eos_token_id": None}
    return [model.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist() for ids in prompts]


def logits_along(model, prompt, answer):
    """The logits from which each token of an answer was to be chosen."""
    return model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].detach().float()


def _to_int8(rows):
    scale = rows.abs().amax(-1, keepdim=True) / 127
    return (rows / scale).round(), scale


def quantise_to_w8a8(folder):
    """Rewrite a saved model as ModelSlim's W8A8_DYNAMIC. Returns a float32 model that rounds in the same places."""
    model, weights = load(folder), load_file(folder / "model.safetensors")
    description = dict.fromkeys(weights, "FLOAT")
    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            steps, scale = _to_int8(layer.weight.detach())
            scale = scale.half()
            parts = {"weight": steps.to(torch.int8), "weight_scale": scale, "weight_offset": scale * 0}
            weights |= {f"{name}.{part}": tensor for part, tensor in parts.items()}
            description |= {f"{name}.{part}": "W8A8_DYNAMIC" for part in parts}
            layer.weight.data = steps * scale
            layer.register_forward_pre_hook(lambda _, inputs: torch.mul(*_to_int8(inputs[0])))
    save_file(weights, folder / "model.safetensors")
    (folder / "quant_model_description.json").write_text(json.dumps(description))
    return model
