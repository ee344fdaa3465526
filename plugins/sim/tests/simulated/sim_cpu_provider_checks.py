"""The simulator runs what the CPU would, which with opreg-cpu installed is its native kernels."""

import pytest
import torch
import torch_npu

from opreg_sim import LimitError

pytest.importorskip("opreg_cpu")


def rotate(device, dtype=torch.float16, view=torch.Tensor.detach):
    torch.manual_seed(0)
    query, key, angles = (torch.randn(3, 16).to(device, dtype) for _ in range(3))
    torch_npu._npu_rotary_embedding(torch.arange(3).to(device), query, key, 16, view(angles), True)
    return query.cpu()


def test_the_native_kernel_runs(monkeypatch):
    from opreg_atb.rotary import kernels

    monkeypatch.setattr(kernels, "rotate_halves_", None)
    assert torch.equal(rotate("npu"), rotate("cpu"))
    assert torch.equal(rotate("npu", view=torch._neg_view), -rotate("cpu"))


def test_the_chips_limits_come_first():
    with pytest.raises(LimitError, match="float16"):
        rotate("npu", torch.float32)
