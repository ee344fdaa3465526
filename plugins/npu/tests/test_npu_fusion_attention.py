"""Attention for training against a float64 reference."""

import pytest
import torch
from npu_fusion_attention_reference import TRAINED, attention, random_case, spelt_for

import opreg_npu
from opreg_npu.fusion_attention import tiles

FORMS = ("", "_v2", "_v3")


def op_of(form):
    return getattr(opreg_npu, f"npu_fusion_attention{form}")


def leaves(call, dtype=None):
    return {name: call[name].detach().to(dtype).requires_grad_() for name in TRAINED if name in call}


def check(op, form, case, call, tolerance=2e-5):
    ours, exact = leaves(call), leaves(call, torch.float64)
    results = op(**spelt_for(form, call | ours))
    stream = call.get("dropout_mask")
    if call["keep_prob"] < 1 and stream is None:
        count = call["head_num"] * sum(map(int.__mul__, case.queries, case.keys))
        stream = opreg_npu._npu_dropout_gen_mask(
            call["query"], [count], 1 - call["keep_prob"], int(results[4]), int(results[5])
        )
    expected = attention(case, call | exact, stream)
    assert results[0].dtype == call["query"].dtype
    for got, wanted, within in zip(results, expected, (tolerance, 2e-5, 2e-5), strict=False):
        assert got.is_contiguous()
        torch.testing.assert_close(got.double(), wanted, atol=within, rtol=within)
    dy = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1)).to(results[0].dtype)
    found = torch.autograd.grad(results[0], list(ours.values()), dy)
    wanted = torch.autograd.grad(expected[0], list(exact.values()), dy.double())
    for name, got, gradient in zip(ours, found, wanted, strict=True):
        within = tolerance * max([1, *gradient.abs().flatten().tolist()])
        torch.testing.assert_close(got.double(), gradient, atol=within, rtol=0, msg=f"{name}: {{}}".format)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("elements", [1, 400, 1 << 19])
def test_results_and_gradients_in_tiles_of_any_size(form, elements, monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_CPU_ELEMENTS", elements)
    monkeypatch.setattr(tiles, "_MOST_ROWS", 4 if elements < 1000 else 128)
    for seed in range(40):
        check(op_of(form), form, *random_case(seed + elements + 40 * FORMS.index(form), form))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 1.6e-2)])
def test_half_precision(dtype, tolerance):
    for seed in range(15):
        check(op_of("_v2"), "_v2", *random_case(seed, dtype=dtype), tolerance)


def test_sequences_longer_than_a_tile():
    for seed in range(8):
        case, call = random_case(seed, longest=300)
        check(op_of("_v2"), "_v2", case, call | {"keep_prob": 1.0})
