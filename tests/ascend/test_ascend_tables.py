"""The chip table and the storage formats."""

import sys
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest
import torch

from opreg_ascend import chips, formats
from opreg_core import OpregError


@pytest.mark.parametrize(
    ("text", "groups", "architecture"),
    [
        ("910b", ["A2"], 2201),
        (" ascend910_9382", ["A2", "A3"], 2201),
        ("310P", ["INFERENCE"], None),
        ("950dt_9574", ["ASCEND_950"], 3510),
    ],
)
def test_a_chip_has_its_globs_and_architecture(text, groups, architecture):
    chip = chips.parse_chip(text)
    for group in ("A2", "A3", "INFERENCE", "ASCEND_950"):
        assert any(fnmatchcase(chip, glob) for glob in getattr(chips, group)) == (group in groups)
    assert chips.architecture_of(chip) == architecture


def test_a_host_tensor_is_nd_and_stays_as_it_is():
    x = torch.ones(2, 2)
    assert formats.format_of(x) is formats.ND and formats.cast(x, " fractal_nz") is x and not formats.is_nz(x)
    with pytest.raises(OpregError, match=r"no storage format 'NZZ'.*FRACTAL_NZ \(29\)"):
        formats.cast(x, "NZZ")


def test_a_cast_that_torch_npu_ignores_raises(monkeypatch):
    torch_npu = SimpleNamespace(get_npu_format=lambda x: 2, npu_format_cast=lambda x, format: x)
    monkeypatch.setitem(sys.modules, "torch_npu", torch_npu)
    with pytest.raises(OpregError, match="allow_internal_format"):
        formats.cast(SimpleNamespace(device=SimpleNamespace(type="npu")), formats.FRACTAL_NZ)
