import pytest
import torch

from opreg_core.maths import matmul
from opreg_core.maths.matmul import int8_matmul, matmul_into, widened_matmul

FLOATS = [torch.float16, torch.bfloat16, torch.float32]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(matmul, "_CHUNK", 500)
    torch.manual_seed(0)


def layouts(matrix):
    padded = torch.nn.functional.pad(matrix.mT, (3, 1, 1, 0))
    return matrix, matrix.mT.contiguous().mT, padded.contiguous()[..., 1:, 3:-1].mT


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 700, 6),
        (1, 40, 51),
        (2, 40, 50),
        (3, 5, 4),
        (9, 70, 90),
        (5, 20, 20),
        (1, 23, 17),
        (17, 30, 90),
        (0, 70, 90),
        (3, 0, 4),
    ],
)
def test_every_route_rounds_once(monkeypatch, native, dtype, batch, m, k, n):
    monkeypatch.setattr(matmul, "cpu_multiplies", lambda dtype: native)
    a, b = torch.randn(*batch, m, k).to(dtype), torch.randn(*batch, k, n).to(dtype)
    exact = a.double() @ b.double()
    for out in (dtype, torch.float32):
        for left in layouts(a):
            for right in layouts(b):
                got = widened_matmul(left, right, out)
                assert got.dtype == out
                assert got.is_contiguous()
                torch.testing.assert_close(got.double(), exact, rtol=torch.finfo(out).eps / 2, atol=1e-4)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("m", "n"), [(1, 40), (40, 1), (1, 1)])
def test_a_row_or_column_with_gaps_is_read_by_its_stride(monkeypatch, dtype, m, n):
    monkeypatch.setattr(matmul, "cpu_multiplies", lambda dtype: True)
    a, b = (torch.randint(-1, 2, (5000, width + 4)).to(dtype)[:, :width] for width in (m, n))
    exact = (a.T.double() @ b.double()).to(dtype)
    out = torch.empty_like(exact)
    matmul_into(a.T, b, out)
    assert torch.equal(out, exact)
    assert torch.equal(widened_matmul(a.T, b, dtype), exact)
    assert torch.equal(widened_matmul(a.T[None], b, dtype)[0], exact)


@pytest.mark.parametrize("k", [0, 1, 1024, 1025, 5000, 2**17 - 1, 2**17, 2**17 + 1])
def test_integers_are_exact_at_the_extremes(monkeypatch, k):
    monkeypatch.setattr(matmul, "_CHUNK", 2000)
    a = torch.stack([torch.full((k,), -128), torch.full((k,), 127), torch.randint(-128, 128, (k,))])
    for b in layouts(a.T.char()):
        assert torch.equal(int8_matmul(a.char(), b, torch.int64), a @ a.T)
        assert torch.equal(int8_matmul(a.char(), b, torch.float32), (a @ a.T).float())
