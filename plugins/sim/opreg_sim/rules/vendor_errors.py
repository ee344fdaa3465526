"""The words with which the vendor's kernels reject a call, so that users can search for them."""

from __future__ import annotations

import torch

from opreg_sim.rules.calls import dtype_name
from opreg_sim.rules.table import family_of

# The kernels that are not named after their op. Most in-place forms and some overloads have another.
_KERNELS = """
    _cdist_forward:Cdist _cummax_helper:Cummax _embedding_bag_forward_only:EmbeddingBag _linalg_svd:Svd
    _log_softmax_backward_data:LogSoftmaxBackward _prelu_kernel:Prelu _softmax_backward_data:SoftmaxBackward
    argmax:ArgMax argmin:ArgMin bernoulli:InplaceBernoulli bmm:BatchMatMul clone:InplaceCopy
    contiguous:InplaceCopy copy:InplaceCopy _to_copy:InplaceCopy grid_sampler_2d:GridSampler2D
    grid_sampler_3d:GridSampler3D index_put:IndexPutImpl isclose:IsClose isfinite:IsFinite isneginf:IsNegInf
    isposinf:IsPosInf logaddexp:LogAddExp logsumexp:LogSumExp masked_scatter:InplaceMaskedScatter
    max_pool3d_with_indices:MaxPool3dWithArgmax nansum:ReduceNansum native_dropout:DropoutDoMask
    nll_loss2d_forward:NLLLoss2d nll_loss_backward:NLLLossBackward nll_loss_forward:NLLLoss ones:InplaceOne
    ones_like:InplaceOne random:InplaceRandom searchsorted:SearchSorted sgn:Sign std_mean:StdMeanCorrection
    sum:ReduceSum uniform:InplaceUniform var:VarCorrection vdot:Dot where:SWhere zero:InplaceZero
    fill:InplaceFillScalar masked_fill:InplaceMaskedFillScalar normal:InplaceNormal xlogy:XLogYTensor
"""
_KERNEL_OF = dict(pair.split(":") for pair in _KERNELS.split())
_BY_OVERLOAD = ("eq", "ne", "ge", "gt", "le", "lt", "fmod", "bitwise_and", "bitwise_or", "bitwise_xor")
_DTYPES = {torch.float32: "FLOAT", torch.float64: "DOUBLE"}


def kernel_error(op_name: str, dtype: torch.dtype | None = None) -> str:
    """Several fragments, each of which `verdicts` shows in quotes."""
    fragments = [f"call aclnn{_kernel(op_name)} failed, error code is 161002", "EZ1001"]
    if dtype is not None:
        fragments.append(f"not implemented for DT_{_DTYPES.get(dtype) or dtype_name(dtype).upper()}")
    return '", "'.join(fragments)


def _kernel(op_name: str) -> str:
    family = family_of(op_name)
    if family in _KERNEL_OF:
        return _KERNEL_OF[family]
    name = "".join(word.capitalize() for word in family.removeprefix("native_").split("_"))
    if family in _BY_OVERLOAD:
        return name + ("Scalar" if ".Scalar" in op_name else "Tensor")
    return name + "Dim" if family in ("max", "min") and ".dim" in op_name else name
