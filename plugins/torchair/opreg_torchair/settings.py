"""The `mode` and `options` of one compile, checked before anything is imported or compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opreg_core.errors import OpregError, did_you_mean

COMPILERS = ("auto", "inductor", "portable")
_CAPTURE_MODES = ("reduce-overhead", "npugraph_ex")
MODES = ("default", "max-autotune", *_CAPTURE_MODES)

# npugraph_ex has a config field of each option's name. These are torchair's fields for them.
TORCHAIR_FIELDS = {
    "force_eager": "debug.run_eagerly",
    "inplace_pass": "debug.aclgraph.disable_reinplace_inplaceable_ops_pass",
    "input_inplace_pass": "debug.aclgraph.disable_reinplace_input_mutated_ops_pass",
    "clone_input": "debug.aclgraph.clone_input",
    "clone_output": "debug.aclgraph.enable_output_clone",
    "capture_limit": "debug.aclgraph.static_capture_size_limit",
    "use_graph_pool": "aclgraph_config.use_custom_pool",
    "frozen_parameter": "experimental_config.frozen_parameter",
    "pattern_fusion_pass": "experimental_config.pattern_fusion_pass",
    "static_kernel_compile": "experimental_config.aclgraph._aclnn_static_shape_kernel",
    "_vllm_aclnn_static_kernel_sym_range": "experimental_config.aclgraph._aclnn_static_shape_kernel_sym_value_range",
    "post_grad_custom_pre_pass": "post_grad_custom_pre_pass",
    "post_grad_custom_post_pass": "post_grad_custom_post_pass",
}
# torchair's field for each of these turns the pass off.
INVERTED_IN_TORCHAIR = ("inplace_pass", "input_inplace_pass")


class OptionError(OpregError, ValueError):
    """A mode or an option is unknown, or has a value that cannot be used."""


@dataclass(frozen=True)
class Settings:
    """`capture` chooses capture and replay over GE. It and `vendor_options` concern npu graphs only."""

    compiler: str
    capture: bool
    vendor_options: Mapping[str, Any]


def read_settings(mode: str | None, options: Mapping[str, Any] | None) -> Settings:
    """`torch.compile` refuses `mode` beside `options`, so the mode may be an option too."""
    rest = dict(options or {})
    for name in rest:
        _require_known("option", name, ["compiler", "mode", *TORCHAIR_FIELDS])
    mode = _require_known("mode", rest.pop("mode", mode or "default"), MODES)
    compiler = _require_known("compiler", rest.pop("compiler", "auto"), COMPILERS)
    return Settings(compiler, mode in _CAPTURE_MODES, rest)


def _require_known(kind: str, name: Any, known: Sequence[str]) -> str:
    if name not in known:
        raise OptionError(
            f"Unknown {kind} {name!r}.{did_you_mean(str(name), known)} Valid {kind}s: {', '.join(sorted(known))}."
        )
    return str(name)
