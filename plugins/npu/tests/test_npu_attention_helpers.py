"""The layouts, lengths and bands that the attention families share."""

import itertools

import pytest
import torch

from opreg_core import ArgumentError
from opreg_npu.attention.layouts import as_bnsd, bnsd_sizes, layout_shape
from opreg_npu.attention.lengths import from_cumulative, per_sequence
from opreg_npu.attention.masks import band_of


@pytest.mark.parametrize("layout", ["BSH", "SBH", "BSND", "BNSD", "NBSD", "NSD", "TND", "NTD"])
def test_a_layout_is_viewed_as_its_sizes_say(layout):
    sizes = (2 if "B" in layout else 1, 3, 5, 4)
    tensor = torch.empty(layout_shape(layout, *sizes))
    view = as_bnsd(tensor, layout, 3)
    assert view.shape == bnsd_sizes("query", tensor, layout, 3) == sizes
    assert view.data_ptr() == tensor.data_ptr()


def test_lengths():
    assert from_cumulative("ends", [2, 2, 7], 8) == [2, 0, 5]
    assert [per_sequence("lengths", given, 2, 9) for given in (None, [4], [1, 2, 99])] == [
        [9, 9],
        [4, 4],
        [1, 2],
    ]
    with pytest.raises(ArgumentError, match="ends must be cumulative"):
        from_cumulative("ends", [3, 2], 8)


def test_a_window_hides_what_its_rule_says():
    bounds = (-(2**63), -2, 0, 1, 2**63 - 1)
    for queries, keys, before, after in itertools.product((3, 6), (2, 7), bounds, bounds):
        band, rows, columns = band_of(4, before, after), slice(1, 3), slice(1, keys)
        seen = [[-before <= j - (i + keys - queries) <= after for j in range(keys)] for i in (1, 2)]
        hidden = band.hidden(queries, keys, rows, columns, torch.device("cpu"))
        hidden = torch.zeros(2, keys - 1, dtype=torch.bool) if hidden is None else hidden
        assert (~hidden).tolist() == [row[1:] for row in seen]
        assert list(range(keys)[band.reach(queries, keys, rows)]) == [
            j for j in range(keys) if seen[0][j] or seen[1][j]
        ]
