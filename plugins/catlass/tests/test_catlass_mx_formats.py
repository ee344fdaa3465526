import pytest
import torch
from catlass_mx_reference import E4M3, E5M2, E8M0, FP4_VALUES, mx_byte, round4

from opreg_core.maths import mx as formats

BYTES = torch.arange(256, dtype=torch.uint8)


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_fp8_code_decodes_as_torch_casts_it(dtype):
    assert_same(formats.decode_fp8(BYTES.view(dtype)), BYTES.view(dtype).float())


def test_every_scale_byte_decodes():
    want = torch.tensor([2.0 ** (byte - 127) for byte in range(255)] + [torch.nan])
    assert_same(formats.decode_scales(BYTES.view(E8M0)), want)


def test_every_fp4_byte_decodes_low_nibble_first():
    want = [[FP4_VALUES[byte % 16], FP4_VALUES[byte // 16]] for byte in range(256)]
    assert formats.decode_fp4(BYTES.view(torch.int8)[:, None]).tolist() == want


def test_fp4_rounding_breaks_ties_to_the_even_code():
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, torch.inf])
    assert formats.round_to_fp4_(ties).tolist() == [0, 1, 1, 2, 2, 4, 4, 6]
    grid = torch.arange(-512, 513) / 64
    assert formats.round_to_fp4_(grid.clone()).tolist() == [round4(value) for value in grid.tolist()]


@pytest.mark.parametrize("emax", [2, 8, 15])
def test_block_scales_follow_the_exponent_of_the_peak(emax):
    noise = torch.randn(250, 32, generator=torch.Generator().manual_seed(0))
    blocks = noise * 2.0 ** torch.arange(-125.0, 125)[:, None]
    scaled, codes = formats.normalise_blocks(blocks, emax)
    assert codes.flatten().tolist() == [mx_byte(block, emax) for block in blocks.tolist()]
    assert_same(scaled.double() * 2.0 ** (codes.double() - 127), blocks.double())


def test_blocks_of_zeros_subnormals_and_non_finite_values():
    blocks = torch.tensor([0, 1e-39, torch.inf, -torch.nan])[:, None].repeat(1, 32)
    scaled, codes = formats.normalise_blocks(blocks, 8)
    assert codes.flatten().tolist() == [0, 0, 255, 255]
    assert not scaled[:2].any()
    assert scaled[2:].isnan().all()


def test_next_power_of_two_is_exact():
    values = torch.tensor([0, 1, 1 + 2**-23, 2 - 2**-23, 2**-24, 3e4])
    assert formats.next_power_of_two(values).tolist() == [0, 1, 2, 2, 2**-24, 32768]


@pytest.mark.parametrize(("dtype", "largest"), [(E4M3, 448), (E5M2, 57344)])
def test_fp8_encoding_saturates(dtype, largest):
    assert formats.encode_fp8(torch.tensor([1e9, -torch.inf]), dtype).float().tolist() == [largest, -largest]
