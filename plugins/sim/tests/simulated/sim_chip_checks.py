"""Each chip's identity, its settings, and the storage formats that it grants."""

import contextlib

import pytest
import torch
import torch_npu
from torch_npu import get_npu_format, npu_format_cast

import opreg_sim
from opreg_sim import ChipWarning, LimitError, state
from opreg_sim.rules import options

pytestmark = pytest.mark.filterwarnings("error::opreg_sim.ChipWarning")

npu = torch.npu


@pytest.fixture(autouse=True)
def fresh_settings(monkeypatch):
    monkeypatch.setattr(state, "current", state.current)
    monkeypatch.setattr(options, "chosen", {})
    monkeypatch.setattr("opreg_sim.standins.options._values", {})


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype).npu()


@pytest.mark.parametrize(
    ("chip", "soc", "cube", "vector", "l2_mib", "gib"),
    [
        ("310P", 202, 8, 7, 16, 21),
        ("910B2C", 222, 24, 48, 192, 60.96),
        ("910B", 224, 20, 40, 96, 29.5),
        ("910_9363", 256, 20, 40, 168, 32),
        ("950DT_9574", 260, 36, 72, 128, 128),
    ],
)
def test_identity(chip, soc, cube, vector, l2_mib, gib):
    opreg_sim.enable(chip, devices=2)
    found = npu.get_device_properties(0)
    assert (npu.get_soc_version(), found.cube_core_num, found.vector_core_num) == (soc, cube, vector)
    assert (found.L2_cache_size, round(found.total_memory / 2**30, 2)) == (l2_mib * 2**20, gib)
    assert (found.multi_processor_count, found.major, found.gcnArchName) == (vector, None, None)
    assert found.total_memory == npu.mem_get_info()[1] and found.uuid != npu.get_device_properties(1).uuid


def test_the_cann_version():
    version = torch_npu.utils.get_cann_version
    assert torch.version.cann == version() == version("HCCL") == "9.1.0" and version(module="CUDA") == ""


def test_autocast_has_no_bfloat16_on_the_310p():
    opreg_sim.enable("310P")
    with pytest.warns(UserWarning, match="Disabling autocast"), torch.autocast("npu", torch.bfloat16):
        assert not npu.is_autocast_enabled()


@pytest.mark.parametrize(("chip", "default"), [("310P", True), ("910B", False), ("950", False)])
def test_the_two_switches(chip, default):
    opreg_sim.enable(chip)
    assert (not npu.is_jit_compile_false(), options.allow_internal_format()) == (default, default)
    refused = pytest.warns(ChipWarning, match="only support") if chip == "950" else contextlib.nullcontext()
    with refused:
        npu.config.allow_internal_format = True
        npu.set_compile_mode(jit_compile=True)
    assert options.allow_internal_format() == options.jit_compile() == (chip != "950")
    npu.set_option({"jitCompile": "disable", "ALLOW_INTERNAL_FORMAT": "disable"})
    assert npu.is_jit_compile_false() and torch_npu._C._npu_getOption("ALLOW_INTERNAL_FORMAT") == b"disable"
    assert not hasattr(npu.config, "allow_internal_format")


def test_set_option():
    given = {"ACL_AICORE_NUM": 32, "ACL_OP_DEBUG_LEVEL": 0, "ALLOW_MATMUL_HF32": "enable"}
    npu.set_option(given)
    assert given["ACL_AICORE_NUM"] == "32" and npu.matmul.allow_hf32
    with pytest.raises(TypeError, match="must be a dict"):
        npu.set_option("jitCompile")
    with pytest.raises(ValueError, match="ACL_AICORE_NUM"):
        npu.set_option({"ACL_AICORE_NUM": 33})
    with pytest.raises(LimitError, match=r"'jit_compile'.*invalid npu option name"):
        npu.set_option({"jitCompile": "enable", "jit_compile": True})
    assert npu.is_jit_compile_false()
    opreg_sim.enable(limits=False)
    npu.set_option({"jit_compile": True})


def test_precision_flags():
    assert (npu.conv.allow_hf32, npu.matmul.allow_hf32, npu.matmul.cube_math_type) == (True, False, None)
    npu.conv.allow_hf32, npu.matmul.cube_math_type = False, npu.CubeMathType.KEEP_DTYPE
    assert npu.conv.allow_hf32 is False and npu.matmul.cube_math_type is npu.CubeMathType.KEEP_DTYPE
    with pytest.raises(TypeError, match="must be a bool"):
        npu.matmul.allow_hf32 = 1


def test_a_base_format_follows_the_rank_that_the_storage_was_made_with():
    assert [get_npu_format(ones(*[2] * rank)) for rank in range(7)] == [2, 2, 2, 2, 0, 30, 2]
    assert get_npu_format(ones(2, 2, 2, 2).flatten()) == 0 and get_npu_format(ones(16).view(2, 2, 2, 2)) == 2
    assert get_npu_format(ones(0).resize_(2, 2, 2, 2)) == 0


def test_a_cast_between_base_formats_relabels_the_tensor():
    x = ones(2, 2, 2, 2)
    assert npu_format_cast(x, 1).data_ptr() == x.data_ptr() and get_npu_format(x) == 1


WHOLE, VIEW = (lambda: ones(16, 32)), (lambda: ones(16, 32).t())


@pytest.mark.parametrize(
    ("chip", "allowed", "make", "asked", "granted", "warning"),
    [
        ("910B", False, WHOLE, 29, 29, None),
        ("910B", False, VIEW, 29, 2, "Cannot create tensor with internal format"),
        ("910B", True, VIEW, 29, 29, None),
        ("910B", True, lambda: ones(16), 29, 2, None),
        ("910B", True, lambda: ones(2, 2, 2, 2), 3, 3, None),
        ("910B", False, lambda: ones(2, 2, 2, 2), 3, 0, "Cannot create tensor with internal format"),
        ("910B", False, lambda: ones(2, 2, dtype=torch.float64), 29, 29, None),
        ("950", False, VIEW, 29, 29, None),
        ("310P", True, WHOLE, 29, 29, None),
        ("310P", False, WHOLE, 29, 2, "Cannot create tensor with internal format"),
        ("310P", True, lambda: ones(2, 2, dtype=torch.float64), 29, 2, "float64"),
    ],
)
@pytest.mark.parametrize("cast", [npu_format_cast, torch_npu.npu_format_cast_])
def test_what_a_cast_gives(cast, chip, allowed, make, asked, granted, warning):
    opreg_sim.enable(chip)
    npu.config.allow_internal_format = allowed
    with pytest.warns(ChipWarning, match=warning) if warning else contextlib.nullcontext():
        assert get_npu_format(cast(make(), asked)) == granted
    opreg_sim.enable(limits=False)
    assert get_npu_format(cast(make(), asked)) == asked
