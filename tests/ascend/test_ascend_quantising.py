"""The number formats that the Ascend plugins share, against searches of their tables of values."""

import pytest
import torch

from opreg_ascend.dtypes import E1M2, E2M1, E4M3, HIFLOAT8, read_type, type_name
from opreg_ascend.hifloat8 import decode_hifloat8
from opreg_ascend.scales import dynamic_quantize, encode, mx_quantize
from opreg_core import ArgumentError
from opreg_core.maths import mx
from opreg_core.maths.quantise import pack_int4_words, unpack_int4_words

SIZES = {E2M1: [0, 0.5, 1, 1.5, 2, 3, 4, 6], E1M2: [code / 4 for code in range(8)]}


def test_codes_of_both_kinds_name_one_type():
    assert {type_name(code) for code in (1, 12, 258, torch.int8, torch.qint8)} == {"int8"}
    assert read_type("to", None, ["int8"], "int8") == "int8"
    with pytest.raises(ArgumentError, match=r"to.*int8.*292 \(float8_e4m3fn\)"):
        read_type("to", 292, ["int8"])


@pytest.mark.parametrize("kind", SIZES)
@pytest.mark.parametrize("rounding", ["rint", "round", "floor"])
def test_fp4_codes(kind, rounding):
    def code(value):
        sizes, size = SIZES[kind], min(abs(value), SIZES[kind][-1])
        if rounding == "floor":
            fits = [at for at in range(8) if (sizes[at] >= size if value < 0 else sizes[at] <= size)]
            return fits[0] + 8 if value < 0 else fits[-1]
        best = min(range(8), key=lambda at: (abs(sizes[at] - size), at % 2 if rounding == "rint" else -at))
        return best + 8 * (value < 0)

    values = torch.arange(-120, 120) / 16
    assert encode(values, kind, rounding).tolist() == [code(value) for value in values.tolist()]


def test_hifloat8():
    codes = torch.arange(256).to(torch.uint8)
    values = decode_hifloat8(codes)
    known = {0x01: 2**-22, 0x08: 1, 0x0F: 1.875, 0x10: 2, 0x18: 0.5, 0x28: 8, 0x41: 20, 0x6E: 32768, 0x88: -1}
    assert {code: values[code].item() for code in known} == known
    assert torch.equal(encode(values, HIFLOAT8)[~values.isinf()], codes[~values.isinf()])
    edges = torch.tensor([1.0625, -1.0625, -1e-30, torch.inf])
    assert encode(edges, HIFLOAT8).tolist() == [0x09, 0x89, 0, 0x6E]


@pytest.mark.parametrize("shape", [(3, 16), (3, 8), (0, 8), (2, 0)])
def test_int4_words_round_trip(shape):
    values = torch.randint(-8, 8, shape, dtype=torch.int8, generator=torch.Generator().manual_seed(0))
    words = pack_int4_words(values)
    assert torch.equal(words & 15, (values[:, ::8] & 15).int())
    assert torch.equal(unpack_int4_words(words.t().contiguous().t()), values)


def test_zero_rows_and_blocks_give_zeros():
    values = torch.zeros(2, 70)
    values[1, 40] = 500
    rows, scales = dynamic_quantize(values, E4M3)
    assert torch.equal(rows.float(), values.clamp(max=448))
    assert scales[0] == 0
    assert mx_quantize(values, E4M3)[1].flatten(1).tolist() == [[0] * 4, [0, 127, 0, 0]]
    elements, codes = mx_quantize(values, E4M3, scale_bytes=lambda peaks: mx.ceiling_scales(peaks, 448))
    assert (elements.float().sum(), codes.flatten(1).tolist()) == (256, [[0] * 4, [0, 128, 0, 0]])
