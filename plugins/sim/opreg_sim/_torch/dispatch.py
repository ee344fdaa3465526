"""Dispatch keys, the ops' kernels and schemas, and the state of autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import FrameType
from typing import Any

import torch
from torch import Tensor

_C: Any = torch._C

DEVICE_KEY = "PrivateUse1"
AUTOGRAD_KEY = "AutogradPrivateUse1"
AUTOCAST_KEY = "AutocastPrivateUse1"
OTHER_LAYOUT_KEYS = ("SparsePrivateUse1", "SparseCsrPrivateUse1", "QuantizedPrivateUse1")


def _key_set(*names: str) -> Any:
    return reduce(
        lambda left, right: left | right, (_C.DispatchKeySet(getattr(_C.DispatchKey, n)) for n in names)
    )


CPU_KEYS = _key_set("CPU")
_NO_KEYS = _key_set("Undefined")
_WRAPPER_KEYS = _key_set("Python", "Functionalize", "FuncTorchBatched", "FuncTorchGradWrapper", "ZeroTensor")
_CALLERS_KEYS = _key_set(
    "AutocastCPU", AUTOCAST_KEY, "Python", "PythonTLSSnapshot", "AutogradFunctionality", "ADInplaceOrView"
)
_NOT_PLAIN = ~_key_set(
    AUTOGRAD_KEY, "ADInplaceOrView", "BackendSelect", "Conjugate", "Negative", DEVICE_KEY, "CPU"
).raw_repr()
_FORWARD_MODE = vars(torch.autograd.forward_ad)
any_requires_grad: Callable[..., bool] = _C._any_requires_grad
next_node_number: Callable[[], int] = _C._autograd._get_sequence_nr
no_torch_function = _C.DisableTorchFunction
below_callers_modes = partial(_C._ExcludeDispatchKeyGuard, _CALLERS_KEYS)
no_autocast = partial(_C._ExcludeDispatchKeyGuard, _key_set(AUTOCAST_KEY))


def on_cpu_key(op: Any) -> Callable[..., Any]:
    """The CPU kernel of an op, to run on the device's own tensors."""
    return partial(op._handle.redispatch_boxed, CPU_KEYS)


def on_meta_key(op: Any) -> Callable[..., Any]:
    """An op's meta function, to run on host tensors, for which torch's ops are much faster."""
    return partial(op._handle.redispatch_boxed, _key_set("Meta"))


def direct(op: Any) -> Callable[..., Any]:
    """An overload without its Python wrapper."""
    function: Callable[..., Any] = op._op
    return function


def arguments_of(op: Any) -> Sequence[Any]:
    arguments: Sequence[Any] = op._schema.arguments
    return arguments


def takes_numbers_as_tensors(op: Any) -> bool:
    return op.namespace == "aten" and bool(_C._should_allow_numbers_as_tensors(op._opname))


def aten_ops_with_kernel(key: str) -> set[str]:
    names = _C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def has_kernel(op: Any, key: str) -> bool:
    """Whether one was registered for that very key."""
    return bool(_C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def has_cpu_kernel(op: Any) -> bool:
    return bool(_C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"))


def aten_op(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def is_plain(tensor: Tensor) -> bool:
    """Whether a tensor has real memory, and no subclass, tracer or transform stands in front of it."""
    keys = _C._dispatch_keys(tensor)
    return bool(keys & _WRAPPER_KEYS == _NO_KEYS)


def composite_kernel(op: Any) -> Callable[..., Any]:
    """What torch splits an op into. A compiler's trace prefers the version in Python, if there is one."""
    native = partial(op._op_dk, _C.DispatchKey.CompositeImplicitAutograd)
    is_included, tracing = _C._dispatch_tls_is_dispatch_key_included, _C.DispatchKey.PythonDispatcher

    def split(*args: Any, **kwargs: Any) -> Any:
        if is_included(tracing):
            return op.decompose(*args, **kwargs)
        with no_torch_function():
            return native(*args, **kwargs)

    return split


def reaches_only_the_device(keys: Any) -> bool:
    """Whether no subclass, mode, tracer or transform waits below the kernel that got these keys."""
    return not keys.raw_repr() & _NOT_PLAIN


def is_in_forward_mode() -> bool:
    return bool(_FORWARD_MODE["_current_level"] >= 0)


def running_node_number() -> int | None:
    node = _C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def starts_backward(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_engine_run_backward"


def cpu_would_fuse_attention(*args: Any, **kwargs: Any) -> bool:
    return bool(torch._fused_sdp_choice(*args, **kwargs) == int(_C._SDPBackend.FLASH_ATTENTION))


def is_defined(name: str) -> bool:
    return bool(_C._dispatch_has_kernel(name))
