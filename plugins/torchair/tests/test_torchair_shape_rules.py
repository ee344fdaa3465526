"""The npu shape rules, and that other devices never notice them."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import opreg
import opreg_torchair
from opreg_core import Meta, hookimpl
from support.processes import run_python

aten = torch.ops.aten


def test_rules_on_fake_npu_tensors(torch_npu_install):
    run_python(
        """
        import pytest, torch, opreg
        from torch._subclasses import FakeTensorMode
        from opreg_torchair import plugin

        aten = torch.ops.aten
        kind = lambda tensor: (tuple(tensor.shape), tensor.dtype, tensor.device.type)
        npu = lambda *shape, dtype=torch.float16: torch.empty(shape, dtype=dtype, device="npu:0")

        def mask_dtype():
            with FakeTensorMode():
                return aten.native_dropout(npu(4), 0.5, True)[1].dtype

        assert mask_dtype() == torch.bool
        handle = opreg.register_plugin(plugin, name="rules")

        with FakeTensorMode():
            for shape, length in [((), 16), ((0,), 0), ((128,), 16), ((3, 43), 32)]:
                for train in (True, None):
                    x = npu(*shape)
                    result, mask = aten.native_dropout(x, 0.25, train)
                    assert kind(result) == kind(x) and kind(mask) == ((length,), torch.uint8, "npu")
                    assert kind(aten.native_dropout_backward(x, mask, 2.0)) == kind(x)
            for p, train in [(0.0, True), (1.0, True), (0.5, False)]:
                result, mask = aten.native_dropout(x, p, train)
                assert result is not x and kind(mask) == ((3, 43), torch.bool, "npu")

            out0, out1 = npu(3, 43), npu(32, dtype=torch.uint8)
            result, mask = aten.native_dropout.out(x, 0.5, True, out0=out0, out1=out1)
            assert result is out0 and mask is out1
            assert aten.native_dropout_backward.out(x, mask, 2.0, out=out0) is out0
            assert aten.native_dropout_backward.out(x, mask, 2.0, out=npu(0)).shape == x.shape
            with pytest.raises(opreg.OpregError, match="out1 must have dtype torch.uint8"):
                aten.native_dropout.out(x, 0.5, True, out0=out0, out1=npu(3, 43, dtype=torch.bool))

            strided = torch.empty_strided((4, 6), (1, 4), dtype=torch.float16, device="npu:0")
            assert aten.index_put(strided, [npu(2, dtype=torch.int64)], npu(6)).stride() == (6, 1)

        with FakeTensorMode(shape_env=torch.fx.experimental.symbolic_shapes.ShapeEnv()) as mode:
            size = mode.shape_env.create_unbacked_symint()
            torch._check(size >= 0)
            length = aten.native_dropout(npu(size), 0.5, True)[1].shape[0].node.expr
            assert [length.subs(size.node.expr, count) for count in (128, 129)] == [16, 32]

        handle.undo()
        assert mask_dtype() == torch.bool
        """,
        env=torch_npu_install().env | {"OPREG_DISABLE": "torchair"},
    )


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_other_devices_keep_torchs_rules(device):
    with FakeTensorMode():
        x = torch.empty(6, 4, device=device).t()
        mask = aten.native_dropout(x, 0.5, True)[1]
        put = aten.index_put(x, [torch.empty(2, dtype=torch.int64, device=device)], x[0])
    assert (mask.dtype, mask.shape, put.stride()) == (torch.bool, x.shape, x.stride())


@pytest.mark.parametrize("backend", ["aot_eager", "opreg"])
def test_cpu_dropout_and_index_put_compile_as_before(backend):
    def function(x):
        dropped, mask = torch.native_dropout(x, 0.5, True)
        return dropped.t().index_put((torch.tensor([1]),), x[:, 0]), mask

    outcomes = []
    for run in (function, torch.compile(function, backend=backend, fullgraph=True)):
        torch.manual_seed(0)
        x = torch.arange(24.0).view(4, 6).requires_grad_()
        result, mask = run(x)
        result.sum().backward()
        outcomes.append((result, mask, x.grad))
    torch.testing.assert_close(*outcomes, check_stride=True)


def test_decompositions_follow_fallback_random_and_touch_no_global_table():
    stock = dict(torch._decomp.decomposition_table)
    assert opreg_torchair.dropout_decompositions() == {}
    with torch._inductor.config.patch(fallback_random=True):
        table = opreg_torchair.dropout_decompositions()
    assert set(table) == {aten.native_dropout.default, aten.native_dropout_backward.default}
    assert torch._decomp.decomposition_table == stock

    arguments = torch.arange(4.0), torch.tensor([True, False, True, True])
    traced = make_fx(lambda *both: aten.native_dropout_backward(*both, 2.0), decomposition_table=table)(
        *arguments
    )
    assert traced(*arguments).tolist() == [0, 0, 4, 6]


def test_a_second_rule_for_one_op_and_device_is_a_conflict():
    class Rival:
        @hookimpl
        def opreg_metas(self):
            return [Meta("aten::index_put", torch.empty_like, device="npu")]

    with pytest.raises(opreg.OpregError, match=r"aten::index_put.*npu.*torchair"):
        opreg.register_plugin(Rival(), name="rival")
