"""The stand-ins for the vendor's packages."""

import importlib
import inspect
import sys
import unittest
from importlib.util import find_spec

import acl
import numpy as np
import pytest
import torch
import torch_catlass
import torch_npu
from torch._subclasses import FakeTensorMode
from torch_npu.testing import testcase
from torch_npu.testing.common_utils import SupportedDevices, create_common_tensor

import opreg
import opreg_catlass
from opreg_sim import NotSimulatedError

IN_ATB = {
    "_npu_flash_attention_prefix_v2",
    "_npu_flash_attention_v2",
    "_npu_multi_head_latent_attention_get_workspace",
    "_npu_paged_attention_v2",
    "_npu_paged_attention_v2_get_workspace",
    "npu_fused_add_topk_div",
    "npu_mla_preprocess",
    "npu_multi_head_latent_attention",
    "npu_paged_cache_load",
    "npu_ring_mla",
    "npu_self_attention_prefix_encoder",
}


def test_the_device():
    assert torch_npu.npu is torch.npu and torch.npu.is_available() and torch.npu.device_count() == 1
    names = {acl.get_soc_name(), torch.npu.get_device_name(0), torch.npu.get_device_properties("npu").name}
    assert names == {"Ascend910B4"} and torch_catlass.get_npu_arch() == 2201


def test_each_atb_op_is_where_the_vendor_has_it():
    for op in opreg.list_ops("atb::*"):
        name = op.removeprefix("atb::")
        home, other = (torch_npu.atb, torch_npu) if name in IN_ATB else (torch_npu, torch_npu.atb)
        assert getattr(home, name) is opreg.get_op(op) and name in dir(home) and not hasattr(other, name)


def test_catlass_and_its_submodules():
    from torch_catlass.ops.ascend950_matmul_evg import EvgPostprocessMode
    from torch_catlass.ops.basic_matmul import basic_matmul
    from torch_catlass.ops.conv_bias import conv_bias, conv_output_numel

    assert EvgPostprocessMode is opreg_catlass.EvgPostprocessMode and callable(conv_output_numel)
    assert basic_matmul is torch_catlass.ops.basic_matmul is torch_catlass.basic_matmul
    assert conv_bias is torch_catlass.ops.conv_bias is torch_catlass.conv_bias
    assert all(hasattr(torch_catlass, name) for name in opreg_catlass.__all__)
    assert isinstance(torch_catlass.__version__, str) and not hasattr(torch_catlass, "vendor")


def test_a_real_kernel_cache_is_left_alone(tmp_path, monkeypatch):
    kernel = tmp_path / "version" / f"{'0' * 64}.so"
    kernel.parent.mkdir()
    kernel.touch()
    monkeypatch.setenv("CATLASS_JIT_CACHE_DIR", str(tmp_path))
    torch_catlass.clear_jit_cache()
    assert kernel.exists()


def test_stand_ins_are_marked_modules():
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("acl", "torch_npu", "torch_catlass"):
            assert module.__opreg_simulated__ is True and find_spec(name).name == name
            assert inspect.ismodule(module) and not hasattr(module, "__file__")


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (torch_npu, "npu_no_such_op"),
        (torch_npu, "onnx"),
        (acl, "media"),
        (torch_catlass, "x"),
    ],
)
def test_other_names_are_absent(module, name):
    assert not hasattr(module, name)
    with pytest.raises(AttributeError, match=f"{name} is not simulated"):
        getattr(module, name)


@pytest.mark.parametrize("name", ["torch_npu.onnx", "torch_catlass.ops.x", "torchair.ge"])
def test_other_modules_are_absent(name):
    assert find_spec(name) is None
    with pytest.raises(ModuleNotFoundError, match="not simulated"):
        importlib.import_module(name)


def test_transformers_can_be_imported():
    integration = pytest.importorskip("transformers.integrations.npu_flash_attention")
    assert integration.npu_fusion_attention is torch.ops.npu.npu_fusion_attention


def test_hccl_is_available():
    assert torch.distributed.is_hccl_available()


def test_the_nz_tag_follows_the_storage():
    plain = torch.randn(16, 32).half().npu()
    tiled = torch_npu.npu_format_cast(plain, 29)
    assert torch.equal(tiled, plain) and tiled.data_ptr() != plain.data_ptr()
    assert [torch_npu.get_npu_format(x) for x in (tiled, tiled[1:], tiled.zero_())] == [29, 29, 29]
    for untagged in (plain, tiled.clone(), tiled + 1, torch_npu.npu_format_cast(tiled, torch_npu.Format.ND)):
        assert torch_npu.get_npu_format(untagged) == 2
    assert torch_npu.get_npu_format(torch_npu.npu_format_cast_(plain, tiled)) == 29
    with pytest.raises(NotSimulatedError, match="format 3"):
        torch_npu.npu_format_cast(plain, 3)
    with pytest.raises(RuntimeError, match="on the npu"):
        torch_npu.npu_format_cast(plain.cpu(), 29)


def test_a_format_cast_passes_gradients():
    x = torch.ones(1, 2, device="npu", requires_grad=True)
    (torch_npu.npu_format_cast(x, 29) * 3 + torch_npu.npu_format_cast(x, 2)).sum().backward()
    assert x.grad.tolist() == [[4, 4]]


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({}, torch.float8_e5m2),
        ({"dst_dtype": torch.float8_e4m3fn}, torch.float8_e4m3fn),
        ({"dst_dtype": 292}, torch.float8_e4m3fn),
        ({"dst_dtype": torch_npu.hifloat8, "round_mode": "round"}, torch.uint8),
    ],
)
def test_quant_max_has_shapes(options, dtype):
    with FakeTensorMode():
        x, scale = torch.randn(4, 8, dtype=torch.bfloat16).npu(), torch.ones(1, device="npu")
        y, largest = torch_npu.npu_quant_max(x, scale, **options)
        grouped = torch_npu.npu_quant_max(x, scale, group_list=torch.ones(3).long().npu())[1]
    assert (y.shape, y.dtype, y.device.type) == ((4, 8), dtype, "npu")
    assert (largest.shape, largest.dtype, grouped.shape) == ((1,), torch.bfloat16, (3,))


def test_packing_keeps_the_nz_tag():
    weight = torch_npu.npu_format_cast(torch.ones(16, 16, dtype=torch.int32).npu(), 29)
    assert torch_npu.get_npu_format(torch_npu.npu_convert_weight_to_int4pack(weight)) == 29


def with_misses(count, by, dtype=torch.float32, base=1.0):
    x = torch.full((20_000,), base, dtype=dtype)
    y = x.clone()
    y[:count] += by
    return x.npu(), y


NAN = torch.tensor([1.0, torch.nan])


@pytest.mark.parametrize(
    ("pair", "passes"),
    [
        (with_misses(2, 1), True),
        (with_misses(3, 1), False),
        (with_misses(20_000, 0.05, base=1000.0), True),
        (with_misses(20_000, 5e-5, base=0.0), True),
        (with_misses(20, 1, torch.float16), True),
        (with_misses(21, 1, torch.float16), False),
        (with_misses(1, 1, torch.bfloat16), False),
        (with_misses(3, 1, torch.int8), False),
        ((NAN, NAN.npu()), True),
        ((NAN, NAN.flip(0)), False),
        ((torch.ones(2), torch.ones(1, 2)), False),
        ((torch.ones(2), torch.ones(2).half()), False),
        ((np.ones(2), np.ones(2)), True),
        ((torch.ones(2).npu(), [1, 1]), True),
        (([torch.ones(1), 2.0], [torch.ones(1), 3.0]), False),
    ],
)
def test_assert_rtol_equal(pair, passes):
    assert holds(testcase.TestCase().assertRtolEqual, *pair) is passes


@pytest.mark.parametrize(
    ("arguments", "passes"),
    [
        (with_misses(5, 5e-6), True),
        (with_misses(1, 2e-5), False),
        ((*with_misses(1, 0.1), 0.2), True),
        ((*with_misses(1, 0.1), "a message"), False),
        ((torch.ones(2).half().npu(), torch.ones(2) + 1e-4), True),
        ((torch.ones(2).half(), torch.ones(2) + 1e-4), False),
        ((NAN.npu(), NAN), True),
        ((torch.tensor([torch.inf]), torch.tensor([torch.inf])), False),
        ((torch.ones(1, 1).npu(), 1), True),
        ((torch.ones(2), torch.ones(1, 2)), False),
        ((torch.ones(2, 3).shape, (2, 3)), True),
        ((torch.ones(2), [1, 1]), True),
        (({"a": [1.0, "b"]}, {"a": (1 + 1e-6, "b")}), True),
        (([1], [1, 2]), False),
        ((torch.float16, torch.float32), False),
        ((None, None), True),
        ((np.arange(3), np.arange(3)[::-1]), False),
    ],
)
def test_assert_equal(arguments, passes):
    assert holds(testcase.TestCase().assertEqual, *arguments) is passes
    assert holds(testcase.TestCase().assertEqual, "a", "b") is False


def holds(assertion, *arguments):
    try:
        assertion(*arguments)
    except AssertionError:
        return False
    return True


def test_a_suite_in_the_vendors_style():
    class Suite(testcase.TestCase):
        @SupportedDevices(["Ascend910B"])
        def test_here(self):
            self.assertEqual(torch.initial_seed(), 666)
            host, device = create_common_tensor([np.float16, 29, (2, 3)], -1, 1)
            self.assertRtolEqual(host, device)
            self.assertNotEqual(host, device + 1)

        @SupportedDevices(["Ascend310P"])
        def test_elsewhere(self):
            self.fail()

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Suite).run(unittest.TestResult())
    assert result.wasSuccessful() and (result.testsRun, len(result.skipped)) == (2, 1)
