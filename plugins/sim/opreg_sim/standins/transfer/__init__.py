"""`torch_npu.contrib.transfer_to_npu`. Importing it sends a program that was written for CUDA to the npu."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any

import torch

from opreg_core.import_hooks import once_imported
from opreg_sim._torch import fold_in_dynamo
from opreg_sim.rules.verdicts import refuse
from opreg_sim.standins import profiler, runtime
from opreg_sim.standins.transfer import _torch
from opreg_sim.standins.transfer.redirects import class_to_npu, on_npu, to_hccl, to_npu, wrap
from opreg_sim.state import settings

__all__: list[str] = []

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_quantized empty_strided eye
    from_file full full_like hamming_window hann_window kaiser_window linspace logspace normal ones ones_like
    rand rand_like randint randint_like randn randn_like randperm range scalar_tensor sparse_compressed_tensor
    sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros zeros_like
"""
_TAKE_A_DEVICE = {
    torch: f"{_FACTORIES} load set_default_device get_device_module get_autocast_dtype set_autocast_dtype",
    torch.fft: "fftfreq rfftfreq",
    torch.amp: "custom_fwd custom_bwd",
    torch.Tensor: "to new_empty new_empty_strided new_full new_ones new_tensor new_zeros pin_memory",
    torch.UntypedStorage: "__new__",
    torch.nn.Module: "to to_empty",
    torch.autocast: "__init__",
    torch.amp.GradScaler: "__init__",
}
_TAKE_A_BACKEND = {
    "torch.distributed": "init_process_group init_device_mesh",
    "torch.distributed.device_mesh": "init_device_mesh DeviceMesh.__init__",
    "torch.distributed.fsdp": "FullyShardedDataParallel.__init__",
    "torch.distributed.pipelining.stage": "PipelineStage.__init__ build_stage",
    "torch.nn.parallel": "DistributedDataParallel.__init__",
}
# These choose between CUDA and the npu themselves, so they get the true answer about CUDA.
_KNOW_THE_NPU = {
    "accelerate.commands.config.default": "write_basic_config",
    "accelerate.commands.env": "env_command",
    "accelerate.launchers": "notebook_launcher",
    "accelerate.state": "PartialState._prepare_backend",
    "accelerate.utils.bnb": "get_quantized_model_device_map load_and_quantize_model",
    "accelerate.utils.environment": "override_numa_affinity",
    "accelerate.utils.imports": "is_cuda_available",
    "accelerate.utils.megatron_lm": "initialize",
    "accelerate.utils.modeling": "get_max_memory",
    "peft.utils.other": "infer_device",
    "transformers.trainer": "Trainer._load_rng_state Trainer._save_rng_state",
    "transformers.trainer_utils": "TrainerMemoryTracker.start",
    "transformers.training_args": "TrainingArguments.__post_init__",
    "transformers.utils.import_utils": """
        is_bitsandbytes_available is_causal_conv1d_available is_flash_attn_2_available is_mamba_ssm_available
        is_torch_bf16_gpu_available is_torch_cuda_available is_torch_tf32_available
    """,
    "trl.import_utils": "is_bitsandbytes_available",
    "trl.trainer.utils": "get_kbit_device_map",
}

_CONSTANT_IN_A_TRACE = (
    "cuda.get_device_properties get_autocast_dtype get_autocast_gpu_dtype is_autocast_enabled"
)

_cuda_is_available = torch.cuda.is_available


def _without_cuda(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        pretence, torch.cuda.is_available = torch.cuda.is_available, _cuda_is_available
        try:
            return function(*args, **kwargs)
        finally:
            torch.cuda.is_available = pretence

    return call


def _wrap_on_import(table: dict[str, str], wrapper: Callable[[Any], Any]) -> None:
    def wrap_in(module: str) -> None:
        wrap(sys.modules[module], table[module], wrapper)

    for module in table:
        once_imported(module, partial(wrap_in, module))


def _device_capability(device: Any = None) -> tuple[int, ...] | None:
    """torch's `broadcast` indexes this for each tensor that `is_cuda`, and the vendor leaves it to fail.

    Only the caller's frame shows that, since a program may have imported `broadcast` by name already.
    """
    capability, caller = runtime.get_device_capability(on_npu(device)), sys._getframe(1)
    place = caller.f_globals.get("__name__"), caller.f_code.co_name
    if capability is not None or place != ("torch.distributed.distributed_c10d", "broadcast"):
        return capability
    if settings().limits:
        refuse(
            "torch.distributed.broadcast",
            "After transfer_to_npu, torch asks for the tensor's CUDA capability, and an npu has none.",
            quote="'NoneType' object is not subscriptable",
            cure="Set TORCH_NPU_DEVICE_CAPABILITY=8.0, here and on the cluster.",
        )
    return 8, 0


def _overlay_cuda() -> None:
    for suffix in ("", ".amp", ".amp.autocast_mode", ".amp.grad_scaler", ".memory", ".random"):
        npu, cuda = import_module(f"torch_npu.npu{suffix}"), import_module(f"torch.cuda{suffix}")
        for name in npu.__all__:
            if not inspect.ismodule(value := getattr(npu, name)):
                takes_arguments = inspect.isfunction(value) and inspect.signature(value).parameters
                setattr(cuda, name, to_npu(value) if takes_arguments else value)
    wrap(torch.cuda, "device.__init__")
    npu = import_module("torch_npu.npu")
    vars(torch.cuda).update(
        CUDAGraph=npu.NPUGraph, DoubleTensor=npu.FloatTensor, get_device_capability=_device_capability
    )
    for owner in (torch.Tensor, torch.nn.Module):
        owner.cuda = to_npu(vars(owner)["npu"])  # type: ignore[method-assign]
    for holder in (torch.Tensor, torch.TypedStorage):
        holder.is_cuda = vars(holder)["is_npu"]  # type: ignore[method-assign]
    _torch.answer_for_cuda(lambda: "npu" if runtime.is_available() else None)


def _overlay_autocast() -> None:
    is_enabled, set_enabled = to_npu(torch.is_autocast_enabled), to_npu(torch.set_autocast_enabled)

    def set_autocast_enabled(*args: Any, **kwargs: Any) -> None:
        # The form that names no device means CUDA.
        set_enabled(*(("npu", *args) if len(args) + len(kwargs) == 1 else args), **kwargs)

    vars(torch).update(
        is_autocast_enabled=lambda device_type=None: is_enabled(device_type or "npu"),
        set_autocast_enabled=set_autocast_enabled,
        get_autocast_gpu_dtype=lambda: runtime.get_autocast_dtype(),
        set_autocast_gpu_dtype=runtime.set_autocast_dtype,
    )


def _overlay_profiler() -> None:
    for name in ("profile", "schedule", "tensorboard_trace_handler"):
        setattr(torch.profiler, name, getattr(profiler, name))
    activities: Any = torch.profiler.ProfilerActivity
    activities.CUDA = profiler.ProfilerActivity.NPU


def _overlay_nccl() -> None:
    _wrap_on_import(_TAKE_A_BACKEND, to_hccl)
    _torch.wrap_group_internals(to_hccl)
    hccl = import_module("torch_npu._C._distributed_c10d").ProcessGroupHCCL
    vars(torch.distributed).update(is_nccl_available=lambda: True, ProcessGroupNCCL=hccl)
    vars(torch.distributed.distributed_c10d).update(ProcessGroupNCCL=hccl)
    del torch.distributed.Backend.default_device_backend_map["cuda"]


def _transfer() -> None:
    wrap(_torch.device_context(), "__init__")
    _overlay_cuda()
    for owner, names in _TAKE_A_DEVICE.items():
        wrap(owner, names)
    _torch.allow_on_lazy_parameters(torch.Tensor.to)
    vars(torch).update(Event=class_to_npu(torch.Event), Generator=class_to_npu(torch.Generator))
    _overlay_autocast()
    _overlay_profiler()
    # TorchScript cannot read the wrapped factories, and the vendor switches it off too.
    vars(torch.jit).update(script=lambda obj, *args, **kwargs: obj, script_method=lambda fn: fn)
    if hasattr(torch.distributed, "is_hccl_available"):
        _overlay_nccl()
    _wrap_on_import(_KNOW_THE_NPU, _without_cuda)
    fold_in_dynamo([f"torch.{name}" for name in _CONSTANT_IN_A_TRACE.split()])


_transfer()
