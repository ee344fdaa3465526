"""Attention for training against a float64 reference."""

from unittest.mock import Mock

import pytest
import torch
from npu_fusion_attention_reference import TRAINED, TRIANGLE, attention, random_case, spelt_for

import opreg_npu
from opreg_core import ArgumentError
from opreg_npu.fusion_attention import passes, tiles

FORMS = ("", "_v2", "_v3")
CAUSAL = {"atten_mask": TRIANGLE, "sparse_mode": 3}


def op_of(form):
    return getattr(opreg_npu, f"npu_fusion_attention{form}")


def leaves(call, dtype=None):
    return {name: call[name].detach().to(dtype).requires_grad_() for name in TRAINED if name in call}


def seeded(op, call):
    torch.manual_seed(0)
    return op(**call)


def check(op, form, case, call):
    ours, exact = leaves(call), leaves(call, torch.float64)
    results = seeded(op, spelt_for(form, call | ours))
    stream = call.get("dropout_mask")
    if call["keep_prob"] < 1 and stream is None:
        count = call["head_num"] * sum(map(int.__mul__, case.queries, case.keys))
        stream = opreg_npu._npu_dropout_gen_mask(
            call["query"], [count], 1 - call["keep_prob"], int(results[4]), int(results[5])
        )
    expected = attention(case, call | exact, stream)
    assert results[0].dtype == call["query"].dtype
    for got, wanted in zip(results, expected, strict=False):
        assert got.is_contiguous()
        torch.testing.assert_close(got.double(), wanted, atol=2e-5, rtol=2e-5)
    dy = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1)).to(results[0].dtype)
    found = torch.autograd.grad(results[0], list(ours.values()), dy)
    wanted = torch.autograd.grad(expected[0], list(exact.values()), dy.double())
    for name, got, gradient in zip(ours, found, wanted, strict=True):
        within = 2e-5 * max([1, *gradient.abs().flatten().tolist()])
        torch.testing.assert_close(got.double(), gradient, atol=within, rtol=0, msg=f"{name}: {{}}".format)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("elements", [1, 400, 1 << 19])
def test_results_and_gradients_in_tiles_of_any_size(form, elements, monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_CPU_ELEMENTS", elements)
    monkeypatch.setattr(tiles, "_MOST_ROWS", 4 if elements < 1000 else 128)
    for seed in range(25):
        check(op_of(form), form, *random_case(seed + elements + 40 * FORMS.index(form), form))


def converted(call, dtype):
    return {name: one.float() if getattr(one, "dtype", None) is dtype else one for name, one in call.items()}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_float32_rounded_once(dtype):
    def rounded_once(op, call):
        narrow, wide = (seeded(op, one) for one in (call, converted(call, dtype)))
        for got, exact in zip(narrow, wide, strict=True):
            torch.testing.assert_close(
                got, exact.to(got.dtype) if torch.is_tensor(got) else exact, rtol=0, atol=0
            )
        assert narrow[0].dtype is dtype
        return narrow

    for seed in range(15):
        _, call = random_case(seed, dtype=dtype)
        output, peak, total, _, *stream = rounded_once(op_of("_v2"), call)
        call |= {"dy": output.flip(-1), "attention_in": output, "softmax_max": peak, "softmax_sum": total}
        call |= zip(("scale_value", "seed", "offset", "numels"), (call.pop("scale"), *stream), strict=True)
        rounded_once(op_of("_grad_v2"), call)


def test_sequences_longer_than_a_tile():
    for seed in range(8):
        case, call = random_case(seed, longest=300)
        check(op_of("_v2"), "_v2", case, call | {"keep_prob": 1.0})


@pytest.mark.parametrize("fused", [True, False])
def test_both_routes_of_the_backward_on_calls_that_either_can_take(fused, monkeypatch):
    spy = Mock(wraps=passes.fused_cpu_gradients)
    monkeypatch.setattr(passes, "fused_cpu_gradients", spy)
    if not fused:
        monkeypatch.setattr(passes, "_LARGEST_FUSED_LOG", -1)
    for seed in range(30):
        case, call = random_case(seed, "", longest=600 if seed < 3 else 9)
        call = {name: value for name, value in call.items() if name not in ("pse", "sink")}
        call |= {"value": call["key"].flip(-1), "keep_prob": 1.0, "sparse_mode": 2}
        call |= {"atten_mask": TRIANGLE if seed % 3 else None} | ({"scale": 0.0} if seed % 7 == 6 else {})
        check(op_of(""), "", case, call)
    assert spy.call_count >= 25 if fused else not spy.called


def test_equal_keys_share_the_gradient_of_value_however_large_their_scores():
    x, value = torch.full((1, 1, 4, 4), 4096.0), torch.zeros(1, 1, 4, 4, requires_grad=True)
    op_of("")(x, x, value, 1, "BNSD")[0].sum().backward()
    assert torch.equal(value.grad, torch.ones_like(value))


@pytest.mark.parametrize("form", FORMS)
def test_compiled(form):
    for seed, layout in enumerate(("TND", "SBH")):
        case, call = random_case(seed, form, layout=layout)
        call["keep_prob"] = 0.7 if layout == "TND" else 1.0
        if form != "_v3":
            call["dropout_mask"] = torch.randint(256, (500,), dtype=torch.uint8) if layout == "TND" else None
        torch.compiler.reset()
        check(torch.compile(op_of(form), backend="aot_eager", fullgraph=True), form, case, call)


def test_hidden_keys_may_hold_anything_in_the_forward_pass():
    query, key = torch.randn(2, 1, 2, 5, 4)
    spoilt = key.clone()
    spoilt[:, :, 3], spoilt[:, :, 4] = torch.inf, torch.nan
    clean, dirty = (op_of("")(query, one, key, 2, "BNSD", **CAUSAL)[0] for one in (key, spoilt))
    assert torch.equal(clean[:, :, :3], dirty[:, :, :3])


@pytest.mark.filterwarnings("ignore:.*an autograd kernel was not registered")
def test_ring_attention_sums_blocks_under_the_statistics_of_the_whole():
    query, key, value = (torch.randn(2, rows, 2, 4, requires_grad=True) for rows in (5, 8, 8))
    output, peak, total, *_ = op_of("")(query, key, value, 2, "bsnd", scale=0.5)
    dy = torch.randn_like(output)
    whole = torch.autograd.grad(output, (query, key, value), dy)
    given = {"softmax_max": peak + total.log(), "softmax_sum": torch.ones_like(total), "attention_in": output}
    first, second = (
        op_of("_grad")(query, key[:, part], value[:, part], dy, 2, "BSND", scale_value=0.5, **given)
        for part in (slice(3), slice(3, 8))
    )
    joined = first[0] + second[0], torch.cat([first[1], second[1]], 1), torch.cat([first[2], second[2]], 1)
    torch.testing.assert_close(joined, whole)
    assert first[3] is None and first[4].shape == (0,)
    with pytest.raises(RuntimeError, match="not implemented"):
        first[0].sum().backward()


def test_pse_and_the_statistics_carry_zero_gradients():
    x, pse = torch.randn(1, 2, 3, 4, requires_grad=True), torch.randn(1, 2, 3, 3, requires_grad=True)
    output, peak, *_ = op_of("")(x, x, x, 2, "BNSD", pse)
    assert not torch.autograd.grad(output.sum(), pse, retain_graph=True)[0].any()
    assert not torch.autograd.grad(peak.sum(), x)[0].any()


def test_numels_counts_sequences_that_are_switched_off():
    x = torch.randn(6, 2, 4)
    results = op_of("")(
        x, x, x, 2, "TND", actual_seq_qlen=(2, 5, 0), actual_seq_kvlen=(2, 5, 0), seed=3, offset=8
    )
    assert results[4:] == (3, 8, 2 * (4 + 9 + 25))


@pytest.mark.parametrize("shape", [(0, 2, 3, 4), (2, 2, 0, 4)])
def test_no_tokens(shape):
    x = torch.randn(shape, requires_grad=True)
    output = op_of("")(x, x, x, 2, "BNSD", keep_prob=0.5, **CAUSAL)[0]
    assert output.shape == torch.autograd.grad(output.sum(), x)[0].shape == shape


def test_the_capture_forms_write_what_the_plain_ones_return():
    call = spelt_for("_v3", random_case(3, "_v3", layout="TND")[1]) | {"keep_prob": 1.0, "sink": None}
    inputs = [call[name] for name in ("query", "key", "value")]
    plain = op_of("_v3")(**call)
    blank = opreg_npu._npu_fusion_attention_v3_infer_output(*inputs, call["head_num"], "TND")
    back = {name.replace("scale", "scale_value"): value for name, value in call.items()}
    back |= {"dy": plain[0] + 1, "attention_in": plain[0], "softmax_max": plain[1], "softmax_sum": plain[2]}
    blank_gradients = opreg_npu._npu_fusion_attention_grad_v3_infer_output(*inputs)
    for form, given, out in (
        ("_v3", call, [*blank, *torch.empty(3, 2)]),
        ("_grad_v3", back, blank_gradients),
    ):
        workspace = getattr(opreg_npu, f"_npu_fusion_attention{form}_get_max_workspace")(**given)
        assert workspace.dtype is torch.uint8
        for op in (op_of(form), torch.compile(op_of(form), backend="aot_eager", fullgraph=True)):
            out = [torch.full_like(one, 7) for one in out]
            returned = op(**given, workspace=workspace, out=out)
            assert all(one is target for one, target in zip(returned, out, strict=True))
            torch.testing.assert_close(out[:3], op_of(form)(**given)[:3], rtol=0, atol=0)
            assert all((one == 7).all() for one in out[3:])
    with pytest.raises(ArgumentError, match="sink"):
        op_of("_v3")(**call | {"sink": torch.zeros(call["head_num"])}, out=[*blank, *blank])


X, ROWS = torch.zeros(2, 4, 3, 8), torch.zeros(6, 4, 8)
PACKED = {"query": ROWS, "key": ROWS, "value": ROWS, "input_layout": "TND"}
PACKED |= {"actual_seq_qlen": [2, 6], "actual_seq_kvlen": [2, 6]}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("head_num", {"head_num": 0}),
        ("query", {"head_num": 2}),
        ("key", {"key": X[:, :3]}),
        ("key", {"key": X.half()}),
        ("value", {"value": X[:, :, :2]}),
        ("keep_prob", {"keep_prob": 0.0}),
        ("input_layout", {"input_layout": "NTD"}),
        ("sparse_mode", {"sparse_mode": 7}),
        ("sparse_mode", {"sparse_mode": 6, "atten_mask": TRIANGLE}),
        ("prefix", {"prefix": [1, 1]}),
        ("softmax_layout", {"softmax_layout": "TND"}),
        ("atten_mask", {"atten_mask": TRIANGLE[:3, :3], "sparse_mode": 2}),
        ("atten_mask", {"atten_mask": TRIANGLE[:3, :3].expand(1, 4, 3, 3)}),
        ("atten_mask", {"atten_mask": torch.zeros(3, 3)}),
        ("pse", {"pse": torch.zeros(2, 1, 3, 3)}),
        ("pse_type", {"pse": torch.zeros(4), "pse_type": 2}),
        ("key_rope", {"query_rope": X}),
        ("sink", {"sink": torch.zeros(2)}),
        ("dropout_mask", {"keep_prob": 0.5, "dropout_mask": torch.zeros(8, dtype=torch.uint8)}),
        ("sparse_mode", PACKED | {"sparse_mode": 5}),
        ("actual_seq_qlen", PACKED | {"actual_seq_qlen": []}),
        ("actual_seq_kvlen", PACKED | {"actual_seq_kvlen": [6]}),
        ("actual_seq_kvlen", PACKED | {"actual_seq_kvlen": [2, 7]}),
        ("actual_seq_qlen", PACKED | {"actual_seq_qlen": [3, 1, 2], "actual_seq_kvlen": [1, 2, 3]}),
        ("atten_mask", PACKED | {"atten_mask": TRIANGLE[:6, :6]}),
        ("atten_mask", PACKED | {"atten_mask": TRIANGLE[:3, :4]}),
        ("pse", PACKED | {"pse": torch.zeros(1, 4, 6, 6)}),
    ],
)
def test_a_bad_call_names_its_argument(name, change):
    with pytest.raises(ArgumentError, match=rf"\b{name}\W* must"):
        op_of("_v2")(**{"query": X, "key": X, "value": X, "head_num": 4, "input_layout": "BNSD"} | change)


def test_the_gradient_op_needs_the_forwards_results():
    saved = {"softmax_max": X, "softmax_sum": X, "attention_in": X}
    for name in saved:
        with pytest.raises(ArgumentError, match=name):
            op_of("_grad")(X, X, X, X, 4, "BNSD", **saved | {name: None})
    for form, name in (("_grad", "numels"), ("_grad_v3", "seed")):
        with pytest.raises(ArgumentError, match=name):
            op_of(form)(X, X, X, X, 4, "BNSD", keep_prob=0.5, **saved)
