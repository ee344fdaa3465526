"""Each place where triton's interpreter differs from its compiler or from triton-ascend, against torch."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cann import extension

from opreg_sim import NotSimulatedError

SIZE = 48
FLOATS = [torch.bfloat16, torch.float16, torch.float32]


@triton.jit
def _map(function: tl.constexpr, x, y, out, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(out + at, function(tl.load(x + at), tl.load(y + at)))


def mapped(function, x, y, dtype=None):
    out = torch.empty(len(x), dtype=dtype or x.dtype, device="npu")
    _map[(1,)](triton.jit(function), x.npu(), y.npu(), out, len(x))
    return out.cpu()


def draw(dtype=torch.float32, size=SIZE):
    return (torch.randn(2, size, generator=torch.Generator().manual_seed(0)) * 3).to(dtype)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_arithmetic_rounds_as_torch_does(dtype):
    def function(x, y):
        return tl.where(x < y, x * y - 1.5, tl.abs(-x + y))

    x, y = draw(dtype)
    assert_equal(mapped(function, x, y), torch.where(x < y, x * y - 1.5, (y - x).abs()))


@pytest.mark.parametrize("target", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int32])
@pytest.mark.parametrize("source", [*FLOATS, torch.float64])
def test_casts_round_to_nearest_even(source, target):
    def function(x, y):
        return x

    x = torch.cat([draw()[0], torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 2 - 2**-9, 1e-3])]).to(source)
    assert_equal(mapped(function, x, x, target).float(), x.to(target).float())
    narrow = x.to(target)
    assert_equal(mapped(function, narrow, narrow, source), narrow.to(source))


def test_a_cast_towards_zero_drops_bits():
    def function(x, y):
        return x.to(tl.bfloat16, fp_downcast_rounding="rtz")

    x = torch.cat([draw()[0], torch.tensor([torch.inf, torch.nan, 3.4e38])])
    assert_equal(mapped(function, x, x), (x.view(torch.int32) & -(2**16)).view(torch.float32))


def test_a_saturating_cast():
    def function(x, y):
        return x.cast(tl.int8, overflow_mode="saturate")

    x = (draw()[0] * 60).round()
    assert_equal(mapped(function, x, x), x.clamp(-128, 127))


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_sums_do_not_stall(dtype):
    def total(x, y):
        return tl.sum(x) + tl.max(y).to(y.dtype)

    def running(x, y):
        return tl.cumsum(x)

    ones = torch.ones(4096, dtype=dtype)
    assert_equal(mapped(total, ones, ones * 64), ones * 4160)
    assert_equal(mapped(running, ones, ones), torch.arange(1, 4097).to(dtype))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8])
def test_dot(dtype):
    def function(x, y):
        return tl.dot(x.reshape(16, 16), y.reshape(16, 16)).reshape(256)

    x, y = draw(dtype, 256)
    expected = x.double().view(16, 16) @ y.double().view(16, 16)
    torch.testing.assert_close(mapped(function, x, y, torch.float32), expected.float().flatten())


def test_python_min_and_max_work_by_element():
    def function(x, y):
        lowest = min(x, y, 1.0)
        return max(lowest, -2.0) + min(3, 4)

    x, y = draw()
    assert_equal(mapped(function, x, y), torch.minimum(x, y).clamp(-2, 1) + 3)


def test_python_and_or_not_work_by_element():
    def function(x, y):
        both = x > 0 and y > 0
        return (both and True) or (not x > -2) or (False and tl.nothing)  # noqa: SIM223

    x, y = draw()
    assert_equal(mapped(function, x, y, torch.bool), ((x > 0) & (y > 0)) | (x <= -2))


def test_what_has_no_meaning_for_a_block_raises():
    def branch(x, y):
        return x if x > y else y

    def chain(x, y):
        return 0 < x < y

    def lone(x, y):
        return max(x)

    for function, words in [(branch, "must be a scalar"), (chain, "chained"), (lone, "tl.max")]:
        with pytest.raises(Exception, match=words):
            mapped(function, *draw())


def test_a_scalar_comparison_broadcasts():
    def function(x, y):
        return (tl.sum(x * x) > 0.5) & (y > 0)

    x, y = draw()
    assert_equal(mapped(function, x, y, torch.bool), y > 0)


def test_counters_and_scalar_arguments_are_tensors():
    @triton.jit
    def kernel(out, count, scale, negate, large, exact: tl.float64):
        for step in range(count):
            value = step.to(tl.float64) * scale.to(tl.float64)
            tl.store(out + step, -value if negate else value)
        for step in tl.range(large, large + 1, num_stages=2):
            tl.store(out + count, step.to(tl.float64))
        tl.store(out + count + 1, exact)

    out = torch.zeros(5, dtype=torch.float64, device="npu")
    kernel[(1,)](out, 3, 0.5, True, 2**31 + 1, 0.1)
    assert out.tolist() == [0, -0.5, -1, 2**31 + 1, 0.1]


@pytest.mark.parametrize("dtype", FLOATS)
def test_libdevice(dtype):
    def function(x, y):
        return libdevice.log1p(tl.abs(x)) + tl.extra.cann.libdevice.nearbyint(y) + libdevice.pow(x, 2.0)

    x, y = draw(dtype)
    torch.testing.assert_close(mapped(function, x, y), x.abs().log1p() + y.round() + x**2)


def test_the_rest_of_libdevice_raises():
    def function(x, y):
        return libdevice.j0(x)

    with pytest.raises(Exception, match="j0 is not simulated"):
        mapped(function, *draw())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32])
def test_ascend_extensions(dtype):
    def function(x, y):
        with extension.scope(core_mode="vector"):
            part = extension.extract_slice(y.reshape(6, 8), offsets=(1, 0), sizes=(2, 4), strides=(1, 2))
        part = extension.sort(part, dim=1, descending=True)
        whole = extension.insert_slice(x.reshape(6, 8), part, [tl.program_id(0) + 3, 2], [2, 4], [1, 1])
        return whole.reshape(48) + extension.get_element(x, (26,))

    x, y = draw(dtype)
    expected = x.clone()
    expected.view(6, 8)[3:5, 2:6] = y.view(6, 8)[1:3, ::2].sort(descending=True).values
    assert_equal(mapped(function, x, y), expected + x[26])


def test_a_slice_beyond_its_block_raises():
    def function(x, y):
        return extension.extract_slice(x, (1,), (48,), (1,))

    with pytest.raises(Exception, match="do not fit in 48"):
        mapped(function, *draw())


def test_atomics_add_or_raise():
    @triton.jit
    def kernel(total):
        tl.atomic_add(total, 1.5)

    total = torch.zeros(1, device="npu")
    kernel[(2, 3)](total)
    assert total.item() == 9
    with pytest.raises(NotSimulatedError, match="atomic update of bfloat16"):
        kernel[(1,)](total.bfloat16())
