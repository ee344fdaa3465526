"""Ascend's number formats by table and by arithmetic in float64, for the quantising and matmul tests."""

import math
import struct

import torch

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
HIFLOAT8, E2M1, E1M2, E8M0 = 290, 296, 297, 293
FP4_SIZES = {E2M1: [0, 0.5, 1, 1.5, 2, 3, 4, 6], E1M2: [code / 4 for code in range(8)]}
QMAX = {torch.int8: 127, torch.quint4x2: 7, E4M3: 448, E5M2: 57344, HIFLOAT8: 32768}
RANGES = {
    torch.int8: (-128, 127),
    torch.quint4x2: (-8, 7),
    torch.uint8: (0, 255),
    torch.int32: (-(2**31), 2**31 - 1),
}


def _hifloat8(code):
    sign, bits = -1 if code & 128 else 1, code & 127
    if bits < 8:
        return sign * 2.0 ** (bits - 23) if bits else math.nan if code else 0.0
    if bits < 16:
        return sign * (1 + bits % 8 / 8)
    # For each range of codes: the exponent's sign bit, the fraction's width, and the smallest exponent.
    sign_bit, width, base = (3, 3, 1) if bits < 32 else [(4, 3, 2), (4, 2, 4), (4, 1, 8)][bits // 32 - 1]
    exponent = (base + (bits % (1 << sign_bit) >> width)) * (-1 if bits >> sign_bit & 1 else 1)
    return sign * (math.inf if bits == 0x6F else 2.0**exponent * (1 + bits % (1 << width) / (1 << width)))


def table(kind):
    """The value of each code."""
    if kind in FP4_SIZES:
        return torch.tensor([sign * size for sign in (1.0, -1.0) for size in FP4_SIZES[kind]]).double()
    if kind == HIFLOAT8:
        return torch.tensor([_hifloat8(code) for code in range(256)]).double()
    return torch.arange(256).to(torch.uint8).view(kind).double()


def pack(codes, per=8):
    """Nibbles along the last axis, in int32 or in uint8."""
    words = sum((codes[..., place::per].long() % 16) * 16**place for place in range(per))
    return words.to(torch.int32 if per == 8 else torch.uint8)


def unpack(words, per=8):
    return torch.stack([words.long() // 16**place % 16 for place in range(per)], -1).flatten(-2)


def values_of(stored, kind):
    if kind == torch.quint4x2:
        return ((unpack(stored) + 8) % 16 - 8).double()
    if kind in FP4_SIZES:
        return table(kind)[unpack(stored, 2)]
    return table(kind)[stored.long()] if kind == HIFLOAT8 else stored.double()


def assert_nearest(stored, exact, kind):
    """Each element is a finite value of its type that is as near as any, up to float32's error."""
    got = values_of(stored, kind)
    assert got.shape == exact.shape
    assert stored.is_contiguous()
    if kind in RANGES:
        best = (exact.round().clamp(*RANGES[kind]) - exact).abs()
    else:
        values = table(kind)
        best = (values[values.isfinite()] - exact[..., None]).abs().amin(-1)
    floor = 1e-4 if kind in RANGES else 1e-7 * QMAX.get(kind, 1)
    assert ((got - exact).abs() <= best + 1e-5 * exact.abs() + floor).all()


def assert_dynamic(stored, scale, exact, kind=torch.int8):
    wanted = exact.abs().amax(-1) / QMAX[kind]
    torch.testing.assert_close(scale, wanted.float(), rtol=2e-5, atol=0)
    assert_nearest(stored, (exact / wanted[..., None]).nan_to_num(0), kind)


def packed_word(scale, offset=0):
    (bits,) = struct.unpack("I", struct.pack("f", scale))
    return bits // 2**13 * 2**13 + 2**46 + min(max(round(offset), -256), 255) % 512 * 2**37


def cut(scale):
    """A positive scale with 11 significant bits."""
    fraction, exponent = torch.frexp(scale.double())
    return torch.ldexp((fraction * 2**11).floor(), exponent - 11)


def packed(scale):
    return torch.tensor([packed_word(value) for value in scale.flatten().tolist()]).view(scale.shape)


def stretched(scale, rows, columns, shape):
    """Each scale repeated over its block."""
    return scale.double()[..., torch.arange(shape[-2]) // rows, :][..., torch.arange(shape[-1]) // columns]


def strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


def transposed(tensor):
    return tensor.mT.contiguous().mT


def narrow_matrix(kind, *shape, along=-1):
    """A random operand as it is stored, packed along that axis, and its values."""
    if along == -2:
        stored, values = narrow_matrix(kind, *shape[:-2], shape[-1], shape[-2])
        return stored.mT, values.mT
    if kind == torch.int8:
        stored = torch.randint(-128, 128, shape, dtype=kind)
    elif kind == torch.quint4x2 or kind in FP4_SIZES:
        stored = pack(torch.randint(16, shape), 8 if kind == torch.quint4x2 else 2)
    elif kind == HIFLOAT8:
        stored = (torch.randint(64, shape) + 128 * torch.randint(2, shape) | 1).to(torch.uint8)
    else:
        stored = torch.randn(shape).to(kind)
    return stored, values_of(stored, kind)


def mx_scale(*shape):
    """Paired scales for `[..., lines, K]`, whose unused slot is NaN, and each element's factor."""
    blocks = math.ceil(shape[-1] / 32)
    codes = torch.randint(124, 130, (*shape[:-1], blocks + blocks % 2), dtype=torch.uint8)
    codes[..., blocks:] = 255
    return codes.unflatten(-1, (-1, 2)), stretched(2 ** (codes.double() - 127), 1, 32, shape)


def assert_rounded(got, exact, dtype):
    """`got` is `exact` rounded once, up to the error of sums in float32."""
    assert (got.dtype, got.is_contiguous()) == (dtype, True)
    slack = 2e-6 * exact.abs().max().item() if exact.numel() else 0
    torch.testing.assert_close(got.double(), exact, rtol=torch.finfo(dtype).eps / 2, atol=slack + 1e-7)
