"""Installed plugins, good and bad, in processes of their own."""

import json

import pytest

from support.plugins import install_fake, scale_plugin
from support.processes import run_python

HEADER = "from opreg_core import *\n"
HALFWAY = """
    @hookimpl
    def opreg_backends():
        yield Backend("halfway", abs)
        raise KeyError("the second one")
"""

# name: (source, what its error must say)
BROKEN = {
    "importless": ("import not_installed_anywhere", "No module named 'not_installed_anywhere'"),
    "exits": ("import sys; sys.exit(3)", "SystemExit: 3"),
    "halfway": (scale_plugin("halfway", after=HALFWAY), "opreg_backends raised KeyError: 'the second one'"),
    "wrongtype": (HEADER + "opreg_ops = hookimpl(lambda: ['a::b() -> ()'])", "Op objects in a list, got str"),
    "single": (HEADER + "opreg_ops = hookimpl(lambda: Op('a::b() -> ()'))", "in a list, got Op"),
    "misspelt": (HEADER + "opreg_kernel = hookimpl(lambda: [])", "Did you mean opreg_kernels"),
    "undecorated": ("def opreg_ops(): return []", "lacks the decorator"),
    "badargument": (HEADER + "opreg_ops = hookimpl(lambda device: [])", "device"),
    "malformed": (HEADER + "opreg_ops = hookimpl(lambda: [Op('a::b(Tensor x')])", "malformed schema"),
    "badtype": (scale_plugin("good").replace("float by", "float[ by]"), "malformed schema"),
    "impatient": (
        "import opreg; opreg.get_op('good::scale')",
        "no op exists while plugins are being imported",
    ),
    "rival": (scale_plugin("good"), "the op good::scale although plugin 'good'"),
}

REPORT = """
    import json, warnings
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import opreg, opreg_core, torch
        opreg_core.ensure_registered()

    def outcome(name):
        try:
            return opreg.get_op(name)(torch.ones(1), 3.0).item()
        except opreg.OpregError as error:
            return str(error)

    plugins = opreg.list_plugins()
    print(json.dumps({
        "plugins": {plugin.distribution: [plugin.state, plugin.error] for plugin in plugins},
        "warnings": [str(warning.message) for warning in caught],
        "ops": opreg.list_ops("*::scale"),
        "backends": opreg.list_backends(),
        "calls": {plugin.name: [outcome(f"{plugin.name}::scale") for _ in "12"] for plugin in plugins},
        "in torch": [plugin.name for plugin in plugins if hasattr(getattr(torch.ops, plugin.name), "scale")],
    }))
"""


def report(*path, **env):
    return json.loads(run_python(REPORT, path=path, env=env).stdout)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    good, bad = tmp_path_factory.mktemp("good"), tmp_path_factory.mktemp("bad")
    install_fake(good, "good", scale_plugin("good"))
    install_fake(good, "selfish", scale_plugin("selfish", before="import opreg; opreg.list_ops()"))
    install_fake(good, "hollow", scale_plugin("hollow", target="'nowhere:scale'"))
    orphan = "opreg_kernels = hookimpl(lambda: [Kernel('absent::op', abs, provider='p')])"
    install_fake(good, "orphan", HEADER + orphan)
    for name, (source, _) in BROKEN.items():
        install_fake(bad, name, source)
    install_fake(bad, "good", scale_plugin("twin"), distribution="opreg-twin")
    return good, bad


@pytest.fixture(scope="module")
def mixed(folders):
    return report(*folders)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_plugin_is_named_with_cause_and_cure(mixed, name):
    state, error = mixed["plugins"][f"opreg-{name}"]
    assert state == "failed"
    assert BROKEN[name][1] in error
    assert f"OPREG_DISABLE={name}" in error
    assert mixed["warnings"].count(error) == 1
    assert all(error in message for message in mixed["calls"][name])


def test_the_others_keep_working_and_nothing_is_half_registered(mixed):
    assert mixed["ops"] == ["good::scale", "hollow::scale", "selfish::scale"]
    assert set(mixed["in torch"]) == {"good", "hollow", "selfish"}
    assert mixed["calls"]["good"] == mixed["calls"]["selfish"] == [3, 3]
    assert "halfway" not in mixed["backends"]
    assert all("'hollow'" in message and "nowhere" in message for message in mixed["calls"]["hollow"])


def test_a_kernel_for_an_absent_op_is_idle(mixed):
    assert mixed["plugins"]["opreg-orphan"] == ["loaded", None]
    assert sum("'orphan'" in warning and "absent::op" in warning for warning in mixed["warnings"]) == 1


def test_a_duplicate_entry_point_names_both(mixed):
    state, error = mixed["plugins"]["opreg-twin"]
    assert state == "failed"
    assert "opreg-twin" in error and "opreg-good" in error


def test_the_order_of_the_path_changes_nothing(folders, mixed):
    assert report(*reversed(folders)) == mixed


def test_allow_and_deny_lists(folders):
    found = report(
        *folders, OPREG_PLUGINS="OPREG-GOOD, Selfish goood", OPREG_DISABLE="selfish,,", OPREG_PREFER="nil"
    )
    assert [name for name, (state, _) in found["plugins"].items() if state != "disabled"] == ["opreg-good"]
    assert "disabled" in found["calls"]["selfish"][0]
    plugins, prefer = found["warnings"]
    assert "OPREG_PLUGINS names 'goood'" in plugins and "Did you mean good" in plugins
    assert "OPREG_PREFER names 'nil'" in prefer


def test_strict_mode_makes_a_failure_an_error_every_time(folders):
    code = """
        from opreg_core import OpregError
        for _ in "12":
            try:
                import opreg
            except OpregError as error:
                print(error, repr(error.__cause__))
    """
    lines = run_python(
        code, path=folders, env={"OPREG_STRICT": "1", "OPREG_PLUGINS": "exits"}
    ).stdout.splitlines()
    assert len(lines) == 2
    assert all("'exits'" in line and line.endswith("SystemExit(3)") for line in lines)


def test_the_environment_prefers_a_provider(tmp_path):
    slow = "opreg_kernels = hookimpl(lambda: [Kernel('good::scale', lambda x, by: -x, provider='Slow', priority=-1)])"
    install_fake(tmp_path, "good", scale_plugin("good"))
    install_fake(tmp_path, "slow", HEADER + slow)
    found = report(tmp_path, OPREG_PREFER="SLOW")
    assert (found["calls"]["good"], found["warnings"]) == ([-1, -1], [])


@pytest.mark.parametrize("first", ["opreg_selfish", "nested"])
def test_a_plugin_that_imports_opreg_may_be_imported_first(tmp_path, first):
    install_fake(tmp_path, "selfish", scale_plugin("selfish", before="import opreg"))
    package = {"nested/__init__.py": "import opreg\nNAME = 'nested'"}
    source = scale_plugin("nested", before="from nested import NAME")
    install_fake(tmp_path, "nested", source, module="nested.plugin", files=package)
    code = f"""
        import {first}, torch
        assert torch.ops.selfish.scale(torch.ones(1), 2.0) == torch.ops.nested.scale(torch.ones(1), 2.0) == 2
    """
    assert run_python(code, path=[tmp_path]).stderr == ""


def test_import_is_inert():
    code = """
        import os, sys
        import opreg_core, opreg_atb, opreg_catlass, opreg_sim, opreg_torchair
        from opreg_core.services import catalogue
        assert catalogue().names() and "torch" not in sys.modules

        import torch
        environment, modules = dict(os.environ), set(sys.modules)
        import opreg
        assert opreg.list_ops() and opreg.list_backends() and opreg.describe(opreg.list_ops()[0])
        assert {plugin.state for plugin in opreg.list_plugins()} == {"loaded"}
        assert dict(os.environ) == environment
        new = set(sys.modules) - modules
        assert not [name for name in new if name.startswith(("torch", "opreg_core.maths", "sympy"))], new
        assert torch._C._get_privateuse1_backend_name() == "privateuseone"
    """
    result = run_python(code)
    assert (result.stdout, result.stderr) == ("", "")
