"""Every private torch API that binding uses, so that a new torch has one place to break."""

from __future__ import annotations

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch._library.fake_impl import FakeImplHolder
from torch._library.simple_registry import singleton as _simple_registry
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.autograd import forward_ad
from torch.library import Library
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["FakeTensorMode", "FunctionalTensorMode", "tree_leaves", "tree_map_only"]

F = TypeVar("F", bound=Callable[..., Any])

_C: Any = torch._C

ANY_DEVICE = "CompositeExplicitAutograd"
EXTENSION_DEVICE = "PrivateUse1"
# Above autograd, and reached only under torch.func, or only by tensor subclasses and dispatch modes.
TRANSFORMS = "FuncTorchDynamicLayerFrontMode"
SUBCLASSES_AND_MODES = "PythonTLSSnapshot"
CAN_WRAP_KERNELS = hasattr(torch.library, "get_kernel")
OpNamespace: Any = torch._ops._OpNamespace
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
increment_versions: Callable[[list[torch.Tensor]], None] = _C._increment_version
library_slots: set[str] = torch.library._impls
below_autograd = _C._AutoDispatchBelowAutograd
extension_device_name: Callable[[], str] = _C._get_privateuse1_backend_name

_NO_KEYS = _C.DispatchKeySet(_C.DispatchKey.Undefined)
_autograd_is_off = partial(_C._dispatch_tls_is_dispatch_key_excluded, _C.DispatchKey.AutogradFunctionality)
AFTER_AUTOGRAD = _C._after_autograd_keyset
# Its "_current_level" is -1 outside forward mode. A dict is the quickest thing to ask.
forward_mode: dict[str, Any] = vars(forward_ad)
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
    return bool(_C._dispatch_has_kernel_for_dispatch_key(name, _key(key)))


def has_meta(name: str) -> bool:
    return _simple_registry.find(name).fake_impl.kernel is not None or has_kernel(name, "Meta")


@cache
def dispatch_key(device: str) -> str:
    """A device type that torch does not know can only be the extension device, now or once it is named."""
    try:
        return str(_C._dispatch_key_for_device(device))
    except RuntimeError:
        return EXTENSION_DEVICE


def schema_defaults(schema: str) -> dict[str, Any]:
    return {arg.name: _default(arg) for arg in _C.parse_schema(schema).arguments if arg.has_default_value()}


def _default(argument: Any) -> Any:
    """A schema holds a dtype, a layout or a memory format as a number, where a call gives the object."""
    value, kind = argument.default_value, re.sub(r"Optional|\W", "", str(argument.real_type))
    if value is None or kind not in ("ScalarType", "Layout", "MemoryFormat"):
        return value
    if kind == "ScalarType":
        with outside_any_trace():
            return torch.ops.aten.empty.memory_format([0], dtype=value, device="meta").dtype
    formats = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
    return (formats if kind == "MemoryFormat" else (torch.strided, torch.sparse_coo, torch.sparse_csr))[value]


def overload_name(overload: object) -> str | None:
    return str(overload.name()) if isinstance(overload, torch._ops.OpOverload) else None


def define(library: Library, schema: str, tags: Sequence[torch.Tag] = ()) -> None:
    """`Library.define`, without its probe of `torch.ops`, which is slow and publishes half-bound ops."""
    local = schema.partition("::")[2]
    name = local.partition("(")[0].strip()
    assert library.m is not None
    library.m.define(local, "", tags)
    library._op_defs.add(f"{library.ns}::{name}")
    if (packet := cached_packet(schema.partition("(")[0].strip())) is not None:
        torch._ops._refresh_packet(packet)


def cached_packet(name: str) -> Any:
    """torch's object for an op, if anyone has asked for it."""
    namespace, _, local = name.partition("::")
    return vars(getattr(torch.ops, namespace)).get(local.partition(".")[0])


def uncached_packet(namespace: str, name: str) -> object:
    holder = getattr(torch.ops, namespace)
    packet = OpNamespace.__getattr__(holder, name)
    vars(holder).pop(name, None)
    return packet


def uncache_packet(name: str) -> None:
    namespace, _, local = name.partition("::")
    vars(getattr(torch.ops, namespace)).pop(local, None)


def cache_packet(namespace: str, name: str, packet: Any) -> None:
    if _C._jit_get_schemas_for_operator(f"{namespace}::{name}"):
        torch._ops._refresh_packet(packet)
        setattr(getattr(torch.ops, namespace), name, packet)


def impl(library: Library, name: str, kernel: Callable[..., Any], key: str, *, keys: bool = False) -> None:
    """`Library.impl`, without its bookkeeping. With `keys`, the kernel's first argument is the key set."""
    assert library.m is not None
    library.m.impl(name, key, kernel, keys)


def override(
    library: Library, name: str, kernel: Callable[..., Any], key: str, *, keys: bool = False
) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*Overriding a previously registered kernel")
        impl(library, name, kernel, key, keys=keys)


def boxed_kernel(name: str, key: str) -> Callable[..., Any]:
    """What a key runs now, callable with a key set after it has been overridden. Needs `CAN_WRAP_KERNELS`."""
    call: Callable[..., Any] = _C._dispatch_get_computed_kernel_for_dispatch_key(name, _key(key)).call_boxed
    return call


def native_kernel(name: str, key: str) -> Callable[..., Any] | None:
    """A device's `boxed_kernel`, to call with the arguments alone; None where torch cannot give it."""
    return partial(boxed_kernel(name, key), _C.DispatchKeySet(_key(key))) if CAN_WRAP_KERNELS else None


def call_at(overload: Any, key: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return overload._op_dk(_key(key), *args, **kwargs)


def takes_numbers_for_tensors(name: str) -> bool:
    namespace, _, local = name.partition("::")
    return namespace == "aten" and bool(_C._should_allow_numbers_as_tensors(local.partition(".")[0]))


@cache
def _key(name: str) -> Any:
    return _C._dispatch_key_parse(name)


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


def apply_outside_transforms(function: type[Any]) -> Callable[..., Any]:
    """`Function.apply`, without its search for torch.func's wrappers. Under a transform it raises."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def library_slot(name: str, key: str) -> str:
    """What `library_slots` holds while `torch.library` has a kernel there. It is far quicker to ask than torch."""
    return f"{name.replace('::', '/')}/{key}"


def is_plain_cpu(keys: Any) -> bool:
    """Whether the CPU's kernel is next after autograd's."""
    return bool((keys & AFTER_AUTOGRAD).highestPriorityTypeId() == _C.DispatchKey.CPU)


def is_eager(keys: Any) -> bool:
    """Whether no tracer, subclass or mode comes after autograd's kernel."""
    return not (keys.has(_C.DispatchKey.Python) or keys.has(_C.DispatchKey.Functionalize))


def has_tangent(tensor: torch.Tensor) -> bool:
    return not _autograd_is_off() and forward_ad.unpack_dual(tensor).tangent is not None


def is_differentiated_by_transform(tensor: torch.Tensor) -> bool:
    if not _C._functorch.is_gradtrackingtensor(tensor):
        return False
    return has_tangent(tensor) or (tensor.requires_grad and torch.is_grad_enabled())


def requires_grad_at_any_level(tensor: torch.Tensor) -> bool:
    """A wrapper of torch.func's answers only for its own transform, and vmap's always says no."""
    while not tensor.requires_grad and _C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _C._functorch.get_unwrapped(tensor)
    return tensor.requires_grad


def may_be_differentiated_outside(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether autograd or an outer transform may follow these in a way that `requires_grad` does not show."""
    hidden = (not one.requires_grad and requires_grad_at_any_level(one) for one in tensors)
    return forward_mode["_current_level"] >= 0 or (torch.is_grad_enabled() and any(hidden))


def is_traced(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FakeTensor | FunctionalTensor)


def is_wrapper_subclass(tensor: torch.Tensor) -> bool:
    return bool(_C._dispatch_keys(tensor).has(_C.DispatchKey.Python)) and not is_traced(tensor)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a kernel may take a tensor's memory at face value, and no mode is watching."""
    wrapped = _C._dispatch_isTensorSubclassLike(tensor)
    return not (wrapped or tensor.is_conj() or tensor.is_neg() or _get_current_dispatch_mode_stack())


def flop_tables() -> list[dict[Any, Any]]:
    """The formulas of each running `FlopCounterMode`, which copied them when it was made."""
    counters: Iterator[Any] = (getattr(mode, "counter", None) for mode in _get_current_dispatch_mode_stack())
    return [counter.flop_registry for counter in counters if hasattr(counter, "flop_registry")]


def flop_formulas() -> dict[Any, Any]:
    formulas: dict[Any, Any] = sys.modules["torch.utils.flop_counter"].flop_registry
    return formulas


def forget_compiled_code() -> None:
    if "torch._dynamo" in sys.modules:
        sys.modules["torch._dynamo"].reset_code_caches()


def view_base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def destroy(library: Library, gone: Callable[[str], Exception] = RuntimeError) -> None:
    """Whoever still holds one of its ops gets `gone(name)`, where torch would read freed memory."""
    # Kept on the library, so that a call after an interrupted one can finish.
    names = vars(library).setdefault("names_to_forget", list(library._op_defs))
    packets = {
        name.partition(".")[0]: packet for name in names if (packet := cached_packet(name)) is not None
    }
    for name in names:
        packet_name, _, overload_name = name.partition(".")
        if (overload := getattr(packets.get(packet_name), overload_name or "default", None)) is not None:
            overload._op = overload._op_dk = vars(overload)["_handle"] = _Gone(
                overload._op, partial(gone, name)
            )
    # Older releases of `_destroy` stumble over overloads and leave stale packets cached.
    library._op_defs.clear()
    library._destroy()
    namespace = getattr(torch.ops, library.ns)
    for name, packet in packets.items():
        if _C._jit_get_schemas_for_operator(name):
            for key in [key for key in packet._dir if isinstance(vars(packet)[key]._op, _Gone)]:
                packet._dir.remove(key)
                delattr(packet, key)
            torch._ops._refresh_packet(packet)
        else:
            packet._op = _Gone(packet._op, partial(gone, name))
            del vars(namespace)[packet.__name__]
            namespace._dir[:] = [other for other in namespace._dir if other != packet.__name__]


class _Gone:
    """Takes the place of the native function in an op object, whose hash is that function's."""

    def __init__(self, function: object, error: Callable[[], Exception]) -> None:
        self._hash, self._error = hash(function), error

    def __hash__(self) -> int:
        return self._hash

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise self._error()

    redispatch_boxed = __call__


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


def salt_compile_caches(current_salt: Callable[[], str]) -> None:
    """Append to the cache tag as it is read: a stored value would be per thread, or lost to the user's own."""
    config: Any = torch.compiler.config

    def salted(module: Any) -> str:
        tag = str(module.__getattr__("cache_key_tag"))
        salt = current_salt()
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


def mark_random(overload: Any) -> None:
    """Keep a compiler from merging two calls of a random op, or from drawing afresh when it recomputes one.

    The first goes by a list of torch's and not by the tag. The second needs the tag, which a vendor may omit.
    """
    from torch._functorch.compile_utils import rand_ops

    rand_ops.extend(one for one in (overload, overload.overloadpacket) if one not in rand_ops)
    if torch.Tag.nondeterministic_seeded not in overload.tags:
        overload._tags = [*overload.tags, torch.Tag.nondeterministic_seeded]
