"""Which releases belong together, and that no cure replaces torch unasked."""

import shutil

import pytest

from opreg_ascend.checks import releases
from opreg_core.doctor import probes
from support.doctor import levels, the, write


@pytest.mark.parametrize(
    ("cann", "torch_npu", "level", "words", "cure"),
    [
        ("9.0.0", "2.9.0.post2+gitabc", "ok", "is listed for CANN 9.0.0", ""),
        ("9.1.0", "2.9.0", "info", "lists this torch_npu for CANN 8.5.0", "torch-npu==2.9.0.post6"),
        ("8.2.RC1.alpha002", "2.9.0rc1", "info", "is unknown", ""),
        ("8.3.rc1", "2.8.0", "ok", "is listed", ""),
        (
            "8.5.0",
            "2.8.0.post2",
            "error",
            "needs torch 2.8.0, but this is torch 2.9.0+cpu",
            "torch-npu==2.9.0",
        ),
        ("9.0.0", "2.9.0.post2", "warning", "NNAL 8.5.0 differs from CANN 9.0.0", "--cxx_abi=1"),
    ],
)
def test_versions(tree, cann, torch_npu, level, words, cure):
    write(tree.info, f"version={cann}")
    tree.install(torch_npu=torch_npu)
    assert the(tree.examine(), level, words).cure.endswith(cure)


def test_a_cuda_build_of_torch(tree, monkeypatch):
    monkeypatch.setattr(probes, "torch_facts", lambda: probes.TorchFacts("2.9.0", True, "cuda", []))
    assert the(tree.examine(), "error", "built for CUDA").cure.endswith("torch==2.9.0+cpu")


def test_the_troubleshooting_page_has_the_version_table(pytestconfig):
    page = (pytestconfig.rootpath / "docs/troubleshooting.md").read_text(encoding="utf-8")
    for version, listed in releases.TORCH_NPU_FOR_CANN.items():
        assert f"| {version} | {', '.join(listed)} |" in page


@pytest.mark.parametrize(
    ("torch", "release"),
    [("2.9.0+cpu", "2.9.0"), ("2.9.1", "2.9.1"), ("2.13.0", "2.13.0"), ("2.14.1", "2.14.0")],
)
def test_the_line_for_torch_npu_keeps_torch_and_satisfies_the_doctor(tree, torch, release):
    tree.install(torch=torch, torch_npu="2.7.1")
    words = the(tree.examine(), "error", "needs torch 2.7.1").cure.partition("Run: ")[2].split()
    assert "--no-deps" in words and words[-1] == f"torch-npu=={release}"
    tree.install(torch_npu=release)
    assert levels(tree.examine()) <= {"ok", "info"}


@pytest.mark.parametrize(
    ("torch", "nearest"), [("2.12.1", "2.12.0"), ("2.15.0", "2.14.1"), ("2.7.0", "2.7.1")]
)
def test_a_torch_that_has_no_torch_npu(tree, torch, nearest):
    tree.install(torch=torch)
    shutil.rmtree(tree.torch_npu)
    cure = the(tree.examine(), "warning", "no torch_npu").cure
    assert "To replace torch" in cure and f"torch=={nearest} && " in cure and f"=={torch}" not in cure


def test_an_upgrade_is_offered_only_for_the_same_torch(tree):
    assert "pip" not in releases.upgrade_cure(tree.machine)
    write(tree.info, "version=9.1.0")
    assert releases.upgrade_cure(tree.machine).endswith(" torch-npu==2.9.0.post6")
    tree.install(torch="2.7.1", torch_npu="2.7.1.post10")
    assert "pip" not in releases.upgrade_cure(tree.machine)


@pytest.mark.parametrize(
    ("cann", "numpy", "flagged"),
    [
        ("8.2.RC1.alpha002", "2.0.0", True),
        ("8.0.0", "2.3.1", True),
        ("8.2.RC1", "1.26.4", False),
        ("8.3.RC1", "2.0.0", False),
        ("10.0.0", "2.0.0", False),
        ("dev", "2.0.0", False),
    ],
)
def test_an_old_cann_needs_numpy_1(tree, cann, numpy, flagged):
    write(tree.info, f"version={cann}")
    tree.install(numpy=numpy)
    assert any(found.cure.endswith("'numpy<2'") for found in tree.examine()) == flagged
