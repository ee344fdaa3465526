"""The path to the vendor's kernels, against a stub library on the simulator's device."""

import shutil
import sys
import textwrap
from pathlib import Path

import catlass_stub
import pytest
import torch

from support.processes import run_python

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++"), reason="the stub needs Linux and g++"
)

PRELUDE = """
import os, sys, threading
import pytest, torch
from torch.testing import assert_close
from catlass_stub import bare_npu, expecting
import opreg_catlass as catlass

def npu(*shape):
    return torch.randn(shape).to("npu")

def check(got, a, b):
    assert got.device.type == "npu"
    assert_close(got.cpu(), a.cpu() @ b.cpu())
"""


@pytest.fixture
def package(tmp_path):
    return catlass_stub.install(tmp_path)


def run(package, code, **options):
    needs_device = "bare_npu(" in code or "opreg_sim" in code
    if needs_device and torch.__version__ < (2, 13):
        pytest.skip("the simulated device needs torch 2.13")
    return run_python(
        PRELUDE + textwrap.dedent(code), path=[package.parent, Path(__file__).parent], **options
    )


def test_the_guard(package):
    result = run(
        package,
        """
        bare_npu()
        import opreg
        from opreg_core import ArgumentError
        assert len(opreg.list_ops(plugin="catlass")) == 78 and catlass.basic_matmul
        assert "torch_catlass" not in sys.modules

        a, b = npu(5, 4), npu(4, 3)
        with expecting(1):
            check(catlass.basic_matmul(a, b, "float32"), a, b)
        assert os.environ["STUB_IMPORTS"] == "1"
        assert catlass.__catlass_version__ == os.environ["CATLASS_JIT_VERSION"]
        assert (catlass.__catlass_tag__, catlass.__catlass_commit__) == ("v0.0", "0000000")
        with expecting(0):
            assert_close(catlass.basic_matmul(a.cpu(), b.cpu(), "float32"), a.cpu() @ b.cpu())

        # The raw op stays the vendor's, and misreads the views that the function makes dense.
        for view in (a[1:], npu(4, 5).t(), npu(5, 8)[:, ::2], a[:1].expand(5, 4)):
            with expecting(1):
                check(catlass.basic_matmul(view, b, "float32"), view, b)
        raw = torch.ops.catlass.basic_matmul(a[1:], b, torch.float32, False, False, False, False)
        check(raw, a[:-1], b)

        for x in (npu(5, 3), npu(6, 3)[1:], npu(3, 5).t()):
            expected = x.cpu() + a.cpu() @ b.cpu()
            with expecting(1):
                assert catlass.matmul_add(a, b, x, "float32") is x
            assert_close(x.cpu(), expected)
        x = npu(4, 4)
        expected = x.cpu() + x.cpu() @ x.cpu()
        assert_close(catlass.matmul_add(x, x, x, "float32").cpu(), expected)

        # An int64 list on the host becomes int32 on the device, and spare rows become zeros.
        moe = catlass.grouped_matmul_slice_m_per_token_dequant
        ints = [torch.randint(-9, 9, shape, dtype=torch.int8) for shape in [(6, 4), (2, 4, 3)]]
        scales, ends = [torch.rand(2, 3), torch.rand(6)], torch.tensor([2, 5])
        on_npu = [tensor.to("npu") for tensor in ints + scales]
        with expecting(1):
            assert_close(moe(*on_npu[:2], ends, *on_npu[2:]).cpu(), moe(*ints, ends, *scales))
        with expecting(1):
            got = catlass.grouped_matmul_slice_k(a, b, torch.tensor([1, 4]).to("npu"), "float32")
        check(got[1], a[:, 1:], b[1:])

        with expecting(0):
            with pytest.raises(ArgumentError, match="groupList must hold running totals"):
                moe(*on_npu[:2], torch.tensor([2, 7]).to("npu"), *on_npu[2:])
            with pytest.raises(ArgumentError, match="basic_matmul.*mat2 must have K = 4"):
                catlass.basic_matmul(a, a, "float32")
            with pytest.raises(ArgumentError, match="mat2 must be on device"):
                catlass.basic_matmul(a.cpu(), b, "float32")
        assert catlass.matrix_inverse(4 * torch.eye(2).to("npu"))[1, 1].item() == 0.25
        with pytest.raises(ArgumentError, match="A must be invertible"):
            catlass.matrix_inverse(torch.zeros(2, 2).to("npu"))

        wide, tall = npu(2, 129), npu(129, 2)
        with expecting(0, "architecture 3510"):
            check(catlass.ascend950_basic_matmul(a, b), a, b)
            check(catlass.ascend950_basic_matmul(a, b), a, b)
        with expecting(0), opreg.prefer("portable"):
            check(catlass.small_matmul(wide, tall, "float32"), wide, tall)
        with expecting(0, "K is at most 128"):
            check(catlass.small_matmul(wide, tall, "float32"), wide, tall)
        with expecting(1):
            check(catlass.small_matmul(wide[:, 1:], tall[1:], "float32"), wide[:, 1:], tall[1:])
        with expecting(0, "formatA and formatB must be unset"):
            catlass.padding_matmul(npu(16, 16), npu(16, 16), "float32", formatB=True)
        with expecting(0, "no operand is empty"):
            check(catlass.basic_matmul(a[:, :0], b[:0], "float32"), a[:, :0], b[:0])
        with expecting(0, "has no kernel for catlass::streamk_matmul"):
            check(catlass.streamk_matmul(a, b, "float32"), a, b)

        for function in (catlass.basic_matmul, catlass.ascend950_basic_matmul):
            weight = b.clone().requires_grad_()
            function(a[1:], weight, "float32").sum().backward()
            check(weight.grad, a[1:].t(), torch.ones(4, 3))

        os.environ["OPREG_STRICT"] = "1"
        with pytest.raises(opreg.OpregError, match="OPREG_STRICT forbids"):
            catlass.ascend950_basic_matmul(a, b)

        import torch_catlass
        assert os.environ["STUB_IMPORTS"] == "1"
        """,
    )
    assert result.stdout == ""


def test_the_vendor_runs_on_the_operands_device_and_reads_only_flagged_tags(package):
    run(
        package,
        """
        bare_npu()
        from contextlib import contextmanager
        from unittest import mock
        from opreg_ascend.formats import cast, is_nz
        a, b = npu(32, 16), npu(16, 48)
        catlass.basic_matmul(a, b, "float32")
        import torch_catlass

        selected = []

        @contextmanager
        def selecting(device):
            before = torch_catlass.calls.value
            yield
            selected.append((device, torch_catlass.calls.value - before))

        with mock.patch.object(torch.npu, "device", selecting):
            catlass.basic_matmul(a, b, "float32")
        assert selected == [(a.device, 1)]

        # The simulator's storage is never rearranged, so what counts is the tags and flags that arrive.
        from opreg_catlass.guard import guard
        from catlass_declared import OPS

        def arriving(name, *args):
            seen = []
            guard(OPS[name], lambda *given: seen.extend(given) or given[0])(*args)
            return seen

        half, tiled = a.half(), cast(b.half(), "FRACTAL_NZ")
        for weight, flag, stays in [
            (tiled, True, True),
            (tiled, False, False),
            (tiled[:, :32], True, False),
            (cast(npu(32, 48).half(), 29)[:16], True, False),
            (cast(npu(48, 16).half(), 29).view(16, 48), True, False),
            (cast(npu(16, 5).half(), 29), True, False),
            (cast(b, 29), True, False),
        ]:
            left = a.to(weight.dtype)
            given = arriving("basic_matmul", left, weight, torch.float16, False, False, False, flag)
            assert (given[1] is weight) == is_nz(given[1]) == given[6] == stays
            assert torch.equal(given[1].cpu(), weight.cpu())
        bias = cast(npu(1, 48).half(), 29)[0]
        assert not is_nz(arriving("matmul_bias", half, b.half(), bias, torch.float16, *[False] * 4)[2])

        for flag in (False, True):
            x = cast(npu(32, 48), 29)
            expected = x.cpu() + a.cpu() @ b.cpu()
            with expecting(1):
                assert catlass.matmul_add(a, cast(b, 29), x, "float32", formatB=flag) is x
            assert_close(x.cpu(), expected)
            assert is_nz(x)

        # The portable kernel stands in: behind the guard, and behind the raw op.
        with expecting(0, "formatA and formatB must be unset"):
            got = catlass.padding_matmul(half, tiled, "float32", formatB=True)
        check(got, half.float(), tiled.float())
        with expecting(0, "has no kernel"):
            for flag in (False, True):
                got = torch.ops.catlass.streamk_matmul(half, tiled, torch.float32, False, False, False, flag)
                check(got, half.float(), tiled.float())
        """,
    )


def test_tags_under_the_simulator(package):
    run(
        package,
        """
        import opreg_sim
        opreg_sim.enable()
        from catlass_declared import OPS
        from opreg_ascend.formats import cast
        from opreg_core.maths import nz
        from opreg_core.targets import resolve
        a, b = npu(32, 16).half(), npu(16, 48).half()
        tiled, by_hand = cast(b, "FRACTAL_NZ"), nz.encode(b, 16)

        def raw(weight, flag):
            return torch.ops.catlass.basic_matmul(a, weight, torch.float32, False, False, False, flag)

        def function(a, weight, flag):
            return catlass.basic_matmul(a, weight, "float32", formatB=flag)

        for got in (raw(tiled, True), raw(by_hand, True), function(a, tiled, True), function(a, tiled, False)):
            check(got, a.float(), b.float())
        with pytest.warns(opreg_sim.LimitWarning, match="cast to FRACTAL_NZ"):
            raw(tiled, False)
        odd = npu(16, 5).half()
        check(function(a, cast(odd, 29), True), a.float(), odd.float())

        # One graph serves both kinds of weight, since a trace cannot see a tag.
        compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
        grad = npu(32, 48)
        of_a, of_b = (grad @ b.float().t()).half(), (a.float().t() @ grad).half()
        for run in (function, compiled):
            for weight, of_weight in ((tiled, of_b), (by_hand, nz.encode(of_b, 16))):
                inputs = a.detach().requires_grad_(), weight.detach().requires_grad_()
                got = torch.autograd.grad(run(*inputs, True), inputs, grad)
                assert_close([one.cpu() for one in got], [of_a.cpu(), of_weight.cpu()])

        # Keys that were cast, beside values that were tiled by hand.
        from opreg_core import services
        op = OPS["ascend950_flash_attention_chunk_prefill"]
        args = list(list(resolve(op.samples)())[1].args)
        expected = catlass.ascend950_flash_attention_chunk_prefill(*args)
        args[1] = nz.decode(args[1], 16)
        args = [one.to("npu") if isinstance(one, torch.Tensor) else one for one in args]
        args[1] = cast(args[1], 29)
        assert_close(services.kernel_function(op.name, "portable")(*args).cpu(), expected)
        """,
    )


def test_the_guard_runs_in_compiled_code_even_at_first_use(package):
    run(
        package,
        """
        bare_npu()

        @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
        def layer(a, b, x):
            catlass.matmul_add(a, b, x, "float32")
            return catlass.small_matmul(a, b, "float32")

        def call(a, b):
            x = torch.zeros(len(a) + 1, 3).to("npu")[1:]
            check(layer(a, b, x), a, b)
            check(x, a, b)

        with expecting(4):
            call(npu(5, 4), npu(4, 3))
            call(npu(6, 4)[1:], npu(4, 3))
        with expecting(1, "K is at most 128"):
            call(npu(5, 130) / 9, npu(130, 3))
        """,
    )


def test_a_program_exported_on_an_npu_runs_in_a_new_process(package):
    saved = str(package.parent / "layer.pt2")
    run(
        package,
        f"""
        bare_npu()

        class Layer(torch.nn.Module):
            def forward(self, a, b):
                x = catlass.basic_matmul(a[1:], b, "float32")
                return catlass.matmul_add(a[1:], b, x, "float32") / 2

        program = torch.export.export(Layer(), (npu(5, 4), npu(4, 3))).run_decompositions({{}})
        assert "opreg_repaired_catlass_guarded" in program.graph_module.code
        program.example_inputs = None
        torch.export.save(program, {saved!r})
        """,
    )
    load = f"""
        import opreg
        layer = torch.export.load({saved!r}).module()
        a, b = npu(5, 4), npu(4, 3)
        with expecting(VENDOR_CALLS):
            check(layer(a, b), a[1:], b)
            assert_close(layer(a.cpu(), b.cpu()), a.cpu()[1:] @ b.cpu())
        """
    load = textwrap.dedent(load)
    run(package, "bare_npu(); VENDOR_CALLS = 2" + load)
    shutil.rmtree(package)
    run(package, "import opreg_sim; opreg_sim.enable(); VENDOR_CALLS = 0" + load)


def test_the_ops_outlive_the_thread_that_first_used_them(package):
    result = run(
        package,
        """
        import time
        bare_npu()
        a, b = npu(5, 4), npu(4, 3)
        threads = [threading.Thread(target=lambda: catlass.basic_matmul(a, b, "float32")) for _ in range(4)]
        with expecting(5):
            for step in (threading.Thread.start, threading.Thread.join):
                for thread in threads:
                    step(thread)
            # `join` returns before the system has run a thread's C++ destructors.
            while any(os.path.exists(f"/proc/self/task/{thread.native_id}") for thread in threads):
                time.sleep(0.01)
            check(catlass.basic_matmul(a, b, "float32"), a, b)
        assert os.environ["STUB_IMPORTS"] == "1"
        print("still audible")
        """,
    )
    assert result.stdout == "still audible\n"


@pytest.mark.parametrize("order", ["torch_catlass, opreg", "opreg, torch_catlass"])
def test_a_users_own_import(package, order):
    run(
        package,
        f"""
        from unittest import mock
        # The simulator would register the ops, so until it is on a mock answers the stub's questions.
        sys.modules["torch_npu"] = torch_npu = mock.Mock()
        torch_npu.npu.configure_mock(device_count=lambda: 1, get_device_name=lambda: "Ascend910B4")
        import {order}
        bare_npu()
        a, b = npu(5, 4), npu(4, 3)
        with expecting(1):
            check(catlass.basic_matmul(a[1:], b, "float32"), a[1:], b)
        """,
    )


@pytest.mark.parametrize(
    ("setup", "remove", "cause"),
    [
        ("bare_npu('310P')", None, "no kernels for this chip"),
        ("bare_npu(); torch.npu.device_count = lambda: 0", None, "without a visible NPU"),
        ("bare_npu()", "lib/jit", "missing or damaged"),
        ("bare_npu()", "lib/libcatlass_torch.so", "missing or damaged"),
    ],
)
def test_a_failure_is_kept_and_explained(package, setup, remove, cause):
    if remove:
        (package / remove).rename(package.parent / "removed")
    run(
        package,
        f"""
        {setup}
        a, b = npu(5, 4), npu(4, 3)
        with expecting(0):
            catlass.basic_matmul(a.cpu(), b.cpu(), "float32")
        with expecting(0, {cause!r}):
            check(catlass.basic_matmul(a, b, "float32"), a, b)
            check(catlass.small_matmul(a, b, "float32"), a, b)
        assert os.environ["STUB_IMPORTS"] == "1" and catlass.__catlass_version__ is None
        with pytest.raises((RuntimeError, OSError)):
            import torch_catlass
        """,
    )


def test_without_torch_npu_the_cpu_works_and_the_cause_is_kept(package):
    run(
        package,
        """
        import opreg
        with expecting(0):
            assert catlass.basic_matmul(torch.ones(1, 2), torch.ones(2, 1)).item() == 2
        assert "without a working torch_npu" in str(opreg.explain("catlass::basic_matmul", device="npu"))
        """,
    )


def test_under_the_simulator_limits_reach_the_simulator(package):
    run(
        package,
        """
        import opreg_sim
        opreg_sim.enable()
        import opreg, torch_catlass
        a, b = npu(5, 4), npu(4, 3)
        check(torch_catlass.basic_matmul(a[1:], b, "float32"), a[1:], b)
        with pytest.raises(opreg_sim.LimitError, match="architecture 3510"):
            catlass.ascend950_basic_matmul(a, b)
        assert catlass.get_npu_arch() == 2201 and catlass.__catlass_tag__ is None
        assert "STUB_IMPORTS" not in os.environ
        """,
        env={"OPREG_STRICT": "1"},
    )
