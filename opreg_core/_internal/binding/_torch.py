"""Every private torch API that binding uses, so that a new torch has one place to break."""

from __future__ import annotations

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch._library.autograd import Info, make_autograd_impl
from torch._library.fake_impl import FakeImplHolder
from torch._library.simple_registry import singleton as _simple_registry
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.library import Library
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

__all__ = [
    "FakeTensorMode",
    "FunctionalTensorMode",
    "tree_flatten",
    "tree_leaves",
    "tree_map_only",
    "tree_unflatten",
]

F = TypeVar("F", bound=Callable[..., Any])

_C: Any = torch._C

ANY_DEVICE = "CompositeExplicitAutograd"
EXTENSION_DEVICE = "PrivateUse1"
_TRANSFORMS = "FuncTorchDynamicLayerFrontMode"
DYNAMO_REGISTRY = "torch._dynamo.backends.registry"
INDUCTOR_CODEGEN = "torch._inductor.codegen.common"


def _any_requires_grad(*args: Any, **kwargs: Any) -> bool:
    for value in (*args, *kwargs.values()) if kwargs else args:
        if _any_requires_grad(*value) if type(value) is list else getattr(value, "requires_grad", False):
            return True
    return False


# torch 2.7 lacks the native one.
any_requires_grad: Callable[..., bool] = getattr(_C, "_any_requires_grad", _any_requires_grad)
any_autocast_enabled: Callable[[], bool] = _C._is_any_autocast_enabled
autocast_disabled = _C._DisableAutocast
below_autograd = _C._AutoDispatchBelowAutograd
extension_device_name: Callable[[], str] = _C._get_privateuse1_backend_name

_NO_KEYS = _C.DispatchKeySet(_C.DispatchKey.Undefined)
writes_are_uncounted = partial(_C._dispatch_tls_is_dispatch_key_excluded, _C.DispatchKey.ADInplaceOrView)
_DEFAULT_INCLUDED = _NO_KEYS.add(_C.DispatchKey.BackendSelect).add(_C.DispatchKey.ADInplaceOrView)


def normal_schema(schema: str) -> str:
    """A schema as torch prints it. Raises if torch cannot read it."""
    return str(_C.parse_schema(schema))


def defined_schema(name: str) -> str | None:
    if not _C._dispatch_has_kernel(name):
        return None
    packet, _, overload = name.partition(".")
    try:
        return str(_C._dispatch_find_schema_or_throw(packet, overload).schema())
    except RuntimeError:
        return None


def has_kernel(name: str, key: str) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(name, key))


def has_meta(name: str) -> bool:
    return _simple_registry.find(name).fake_impl.kernel is not None or has_kernel(name, "Meta")


@cache
def dispatch_key(device: str) -> str:
    """A device type that torch does not know can only be the extension device, now or once it is named."""
    try:
        return str(_C._dispatch_key_for_device(device))
    except RuntimeError:
        return EXTENSION_DEVICE


def defaults(overload: Any) -> dict[str, Any]:
    return {arg.name: arg.default_value for arg in overload._schema.arguments if arg.has_default_value()}


def overload_name(overload: object) -> str | None:
    return str(overload.name()) if isinstance(overload, torch._ops.OpOverload) else None


def define(library: Library, schema: str) -> None:
    """`Library.define`, without its probe of `torch.ops`, which is slow and publishes half-bound ops."""
    local = schema.partition("::")[2]
    name = local.partition("(")[0].strip()
    assert library.m is not None
    library.m.define(local, "", ())
    library._op_defs.add(f"{library.ns}::{name}")
    if (packet := vars(getattr(torch.ops, library.ns)).get(name.partition(".")[0])) is not None:
        torch._ops._refresh_packet(packet)


def uncached_packet(namespace: str, name: str) -> object:
    holder = getattr(torch.ops, namespace)
    packet = type(holder).__getattr__(holder, name)
    vars(holder).pop(name, None)
    return packet


def cache_packet(namespace: str, name: str, packet: Any) -> None:
    if _C._jit_get_schemas_for_operator(f"{namespace}::{name}"):
        torch._ops._refresh_packet(packet)
        setattr(getattr(torch.ops, namespace), name, packet)


def override(library: Library, name: str, kernel: Callable[..., Any], key: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*Overriding a previously registered kernel")
        assert library.m is not None
        library.m.impl(name, key, kernel, False)


def native_kernel(name: str, key: str) -> Callable[..., Any] | None:
    """The kernel now in a slot, callable after it has been overridden; None where torch cannot give it."""
    if not hasattr(torch.library, "get_kernel"):
        return None
    kernel: Any = torch.library.get_kernel(name, key)
    keys = _C.DispatchKeySet(getattr(_C.DispatchKey, key))
    return lambda *args, **kwargs: kernel.call_boxed(keys, *args, **kwargs)


def before_transforms(library: Library, name: str, check: Callable[..., None]) -> None:
    """Run `check` on the arguments as torch.func's transforms see them. Other calls never reach this key."""
    if not hasattr(torch.library, "get_kernel") or has_kernel(name, _TRANSFORMS):
        return
    transform: Any = _C._dispatch_get_computed_kernel_for_dispatch_key(
        name, getattr(_C.DispatchKey, _TRANSFORMS)
    )

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return transform.call_boxed(keys, *args, **kwargs)

    assert library.m is not None
    library.m.impl(name, _TRANSFORMS, hide_from_dynamo(kernel), True)


def register_fake(library: Library, name: str, function: Callable[..., Any]) -> None:
    """`torch.library.register_fake`, without its walk of the stack and of every loaded module."""
    holder: Any = _simple_registry.find(name).fake_impl
    owner = (library,) if _fake_needs_library() else ()
    library._registration_handles.append(holder.register(function, "opreg", *owner))


@cache
def _fake_needs_library() -> bool:
    return "lib" in inspect.signature(FakeImplHolder.register).parameters


def register_mode_rule(library: Library, name: str, mode: type, rule: Callable[..., Any]) -> None:
    library._registration_handles.append(
        _simple_registry.find(name).torch_dispatch_rules.register(mode, rule)
    )


def autograd_kernel(
    overload: Any, backward: Callable[..., Any], save: Callable[..., Any]
) -> Callable[..., Any]:
    """The kernel that `torch.library.register_autograd` would bind."""
    return make_autograd_impl(overload, Info(backward, save))


def set_traced_autograd(overload: Any, kernel: Callable[..., Any] | None) -> None:
    """Set or clear an autograd kernel that only tracing uses, so that eager calls pay nothing for it."""
    overload.py_kernels.pop(_C.DispatchKey.Autograd, None)
    overload._dispatch_cache.clear()
    if kernel is not None:
        overload.py_impl(_C.DispatchKey.Autograd)(kernel)


def is_differentiated_by_transform(tensor: torch.Tensor) -> bool:
    if not _C._functorch.is_gradtrackingtensor(tensor):
        return False
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    return has_tangent or (tensor.requires_grad and torch.is_grad_enabled())


def view_base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def destroy(library: Library) -> None:
    namespace = getattr(torch.ops, library.ns)
    packets = {name.partition("::")[2].partition(".")[0] for name in library._op_defs}
    # Older releases of `_destroy` stumble over overloads and leave stale packets cached.
    library._op_defs.clear()
    library._destroy()
    for packet in packets:
        if vars(namespace).pop(packet, None) is not None and packet in namespace._dir:
            namespace._dir.remove(packet)


def forget_fake_results() -> None:
    FakeTensorMode.cache_clear()


def hide_from_dynamo(function: F) -> F:
    """Keep Dynamo out of a function and all that it calls, without importing Dynamo."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


@contextmanager
def outside_any_trace() -> Iterator[None]:
    """A clean state for imports: a module's tensors would otherwise be fake or inference-only for good."""
    with (
        _disable_current_modes(),
        _C.DisableTorchFunction(),
        torch.inference_mode(False),
        _C._ForceDispatchKeyGuard(_DEFAULT_INCLUDED, _autocast_keys()),
    ):
        yield


@cache
def _autocast_keys() -> Any:
    with _C._ForceDispatchKeyGuard(_DEFAULT_INCLUDED, _NO_KEYS), autocast_disabled():
        return _C._dispatch_tls_local_exclude_set()


def salt_compile_caches(salt: str) -> None:
    """Append to the cache tag as it is read: a stored value would be per thread, or lost to the user's own."""
    config: Any = torch.compiler.config

    def salted(module: Any) -> str:
        tag = str(module.__getattr__("cache_key_tag"))
        return re.sub(r"\+opreg-[0-9a-f]{16}", "", tag) + (f"+opreg-{salt}" if salt else "")

    # Each config module has a class to itself.
    type(config).cache_key_tag = property(salted)


def dynamo_backends() -> tuple[dict[str, Any], dict[str, Any]]:
    """Dynamo's backends by name: those that it knows of, and those that it has loaded."""
    registry = sys.modules[DYNAMO_REGISTRY]
    return registry._BACKENDS, registry._COMPILER_FNS


def inductor_overrides() -> dict[str, Any]:
    overrides: dict[str, Any] = sys.modules[INDUCTOR_CODEGEN].device_op_overrides_dict
    return overrides
