"""The TorchAir checks on made-up installs."""

import pytest

from opreg_core.doctor.processes import session
from opreg_torchair.doctor import check_backend_names, check_torchair
from support.doctor import FAKE_TORCH, add_package, levels, the, write


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    add_package(tmp_path, "torch", FAKE_TORCH)
    with session():
        yield tmp_path


def test_no_vendor_compiler_is_healthy():
    (found,) = check_torchair()
    assert found.level == "ok" and "portable" in found.text


def test_bundled_compilers(site):
    package = add_package(site, "torch_npu", "import sys; sys.path.append(__path__[0] + '/dynamo')")
    for module in ("torchair", "npugraph_ex"):
        write(package / "dynamo" / module / "__init__.py")
    found = list(check_torchair())
    the(found, "ok", f"imports from {package / 'dynamo/torchair'}")
    the(found, "info", "use npu first")


def test_a_package_of_its_own_that_lacks_protobuf(site):
    add_package(site, "torch_npu")
    add_package(site, "torchair", """raise ModuleNotFoundError("No module named 'google'")""")
    found = list(check_torchair())
    assert the(found, "warning", "needs protobuf").cure.endswith(" protobuf")
    the(found, "info", "has no npugraph_ex")


def test_a_torch_npu_without_a_compiler(site):
    add_package(site, "torch_npu")
    found = list(check_torchair())
    the(found, "warning", "is not installed")
    assert "error" not in levels(found)


def test_a_rival_for_the_backends_name(site):
    add_package(site, "rival", entry_points="[torch_dynamo_backends]\nnpu = rival:go\nother = rival:go")
    assert the(check_backend_names(), "warning", "duplicate name: npu").cure.endswith(" rival")
