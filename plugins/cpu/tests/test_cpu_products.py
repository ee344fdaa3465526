"""The products that go through torch: large ones, and int8 ones past the traps of `torch._int_mm`."""

import itertools

import pytest
import torch
from cpu_calls import FLOATS, Draw, assert_near, kernel

import opreg
from opreg_cpu import _torch, int8, large
from support.processes import run_python

MATMUL, QUANT = "catlass::basic_matmul", "catlass::quant_matmul"


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_large_products_by_either_library_whole_and_in_panels(monkeypatch, onednn, dtype):
    if onednn and not _torch.onednn_is_on():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(large, "_mkl_is_held_back", lambda: onednn)
    draw = Draw(FLOATS.index(dtype))
    a, b = draw.floats(65, 50), draw.floats(50, 131)
    lefts = a, a.mT.contiguous().mT, a[:1].expand(65, 50)
    rights = b, b.mT.contiguous().mT, b[:, ::2], b[:, :1], b[:, :1].expand(50, 9)
    # These leave room for all of `b`, for panels of 65 columns and then one, and for none.
    for kept, left, right in itertools.product((1 << 20, 65 * 50 + 115 * 65, 100), lefts, rights):
        monkeypatch.setattr(large, "_MOST_KEPT", kept)
        with torch.inference_mode(draw.flip()):
            got = large.product(left, right, out_dtype := draw.choice(FLOATS))
        assert_near(got, (left.double() @ right.double()).to(out_dtype).contiguous())


def test_a_large_result_is_not_in_the_kept_memory(monkeypatch):
    monkeypatch.setattr(large, "_mkl_is_held_back", lambda: False)
    a = torch.ones(130, 130, dtype=torch.float16)
    first, second = (kernel(MATMUL, "cpu")(one, one, torch.float32, *[False] * 4) for one in (a, 2 * a))
    assert first.eq(130).all() and second.eq(520).all()


@pytest.fixture
def vnni(monkeypatch):
    """Opens the gate on any CPU, and gives the operands that reach `_int_mm`. Without VNNI that is a plain loop."""
    seen = []
    monkeypatch.setattr(_torch, "has_vnni", lambda: True)
    monkeypatch.setattr(_torch, "int_mm", lambda a, b: seen.append((a, b)) or torch._int_mm(a, b))
    int8.probe_passes.cache_clear()
    yield seen
    int8.probe_passes.cache_clear()


def call(a, b, out_dtype=torch.float32, transposed=(False, False)):
    draw, operands = (
        Draw(len(a)),
        (one.mT if flag else one for one, flag in zip((a, b), transposed, strict=True)),
    )
    scales = draw.floats(b.shape[1], dense=0).abs() / 100, draw.floats(len(a), 1).abs() / 100
    return *operands, *scales, out_dtype, *transposed, False, False


def provider_for(arguments):
    return opreg.explain(QUANT, args=arguments).provider


FULL = torch.full((40, 40), 127, dtype=torch.int8)


def test_only_plain_strides_reach_int_mm_and_results_are_the_portable_kernels_exactly(vnni):
    a, b = torch.randint(-128, 128, (2, 37, 37), dtype=torch.int8, generator=torch.Generator().manual_seed(0))
    odd_row = a.flatten()[:37, None].mT
    assert odd_row.contiguous().stride() == (1, 1)
    lefts = a, a.mT, a[::2], a[:1], odd_row, a[:1].expand(5, 37), a[:, :1].expand(37, 37)
    rights = b, b.mT, b[:, 3:], b[:1].expand(37, 37)
    for number, (left, right) in enumerate(itertools.product(lefts, rights)):
        arguments = call(left, right, FLOATS[number % 3], (number % 2 == 0, number % 5 == 0))
        assert torch.equal(kernel(QUANT, "cpu")(*arguments), kernel(QUANT, "portable")(*arguments))
    for matrix in itertools.chain(*vnni):
        rows, columns = matrix.shape
        assert matrix.stride() == (columns, 1) or (matrix.stride() == (1, rows) and min(rows, columns) > 1)


def test_depths_at_the_edge_of_int32(vnni):
    for depth, provider in ((2**17 - 1, "cpu"), (2**17, "portable")):
        a = torch.full((2, depth), -128, dtype=torch.int8)
        arguments = a, a.mT, torch.ones(2), torch.ones(2), torch.float32, *[False] * 4
        assert provider_for(arguments) == provider
        assert kernel(QUANT, provider)(*arguments).eq(float(depth << 14)).all()


def test_saturating_sums_fail_the_probe(vnni, monkeypatch):
    def without_vnni(a, b):
        """oneDNN shifts `a` to uint8, adds pairs of products in int16, and takes the shift out again."""
        pairs = (
            ((a.int() + 128)[:, :, None] * b.int()).unflatten(1, (-1, 2)).sum(2).clamp(-(2**15), 2**15 - 1)
        )
        return pairs.sum(1) - 128 * b.sum(0)

    assert torch.equal(without_vnni(FULL // 4, FULL // 4), torch._int_mm(FULL // 4, FULL // 4))
    monkeypatch.setattr(_torch, "int_mm", without_vnni)
    assert provider_for(call(FULL, FULL)) == "portable"


def test_it_needs_vnni_and_onednn_at_the_time_of_the_call(vnni, monkeypatch):
    arguments, op = call(FULL, FULL), opreg.get_op(QUANT)
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        assert provider_for(arguments) == "portable" and not vnni
    with opreg.prefer("cpu"):
        expected = op(*arguments)
        assert vnni
        vnni.clear()
        with monkeypatch.context() as patch:
            patch.setattr(torch.backends.mkldnn, "enabled", False)
            assert torch.equal(op(*arguments), expected) and not vnni
    monkeypatch.setattr(_torch, "has_vnni", lambda: False)
    assert provider_for(arguments) == "portable"


def test_results_are_exact_when_onednn_is_capped_to_avx2():
    """With VNNI, `_int_mm` is then wrong and the probe must say so. Without, torch does not call oneDNN."""
    code = """
        import opreg, torch
        from opreg_cpu import _torch, int8
        _torch.has_vnni = lambda: True
        a = torch.randint(-128, 128, (96, 96), dtype=torch.int8)
        exact, ones = a.double() @ a.double(), torch.ones(96)
        assert int8.probe_passes() == torch.equal(torch._int_mm(a, a).double(), exact)
        got = torch.ops.catlass.quant_matmul(a, a, ones, ones, torch.float32, False, False, False, False)
        assert torch.equal(got.double(), exact)
    """
    run_python(code, env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
