"""The ops that torch splits into others, and for which the chip has one kernel.

The rules look at such an op itself, and at none of its parts. The lists follow the kernels that torch_npu registers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.library import Library

from opreg_sim import _torch, state
from opreg_sim.device.execution import Call, execute
from opreg_sim.device.plans import Plan, plan_for
from opreg_sim.rules.aten import judge_for
from opreg_sim.rules.scope import run_unjudged

# torch splits these below autograd, so the host can run each in one piece.
ON_THE_HOST = """
    abs abs_ add.Scalar add_.Scalar addr_ affine_grid_generator arange.out bartlett_window
    bartlett_window.periodic bernoulli bernoulli.p binary_cross_entropy_with_logits blackman_window
    blackman_window.periodic celu celu_ _chunk_cat _chunk_cat.out complex conv_tbc count_nonzero div.Scalar
    div.Scalar_mode div_.Scalar div_.Scalar_mode dot.out eye eye.m floor_divide.Scalar floor_divide_.Scalar
    fmod.Scalar fmod.Scalar_out fmod_.Scalar full.out hamming_window hamming_window.periodic
    hamming_window.periodic_alpha hamming_window.periodic_alpha_beta hann_window hann_window.periodic
    index_fill.int_Scalar index_fill.int_Tensor kthvalue linspace logical_and logical_and_
    logical_not logical_not_ logical_or logical_or_ logical_xor logsumexp logsumexp.out mean median.dim
    mul.Scalar mul_.Scalar mv mv.out nan_to_num nan_to_num_ nanmedian.dim norm.Scalar norm.ScalarOpt_dtype
    normal.float_float normal.float_float_out ones.out polar randperm randperm.generator randperm.out
    remainder.Scalar remainder.Scalar_out remainder_.Scalar rsub.Scalar smooth_l1_loss_backward
    soft_margin_loss soft_margin_loss.out soft_margin_loss_backward soft_margin_loss_backward.grad_input sort
    sort.values stack.out sub.Scalar sub_.Scalar sum vdot.out xlogy.OutScalar_Other xlogy.OutScalar_Self
    xlogy.Scalar_Other xlogy.Scalar_Self xlogy_.Scalar_Other zeros.out
"""
# torch splits these above autograd, which differentiates their parts.
_IN_PARTS = """
    _weight_norm affine_grid_generator_backward cdist fft_fftshift fft_ifftshift fill_diagonal_ gru.input inverse
    inverse.out isclose isfinite kl_div l1_loss linalg_cholesky linalg_cholesky.out lstm.data lstm.input
    matmul.out nanmean.out one_hot pdist repeat_interleave.self_Tensor repeat_interleave.self_int stft
"""
# The same, but so common that they go to the host in one piece whenever nothing needs to see their parts.
# Those parts can break a rule only if the op's own arguments look doubtful.
_OFTEN_CALLED = ("matmul", "contiguous")


def register(aten: Library) -> None:
    for name in (*_IN_PARTS.split(), *_OFTEN_CALLED):
        serve(aten, name, _torch.composite_kernel(_torch.aten_op(name)))


def serve(aten: Library, name: str, parts: Callable[..., Any]) -> None:
    """Above autograd too, which then differentiates the parts."""
    kernel = _WholeOp(name, parts).run
    for key in (_torch.AUTOGRAD_KEY, _torch.DEVICE_KEY):
        aten.impl(name, kernel, key, with_keyset=True)


class _WholeOp:
    def __init__(self, name: str, parts: Callable[..., Any]) -> None:
        self._op, self._name, self._parts = _torch.aten_op(name), f"aten::{name}", parts
        self._is_often_called = name in _OFTEN_CALLED
        self._has_plan = _torch.has_cpu_kernel(self._op)

    @cached_property
    def _plan(self) -> Plan:
        return plan_for(self._op)

    @_torch.hide_from_dynamo
    def run(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._has_plan and _torch.reaches_only_the_device(keys):
            if self._is_often_called and not (
                (is_grad_enabled() and _torch.any_requires_grad(*args)) or _torch.is_in_forward_mode()
            ):
                return execute(self._plan, args, kwargs)
            judge = judge_for(self._name, state.current)
            if judge and judge.suspects([(x, x) for x in args if isinstance(x, Tensor)], args, kwargs):
                # The parts know best which of the arguments may be on the host.
                plan = replace(self._plan, may_be_on_host=self._plan.names)
                with _torch.no_torch_function(), _torch.below_callers_modes():
                    judge.examine(Call(plan, args, kwargs))
            elif self._is_often_called:
                return self._parts(*args, **kwargs)
        return run_unjudged(self._name, self._parts, *args, **kwargs)
