"""The native kernels against the portable ones, against float64, and on other builds."""

import math
import platform
import subprocess
import sys

import cpu_calls
import pytest
import torch
from cpu_calls import FLOATS, KINDS, Draw, kernel

from opreg_cpu import library
from support.processes import run, run_python


@pytest.mark.parametrize("kind", KINDS)
def test_results_and_writes_are_those_of_the_portable_kernel(kind):
    cpu_calls.compare(kind, 45)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_change_no_result(kind):
    assert library.load().has_threads()
    cpu_calls.compare_threads(kind, 3)


def assert_rounded_once(got, exact, atol=1e-5):
    torch.testing.assert_close(
        got.double(), exact, rtol=torch.finfo(got.dtype).eps / 2, atol=atol, equal_nan=True
    )


def attention(query, keys, values, scale):
    """One sequence in one block: ours, and the plain formula."""
    out, (length, kv_heads, _), heads = (
        query.new_empty(1, len(query), values.shape[2]),
        keys.shape,
        len(query),
    )
    table, lengths = torch.tensor([[0]]), torch.tensor([length])
    arguments = query[None], keys[None], values[None], kv_heads, heads, scale, table, lengths, out
    kernel("atb::_npu_paged_attention", "cpu")(*arguments)
    keys, values = (one.double().repeat_interleave(heads // kv_heads, 1) for one in (keys, values))
    weights = (torch.einsum("hd,thd->ht", query.double(), keys) * scale).softmax(-1)
    return out[0], torch.einsum("ht,thd->hd", weights, values)


@pytest.mark.parametrize("seed", range(3))
def test_against_float64(seed):
    draw = Draw(seed)
    assert_rounded_once(
        *attention(draw.floats(10, 72), draw.floats(3000, 2, 72), draw.floats(3000, 2, 40), 0.3)
    )

    for rows in (1, 7):
        a, b = draw.floats(rows, 300), draw.floats(300, 70)
        for right in (b, b.mT.contiguous().mT):
            got = kernel("catlass::basic_matmul", "cpu")(a, right, a.dtype, *[False] * 4)
            assert_rounded_once(got, a.double() @ b.double(), 5e-5)

    x, gamma = draw.floats(3, 50_001), draw.floats(50_001)
    rstd = (x.double().square().mean(1, keepdim=True) + 1e-6).rsqrt()
    for pair in zip(kernel("npu::npu_rms_norm", "cpu")(x, gamma), (x * rstd * gamma, rstd), strict=True):
        assert_rounded_once(*pair, 3e-6)

    query, key, angles = draw.floats(1, 42), draw.floats(1, 42), draw.floats(3, 42)
    turned = torch.complex(*query.double().chunk(2, 1)) * torch.complex(*angles[2].double().chunk(2))
    kernel("atb::_npu_rotary_embedding", "cpu")(torch.tensor([2]), query, key, 42, angles, True)
    assert_rounded_once(query, torch.cat([turned.real, turned.imag], 1), 1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("place", [0, 20, 39])
@pytest.mark.parametrize("score", [6e4, -6e4, 80, math.inf, -math.inf, math.nan])
def test_an_extreme_score(dtype, place, score):
    draw = Draw(FLOATS.index(dtype))
    query, keys = torch.ones(2, 1, dtype=dtype), draw.floats(40, 2, 1)
    keys[place, 0] = score
    assert_rounded_once(*attention(query, keys, draw.floats(40, 2, 5), 1.0))


@pytest.mark.parametrize("dtype", FLOATS)
def test_scores_that_are_all_minus_infinity_give_nan_as_softmax_does(dtype):
    ones = torch.ones(20, 1, 1, dtype=dtype)
    assert_rounded_once(*attention(ones[0], ones * -math.inf, ones, 1.0))


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_every_16_bit_value_is_read_and_every_tie_rounded_as_torch_does(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)[None]
    wide, multiply = every.float(), kernel("catlass::basic_matmul", "cpu")
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(
        multiply(every.new_ones(1, 1), every, torch.float32, *[False] * 4), wide, **exactly
    )
    ties = wide / 2 + wide.roll(1) / 2
    for values in (ties, ties.nextafter(wide), wide * 1.003):
        torch.testing.assert_close(
            multiply(torch.ones(1, 1), values, dtype, *[False] * 4), values.to(dtype), **exactly
        )


def compare_in_a_process(seeds, **env):
    assert run([sys.executable, cpu_calls.__file__, seeds], env=env).stdout == f"compared {len(KINDS)}\n"


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is x86's")


@on_x86
def test_the_avx2_build():
    compare_in_a_process(20, ATEN_CPU_CAPABILITY="avx2")


@pytest.mark.exhaustive
@pytest.mark.parametrize("capability", [None, pytest.param("avx2", marks=on_x86)])
def test_under_the_address_and_undefined_behaviour_sanitizers(capability):
    env = {
        "CC": "gcc -g -fsanitize=address,undefined -fno-sanitize-recover=all",
        "ATEN_CPU_CAPABILITY": capability,
    }
    run_python("from opreg_cpu.cache import built_library\nwith built_library(): pass", env=env)
    # The sanitizer's runtime must load first, and must find the C++ one that torch throws errors with.
    runtimes = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    compare_in_a_process(100, **env, LD_PRELOAD=" ".join(runtimes), ASAN_OPTIONS="detect_leaks=0")
