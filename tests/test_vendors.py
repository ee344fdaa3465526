"""A vendor's library goes first. The library here is a Python stand-in whose device is the CPU."""

import importlib
import sys
import textwrap
import threading
import time

import pytest
import torch

import opreg
from opreg_core import Cure, Kernel, Meta, Op, Vendor
from support.plugins import runner, whole_op

LIBRARY = """
    import time, torch
    __version__ = "1.2"
    time.sleep(0.05)
    library = torch.library.Library("{ns}", "DEF")
    library.define("shared(Tensor x) -> Tensor")
    library.impl("shared", lambda x: x + 100, "CPU")
    torch.ops.{ns}.shared
    library.impl("shared", lambda x: x.new_empty(7), "Meta")
    time.sleep(0.05)
    library.define("changed(Tensor x, int extra=0) -> Tensor")
    library.impl("changed", lambda x, extra=0: x + 100, "CPU")
"""


@pytest.fixture
def module(ns):
    yield f"{ns}_vendor"
    sys.modules.pop(f"{ns}_vendor", None)


@pytest.fixture
def install(ns, module, tmp_path, monkeypatch):
    def write(source=LIBRARY):
        (tmp_path / module).mkdir()
        (tmp_path / module / "__init__.py").write_text(textwrap.dedent(source).format(ns=ns))
        (tmp_path / module / "libnative.so").touch()
        monkeypatch.syspath_prepend(tmp_path)

    return write


@pytest.fixture
def declare(register, ns, module):
    def add():
        names = [f"{ns}::{name}" for name in ("shared", "changed", "newer")]
        register(
            Vendor(
                ns, module=module, load=lambda: importlib.import_module(module), device="cpu", cure="Buy it."
            ),
            Cure(f"lib{ns} is missing", "the toolkit is absent", "Source its script."),
            *(Op(f"{name}(Tensor x) -> Tensor") for name in names),
            *(Kernel(name, lambda x: x + 1, provider="portable") for name in names),
            *(Meta(name, torch.empty_like) for name in names),
            name=ns,
        )

    return add


def call(ns, name):
    return getattr(getattr(torch.ops, ns), name)(torch.zeros(1)).item()


@pytest.mark.parametrize("order", ["library first", "library second", "torch.ops", "get_op"])
def test_every_order_adopts_the_library(install, declare, ns, module, order):
    install()
    if order == "library first":
        importlib.import_module(module)
    declare()
    assert opreg.list_ops(f"{ns}::*") and opreg.describe(f"{ns}::shared")
    assert not hasattr(getattr(torch.ops, ns), "__wrapped__")
    assert (module in sys.modules) == (order == "library first")
    if order == "library second":
        importlib.import_module(module)
    elif order == "get_op":
        opreg.get_op(f"{ns}::newer")

    assert call(ns, "shared") == 100
    assert opreg.explain(f"{ns}::shared").provider == "vendor"
    assert opreg.get_op(f"{ns}::shared")(torch.empty(1, device="meta")).shape == (7,)
    assert opreg.describe(f"{ns}::shared").metas == {f"{ns}::shared": module}
    with pytest.warns(opreg.OpregWarning, match=f"{module} 1.2 has no kernel for {ns}::newer"):
        assert call(ns, "newer") == 1


def test_an_op_whose_schema_differs_is_left_alone_and_reported(install, declare, ns):
    install()
    declare()
    with opreg.prefer("portable"):
        assert call(ns, "changed") == 100
    assert "int extra=0" in str(opreg.explain(f"{ns}::changed"))
    (plugin,) = [plugin for plugin in opreg.list_plugins() if plugin.name == ns]
    assert "int extra=0" in plugin.notes[0]


OLDER = """
    import torch
    library = torch.library.Library("{ns}", "DEF")
    library.define("scale(Tensor x, int by=5, *, int plus=1) -> Tensor")
    library.define("fill(Tensor x, int value=5) -> Tensor")
    library.impl("scale", lambda *args, **kwargs: 1 / 0, "Meta")
    library.impl("scale", lambda *args, **kwargs: 1 / 0, "AutogradPrivateUse1")
"""


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_an_older_schema_is_adopted_with_its_defaults_and_our_gradient(
    install, register, ns, module, backend
):
    def scale(x, by=2, minus=0, *, plus=0, times=1):
        return (x * by + plus - minus) * times

    install(OLDER)
    register(
        Vendor(ns, module=module, load=lambda: importlib.import_module(module), device="npu", cure="Buy it."),
        *whole_op(
            f"{ns}::scale(Tensor x, int by=2, int minus=0, *, int plus=0, int times=1) -> Tensor",
            scale,
            backward=lambda call, grad: grad * call.by * call.times,
        ),
        *whole_op(
            f"{ns}::fill(Tensor x, int value=2, int plus=0) -> Tensor",
            lambda x, value=2, plus=0: x.fill_(value + plus),
            writes=("x",),
            returns=("x",),
        ),
    )
    ops, x, filled = getattr(torch.ops, ns), torch.ones(1, requires_grad=True), torch.zeros(1)
    y = runner(lambda x, filled: (ops.scale(x), ops.fill(filled))[0], backend)(x, filled)
    assert (y, torch.autograd.grad(y, x)[0], filled, ops.scale(x, 2, plus=0)) == (6, 5, 5, 2)


@pytest.mark.filterwarnings("error")
def test_the_vendors_kernel_yields_and_comes_back(install, declare, register, ns):
    install()
    declare()
    assert call(ns, "shared") == 100
    with opreg.prefer("portable"):
        assert call(ns, "shared") == 1
    assert call(ns, "shared") == 100
    with register(Kernel(f"{ns}::shared", lambda x: x - 1, provider="faster", priority=1)):
        assert call(ns, "shared") == -1
    assert call(ns, "shared") == 100


@pytest.mark.skipif(
    not hasattr(torch.library, "get_kernel"), reason="this torch cannot call a displaced kernel"
)
def test_an_unsupported_call_passes_to_the_vendor(install, declare, register, ns):
    install()
    declare()
    register(Kernel(f"{ns}::shared", torch.neg, provider="picky", priority=1, supports=lambda x: False))
    assert call(ns, "shared") == 100


def test_sixteen_threads_use_the_namespace_first(install, declare, ns):
    install()
    declare()
    start, results = threading.Barrier(16), []

    def use(delay):
        start.wait()
        time.sleep(delay)
        # The library touches this op as it loads; opreg's wrapper for it comes only afterwards.
        shared = getattr(torch.ops, ns).shared
        results.append(
            torch._C._dispatch_has_kernel_for_dispatch_key(shared.default.name(), "CompositeExplicitAutograd")
        )

    threads = [threading.Thread(target=use, args=(number * 0.01,)) for number in range(16)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 16


def test_an_absent_library_warns_once_or_raises_when_strict(declare, ns, module, monkeypatch):
    declare()
    with pytest.warns(opreg.OpregWarning, match=f"{module} is not installed. Buy it.") as caught:
        assert [call(ns, name) for name in ("shared", "shared", "newer")] == [1, 1, 1]
    assert len(caught) == 1

    monkeypatch.setenv("OPREG_STRICT", "1")
    with pytest.raises(opreg.OpregError, match=r"OPREG_STRICT.*not installed"):
        call(ns, "shared")
    with opreg.prefer("portable"):
        assert call(ns, "shared") == 1


def test_a_failing_library_keeps_its_cause_and_cannot_load_late(install, declare, ns, module):
    install("raise OSError('Could not load this library') from OSError('lib{ns} is missing')")
    declare()
    expected = f"the toolkit is absent .*lib{ns} is missing.* Source its script."
    with pytest.warns(opreg.OpregWarning, match=expected):
        assert call(ns, "shared") == 1
    assert f"lib{ns} is missing" in opreg.explain(f"{ns}::shared").rejected[0].reason
    with pytest.raises(ImportError, match=f"lib{ns} is missing.*restart Python"):
        importlib.import_module(module)


def test_a_library_that_appears_late_raises_instead_of_aborting(install, declare, module):
    declare()
    install()
    with pytest.raises(ImportError, match="restart Python"):
        importlib.import_module(module)
