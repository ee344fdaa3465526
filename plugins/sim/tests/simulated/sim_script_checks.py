"""What Ascend scripts and serving engines start with."""

import importlib.metadata
import json
import unittest
from types import SimpleNamespace

import npugraph_ex
import pytest
import torch
import torch_npu
import torchair
from torch_npu.testing.common_distributed import skipIfUnsupportMultiNPU
from torch_npu.testing.common_utils import SkipIfNotGteCANNVersion
from torch_npu.testing.decorator import Dtypes, Formats, instantiate_ops_tests, instantiate_tests
from torch_npu.testing.testcase import TestCase as VendorCase

import opreg
from opreg_sim import places


@pytest.mark.parametrize("name", ["Adam", "AdamW", "SGD", "Adadelta", "RMSprop"])
def test_fused_optimizers(name):
    host, device = (torch.arange(4.0, device=where).requires_grad_() for where in ("cpu", "npu"))
    plain = getattr(torch.optim, name)([host], lr=0.1)
    fused = getattr(torch_npu.optim, f"NpuFused{name}")([device], lr=0.1)
    for _ in range(2):
        (host.square().sum() + device.square().sum().cpu()).backward()
        norm = torch.nn.utils.clip_grad_norm_([host], 1.0)
        torch.testing.assert_close(fused.clip_grad_norm_fused_(1.0).cpu(), norm)
        for optimizer in (plain, fused):
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(device.cpu(), host)
    assert device.grad.tolist() == [0] * 4
    with pytest.raises(ValueError, match="set_to_none"):
        fused.zero_grad(set_to_none=True)


def test_the_profiler_writes_a_trace(tmp_path):
    profiler = torch_npu.profiler
    with profiler.profile(
        activities=[profiler.ProfilerActivity.NPU],
        schedule=profiler.schedule(0, 1, 1, repeat=1),
        on_trace_ready=profiler.tensorboard_trace_handler(str(tmp_path), analyse_flag=False),
        experimental_config=profiler._ExperimentalConfig(profiler_level=profiler.ProfilerLevel.Level1),
    ) as running:
        for _ in range(2):
            marker = torch.npu.mstx.range_start("step")
            torch.ones(2, 2).npu().mm(torch.ones(2, 2).npu())
            torch.npu.mstx.range_end(marker)
            running.step()
    (trace,) = tmp_path.glob("*_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json")
    assert "aten::mm" in {event.get("name") for event in json.loads(trace.read_text())["traceEvents"]}


def test_single_names():
    assert torch.npu.get_soc_version() == 224
    tiled = torch_npu.empty_with_format((2, 3), dtype=torch.float16, device="npu", acl_format=29)
    assert (tiled.shape, tiled.dtype, torch_npu.get_npu_format(tiled)) == ((2, 3), torch.float16, 29)
    assert torch_npu._C._weak_ref_tensor(tiled).data_ptr() == tiled.data_ptr()
    side = torch.npu.Stream()
    with torch.npu.stream(torch.npu.default_stream()):
        torch_npu._C._npu_setStream(side.stream_id, side.device_index, side.device_type)
        assert torch.npu.current_stream() == side
    assert importlib.metadata.version("torch-npu") == torch_npu.__version__


def test_what_is_absent_says_why(monkeypatch):
    with pytest.raises(ImportError, match="not simulated"):
        from torch_npu import onnx  # noqa: F401
    monkeypatch.setattr(places, "ops_by_module", lambda: {"torch_npu": {}})
    with pytest.raises(AttributeError, match="pip install opreg-npu"):
        torch_npu.npu_rms_norm()


def test_npu_ops_are_torchs_and_train():
    for op in opreg.list_ops("npu::*"):
        name = op.removeprefix("npu::").partition(".")[0]
        assert getattr(torch_npu, name, None) in (None, getattr(torch.ops.npu, name)), name
    assert torch_npu.npu_rms_norm is torch.ops.npu.npu_rms_norm
    host = torch.randn(3, 32, requires_grad=True)
    device = host.detach().npu().requires_grad_()
    torch_npu.npu_swiglu(torch_npu.npu_rms_norm(device, torch.ones(32).npu(), 1e-6)[0]).sum().backward()
    gate, up = torch.nn.functional.rms_norm(host, (32,), eps=1e-6).chunk(2, -1)
    (torch.nn.functional.silu(gate) * up).sum().backward()
    torch.testing.assert_close(device.grad.cpu(), host.grad)


@pytest.mark.parametrize("compiler", [npugraph_ex, torchair])
def test_the_vendors_compilers(compiler):
    config = compiler.CompilerConfig()
    if compiler is torchair:
        config.debug.aclgraph.clone_input = False
    else:
        compiler.configs.compiler_config._process_kwargs_options(config, {"options": {"force_eager": True}})
    compiled = torch.compile(lambda x: x * 2 + 1, backend=compiler.get_npu_backend(compiler_config=config))
    assert compiled(torch.ones(2).npu()).tolist() == [3, 3]


def test_the_vendors_test_decorators():
    seen = []

    @instantiate_tests
    class Suite(VendorCase):
        @Dtypes(torch.half, torch.float)
        @Formats(2)
        def test_each(self, device, dtype, npu_format):
            seen.append((device, dtype, npu_format))

        @SkipIfNotGteCANNVersion("8.1.RC1")
        def test_old(self):
            self.assertRaises(AssertionError, self.assertExpectedInline, "a", "b")

        @SkipIfNotGteCANNVersion("10.0.0")
        def test_new(self):
            self.fail()

        @skipIfUnsupportMultiNPU(1000)
        def test_many(self):
            self.fail()

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Suite).run(unittest.TestResult())
    assert result.wasSuccessful() and len(result.skipped) == 2
    assert seen == [("npu", torch.half, 2), ("npu", torch.float, 2)]


def test_a_test_for_each_op():
    def decorators(suite, test, device, dtype, arguments):
        return [unittest.skip("no halves")] if dtype == torch.half else []

    op = SimpleNamespace(
        name="abs", dtypesIfNPU=[torch.half, torch.int], formats=[2], get_decorators=decorators
    )
    seen = []

    @instantiate_ops_tests([op])
    class Suite(VendorCase):
        def test_each(self, dtype, op, npu_format):
            seen.append((self._testMethodName, dtype, op, npu_format))

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Suite).run(unittest.TestResult())
    assert result.wasSuccessful() and len(result.skipped) == 1
    assert seen == [("test_each_abs_int32_2", torch.int, op, 2)]


def test_typed_tensor_classes():
    made = torch.npu.IntTensor([[1, 2]])
    assert (made.tolist(), made.dtype, made.type()) == ([[1, 2]], torch.int32, "torch.npu.IntTensor")
    assert torch.npu.BFloat16Tensor(2, 3, device="npu:0").shape == (2, 3)
    assert isinstance(made.cpu().type(torch.npu.HalfTensor), torch.npu.HalfTensor)
    assert not isinstance(made, torch.npu.LongTensor) and not isinstance(made.cpu(), torch.npu.IntTensor)
    assert torch.npu.IntTensor(made).data_ptr() == made.data_ptr()
    with pytest.raises(TypeError, match="its own type"):
        torch.npu.FloatTensor(made)
