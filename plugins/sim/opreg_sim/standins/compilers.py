"""`npugraph_ex` and `torchair`: they lead to the backends that `torch.compile` knows as `npugraph_ex` and `npu`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from torch.fx import GraphModule

from opreg_sim import _torch

__all__ = ["CompilerConfig", "get_npu_backend", "register_replacement"]

_FORWARDED = {"force_eager": False, "inplace_pass": True, "clone_input": True, "clone_output": False}
_TORCHAIR_SECTIONS = """
    aclgraph_config aoe_config debug dump_config experimental_config export fusion_config ge_config
    inference_config npugraphex_config
"""


class _Section(SimpleNamespace):
    """Takes any setting, at any depth."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _Section())


class CompilerConfig:
    def __init__(self) -> None:
        self.mode = "npugraph_ex"
        vars(self).update(_FORWARDED)


class TorchairConfig:
    def __init__(self) -> None:
        self.mode = "max-autotune"
        vars(self).update({name: _Section() for name in _TORCHAIR_SECTIONS.split()})


def _process_kwargs_options(config: CompilerConfig, kwargs: Mapping[str, Any]) -> None:
    vars(config).update(kwargs.get("options", {}))


class _NpuFxCompiler:
    def __init__(self, compiler_config: CompilerConfig | TorchairConfig) -> None:
        self.config = compiler_config

    def __call__(self, gm: GraphModule, example_inputs: Sequence[Any], **kwargs: Any) -> Any:
        given = vars(self.config) | kwargs.get("options", {})
        options = {name: given[name] for name in ("mode", *_FORWARDED) if name in given}
        name = "npu" if isinstance(self.config, TorchairConfig) else "npugraph_ex"
        return _torch.backend_named(name)(gm, example_inputs, options=options)

    # Callers patch this to save the vendor's generated code. There is none, so a patch is never run.
    _get_compiled_gm = __call__


def get_npu_backend(
    *, compiler_config: CompilerConfig | None = None, custom_decompositions: object = None
) -> Callable[..., Any]:
    return _NpuFxCompiler(compiler_config or CompilerConfig())


def get_torchair_backend(
    *, compiler_config: TorchairConfig | None = None, custom_decompositions: object = None
) -> Callable[..., Any]:
    return _NpuFxCompiler(compiler_config or TorchairConfig())


def register_replacement(
    search_fn: Callable[..., Any],
    replace_fn: Callable[..., Any],
    example_inputs: Sequence[Any],
    trace_fn: object = None,
    extra_check: object = None,
    search_fn_pattern: object = None,
    scalar_workaround: object = None,
    skip_duplicates: bool = False,
) -> None:
    """A graph keeps its unfused ops."""
