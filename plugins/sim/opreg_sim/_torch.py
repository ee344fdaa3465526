"""Every private torch API that the simulator uses, so that a new torch has one place to break."""

from __future__ import annotations

import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial, reduce, wraps
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch.utils import backend_registration
from torch.utils._mode_utils import no_dispatch as outside_traces
from torch.utils._pytree import tree_leaves, tree_map_only

from opreg_core.import_hooks import once_imported

__all__ = ["outside_traces", "tree_leaves", "tree_map_only"]

F = TypeVar("F", bound=Callable[..., Any])

_C: Any = torch._C

_INDUCTOR = "torch._inductor.codegen.common"

DEVICE_TYPE = int(_C._autograd.DeviceType.PrivateUse1)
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
# What runs below these is not as the program wrote it: a compiled graph, and the printing of a tensor.
OWN_WORK_MODULES = ("torch._functorch._aot_autograd.", "torch._tensor_str")

Generator = _C.Generator
any_requires_grad: Callable[..., bool] = _C._any_requires_grad
next_node_number: Callable[[], int] = _C._autograd._get_sequence_nr
no_torch_function = _C.DisableTorchFunction
below_callers_modes = partial(_C._ExcludeDispatchKeyGuard, _CALLERS_KEYS)
no_autocast = partial(_C._ExcludeDispatchKeyGuard, _key_set(AUTOCAST_KEY))
storage_over: Callable[[int, torch.device, int], UntypedStorage] = _C._construct_storage_from_data_pointer
set_conj: Callable[[Tensor, bool], None] = _C._set_conj
set_neg: Callable[[Tensor, bool], None] = _C._set_neg
extension_device_name: Callable[[], str] = _C._get_privateuse1_backend_name

_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_restride: Callable[..., Tensor] = torch.ops.aten.as_strided.default._handle.redispatch_boxed


def blank_device_tensor(dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.index:
        return _restride(CPU_KEYS, _template(dtype, device, torch.is_inference_mode_enabled()), (0,), (1,))
    tensor: Tensor = _C._acc.create_empty_tensor((0,), dtype)
    return tensor


@cache
def _template(dtype: torch.dtype, device: torch.device, is_inference: bool) -> Tensor:
    """Only a wrapper subclass can be made with another index. The CPU's view of one is a plain tensor."""

    class Wrapper(Tensor):
        __torch_dispatch__: Any = classmethod(lambda *call: NotImplemented)

    return _restride(
        CPU_KEYS, Tensor._make_wrapper_subclass(Wrapper, (0,), dtype=dtype, device=device), (0,), (1,)
    )


def lay_over(tensor: Tensor, storage: UntypedStorage, like: Tensor) -> None:
    """Make a device tensor a view of `storage` with the geometry of `like`. The CPU's kernel reads no data."""
    _set_storage(CPU_KEYS, tensor, storage, like.storage_offset(), like.shape, like.stride())


def move_storage(storage: UntypedStorage, address: int, size: int) -> None:
    # torch swaps only with an empty storage or one of the same size.
    for other in (storage_over(0, storage.device, 0), storage_over(address, storage.device, size)):
        _C.StorageBase._swap_data_ptr_(storage, other)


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


def hide_from_dynamo(function: F) -> F:
    """Keep Dynamo out of a function and all that it calls, without importing Dynamo."""
    frames = _C._dynamo.eval_frame
    strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def break_graphs_at(function: F) -> F:
    """What `torch.compiler.disable` does, without importing Dynamo."""
    vars(function)["_torchdynamo_disable"] = True
    return hide_from_dynamo(function)


def fold_in_dynamo(
    names: Collection[str], *, guarded: Collection[str] = (), results: Collection[type] = ()
) -> None:
    """Once Dynamo is imported, have it call the named functions as it traces, and keep what they return.

    It checks the `guarded` ones again before each run. `results` are the classes that they return.
    """

    def register() -> None:
        dynamo: Any = sys.modules["torch._dynamo"]
        rules, functions = dynamo.trace_rules, dynamo.variables.torch
        rules.torch_name_rule_map.append(dict.fromkeys(names, functions.TorchInGraphFunctionVariable))
        rules.clear_lru_cache()
        functions.constant_fold_functions.update(dict.fromkeys(map(rules.load_object, names)))
        functions.constant_fold_functions_need_guards.update(dict.fromkeys(map(rules.load_object, guarded)))
        dynamo.utils.common_constant_types.update(results)

    once_imported("torch._dynamo", register)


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


def storage_address(storage: UntypedStorage) -> int:
    """Where the C++ object is, not its data."""
    return int(storage._cdata)


def answer_accelerator_calls(answers: Mapping[str, Callable[..., Any]]) -> None:
    """Replace functions behind `torch.accelerator` that need an allocator or a guard written in C++."""
    for name, answer in answers.items():
        setattr(_C, f"_accelerator_{name}", answer)


def refuse_inductor(device: str, refuse: Callable[[], NoReturn]) -> None:
    """Once Inductor is imported, have it call `refuse` where it would write code for a device."""

    class Refusal:
        supports_caching = False

        @staticmethod
        def create(*args: object, **kwargs: object) -> NoReturn:
            refuse()

    def register() -> None:
        sys.modules[_INDUCTOR].register_backend_for_device(device, Refusal.create, Refusal)

    once_imported(_INDUCTOR, register)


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


def serve_random_replays(device: str, save: Callable[..., Any], replay: Callable[..., Any]) -> None:
    """Give a device the two ops with which a compiled backward draws the forward's numbers again."""
    prims: Any = import_module("torch._prims.rng_prims")
    device_of, key = prims.get_device, _C.DispatchKey.BackendSelect

    def choose(ours: Callable[..., Any], theirs: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # The state that may lead the arguments is on the host.
        return (ours if device_of(args[1:], kwargs) == device else theirs)(*args, **kwargs)

    for op, kernel in ((prims.run_and_save_rng_state, save), (prims.run_with_rng_state, replay)):
        op.py_impl(key)(partial(choose, kernel, op.py_kernels.pop(key)))
    # Tracing knows a fixed list of devices, and draws nothing.
    prims.get_device = lambda *call: "cpu" if device_of(*call) == device else device_of(*call)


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


storage_use_count = torch._C._storage_Use_Count


def backend_named(name: str) -> Any:
    return import_module("torch._dynamo").lookup_backend(name)
