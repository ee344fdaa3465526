"""Dynamo, AOTAutograd and Inductor. None of them is imported before the program needs it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from functools import partial, wraps
from importlib import import_module
from typing import Any, NoReturn, TypeVar

import torch

from opreg_core.import_hooks import once_imported

_C: Any = torch._C

F = TypeVar("F", bound=Callable[..., Any])
_INDUCTOR = "torch._inductor.codegen.common"
_AOT_RUNTIME = "torch._functorch._aot_autograd.runtime_wrappers"
# What runs below these is not as the program wrote it: a compiled graph, and the printing of a tensor.
OWN_WORK_MODULES = ("torch._functorch._aot_autograd.", "torch._tensor_str")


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


def watch_compilation(on_graph: Callable[[], None]) -> None:
    """Call `on_graph` whenever AOTAutograd has a graph ready to run, compiled anew or taken from its cache."""

    def register() -> None:
        wrapper = sys.modules[_AOT_RUNTIME].RuntimeWrapper
        finish = wrapper.post_compile

        @wraps(finish)
        def post_compile(*args: Any, **kwargs: Any) -> Any:
            on_graph()
            return finish(*args, **kwargs)

        wrapper.post_compile = post_compile

    once_imported(_AOT_RUNTIME, register)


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


def backend_named(name: str) -> Any:
    return import_module("torch._dynamo").lookup_backend(name)
