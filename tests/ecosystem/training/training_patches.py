"""Jobs for libraries that bring NPU code of their own. On the CPU the same models run unpatched."""

from functools import partial

import torch
from training_kit import continuations, gradients, run_jobs, tiny_model, token_rows


def token_log_probs(logits, labels):
    return logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]


def language_model(model, log_probs=token_log_probs):
    tokens = token_rows().to(model.device)
    loss = -log_probs(model(tokens[:, :-1]).logits, tokens[:, 1:]).mean()
    loss.backward()
    return {"loss": loss.detach().cpu(), "gradients": gradients(model), "tokens": continuations(model)}


def unpatched(family, device):
    return language_model(tiny_model(family).to(device))


def llamafactory(family, device):
    from llamafactory.v1.plugins.model_plugins.kernels.interface import apply_default_kernels

    kernels = "npu_fused_rmsnorm,npu_fused_rope,npu_fused_swiglu,npu_fused_moe"
    return language_model(apply_default_kernels(tiny_model(family).to(device), kernels))


def swift(family, device):
    import swift.model  # noqa: F401  It patches transformers where it finds an npu.

    return unpatched(family, device)


def verl(family, device):
    from verl.models.transformers.npu_patch import apply_npu_patches
    from verl.utils.torch_functional import logprobs_from_logits

    apply_npu_patches()
    return language_model(tiny_model(family).to(device), logprobs_from_logits)


def denoise(model, device, inputs):
    inputs = {name: value.to(device) for name, value in inputs.items()}
    sample = model.to(device)(**inputs).sample
    sample.square().mean().backward()
    return {"sample": sample.detach().cpu(), "gradients": gradients(model)}


def flux(device):
    from diffusers import FluxTransformer2DModel

    torch.manual_seed(0)
    model = FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=32,
        pooled_projection_dim=32,
        axes_dims_rope=(4, 4, 8),
    )
    model.set_attention_backend("_native_npu" if device == "npu" else "native")
    inputs = {
        "hidden_states": torch.randn(2, 16, 4),
        "encoder_hidden_states": torch.randn(2, 6, 32),
        "pooled_projections": torch.randn(2, 32),
        "timestep": torch.rand(2),
        "img_ids": torch.randn(16, 3),
        "txt_ids": torch.randn(6, 3),
    }
    return denoise(model, device, inputs)


def diffusers_layers(device):
    """diffusers picks the npu's ops for these by itself."""
    from diffusers.models.activations import GEGLU
    from diffusers.models.normalization import RMSNorm

    torch.manual_seed(0)
    model = torch.nn.Sequential(RMSNorm(32, eps=1e-6), GEGLU(32, 16))
    if device == "cpu":
        # On an npu diffusers asks for the tanh form, and elsewhere for the exact one.
        model[1].gelu = partial(torch.nn.functional.gelu, approximate="tanh")
    x = torch.randn(2, 5, 32).to(device)
    output = model.to(device)(x)
    output.square().mean().backward()
    return {"output": output.detach().cpu(), "gradients": gradients(model)}


if __name__ == "__main__":
    families = {"dense": "Qwen3", "moe": "Qwen3Moe"}
    run_jobs(
        {"flux": flux, "diffusers_layers": diffusers_layers}
        | {
            f"{job.__name__}_{kind}": partial(job, family)
            for job in (unpatched, llamafactory, swift, verl)
            for kind, family in families.items()
        }
    )
