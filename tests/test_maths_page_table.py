import tracemalloc

import pytest
import torch

from opreg_core import ArgumentError
from opreg_core.maths.attention import PageTable

PAGES = torch.empty(600, 4, 1, 1)


def test_a_ragged_table_costs_memory_for_the_blocks_in_use():
    table = torch.arange(600, dtype=torch.int32).expand(1000, -1)
    tracemalloc.start()
    try:
        PageTable(table, [2400] + [1] * 999, PAGES)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1 << 19


@pytest.mark.parametrize("lengths", [[3, 0, 2399, *range(30)], [2399, 2400, 2000]])
def test_only_the_entries_in_use_are_read_and_checked(lengths):
    table = torch.full((600, 40), -1).T
    wanted = [torch.arange(-(-length // 4)).roll(row) for row, length in enumerate(lengths)]
    for row, ids in zip(table, wanted, strict=False):
        row[: len(ids)] = ids
    assert PageTable(table, lengths, PAGES).ids == tuple(tuple(ids.tolist()) for ids in wanted)
    table[2, 7] = 600
    with pytest.raises(ArgumentError, match=r"600 at \[2, 7\]"):
        PageTable(table, lengths, PAGES)
