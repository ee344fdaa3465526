"""What the chips refuse of torch's own ops, and what they let pass."""

import pytest
import torch
import torch_npu
from sim_chips import simulating
from torch import nn
from torch.nn import functional as F

from opreg_sim import ChipWarning, FallbackWarning, LimitError, LimitWarning

pytestmark = pytest.mark.filterwarnings("error::opreg_core.errors.OpregWarning")

BF16, DOUBLE, COMPLEX, LAST = torch.bfloat16, torch.float64, torch.complex64, torch.channels_last
NINE = (2,) * 9


def npu(dtype=torch.float32, shape=(4, 4)):
    return torch.ones(shape).to(dtype).npu()


def nine():
    return npu(shape=NINE)


def image():
    return npu(shape=(2, 3, 4, 4))


def nz():
    return torch_npu.npu_format_cast(npu(torch.float16, (16, 16)), 29)


def listed(table):
    return [
        pytest.param(*key, call, id=f"{'-'.join(key)}-{place}")
        for key, calls in table.items()
        for place, call in enumerate(calls)
    ]


REFUSED = {
    ("910B", "not implemented for DT_DOUBLE"): [
        lambda: npu(DOUBLE) @ npu(DOUBLE),
        lambda: npu(DOUBLE, (2, 4, 4)).requires_grad_() @ npu(DOUBLE),
        lambda: F.linear(npu(DOUBLE), npu(DOUBLE), npu(DOUBLE, 4)),
        lambda: F.layer_norm(npu(DOUBLE), [4]),
        lambda: npu(DOUBLE).argsort(),
        lambda: npu(DOUBLE).max(0),
        lambda: npu(DOUBLE).repeat_interleave(2),
        lambda: torch.eye(2, dtype=DOUBLE, device="npu"),
        lambda: F.mse_loss(npu(), npu(DOUBLE)),
        lambda: torch._foreach_lerp_([npu(DOUBLE)], [npu(DOUBLE)], 0.5),
        lambda: npu(DOUBLE).requires_grad_().softmax(0).sum().backward(),
    ],
    ("910_93", "not implemented for DT_COMPLEX64"): [
        lambda: npu(COMPLEX)[[0]],
        lambda: npu(COMPLEX).gather(0, npu(torch.int64)),
        lambda: npu(COMPLEX).index_put_((torch.tensor([0]),), npu(COMPLEX, 4)),
        lambda: npu(COMPLEX).masked_fill(npu(torch.bool), 0),
        lambda: npu(COMPLEX).isfinite(),
        lambda: npu(COMPLEX).isclose(npu(COMPLEX)),
    ],
    ("910B", "DT_FLOAT8_E"): [lambda: npu().to(torch.float8_e5m2), lambda: npu(torch.float8_e4m3fn).half()],
    ("310P", "DT_BFLOAT16"): [
        lambda: npu(BF16).half(),
        lambda: npu().bfloat16(),
        lambda: npu().copy_(npu(BF16)),
        lambda: npu(BF16) * 2,
        lambda: torch.ones(2, dtype=BF16, device="npu"),
    ],
    ("310P", "do not support Complex dtype"): [
        lambda: npu(COMPLEX),
        lambda: torch.empty(2, dtype=COMPLEX, device="npu"),
        lambda: npu() * 1j,
    ],
    ("950", "9 dimensions"): [
        lambda: nine() + 1,
        lambda: nine().clone(),
        lambda: nine().half(),
        lambda: nine().copy_(nine()),
        lambda: nine().mT.contiguous(),
        lambda: nine().requires_grad_().mT.reshape(-1),
        lambda: nine().mT.cpu(),
        lambda: nine().mT.copy_(torch.ones(NINE)),
        lambda: torch.ones(NINE, device="npu"),
    ],
    ("910B", "channels_last"): [
        lambda: image().to(memory_format=LAST),
        lambda: nn.Conv2d(2, 2, 2).npu().to(memory_format=LAST),
        lambda: torch.empty(2, 2, 2, 2, device="npu", memory_format=LAST),
    ],
    ("310P", "only supported contiguous memory format"): [
        lambda: image().contiguous(memory_format=LAST),
        lambda: image().requires_grad_().contiguous(memory_format=LAST),
    ],
    ("950", "internal format"): [
        lambda: nz() + 1,
        lambda: nz().clone(),
        lambda: nz().float(),
        lambda: nz().copy_(npu(torch.float16, (16, 16))),
        lambda: torch.cat([npu(torch.float16, (16, 16)), nz()]),
    ],
}
DOUBTED = {
    ("910B", "9 dimensions"): [lambda: nine().add_(1), lambda: nine() * 2],
    ("310P", "9 dimensions"): [lambda: nine() + 1, lambda: nine().clone()],
    ("310P", "DT_DOUBLE"): [lambda: npu(DOUBLE).mm(npu(DOUBLE))],
    ("310P", "DT_BFLOAT16"): [lambda: npu(BF16) + npu(BF16)],
    ("950", "DT_INT8"): [lambda: npu(torch.int8) % npu(torch.int8), lambda: npu(torch.int8).sign_()],
}
ALLOWED = {
    ("910B", "dtypes"): [
        lambda: (npu(DOUBLE) * 2 + 1).sum() + npu(DOUBLE).mean() + npu(DOUBLE).max(),
        lambda: npu(DOUBLE).tanh(),
        lambda: torch.view_as_real((npu(COMPLEX) * 2).index_select(0, npu(torch.int64, 1)).sum()),
        lambda: npu(torch.int8) % 2,
        lambda: npu(torch.int16).fmod(2.5),
        lambda: npu(torch.int16).fmod(npu(torch.int32)),
        lambda: F.mse_loss(npu(shape=()), torch.tensor(1.0, dtype=DOUBLE)),
        lambda: npu(torch.bool).cumprod(0),
        lambda: npu(torch.int32).softmax(0, dtype=torch.float32),
        lambda: npu(torch.int32, 4) @ npu(torch.int32, 4),
        lambda: npu(torch.float8_e5m2).clone().to("cpu", torch.float32),
    ],
    ("950", "dtypes"): [lambda: npu(COMPLEX)[[0]], lambda: npu().to(torch.float8_e5m2).half()],
    ("310P", "bfloat16"): [
        lambda: torch.empty(4, dtype=BF16, device="npu").view(2, 2).t().contiguous().cpu(),
        lambda: torch.ones(2, dtype=BF16).to("npu", torch.float16),
        lambda: npu(BF16).to("cpu", torch.float32),
        lambda: npu().copy_(torch.ones(4, dtype=BF16)),
        lambda: npu(BF16) * npu(),
        lambda: npu() * npu(BF16, ()),
        lambda: torch.native_dropout(npu(BF16), 0.5, False)[0],
        lambda: torch.view_as_complex(npu(shape=(4, 2))).cpu(),
    ],
    ("910B", "rank"): [
        lambda: nine().contiguous().reshape(-1, 2).mT.clone(),
        lambda: nine().cpu(),
        lambda: nine().copy_(torch.ones(NINE).mT),
        lambda: torch.empty_like(nine()).permute(*range(8, -1, -1)),
        lambda: nine().sqrt(),
    ],
    ("910B", "layouts"): [lambda: image().permute(0, 3, 1, 2).contiguous(memory_format=LAST)],
    ("910B", "formats"): [lambda: nz().clone() + nz()],
    ("950", "formats"): [
        lambda: F.linear(npu(torch.float16, (2, 3, 16)).requires_grad_(), nz()),
        lambda: torch.addmm(npu(torch.float16, 16), nz(), nz().t()),
        lambda: nz()[None].bmm(nz()[None]),
        lambda: nz() @ npu(torch.float16, 16).requires_grad_(),
        lambda: nz().cpu(),
        lambda: nz().copy_(nz()),
        lambda: torch_npu.npu_format_cast(nz(), 2) + 1,
    ],
}


@pytest.mark.parametrize(("chip", "words", "call"), listed(REFUSED))
def test_a_documented_rule_raises_unless_limits_are_off(chip, words, call):
    with simulating(chip), pytest.raises(LimitError, match=f"Ascend{chip}.*aten::.*{words}"):
        call()
    with simulating(chip, limits=False):
        call()


@pytest.mark.parametrize(("chip", "words", "call"), listed(DOUBTED))
def test_an_inferred_rule_warns_at_the_programs_line(chip, words, call):
    with simulating(chip), pytest.warns(LimitWarning, match=words) as caught:
        assert call().is_npu
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(("chip", "topic", "call"), listed(ALLOWED))
def test_what_the_chip_runs_gives_the_result_of_limits_off(chip, topic, call):
    with simulating(chip):
        judged = call()
    with simulating(chip, limits=False):
        free = call()
    assert (judged.dtype, judged.shape, judged.stride()) == (free.dtype, free.shape, free.stride())


def test_a_message_has_the_op_the_argument_the_vendors_words_and_a_cure():
    words = "aten::index.Tensor.*'self' is complex64.*call aclnnIndex failed, error code is 161002.*EZ1001"
    with pytest.raises(LimitError, match=f"{words}.*view_as_real"):
        npu(COMPLEX)[[0]]


@pytest.mark.parametrize(
    "call", [lambda x: x @ x[:2], lambda x: x.mm(x.float()), lambda x: x.sort(5), lambda x: F.gelu(x.long())]
)
def test_torchs_own_error_wins(call):
    with pytest.raises((RuntimeError, IndexError)) as on_cpu:
        call(torch.ones(4, 4, dtype=DOUBLE))
    with pytest.raises(on_cpu.type) as on_npu:
        call(npu(DOUBLE))
    assert str(on_npu.value) == str(on_cpu.value)


def test_a_refused_call_writes_nothing_and_draws_nothing():
    x, out, phases = npu(DOUBLE), npu(DOUBLE, 0), npu(COMPLEX)
    mean, variance = npu(DOUBLE, 4), npu(DOUBLE, 4)
    states = torch.get_rng_state(), torch.npu.get_rng_state()
    for call in (
        lambda: x.addmm_(npu(DOUBLE), npu(DOUBLE)),
        lambda: torch.mm(x, x, out=out),
        lambda: F.batch_norm(x * 2, mean, variance, training=True),
        phases.normal_,
    ):
        with pytest.raises(LimitError):
            call()
    assert all((tensor.cpu() == 1).all() for tensor in (x, phases, mean, variance)) and out.shape == (0,)
    assert all(map(torch.equal, states, (torch.get_rng_state(), torch.npu.get_rng_state())))


@pytest.mark.parametrize(
    "cast",
    [
        torch.Tensor.double,
        lambda x: x.to(DOUBLE),
        lambda x: x.type(DOUBLE),
        lambda x: nn.Linear(2, 2).npu().double().weight,
        lambda x: nn.Linear(2, 2).npu().to(DOUBLE).weight,
    ],
)
def test_a_cast_that_names_only_double_gives_float32(cast):
    with pytest.warns(ChipWarning, match="do not support double dtype"):
        assert cast(npu(torch.float16)).dtype == torch.float32
    with simulating(limits=False):
        assert cast(npu(torch.float16)).dtype == DOUBLE


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.to("npu", DOUBLE),
        lambda x: x.to(npu(DOUBLE)),
        lambda x: x.type_as(npu(DOUBLE)),
        lambda x: torch.as_tensor(x, dtype=DOUBLE),
        lambda x: npu(DOUBLE).copy_(x).to(DOUBLE, copy=True),
        lambda x: x + npu(DOUBLE),
        lambda x: x.sum(dtype=DOUBLE),
        lambda x: x.softmax(0, dtype=DOUBLE),
        lambda x: torch.autograd.grad((x * (scale := npu(DOUBLE, ()).requires_grad_())).sum(), scale)[0],
    ],
)
def test_everything_else_gives_a_real_double(make):
    assert make(npu()).dtype == DOUBLE


def test_clone_ignores_channels_last():
    host = torch.randn(2, 3, 4, 4)
    clone = host.npu().clone(memory_format=LAST)
    assert clone.is_contiguous() and clone.cpu().equal(host)


@pytest.mark.parametrize(
    "call",
    [
        lambda: npu(DOUBLE).lgamma_(),
        lambda: torch.linalg.det(npu(COMPLEX)),
        lambda: npu(DOUBLE).std(correction=0.5),
        lambda: npu().scatter_reduce(0, npu(torch.int64), npu(), "amax"),
        lambda: npu().scatter_reduce(0, npu(torch.int64), npu(), "sum", include_self=False),
    ],
)
def test_an_op_without_a_kernel_falls_back_unless_that_is_switched_off(call, monkeypatch):
    with pytest.warns(FallbackWarning, match="will fall back to run on the CPU"):
        assert call().is_npu
    monkeypatch.setenv("TORCH_NPU_FALLBACK_CPU_DISABLE", "1")
    with pytest.raises(LimitError, match="TORCH_NPU_FALLBACK_CPU_DISABLE=1"):
        call()


def test_a_float32_sum_by_scatter_reduce_has_a_kernel_but_not_on_the_950():
    def scatter():
        return npu().scatter_reduce(0, npu(torch.int64), npu(), "sum")

    assert scatter()[1, 0] == 5
    with simulating("950"), pytest.warns(FallbackWarning):
        scatter()


def test_legacy_kernels_are_not_held_to_the_table():
    def convolve(rank):
        return torch.convolution(*[npu(DOUBLE, (1,) * rank)] * 2, None, [1], [0], [1], False, [0], 1)

    with simulating("910B", jit_compile=True):
        assert (npu(DOUBLE) @ npu(DOUBLE))[0, 0] == 4
        with pytest.raises(LimitError, match="Complex dtype"):
            npu(COMPLEX)
    with simulating("910B", allow_internal_format=True):
        assert convolve(3) == convolve(4) == 1
        assert torch_npu.npu_format_cast(npu(torch.int16, (16, 16)), 29).neg()[0, 0] == -1
        with pytest.raises(LimitError):
            convolve(5)
    with simulating("310P", jit_compile=False):
        assert npu(COMPLEX).sum().item() == 16
    with simulating("950", jit_compile=True), pytest.raises(LimitError):
        convolve(4)
