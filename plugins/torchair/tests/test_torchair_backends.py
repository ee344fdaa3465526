"""The three backend names, their options, and what happens when the vendor's packages are absent or broken."""

import importlib.util
import sys
import warnings
from types import ModuleType

import pytest
import torch

from opreg_ascend import vendors
from opreg_core import fallback
from opreg_core.errors import FallbackWarning
from opreg_torchair import backend, entry_points
from support.processes import run_python

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("torch_npu") is not None, reason="these tests need a Python without torch_npu"
)

X = torch.arange(4.0)


@pytest.fixture(autouse=True)
def fresh_process_state(monkeypatch):
    monkeypatch.setattr(fallback, "_reported", {})
    vendors._import_once.cache_clear()
    yield
    vendors._import_once.cache_clear()


@pytest.fixture
def posing_as_npu(monkeypatch):
    monkeypatch.setattr(backend, "device_types", lambda module: {"npu"})


def square(name="opreg", **settings):
    torch.compiler.reset()
    return torch.compile(lambda x: x * x, backend=name, fullgraph=True, **settings)(X).tolist()


def fallback_warnings(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [str(warning.message) for warning in caught if warning.category is FallbackWarning]


@pytest.mark.parametrize("name", ["npu", "npugraph_ex"])
def test_a_vendor_name_warns_once_and_runs(name):
    def twice():
        assert square(name) == square(name, options={"force_eager": True}) == [0, 1, 4, 9]

    (warning,) = fallback_warnings(twice)
    assert f"backend {name!r}" in warning and "torch_npu is not installed" in warning


def test_strict_mode_refuses_the_stand_in_but_not_the_portable_path(monkeypatch):
    monkeypatch.setenv("OPREG_STRICT", "1")
    assert square(mode="reduce-overhead") == [0, 1, 4, 9]
    with pytest.raises(RuntimeError, match=r"OPREG_STRICT forbids.*torch_npu is not installed"):
        square("npu")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"options": {"force_eger": True}},
            "Unknown option 'force_eger'. Did you mean force_eager.*clone_input",
        ),
        ({"mode": "fast"}, "Unknown mode 'fast'. Valid modes: default, max-autotune"),
        ({"options": {"mode": ["x"]}}, "Unknown mode"),
        ({"options": {"compiler": "gcc"}}, "Valid compilers: auto, inductor, portable"),
    ],
)
def test_unknown_settings_are_refused_with_the_valid_names(settings, message):
    with pytest.raises(RuntimeError, match=message):
        square(**settings)


def test_inductor_on_request():
    before = torch._dynamo.utils.counters["inductor"].total()
    # A matmul alone needs no C++ compiler.
    product = torch.compile(lambda x: x @ x, backend="opreg", options={"compiler": "inductor"})
    torch.testing.assert_close(product(X.view(2, 2)), X.view(2, 2) @ X.view(2, 2))
    assert torch._dynamo.utils.counters["inductor"].total() > before


def test_npu_graphs_without_a_compiler_warn_once(posing_as_npu):
    (warning,) = fallback_warnings(lambda: [square(), square(mode="reduce-overhead")])
    assert "portable path: torch_npu is not installed" in warning
    assert not fallback_warnings(lambda: square(options={"compiler": "portable"}))


def test_a_broken_compiler_is_imported_once_and_raises_each_time(
    posing_as_npu, monkeypatch, tmp_path, capsys
):
    (tmp_path / "torchair.py").write_text("print('importing'); raise OSError('libfmk_parser.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "torch_npu", ModuleType("torch_npu"))
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"torchair cannot be imported \(OSError: libfmk_parser.so"):
            square()
    assert capsys.readouterr().out == "importing\n"


def test_an_old_torch_npu_gets_npugraph_ex_through_a_standalone_torchair(posing_as_npu, monkeypatch):
    torchair, configs = ModuleType("torchair"), []
    torchair.CompilerConfig = type("CompilerConfig", (), {})
    torchair.get_npu_backend = lambda compiler_config: (
        configs.append(compiler_config) or (lambda graph, _: graph)
    )
    monkeypatch.setitem(sys.modules, "torch_npu", ModuleType("torch_npu"))
    monkeypatch.setitem(sys.modules, "torchair", torchair)
    monkeypatch.setattr(entry_points._torch, "take_backend", lambda name: None)

    assert square(entry_points.npugraph_ex) == [0, 1, 4, 9]
    assert configs[0].mode == "reduce-overhead"
    with pytest.raises(RuntimeError, match="too old for the option 'capture_limit'"):
        square(entry_points.npugraph_ex, options={"capture_limit": 2})


OURS_FIRST = """
    import sys, torch
    from torch._dynamo.backends.registry import lookup_backend

    names = ["npugraph_ex", "npu"]
    found = [lookup_backend(name) for name in names]
    import torch_npu
    from opreg_torchair import entry_points

    assert entry_points.npu is found[1], "a look at the attribute must not lose the backend"
    assert [lookup_backend(name) for name in names] == found
    assert "opreg" not in sys.modules
    print(*(backend.__module__ for backend in found))
"""


def test_the_vendor_wins_when_our_entry_point_is_asked_first(torch_npu_install):
    install = torch_npu_install()
    # Earlier on the path, our entry points hide the wheel's own.
    script = f"import sys; sys.path.append({str(install.wheel)!r})\nif True:{OURS_FIRST}"
    result = run_python(script, env=install.env_without_autoload | {"PYTHONPATH": None})
    assert result.stdout.split()[-2:] == ["torch_npu.dynamo"] * 2


def test_an_older_torch_npu_that_deletes_and_registers(tmp_path):
    (tmp_path / "torch_npu.py").write_text(
        "from torch._dynamo.backends import registry\n"
        "for name in ('npu', 'npugraph_ex'):\n"
        "    registry._BACKENDS.pop(name, None)\n"
        "    registry.register_backend(lambda graph, inputs: graph, name)\n"
    )
    assert run_python(OURS_FIRST, path=[tmp_path]).stdout.split() == ["torch_npu"] * 2


def test_a_torch_npu_without_cann_is_named_as_the_cause(torch_npu_install):
    install = torch_npu_install("cann")
    result = run_python(
        f"""
        import sys, torch
        sys.path.append({str(install.wheel)!r})
        print(torch.compile(lambda x: x + 1, backend="npu")(torch.ones(1)).item())
        """,
        env=install.env_without_autoload | {"PYTHONPATH": None},
    )
    assert result.stdout.split()[-1] == "2.0"
    assert "torch_npu cannot be imported" in result.stderr and ".so" in result.stderr


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the simulator needs torch 2.13")
def test_simulated_tensors_take_the_portable_path_under_every_name():
    pytest.importorskip("opreg_sim")
    run_python(
        """
        import torch, opreg, opreg_sim
        opreg_sim.enable()

        def step(cache, x):
            cache[1] = x.detach()
            return torch.dropout(x * 2, 0.5, True)

        for name in ("npu", "npugraph_ex", "opreg"):
            torch.compiler.reset()
            cache, x = torch.zeros(2, 64, device="npu"), torch.ones(64, device="npu", requires_grad=True)
            result = torch.compile(step, backend=name, fullgraph=True)(cache, x)
            result.sum().backward()
            assert result.device.type == "npu" and cache.sum().item() == 64
            assert set(result.tolist()) == {0, 4} and x.grad.tolist() == result.tolist()

        with torch._subclasses.FakeTensorMode():
            _, mask = torch.native_dropout(torch.empty(64, device="npu"), 0.5, True)
        assert (mask.dtype, mask.shape) == (torch.bool, (64,))
        """,
        env={"OPREG_STRICT": "1"},
    )
