"""What the tests of the cache, rotary, quantisation, routing and MLA ops share."""

import pytest
import torch

from opreg_core import ArgumentError

FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def randn(dtype, *shape):
    return (
        torch.randint(-128, 128, shape, dtype=dtype) if dtype == torch.int8 else torch.randn(shape).to(dtype)
    )


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def strided(tensor):
    """The same values, with gaps between them and the dimensions stored in reverse order."""
    backwards = list(reversed(range(tensor.dim())))
    room = tensor.new_zeros(*reversed(tensor.shape), 2)[..., 1].permute(backwards)
    return room.copy_(tensor)


def to_nz(rows, strip=None):
    """[..., R, C] as [..., C / strip, R, strip]."""
    strip = strip or (32 if rows.dtype == torch.int8 else 16)
    return torch.stack(rows.split(strip, -1), -3)


def assert_rounded_from(got, exact, slack=1e-5):
    """`got` is `exact`, give or take one rounding to its dtype and float32's own error."""
    torch.testing.assert_close(got.double(), exact, rtol=torch.finfo(got.dtype).eps / 2 + slack, atol=slack)


def assert_quantized_from(got, exact, slack=1e-3):
    assert got.dtype == torch.int8
    assert got.shape == exact.shape
    assert ((got.double() - exact.clamp(-128, 127)).abs() <= 0.5 + slack).all()


def assert_refused(function, arguments, culprit):
    """The call raises, names the op and the argument, and leaves every tensor as it was."""
    before = {name: value.clone() for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    with pytest.raises(ArgumentError, match=rf"^atb::{function.__name__}\S*: {culprit} must ") as caught:
        function(**arguments)
    for name, value in before.items():
        torch.testing.assert_close(arguments[name], value, rtol=0, atol=0, equal_nan=True)
    return caught.value
