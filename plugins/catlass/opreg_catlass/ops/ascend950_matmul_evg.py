"""What the vendor's module of this name offers besides the op."""

from enum import Enum

__all__ = ["EvgPostprocessMode"]


class EvgPostprocessMode(str, Enum):
    """The epilogue that `ascend950_matmul_evg` applies to its product."""

    ADD = "add"
    ADD_UB = "add_ub"
    BIAS = "bias"
    LEAKY_RELU = "leaky_relu"
    SIGMOID = "sigmoid"
    SILU = "silu"
    TANH = "tanh"
