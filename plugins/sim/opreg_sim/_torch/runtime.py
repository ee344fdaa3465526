"""The slot for a further device, and torch's own classes and functions that must learn of it."""

from __future__ import annotations

import ctypes
import gc
import threading
from collections.abc import Callable, Mapping
from functools import wraps
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils import backend_registration

from opreg_sim._torch.compiler import hide_from_dynamo

_C: Any = torch._C

DEVICE_TYPE = int(_C._autograd.DeviceType.PrivateUse1)
Generator = _C.Generator
extension_device_name: Callable[[], str] = _C._get_privateuse1_backend_name


def answer_accelerator_calls(answers: Mapping[str, Callable[..., Any]]) -> None:
    """Replace functions behind `torch.accelerator` that need an allocator or a guard written in C++."""
    for name, answer in answers.items():
        setattr(_C, f"_accelerator_{name}", answer)


def extend_builtin(builtin: type, methods: Mapping[str, Callable[..., Any]]) -> None:
    """Replace methods of one of torch's C++ classes, which `setattr` refuses to do."""
    [attributes] = gc.get_referents(vars(builtin))
    attributes.update(methods)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(builtin))


def watch_construction(builtin: type, on_made: Callable[..., None]) -> None:
    """Call `on_made(instance, *args, **kwargs)` for each new instance of one of torch's C++ classes.

    Its own slots cannot be replaced, so it gets a subclass of its metaclass.
    """

    class Watching(type(builtin)):  # type: ignore[misc]
        @hide_from_dynamo
        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            made = super().__call__(*args, **kwargs)
            if cls is builtin:
                on_made(made, *args, **kwargs)
            return made

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(Watching))
    # An object's type is the last field of its header.
    field = id(builtin) + object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
    ctypes.c_void_p.from_address(field).value = id(Watching)


def is_same_generator(left: Any, right: Any) -> bool:
    """The dispatcher may hand a kernel another Python object for the same generator."""
    return bool(left._cdata == right._cdata)


def is_timed(event: torch.Event) -> bool:
    """torch tells this only in an event's text."""
    return "event_flag=0" not in torch.Event.__repr__(event)


def claim_device_slot(name: str, module: ModuleType) -> None:
    """Register the device.

    torch asks the guard for its type even while an error is on its way out of a backward hook, and aborts
    if that call fails. So the guard sets the error aside, and the engine's caller raises it.
    Where `native_guard` can replace this guard's methods, it is never asked.
    """
    set_aside = threading.local()
    device_type = _C._autograd.DeviceType.PrivateUse1
    raise_pending_error = ctypes.pythonapi.PyErr_Occurred

    class Guard(_C._acc.DeviceGuard):  # type: ignore[misc]
        @hide_from_dynamo
        def type_(self) -> Any:
            try:
                raise_pending_error()
            except BaseException as error:
                set_aside.error = error
            return device_type

    run_backward = torch.autograd.graph._engine_run_backward

    @wraps(run_backward)
    def run_backward_here(*args: Any, **kwargs: Any) -> Any:
        try:
            # The engine has no thread for a device that came after the first backward.
            with torch.autograd.set_multithreading_enabled(False):
                return run_backward(*args, **kwargs)
        except SystemError:
            if not vars(set_aside):
                raise
        raise vars(set_aside).pop("error")

    for holder in (torch.autograd, torch.autograd.graph):
        vars(holder)["_engine_run_backward"] = run_backward_here
    backend_registration._setup_privateuseone_for_python_backend(name, module, device_guard=Guard())
    # As with `cuda()`, a lazy module may move before its shapes are known.
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(getattr(Tensor, name))  # type: ignore[attr-defined]
