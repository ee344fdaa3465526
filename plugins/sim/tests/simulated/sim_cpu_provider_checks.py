"""The simulator runs what the CPU would, which with opreg-cpu installed is its native kernels."""

import pytest
import torch
import torch_npu

from opreg_sim import LimitError

pytest.importorskip("opreg_cpu")


def store(key):
    cache, slots = key.new_zeros(1, 16, 1, 32), torch.tensor([3], dtype=torch.int32).npu()
    torch_npu._npu_reshape_and_cache_siso(key, cache, slots)
    return cache[0, 3].cpu()


def test_the_native_kernel_runs(monkeypatch):
    monkeypatch.setattr("opreg_atb.cache.store.Slots", None)
    key = torch.ones(1, 1, 32, dtype=torch.float16).npu()
    assert store(key).eq(1).all() and store(torch._neg_view(key)).eq(-1).all()


def test_the_chips_limits_come_first():
    with pytest.raises(LimitError, match="float16"):
        store(torch.ones(1, 1, 32).npu())
