"""The fused optimizers take the steps that the wheel's own Python takes, run on the simulated device."""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace

import pytest
import torch
import torch_npu

import opreg_sim
from support.torch_npu import WHEEL

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MODULES = {"Lamb": "lamb", "AdamP": "adamp", "BertAdam": "bert_adam", "RMSpropTF": "rmsprop_tf"}
CASES = [
    ("Lamb", {}),
    ("Lamb", {"weight_decay": 0.1, "betas": (0.5, 0.8), "eps": 0.01}),
    ("Lamb", {"adam": True, "weight_decay": 0.1}),
    ("AdamP", {"weight_decay": 0.1}),
    ("AdamP", {"weight_decay": 0.2, "nesterov": True, "delta": 1.2, "wd_ratio": 0.5}),
    ("AdamP", {"weight_decay": 0.2, "delta": 5}),
    ("BertAdam", {}),
    ("BertAdam", {"max_grad_norm": -1, "t_total": 3, "warmup": 0.4}),
    ("BertAdam", {"t_total": 5, "warmup": 0.3, "schedule": "warmup_poly", "weight_decay": 0}),
    ("BertAdam", {"t_total": 5, "schedule": "warmup_constant", "b1": 0.5, "b2": 0.7, "e": 0.1}),
    ("RMSpropTF", {"weight_decay": 0.1}),
    ("RMSpropTF", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "decoupled_decay": True}),
    ("RMSpropTF", {"momentum": 0.5, "lr_in_momentum": False, "alpha": 0.6, "eps": 0.1}),
]


def combine(tensors):
    """What the wheel does in C++: it moves the tensors into one buffer."""
    if not tensors:
        return None
    buffer = torch.cat([tensor.flatten() for tensor in tensors])
    for tensor, part in zip(tensors, buffer.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.data = part.view(tensor.shape)
    return buffer


@pytest.fixture
def vendors(monkeypatch):
    if not (WHEEL / "torch_npu/optim").is_dir():
        pytest.skip("no torch-npu is unpacked in .cache; `make test` fetches it")
    package = ModuleType("wheel_optim")
    package.__path__ = [str(WHEEL / "torch_npu/optim")]
    utils = SimpleNamespace(
        npu_combine_tensors=combine,
        get_part_combined_tensor=lambda buffer, start, size: buffer[start : start + size] if size else None,
    )
    monkeypatch.setitem(sys.modules, "wheel_optim", package)
    monkeypatch.setitem(sys.modules, "torch_npu.utils", utils)
    monkeypatch.setitem(sys.modules, "torch_npu.utils._error_code", SimpleNamespace(ErrCode=0, pta_error=0))
    return lambda name: getattr(import_module(f"wheel_optim.npu_fused_{MODULES[name]}"), f"NpuFused{name}")


def ours(name):
    return getattr(torch_npu.optim, f"NpuFused{name}")


def trained(kind, **options):
    """Parameters, gradients and state after four steps, and two more of an optimizer that resumes."""
    generator = torch.Generator().manual_seed(0)
    sizes = {(3, 2, 2): 1, (4, 5): 9, (6,): 1, (2,): 0}
    params = [(torch.randn(shape, generator=generator) * size).npu() for shape, size in sizes.items()]
    state = None
    for steps in (4, 2):
        optimizer = kind([{"params": params[:3]}, {"params": params[3:], "lr": 0.3}], lr=0.1, **options)
        if state:
            optimizer.load_state_dict(state)
        params[:] = [p.set_(p.clone()) for p in params]
        for p in params:
            p.grad = torch.zeros_like(p)
        for _ in range(steps):
            for p in params:
                p.grad.copy_(torch.randn(p.shape, generator=generator))
            optimizer.step()
        state = optimizer.state_dict()
    return params, [p.grad for p in params], state["state"]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_steps_equal_the_wheels(vendors, name, options):
    torch.testing.assert_close(trained(ours(name), **options), trained(vendors(name), **options))


@pytest.mark.parametrize(
    ("name", "options", "fault"),
    [
        ("Lamb", {"use_global_grad_norm": True}, "no attribute 'get_optimizer_combined_grads'"),
        ("BertAdam", {"schedule": "warmup_cosine", "t_total": 9}, "must be Tensor, not float"),
    ],
)
def test_what_fails_in_the_wheel_is_refused(vendors, name, options, fault):
    with pytest.raises((AttributeError, TypeError), match=fault):
        trained(vendors(name), **options)
    with pytest.raises(opreg_sim.LimitError, match=fault):
        trained(ours(name), **options)


def test_without_limits_those_options_do_what_they_say():
    p, q = (torch.ones(4).npu() for _ in range(2))
    p.grad, q.grad = p * 3, q * 3
    lamb = ours("Lamb")([p], use_global_grad_norm=True)
    bert = ours("BertAdam")([q], 0.1, t_total=3, schedule="warmup_cosine", b1=0, b2=0, e=0, weight_decay=0)
    opreg_sim.enable(limits=False)
    try:
        for optimizer in (lamb, bert, bert):
            optimizer.step()
    finally:
        opreg_sim.enable(limits=True)
    assert lamb.state[p]["exp_avg"].tolist() == pytest.approx([0.1 * 0.5] * 4)
    assert q.tolist() == pytest.approx([1 - 0.1 - 0.075] * 4)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("Lamb", "eps", -1),
        ("BertAdam", "warmup", 1),
        ("BertAdam", "schedule", "x"),
        ("RMSpropTF", "alpha", -1),
    ],
)
def test_bad_options(name, option, value):
    with pytest.raises(ValueError, match=f"Invalid {option}"):
        ours(name)([torch.ones(1).npu()], lr=0.1, **{option: value})
