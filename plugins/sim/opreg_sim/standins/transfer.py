"""`torch_npu.contrib.transfer_to_npu`. Importing it sends a program that was written for CUDA to the npu."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any

import torch

from opreg_core.import_hooks import once_imported
from opreg_sim import _torch

__all__: list[str] = []

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_strided eye full full_like
    hamming_window hann_window kaiser_window linspace logspace normal ones ones_like rand rand_like randint
    randint_like randn randn_like randperm range scalar_tensor tensor tril_indices triu_indices zeros zeros_like
"""
_TAKE_A_DEVICE = {
    torch: f"{_FACTORIES} load set_default_device get_device_module get_autocast_dtype set_autocast_dtype",
    torch.fft: "fftfreq rfftfreq",
    torch.amp: "custom_fwd custom_bwd",
    torch.Tensor: "to new_empty new_empty_strided new_full new_ones new_tensor new_zeros",
    torch.nn.Module: "to to_empty",
    torch.autocast: "__init__",
    torch.amp.GradScaler: "__init__",
}
# These choose between CUDA and the npu themselves, so they get the true answer about CUDA.
_KNOW_THE_NPU = {
    "accelerate.state": "PartialState._prepare_backend",
    "accelerate.utils.imports": "is_cuda_available",
    "accelerate.utils.modeling": "get_max_memory",
    "peft.utils.other": "infer_device",
    "transformers.trainer": "Trainer._load_rng_state Trainer._save_rng_state",
    "transformers.trainer_utils": "TrainerMemoryTracker.start",
    "transformers.training_args": "TrainingArguments.__post_init__",
    "transformers.utils.import_utils": """
        is_bitsandbytes_available is_causal_conv1d_available is_flash_attn_2_available is_mamba_ssm_available
        is_torch_bf16_gpu_available is_torch_cuda_available is_torch_tf32_available
    """,
    "trl.trainer.utils": "get_kbit_device_map",
}

_FSDP = "torch.distributed.fsdp"

_cuda_is_available = torch.cuda.is_available
_Generator = torch.Generator


def _on_npu(value: Any) -> Any:
    """Only whole device names change, so that a file named cuda.pt keeps its name."""
    if isinstance(value, str) and (value == "cuda" or (value.startswith("cuda:") and value[5:].isdigit())):
        return "npu" + value[4:]
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if type(value) is dict:
        return {_on_npu(key): _on_npu(item) for key, item in value.items()}
    return value


def _on_hccl(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"(\w+:)?\w+(,\w+:\w+)*", value):
        return re.sub(r"\bnccl\b", "hccl", re.sub(r"\bcuda\b", "npu", value), flags=re.IGNORECASE)
    return [_on_npu(item) for item in value] if type(value) is list else _on_npu(value)


def _redirected(function: Callable[..., Any], change: Callable[[Any], Any] = _on_npu) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*[change(arg) for arg in args], **{key: change(arg) for key, arg in kwargs.items()})

    return call


def _without_cuda(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        pretence, torch.cuda.is_available = torch.cuda.is_available, _cuda_is_available
        try:
            return function(*args, **kwargs)
        finally:
            torch.cuda.is_available = pretence

    return call


def _wrap(root: Any, paths: str, wrapper: Callable[[Any], Any]) -> None:
    """A library's release need not have every one of the names."""
    for path in paths.split():
        holder, _, name = path.rpartition(".")
        owner = getattr(root, holder, None) if holder else root
        if hasattr(owner, name):
            setattr(owner, name, wrapper(getattr(owner, name)))


def _tell_the_truth(module: str) -> None:
    _wrap(sys.modules[module], _KNOW_THE_NPU[module], _without_cuda)


class _LikeGenerator(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return _Generator(_on_npu(device))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


def _overlay_cuda() -> None:
    for suffix in ("", ".amp", ".memory", ".random"):
        npu, cuda = import_module(f"torch_npu.npu{suffix}"), import_module(f"torch.cuda{suffix}")
        for name in npu.__all__:
            if not inspect.ismodule(value := getattr(npu, name)):
                setattr(cuda, name, _redirected(value) if inspect.isfunction(value) else value)
    _wrap(torch.cuda, "device.__init__", _redirected)
    vars(torch.cuda)["CUDAGraph"] = import_module("torch_npu.npu").NPUGraph
    for owner, name in ((torch.Tensor, "cuda"), (torch.Tensor, "is_cuda"), (torch.nn.Module, "cuda")):
        twin = getattr(owner, name.replace("cuda", "npu"))
        setattr(owner, name, _redirected(twin) if callable(twin) else twin)


def _transfer() -> None:
    _wrap(_torch.device_context(), "__init__", _redirected)
    _overlay_cuda()
    for owner, names in _TAKE_A_DEVICE.items():
        _wrap(owner, names, _redirected)
    _torch.allow_on_lazy_parameters(torch.Tensor.to)
    is_enabled = torch.is_autocast_enabled
    vars(torch).update(
        Generator=_LikeGenerator("Generator", (), {}),
        is_autocast_enabled=lambda device_type="npu": is_enabled(_on_npu(device_type)),
    )
    # TorchScript cannot read the wrapped factories, and the vendor switches it off too.
    vars(torch.jit).update(script=lambda obj, *args, **kwargs: obj)
    if torch.distributed.is_available():
        to_hccl = partial(_redirected, change=_on_hccl)
        _wrap(torch.distributed, "init_process_group new_group init_device_mesh", to_hccl)
        _wrap(import_module("torch.distributed.device_mesh"), "init_device_mesh DeviceMesh.__init__", to_hccl)
        once_imported(
            _FSDP, lambda: _wrap(sys.modules[_FSDP], "FullyShardedDataParallel.__init__", _redirected)
        )
        _wrap(torch.nn.parallel.DistributedDataParallel, "__init__", to_hccl)
        vars(torch.distributed).update(is_nccl_available=lambda: True)
    for module in _KNOW_THE_NPU:
        once_imported(module, partial(_tell_the_truth, module))


_transfer()
