"""`opreg verify` on a device with a chip: the simulated npu."""

import json

import pytest
import torch

from opreg_core.services import catalogue
from opreg_core.targets import resolve
from support.command import OPREG
from support.plugins import install_fake
from support.processes import run, run_python

pytestmark = pytest.mark.skipif(torch.__version__ < (2, 13), reason="the simulator needs torch 2.13")

# Five communicate, and AdamW always raises without `out`.
WITHOUT_SAMPLES = {
    "npu::npu_all_gather_base_mm",
    "npu::npu_apply_adam_w",
    "npu::npu_mm_all_reduce_base",
    "npu::npu_mm_reduce_scatter_base",
    "npu::npu_moe_distribute_combine_v2",
    "npu::npu_moe_distribute_dispatch_v2",
}

PLUGIN = """
    from opreg_core import Kernel, Limit, Meta, Op, Sample, hookimpl

    def samples():
        import torch
        yield Sample((torch.ones(4), torch.tensor([2])), name="short")
        yield Sample((torch.ones(18)[::2], torch.tensor([2])), name="long")

    def scale(x, by):
        assert by.device.type == "cpu"
        return (x * by.item()).contiguous()

    LIMITS = {
        "limited": [Limit("x has at most 8 values", lambda call: len(call.x) <= 8)],
        "never": lambda chip, x, by: [f"{chip} is shy"],
        "absent": [Limit("the chip is a 310P", unless_on=["Ascend310P*"])],
        "wrong": [],
    }

    @hookimpl
    def opreg_ops():
        return [
            Op(f"chip::{name}(Tensor x, Tensor by) -> Tensor", samples=samples, limits=limits, host_args=["by"])
            for name, limits in LIMITS.items()
        ]

    @hookimpl
    def opreg_kernels():
        yield Kernel("chip::wrong", lambda x, by: scale(x, by + 1), provider="native", device="npu")
        yield from (Kernel(f"chip::{name}", scale, provider="portable") for name in LIMITS)

    @hookimpl
    def opreg_metas():
        return [Meta(f"chip::{name}", lambda x, by: x.new_empty(x.shape)) for name in LIMITS]
"""


def verify_on(chip, *arguments, **options):
    command = [
        *OPREG,
        "simulate",
        "--chip",
        chip,
        *OPREG[1:],
        "verify",
        "--device",
        "npu",
        "--json",
        *arguments,
    ]
    result = run(command, check=False, timeout=1800, **options)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["ok"] else 1)
    return report


def with_status(op, status):
    return [(one["check"], one["variant"], one["sample"]) for one in op["checks"] if one["status"] == status]


def test_limits_absent_ops_host_arguments_and_a_wrong_device_kernel(tmp_path):
    install_fake(tmp_path, "chip", PLUGIN)
    report = verify_on("Ascend910B4", "chip::*", path=[tmp_path])
    absent, limited, never, wrong = report["ops"]
    assert report["chip"] == "Ascend910B4"
    assert (absent["status"], absent["reason"]) == (
        "unavailable",
        "Ascend910B4 does not have it: the chip is a 310P",
    )
    assert never["status"] == "unchecked" and "Ascend910B4 is shy" in never["reason"]

    assert limited["status"] == "passed", limited
    assert with_status(limited, "skipped") == [("limits", None, "long")]
    assert limited["checks"][-1]["detail"] == "beyond a limit of Ascend910B4: x has at most 8 values"
    compared = {("providers", provider, "short") for provider in ("sim", "portable")}
    assert compared | {("compile", "aot_eager", "short")} <= set(with_status(limited, "passed"))

    assert with_status(wrong, "failed") == [
        (check, "native", sample) for sample in ("short", "long") for check in ("providers", "sizes")
    ]


@pytest.mark.exhaustive
def test_every_op_passes_on_each_chip_that_has_it():
    passed, names = set(), set()
    for chip in ("Ascend910B4", "Ascend950PR_9599", "Ascend310P3"):
        report = verify_on(chip)
        assert report["ok"], [op for op in report["ops"] if op["status"] == "failed"]
        passed |= {op["op"] for op in report["ops"] if op["status"] == "passed"}
        names |= {op["op"] for op in report["ops"] if "came with torch" not in op["reason"]}
    assert names - passed == WITHOUT_SAMPLES


def test_what_only_the_checks_or_the_backward_would_break_is_skipped():
    options = ["--check", "opcheck,backward,compile,export", "--backend", "aot_eager", "--backend", "opreg"]
    cache, gating = (
        verify_on("Ascend910B4", name, *options, "--thorough")["ops"][0]
        for name in ("atb::_npu_reshape_and_cache", "npu::npu_moe_gating_top_k")
    )
    assert (cache["status"], gating["status"]) == ("passed", "passed"), (cache, gating)
    copying = {("opcheck", "faketensor", "NZ"), ("compile", "aot_eager", "NZ"), ("export", None, "NZ")}
    assert copying <= set(with_status(cache, "skipped"))
    assert {("meta", "sim", "NZ"), ("compile", "opreg", "NZ")} <= set(with_status(cache, "passed"))

    backward = {one["sample"]: one for one in gating["checks"] if one["check"] == "backward"}
    assert (backward["sigmoid"]["status"], backward["softmax"]["status"]) == ("passed", "skipped")
    assert "for npu::npu_moe_gating_top_k_backward: norm_type must be 1" in backward["softmax"]["detail"]
    assert ("opcheck", "aot_dispatch_dynamic", "softmax") in with_status(gating, "passed")


def test_tiled_samples_reach_the_device_with_their_tag():
    code = """
        import opreg_sim

        opreg_sim.enable("Ascend910B4")
        import opreg, torch, torch_npu
        from opreg_core import Kernel, hookimpl, services

        NAME = "atb::_npu_reshape_and_cache"

        def by_tag(key, value, key_cache, value_cache, slots):
            tags.append((key_cache.shape[2:] != key.shape[1:], torch_npu.get_npu_format(value_cache) == 29))
            services.kernel_function(NAME, "portable")(key, value, key_cache, value_cache, slots)

        class Tagged:
            @hookimpl
            def opreg_kernels(self):
                return [Kernel(NAME, by_tag, provider="tagged", device="npu")]

        tags = []
        opreg.register_plugin(Tagged())
        report = opreg.verify(NAME, device="npu", checks="writes providers")
        assert report.ok, report
        assert set(tags) == {(False, False), (True, True)}, tags
    """
    run_python(code)


def test_rotary_samples_share_the_one_table_that_the_vendor_keeps():
    first, *others = resolve(catalogue().entries["atb::_npu_rotary_embedding"].op.samples)()
    assert others
    for sample in others:
        torch.testing.assert_close(sample.args[4], first.args[4], rtol=0, atol=0)
