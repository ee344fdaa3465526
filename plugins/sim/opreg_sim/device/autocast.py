"""`torch.autocast("npu")`: the vendor's policy, for every op that has a CPU kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.library import Library, fallthrough_kernel

from opreg_sim import _torch
from opreg_sim.device.indices import is_on_npu
from opreg_sim.rules.scope import run_unjudged
from opreg_sim.rules.verdicts import forbid

_LOWER = """
    addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input
    conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot linear lstm_cell
    matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
    _convolution _convolution.deprecated conv_tbc chain_matmul
"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity dist erfinv
    exp expm1 group_norm huber_loss kl_div l1_loss layer_norm log log10 log1p log2 logsumexp mse_loss
    native_layer_norm nll_loss nll_loss2d pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal
    rsqrt sinh smooth_l1_loss softplus tan norm.Scalar norm.ScalarOpt_dim renorm pdist
    hinge_embedding_loss margin_ranking_loss multi_margin_loss multilabel_margin_loss poisson_nll_loss
    soft_margin_loss triplet_margin_loss
    frobenius_norm.dim linalg_matrix_norm linalg_matrix_norm.str_ord nuclear_norm nuclear_norm.dim
    cumprod cumsum linalg_vector_norm log_softmax.int prod prod.dim_int softmax.int sum sum.dim_IntList
"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"

Policy = Callable[[Any], torch.dtype]


def register(everything: Library, aten: Library) -> None:
    everything.fallback(fallthrough_kernel, _torch.AUTOCAST_KEY)
    policies: dict[str, Policy] = {
        _LOWER: lambda arguments: torch.get_autocast_dtype("npu"),
        _FLOAT32: lambda arguments: torch.float32,
        _WIDEST: _widest,
    }
    for names, policy in policies.items():
        for name in names.split():
            aten.impl(name, partial(_cast_and_run, name, policy), _torch.AUTOCAST_KEY)
    aten.impl("binary_cross_entropy", _refuse_cross_entropy, _torch.AUTOCAST_KEY)


def _refuse_cross_entropy(*args: object, **kwargs: object) -> NoReturn:
    forbid(
        "aten::binary_cross_entropy",
        "binary_cross_entropy and BCELoss are unsafe to autocast.",
        cure="Use binary_cross_entropy_with_logits or BCEWithLogitsLoss, or call them outside autocast.",
    )


def _is_eligible(value: object) -> bool:
    if not isinstance(value, Tensor):
        return False
    return is_on_npu(value) and value.is_floating_point() and value.dtype != torch.float64


def _widest(arguments: Any) -> torch.dtype:
    dtypes = [leaf.dtype for leaf in _torch.tree_leaves(arguments) if _is_eligible(leaf)]
    return reduce(torch.promote_types, dtypes, torch.get_autocast_dtype("npu"))


@_torch.hide_from_dynamo
def _cast_and_run(name: str, policy: Policy, /, *args: Any, **kwargs: Any) -> Any:
    dtype = policy((args, kwargs))

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if _is_eligible(tensor) else tensor

    with _torch.no_autocast():
        args, kwargs = run_unjudged("autocast", _torch.tree_map_only, Tensor, cast, (args, kwargs))
        return _torch.aten_op(name)(*args, **kwargs)
