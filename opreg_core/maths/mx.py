"""The MX number formats: FP8 and FP4 elements that share a power-of-two scale in blocks of 32.

Decoding works on bits, because torch's own casts are slow on a CPU and missing on some devices.
"""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 32
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
FP4_EMAX = 2
FP8_EMAX = {torch.float8_e4m3fn: 8, torch.float8_e5m2: 15}

_EXPONENT = 0x7F800000
_FRACTION = 0x007FFFFF
_FP4_VALUES = [sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def cdiv(count: int, size: int) -> int:
    """Divide, rounding up."""
    return (count + size - 1) // size


def is_fp4(tensor: Tensor) -> bool:
    """Whether it holds pairs of e2m1 codes. By name, because torch 2.7 lacks the dtype."""
    return str(tensor.dtype) == "torch.float4_e2m1fn_x2"


def decode_scales(scales: Tensor) -> Tensor:
    """e8m0 bytes as float32: byte b is 2 ** (b - 127), and 255 is NaN."""
    codes = scales.view(torch.uint8).int()
    # The top fraction bit turns the two ends, 0 and inf, into 2 ** -127 and NaN.
    ends = (codes == 0) | (codes == 255)
    return (codes << 23).add_(ends, alpha=1 << 22).view(torch.float32)


def e4m3_over_256(codes: Tensor) -> Tensor:
    """Move e4m3 bits into a float16, whose exponent bias is 8 more. The NaN codes count as ±480."""
    return codes.view(torch.int8).to(torch.int16).mul_(1 << 7).bitwise_and_(~0x4000).view(torch.float16)


def decode_fp8(elements: Tensor) -> Tensor:
    """e4m3 or e5m2 elements as a new float32 tensor, by way of the float16 with the same bits."""
    if elements.dtype == torch.float8_e5m2:
        return elements.view(torch.int8).to(torch.int16).mul_(1 << 8).view(torch.float16).float()
    bits = e4m3_over_256(elements).view(torch.int16)
    # Only NaN, whose bits are all ones, carries into the exponent bit that e4m3 lacks.
    bits |= (bits + (1 << 7)).bitwise_and_(0x4000)
    return bits.view(torch.float16).float().mul_(2.0**8)


@cache
def _fp4_pairs(device: torch.device) -> Tensor:
    """Each byte's two float32 values as one int64, so that a byte takes one look-up."""
    values = [value for high in _FP4_VALUES for low in _FP4_VALUES for value in (low, high)]
    return torch.tensor(values, dtype=torch.float32, device=device).view(torch.int64)


def decode_fp4(packed: Tensor) -> Tensor:
    """Bytes (..., C) as a new float32 tensor (..., 2C). The low nibble is the earlier element."""
    pairs = _fp4_pairs(packed.device).index_select(0, packed.view(torch.uint8).int().flatten())
    return pairs.view(torch.float32).view(*packed.shape[:-1], 2 * packed.shape[-1])


def scale_blocks_(values: Tensor, scales: Tensor) -> Tensor:
    """Multiply `values` (..., K) in place by `scales` (..., at least K / 32), one per block."""
    whole = values.shape[-1] // BLOCK
    values[..., : whole * BLOCK].unflatten(-1, (whole, BLOCK)).mul_(scales[..., :whole, None])
    if values.shape[-1] % BLOCK:
        values[..., whole * BLOCK :].mul_(scales[..., whole, None])
    return values


def split_blocks(values: Tensor, size: int = BLOCK) -> Tensor:
    """(..., K) as (..., blocks, size), with zeros after a short last block."""
    depth = values.shape[-1]
    padded = pad(values, (0, -depth % size)) if depth % size else values
    return torch.unflatten(padded, -1, (cdiv(depth, size), size))


def peaks(values: Tensor) -> Tensor:
    """Each row's largest magnitude, `[..., 1]`. That of an empty row is 0."""
    return values.abs().amax(-1, keepdim=True) if values.shape[-1] else values.sum(-1, keepdim=True)


def ceiling_scales(sizes: Tensor, largest: float) -> Tensor:
    """The bytes of the smallest e8m0 scales that bring float32 `sizes` down to at most `largest`."""
    ratios = sizes / largest
    codes = (next_power_of_two(ratios).view(torch.int32) >> 23).masked_fill_(ratios <= 2.0**-127, 0)
    return codes.masked_fill_(ratios.isnan(), 255).to(torch.uint8)


def normalise_blocks(blocks: Tensor, emax: int) -> tuple[Tensor, Tensor]:
    """Divide float32 blocks by the scale that puts their peak's exponent at `emax`; also give its byte."""
    exponents = (peaks(blocks).view(torch.int32) & _EXPONENT) >> 23
    codes = torch.where(exponents == 255, exponents, (exponents - emax).clamp_(min=0)).to(torch.uint8)
    # A block of subnormals counts as zeros.
    return blocks / decode_scales(codes).masked_fill_(exponents == 0, torch.inf), codes


def next_power_of_two(values: Tensor) -> Tensor:
    """2 ** ceil(log2(x)) for positive, normal float32 values, exactly; 0 stays 0."""
    return (values.view(torch.int32) + _FRACTION).bitwise_and_(_EXPONENT).view(torch.float32)


def round_to_fp4_(values: Tensor) -> Tensor:
    """Round float32 values in place to the nearest FP4 value, ties to the even code."""
    values.clamp_(-6, 6)
    spacing = _fp4_spacing(values)
    return values.div_(spacing).round_().mul_(spacing)


def _fp4_spacing(values: Tensor) -> Tensor:
    """With one fraction bit the spacing is half the power of two below, and never under 0.5."""
    return (values.view(torch.int32) & _EXPONENT).view(torch.float32).clamp_(min=1).mul_(0.5)


def encode_fp4(values: Tensor, rounding: str = "rint", *, e1m2: bool = False) -> Tensor:
    """Float32 values as e2m1 or e1m2 codes, one to a byte. The sign survives rounding to zero.

    rounding: "rint" (ties to even), "round" (ties away from zero) or "floor".
    """
    largest = 1.75 if e1m2 else 6
    bounded = values.nan_to_num(0.0).clamp_(-largest, largest)
    spacing = torch.full_like(bounded, 0.25) if e1m2 else _fp4_spacing(bounded)
    steps = bounded / spacing
    if rounding == "round":
        steps = steps.trunc().add_(steps.frac().mul_(2).trunc_())
    else:
        steps = steps.floor_() if rounding == "floor" else steps.round_()
    codes = steps.abs_()
    if not e1m2:
        # Each doubling of the spacing skips two codes.
        codes += (spacing.view(torch.int32) >> 23).sub_(126).mul_(2)
    return codes.to(torch.uint8).add_(bounded.signbit(), alpha=8)


def encode_fp8(values: Tensor, dtype: torch.dtype = torch.float8_e4m3fn) -> Tensor:
    """Cast with saturation, which torch versions disagree on."""
    largest = torch.finfo(dtype).max
    return values.clamp(-largest, largest).to(dtype)
