"""The rules judge the program's own calls: no part of a whole op, a kernel, a stand-in or a compiled graph."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import opreg
from opreg_core import Kernel, Op, hookimpl
from opreg_sim import ChipWarning, LimitError

pytestmark = pytest.mark.filterwarnings("error::opreg_core.errors.OpregWarning")

DOUBLE = torch.float64
MODES = [nullcontext, torch.no_grad, torch.inference_mode]

# Each has a part, in its forward or its backward, that the 910B would refuse or run on the CPU.
WHOLE = {
    "attention": (DOUBLE, (2, 4, 4), lambda x: F.scaled_dot_product_attention(x, x, x, x[0])),
    "matmul": (torch.float32, (2,) * 9, lambda x: x.detach().transpose(0, 3) @ x),
    "isfinite": (torch.uint8, (4,), torch.isfinite),
    "isclose": (torch.int16, (4,), lambda x: x.isclose(x)),
    "one_hot": (torch.int64, (1,) * 8, lambda x: F.one_hot(x, 3)),
    "repeat_interleave": (torch.float32, (1,) * 8, lambda x: x.repeat_interleave(2, 0).view(-1)),
    "kl_div": (DOUBLE, (4,), lambda x: F.kl_div(x, x, reduction="sum")),
    "inverse": (torch.float32, (1, 1), lambda x: torch.inverse(x.detach())),
    "fftshift": (torch.complex64, (4,), torch.fft.fftshift),
    "count_nonzero": (torch.float32, (2,) * 9, torch.count_nonzero),
}


def gradients(function, x):
    x = x.detach().requires_grad_(x.is_floating_point() or x.is_complex())
    result = function(x)
    if not result.requires_grad:
        return [result]
    return [result, *torch.autograd.grad(result, x, torch.ones(result.shape, dtype=x.dtype).to(x.device))]


def same_as_on_the_cpu(function, host):
    for actual, expected in zip(gradients(function, host.npu()), gradients(function, host), strict=True):
        torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", WHOLE)
def test_the_parts_of_a_whole_op_are_not_judged(name, mode):
    dtype, shape, function = WHOLE[name]
    with mode():
        same_as_on_the_cpu(function, (torch.rand(shape) + 1).to(dtype))


@pytest.mark.parametrize("mode", MODES)
def test_a_whole_op_is_judged_itself(mode):
    x = torch.ones(2, 2, dtype=DOUBLE).npu().requires_grad_()
    with mode():
        with pytest.raises(LimitError, match="aten::repeat_interleave"):
            x.repeat_interleave(2)
        with pytest.raises(LimitError, match="aten::matmul"):
            x @ x


def test_the_backward_of_the_programs_op_is_judged_beside_that_of_a_whole_op():
    x = torch.rand(2, 4, 4, dtype=DOUBLE).npu().requires_grad_()
    y = x.log_softmax(0)
    with pytest.raises(LimitError, match="_log_softmax_backward_data"):
        F.scaled_dot_product_attention(y, y, y).sum().backward()


def test_a_derivative_may_ask_for_the_layout_that_the_cpus_kernel_passed_on():
    def pool_and_unpool(x):
        return F.max_unpool2d(*F.max_pool2d(x.permute(0, 3, 1, 2), 2, return_indices=True), 2)

    same_as_on_the_cpu(pool_and_unpool, torch.rand(2, 4, 4, 3))


def test_a_checkpoint_casts_as_its_forward_did():
    x = torch.rand(4, 4).npu().requires_grad_()
    with pytest.warns(ChipWarning, match="double"):
        checkpoint(lambda x: x.double() @ x, x, use_reentrant=False).sum().backward()
    assert x.grad.dtype == torch.float32


def test_a_mode_still_sees_the_parts():
    x = torch.ones(4, 4).npu()
    with FlopCounterMode(display=False) as counter:
        x @ x
    assert counter.get_total_flops() == 128


def test_printing_and_the_vendors_scaler_are_silent():
    assert "0.5000" in repr(torch.full((2,) * 9, 0.5).npu())
    weight, scaler = torch.ones(2).npu().requires_grad_(), torch.npu.amp.GradScaler()
    scaler.scale(weight.sum()).backward()
    scaler.step(torch.optim.SGD([weight], lr=1))
    assert weight.tolist() == [0, 0]


def test_autocast_has_its_op_judged_and_not_its_casts():
    x = torch.ones((2,) * 9).npu()
    with torch.autocast("npu", torch.float16):
        assert (x @ x).dtype == torch.float16
        with pytest.raises(LimitError, match="aten::sum"):
            x.sum()


def precise_gelu(x):
    return F.gelu(x.double()).to(x.dtype)


class Precise:
    @hookimpl
    def opreg_ops(self):
        return [Op("precise::gelu(Tensor x) -> Tensor", doc="GELU, computed in float64.", traceable=True)]

    @hookimpl
    def opreg_kernels(self):
        return [Kernel("precise::gelu", precise_gelu, provider="portable")]


@pytest.mark.parametrize("backend", [None, "opreg"])
@pytest.mark.parametrize("provider", ["sim", "portable"])
def test_a_portable_kernel_and_its_gradient_are_not_judged(provider, backend):
    with opreg.register_plugin(Precise(), name="precise"), opreg.prefer(provider):
        torch.compiler.reset()
        function = torch.ops.precise.gelu
        if backend:
            function = torch.compile(lambda x: torch.ops.precise.gelu(x), backend=backend, fullgraph=True)
        host = torch.randn(64)
        for actual, expected in zip(
            gradients(function, host.npu()), gradients(precise_gelu, host), strict=True
        ):
            assert actual.cpu().equal(expected)
    with pytest.raises(ChipWarning, match="double"):
        precise_gelu(host.npu())
