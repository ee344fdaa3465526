"""The NZ layout, element by element."""

import itertools

import pytest
import torch

from opreg_core.maths import nz


@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, 8), (torch.bfloat16, 16), (torch.int8, 32)])
def test_a_strip_holds_32_bytes(dtype, width):
    assert nz.strip_width(dtype) == width


def test_tiling_pads_with_zeros_and_places_every_element():
    matrix = torch.arange(1, 61).view(2, 5, 6)
    tiled = nz.tile(matrix, 4, row_multiple=8)
    assert tiled.shape == (2, 2, 8, 4)
    for batch, row, column in itertools.product(range(2), range(5), range(6)):
        assert tiled[batch, column // 4, row, column % 4] == matrix[batch, row, column]
    assert tiled.sum() == matrix.sum()
    assert torch.equal(nz.untile(tiled)[:, :5, :6], matrix)


def test_rows_can_be_written_through_a_view():
    tiled = torch.zeros(2, 3, 4)
    nz.by_rows(tiled)[1] = torch.arange(8.0).view(2, 4)
    assert nz.untile(tiled).tolist() == [[0] * 8, list(range(8)), [0] * 8]


def test_a_tensor_may_keep_its_shape_while_its_elements_are_tiled():
    matrix = torch.arange(24).view(3, 8)
    stored = nz.encode(matrix, 4)
    for row, column in itertools.product(range(3), range(8)):
        assert stored.flatten()[column // 4 * 12 + row * 4 + column % 4] == matrix[row, column]
    assert torch.equal(nz.decode(stored, 4), matrix)
