"""The pytest plugin, in test runs of its own."""

import re
import sys
import textwrap

from support.plugins import install_fake
from support.processes import run

PLUGIN = """
    from opreg_core import Kernel, Meta, Op, Sample, hookimpl

    def samples():
        import torch
        yield Sample((torch.ones(2),), name="ones")
        yield Sample((torch.zeros(2),))

    SAMPLES = {"right": samples, "writes": samples, "bare": None, "broken": lambda: 1 / 0}

    @hookimpl
    def opreg_ops():
        return [Op(f"demo::{name}(Tensor x) -> Tensor", samples=make) for name, make in SAMPLES.items()]

    @hookimpl
    def opreg_kernels():
        yield Kernel("demo::writes", lambda x: x.mul_(2).clone(), provider="portable")
        for name in ("right", "bare", "broken"):
            yield Kernel(f"demo::{name}", lambda x: x * 2, provider="portable")
"""
TESTS = """
    import pytest, torch
    from opreg_core import Op, hookimpl

    @pytest.mark.opreg_cases(plugin="demo")
    def test_op(opreg_case):
        assert opreg_case.op.startswith("demo::")
        opreg_case.verify(checks=["writes", "providers"])

    @pytest.mark.opreg_cases("dmeo::*")
    def test_typo(opreg_case): ...

    def test_unmarked(opreg_case): ...

    class Plugin:
        @hookimpl
        def opreg_ops(self):
            return [Op("scratch::op(Tensor x) -> Tensor")]

    @pytest.mark.parametrize("turn", [1, 2])
    def test_registry(opreg_registry, turn):
        assert not opreg_registry.load().entries and not hasattr(torch.ops.scratch, "op")
        opreg_registry.register(Plugin())
        assert hasattr(torch.ops.scratch, "op")
"""


def run_pytest(folder, source, **options):
    (folder / "test_it.py").write_text(textwrap.dedent(source))
    return run(
        [sys.executable, "-m", "pytest", "-v", "-rs", "--strict-markers"], cwd=folder, **options
    ).stdout


def test_a_run_that_does_not_use_it_loads_neither_torch_nor_a_plugin(tmp_path):
    source = """
        import sys

        def test_nothing(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("opreg")
            assert not {"torch", "opreg", "opreg_atb", "opreg_core.verification"} & set(sys.modules)
    """
    output = run_pytest(tmp_path, source)
    assert "1 passed" in output and "opreg:" not in output


def test_one_test_for_each_op_and_sample_and_a_fresh_registry(tmp_path):
    install_fake(tmp_path, "demo", PLUGIN)
    output = run_pytest(tmp_path, TESTS, check=False)
    assert dict(re.findall(r"^test_it.py::test_(\S+) ([A-Z]+)", output, re.MULTILINE)) == {
        "op[demo::bare]": "SKIPPED",
        "op[demo::broken]": "FAILED",
        "op[demo::right-ones]": "PASSED",
        "op[demo::right-#2]": "PASSED",
        "op[demo::writes-ones]": "FAILED",
        "op[demo::writes-#2]": "PASSED",
        "typo[dmeo::*]": "ERROR",
        "unmarked": "ERROR",
        "registry[1]": "PASSED",
        "registry[2]": "PASSED",
    }
    for text in (
        "demo::bare is unchecked: it declares no samples",
        "demo::broken: samples failed: ZeroDivisionError",
        "demo::writes: writes (portable) failed on sample 'ones': it changed argument x",
        "Did you mean demo::*?",
        "needs a mark",
        "[3] providers skipped",
    ):
        assert text in output
