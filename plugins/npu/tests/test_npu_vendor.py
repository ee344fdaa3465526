"""The whole plugin beside the real wheel: nothing changes for npu tensors, and CPU tensors gain our ops."""

from itertools import permutations
from pathlib import Path

import pytest
import torch
from npu_vendor_probes import OPS, effects, first_samples, on_fakes

import opreg  # noqa: F401
from support.processes import run_python

HERE = Path(__file__).parent
MODULES = ("torch", "torch_npu", "opreg", "opreg_npu")


def findings(install, folder, code):
    """What `code` leaves in `found`, in a process that has imported the wheel."""
    file = folder / "found.pt"
    program = "import sys, torch, torch_npu\nfrom npu_vendor_probes import *\n"
    run_python(f"{program}{code}\ntorch.save(found, sys.argv[1])", file, env=install.env, path=[HERE])
    return torch.load(file)


@pytest.fixture(scope="module")
def beside(torch_npu_install, tmp_path_factory):
    return findings(
        torch_npu_install(), tmp_path_factory.mktemp("beside"), "found = before_and_after_opreg()"
    )


def assert_as_without_the_wheel(found):
    """`found` has ops' effects beside the wheel, which must be those of an eager call here."""
    samples = {op.name: (op, sample) for op, sample in first_samples()}
    for name, got in found.items():
        torch.testing.assert_close(
            got, effects(*samples[name]), msg=lambda text, name=name: f"{name}: {text}"
        )


def test_the_vendors_dispatcher_entries_stay(beside):
    for op in OPS:
        before, after = (dict(beside[when]["entries"][op.name]) for when in ("before", "after"))
        assert before["PrivateUse1"].endswith("[kernel]"), op.name
        if before["Meta"].endswith("[backend fallback]"):
            # The wheel has no meta, so ours fills the gap.
            del before["Meta"], after["Meta"]
        assert after == before, op.name


def test_fake_npu_tensors_get_the_wheels_meta_even_where_it_is_wrong(beside):
    before, after = beside["before"], beside["after"]
    own = [name for name in before["fakes"] if before["entries"][name]["Meta"].endswith("[kernel]")]
    assert {name: after["fakes"][name] for name in own} == {name: before["fakes"][name] for name in own}
    assert len(own) > 80
    assert after["fakes"]["npu::npu_geglu_grad"].startswith("raises TypeError")


def test_every_op_runs_the_vendors_kernel_on_the_npu_and_ours_on_the_cpu(beside):
    assert list(beside["providers"]) == [op.name for op in OPS]
    assert {on_npu for on_npu, _ in beside["providers"].values()} == {"vendor"}
    assert {on_cpu for _, on_cpu in beside["providers"].values()} <= {"portable", "cpu"}


def test_fake_cpu_tensors_get_our_metas(beside):
    ours = {op.name: on_fakes(op, sample, "cpu") for op, sample in first_samples()}
    assert beside["cpu fakes"] == ours
    assert [name for name, result in ours.items() if result.startswith("raises")] == []


def test_cpu_tensors_get_the_results_writes_and_gradients_that_they_get_without_the_wheel(beside):
    assert_as_without_the_wheel(beside["effects"])
    for op in OPS:
        if op.backward:
            assert beside["effects"][op.name]["gradients"], f"no sample differentiates {op.name}"


def assert_compiles_alike(install, folder, names):
    code = f"import opreg\nfound = compiled_effects({names!r})"
    found = findings(install, folder, code)
    assert set(found) == set(names)
    assert_as_without_the_wheel(found)


def test_hidden_writes_and_overruled_metas_compile(torch_npu_install, tmp_path):
    names = [
        "npu::npu_fused_infer_attention_score.out",
        "npu::npu_fused_infer_attention_score_v2.out",
        "npu::npu_apply_adam_w.out",
        "npu::npu_fusion_attention",
    ]
    assert_compiles_alike(torch_npu_install(), tmp_path, names)


@pytest.mark.exhaustive
def test_every_op_compiles(torch_npu_install, tmp_path):
    assert_compiles_alike(torch_npu_install(), tmp_path, [op.name for op in OPS if op.samples])


def import_orders():
    """Importing torch_npu or opreg imports torch, so torch matters only where it comes before both."""
    for order in permutations(MODULES):
        if next(name for name in order if name != "opreg_npu") != "torch" and order[-1] != "torch":
            continue
        for autoload in (True, False):
            is_quick = not autoload and order == ("opreg_npu", "opreg", "torch_npu", "torch")
            marks = () if is_quick else pytest.mark.exhaustive
            yield pytest.param(order, autoload, marks=marks, id=f"{'-'.join(order)}-{autoload=}")


@pytest.mark.parametrize(("order", "autoload"), list(import_orders()))
def test_any_import_order_works(torch_npu_install, order, autoload):
    install = torch_npu_install()
    code = f"""
        import {", ".join(order)}
        x = torch.tensor([[1.0, 3.0]])
        for function in (opreg_npu.npu_swiglu, torch_npu.npu_swiglu, torch.ops.npu.npu_swiglu):
            torch.testing.assert_close(function(x), 3 * torch.sigmoid(x[:, :1]))
        assert opreg.explain("npu::npu_swiglu", device="npu").provider == "vendor"
    """
    run_python(code, env=install.env if autoload else install.env_without_autoload)
