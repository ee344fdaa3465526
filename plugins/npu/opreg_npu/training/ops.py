"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.limits import NO_BFLOAT16
from opreg_core import Family
from opreg_core.authoring.limits import FLOAT, each, typed
from opreg_npu.declaring import NOT_ON_310P

family = Family("npu", "opreg_npu.training", vendor_module="torch_npu", limits=[NO_BFLOAT16])

family.op(
    "npu_top_k_top_p(Tensor logits, Tensor? p=None, Tensor? k=None) -> Tensor",
    doc="""Set the logits [B, V] that top-k and then top-p sampling drop to -inf, in a new tensor.

    k [B]: drops what is below the k-th largest logit, so ties stay. k <= 0 or k >= V drops nothing.
    p [B]: drops the least likely of the rest while their probabilities sum to at most 1 - p, and never the
        likeliest. Of equal logits, the one with the lower index goes first.

    Traps: p comes before k. One of them must be given.
    """,
    traceable=True,
    backward=False,
    limits=[typed("logits p", *FLOAT), typed("k", "int32")],
)

_LOSS_OPTIONS = (
    'str reduction="mean", int ignore_index=-100, float label_smoothing=0., '
    "float lse_square_scale_for_zloss=0."
)
_LOSS_LIMITS = [
    NOT_ON_310P,
    typed("target", "int64"),
    typed("weight", "float32"),
    each("target", "have at most 200000 elements", lambda target: target.numel() <= 200_000),
]
family.op(
    f"npu_cross_entropy_loss(Tensor input, Tensor target, Tensor? weight=None, {_LOSS_OPTIONS}, "
    "bool return_zloss=False) -> (Tensor, Tensor, Tensor, Tensor)",
    ".loss:cross_entropy_loss",
    doc="""torch's cross entropy of input [N, C], for the classes in target [N] and their weight [C].

    Returns (loss, log_softmax(input), zloss, lse_for_zloss), all in the dtype of input. The last two are empty.

    Traps: under reduction "mean" or "sum" the loss has shape [1]. The second result carries no gradient.
    """,
    refuses="lse_square_scale_for_zloss return_zloss",
    bundled=True,
    backward=".loss:gradients",
    saves=("target", "weight", 1, 3),
    non_differentiable=(1, 3),
    limits=_LOSS_LIMITS,
)
family.op(
    "npu_cross_entropy_loss_backward(Tensor grad_loss, Tensor log_prob, Tensor target, Tensor? weight=None, "
    f"Tensor? grad_zloss=None, Tensor? lse_for_zloss=None, {_LOSS_OPTIONS}) -> Tensor",
    ".loss:cross_entropy_loss_backward",
    doc="""The gradient [N, C] of npu_cross_entropy_loss, from its second result, in the dtype of grad_loss.

    Without a z-loss, grad_zloss and lse_for_zloss have no effect.
    """,
    refuses="lse_square_scale_for_zloss",
    bundled=True,
    limits=_LOSS_LIMITS,
)

_ADAM_W = (
    "Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar weight_decay, Scalar beta1, Scalar beta2, "
    "Scalar epsilon, Tensor grad, Tensor? max_grad_norm, bool? amsgrad, bool? maximize"
)
_ADAM_W_DOC = """One AdamW step, in place on out=(var, m, v), which it returns. Without out it raises.

    With d = grad, or -grad under maximize:

        m = beta1 * m + (1 - beta1) * d        v = beta2 * v + (1 - beta2) * d ** 2
        var = var * (1 - lr * weight_decay)
              - lr * (m / (1 - beta1_power * beta1)) / (sqrt(v / (1 - beta2_power * beta2)) + epsilon)

    Traps: the powers are those of the previous step, so 1 at the first. The schema does not show the writes.
    An NPU rounds the scalars to the tensors' dtype. max_grad_norm has an effect only with amsgrad, which the
    portable kernel refuses.
    """
family.op(
    f"npu_apply_adam_w({_ADAM_W}) -> (Tensor, Tensor, Tensor)",
    ".optimiser:refuse_without_out",
    meta=".optimiser:refuse_without_out",
    doc=_ADAM_W_DOC,
    bundled=True,
    samples=None,
)
family.op(
    f"npu_apply_adam_w.out({_ADAM_W}, *, Tensor[] out) -> (Tensor, Tensor, Tensor)",
    ".optimiser:adam_w",
    doc=_ADAM_W_DOC,
    bundled=True,
    writes=("out",),
    returns=("out[0]", "out[1]", "out[2]"),
)

family.op(
    "npu_dtype_cast(Tensor input, int dtype, int? input_dtype=None) -> Tensor",
    doc="""input.to(dtype), always as a new tensor. dtype is a torch.dtype, or one of torch_npu's codes.

    The portable kernel refuses the packed types and hifloat8, and an input_dtype other than that of input.
    """,
    traceable=True,
    backward="dtype_cast_gradients",
    saves=(),
)
family.op(
    "npu_dtype_cast_backward(Tensor grad, ScalarType dtype, int? grad_dtype=None, int? input_dtype=None) -> Tensor",
    doc="""The gradient of npu_dtype_cast: grad.to(dtype), as a new tensor.

    For the portable kernel, grad_dtype and input_dtype may only repeat the dtype of grad, and dtype.
    """,
    traceable=True,
    backward=False,
)
