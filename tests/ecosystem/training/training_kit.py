"""What the jobs share: tiny models, their data, and a record of the `npu::` ops that a job reaches."""

import sys
import traceback
from pathlib import Path

import torch
import transformers

SIZES = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}


def tiny_model(family, **options):
    """On the CPU, and with the same weights in every process."""
    sizes = SIZES | (EXPERTS if family.endswith("Moe") else {})
    config = getattr(transformers, f"{family}Config")(**sizes, architectures=[f"{family}ForCausalLM"])
    model = transformers.AutoModelForCausalLM.from_config(config, **options)
    generator = torch.Generator().manual_seed(0)
    for _, weight in sorted(model.named_parameters()):
        # A norm's weights lie around 1, but must differ from it to be tested.
        torch.nn.init.normal_(weight, float(weight.ndim == 1), 0.1, generator)
    return model


def token_rows(rows=4, length=12):
    return torch.randint(1, SIZES["vocab_size"], (rows, length), generator=torch.Generator().manual_seed(1))


def gradients(model):
    return {name: weight.grad.cpu() for name, weight in model.named_parameters() if weight.grad is not None}


def continuations(model):
    """Greedy tokens after prompts of unequal lengths."""
    prompts = token_rows(2, 7).to(model.device)
    prompts[0, :3] = 0
    tokens = model.eval().generate(prompts, attention_mask=prompts != 0, max_new_tokens=6, do_sample=False)
    return tokens.cpu()


def run_jobs(jobs, rank=0):
    """Serve the command line `FOLDER DEVICE JOB...`. A job's result, or its traceback, goes in the folder."""
    folder, device, *names = sys.argv[1:]
    for name in names:
        try:
            with torch.autograd.profiler.profile() as profile:
                result = jobs[name](device)
        except Exception:
            record = {"error": traceback.format_exc()}
        else:
            events = {event.name() for event in profile.kineto_results.events()}
            ops = {event.removeprefix("npu::") for event in events if event.startswith("npu::")}
            record = {"result": result, "ops": ops}
        torch.save(record, Path(folder, f"{name}-{rank}.pt"))
