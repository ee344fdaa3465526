"""Interrupts, threads, undone plugins and plugins for another torch leave the registry whole."""

import sys
import threading

import pytest
import torch

import opreg
from opreg_core import Backend, Kernel, Op
from opreg_core._internal.binding.bound_op import BoundOp
from support.plugins import fresh_namespace, install_fake, plugin_of, scale_plugin, whole_op
from support.processes import run_python


def interrupted_at(step, action):
    """Run `action` with a Ctrl-C at that call of one of opreg's functions. False if it makes fewer calls."""
    calls = 0

    def trace(frame, event, argument):
        nonlocal calls
        # An error inside a generator expression's clean-up would only be printed.
        if "_internal" in frame.f_code.co_filename and not frame.f_code.co_name.startswith("<"):
            calls += 1
            if calls == step:
                raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def test_an_interrupted_registration_leaves_nothing(opreg_registry):
    opreg_registry.bind()
    for step in range(1, 1000):
        ns = fresh_namespace()
        write = whole_op(f"{ns}::g(Tensor(a!) x) -> Tensor(a!)", torch.neg_)
        plugin = plugin_of(*whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg), *write, Backend(ns, print))
        if not interrupted_at(step, lambda plugin=plugin: opreg_registry.register(plugin, "draft")):
            break
        assert not opreg_registry.catalogue.plugins and not hasattr(getattr(torch.ops, ns), "f"), step
        with opreg_registry.register(plugin, "draft"):
            assert getattr(torch.ops, ns).f(torch.ones(1)) == -1
    assert 50 < step < 999


def test_queries_are_safe_while_another_thread_registers(ns):
    done, name = threading.Event(), opreg.list_ops()[0]
    plugin = plugin_of(*(Op(f"{ns}::f{number}(Tensor x) -> Tensor") for number in range(20)))

    def churn():
        for _ in range(15):
            opreg.register_plugin(plugin).undo()
        done.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        threading.Thread(target=churn).start()
        while not done.is_set():
            assert len(opreg.list_ops(f"{ns}::*")) in (0, 20)
            assert opreg.list_plugins() and opreg.describe(name) and opreg.explain(name).provider
    finally:
        sys.setswitchinterval(interval)
        done.wait(60)


def test_a_held_op_of_an_undone_plugin_raises(register, ns):
    register(*whole_op(f"{ns}::f.stays(Tensor x, int n) -> Tensor", torch.mul))
    handle = register(
        *whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg),
        *whole_op(f"{ns}::g(Tensor x) -> Tensor", torch.neg),
    )
    ops, x = getattr(torch.ops, ns), torch.ones(1)
    shared, held = ops.f, [ops.f.default, ops.g, ops.g.default]
    handle.undo()
    register(*whole_op(f"{ns}::h(Tensor x) -> Tensor", torch.exp))
    for op in held:
        with pytest.raises(opreg.OpregError, match=f"{ns}::[fg] is gone"):
            op(x)
    assert shared(x, 3) == 3 and shared.overloads() == ["stays"]


def test_plugins_that_cannot_load_say_why(tmp_path):
    for name, source, files in [
        ("native", "import os; os.abort()", "libnative.so.1,,\n"),
        ("pure", scale_plugin("pure"), ""),
        ("extra", scale_plugin("extra"), "libextra.so,,\n"),
        ("cancelled", "import asyncio; raise asyncio.CancelledError('libgone.so')", ""),
    ]:
        install_fake(tmp_path, name, source)
        info = tmp_path / f"opreg_{name}-1.0.dist-info"
        (info / "RECORD").write_text(files)
        marker = "; extra == 'old'" if name in ("extra", "cancelled") else ""
        with (info / "METADATA").open("a") as metadata:
            metadata.write(f"Requires-Dist: torch-npu==1\nRequires-Dist: torch (<2.5){marker}\n")
    script = """
        import opreg, pytest, torch
        plugins = {plugin.name: plugin for plugin in opreg.list_plugins()}
        for text in (plugins["native"].error, *plugins["pure"].notes):
            assert "torch (<2.5)" in text and torch.__version__ in text, text
        assert [plugins[name].state for name in ("native", "pure", "extra")] == ["failed", "loaded", "loaded"]
        assert plugins["pure"].notes and not plugins["extra"].notes
        assert not hasattr(torch.ops.cancelled, "scale")
        with pytest.raises(opreg.OpregError, match="libgone.so"):
            torch.ops.cancelled.scale
    """
    run_python(script, path=[tmp_path])


def test_editing_a_plugin_changes_the_compilers_cache_key(tmp_path):
    after = "import shapes\n"
    install_fake(
        tmp_path,
        "edited",
        scale_plugin("edited", after=after),
        files={"shapes.py": "import deeper", "deeper.py": ""},
    )

    def tag():
        script = "import opreg, torch; print(torch.compiler.config.cache_key_tag)"
        return run_python(script, path=[tmp_path], env={"OPREG_PLUGINS": "edited"}).stdout

    first, again = tag(), tag()
    (tmp_path / "deeper.py").write_text("STRIDE = 2")
    assert first == again != tag()


def test_editing_a_notebooks_function_changes_the_key_too(register, ns):
    notebook, tags = {"__name__": "__main__"}, []
    exec("def backward(call, grad): return helper(grad)", notebook)
    register(Op(f"{ns}::f(Tensor x) -> Tensor", backward=notebook["backward"]))
    for factor in (2, 3, 2):
        exec(f"def helper(grad): return grad * {factor}", notebook)
        tags.append(torch.compiler.config.cache_key_tag)
    assert tags[0] == tags[2] != tags[1]


def interrupt_once(monkeypatch, owner, name):
    """The next call of a method does its work, and is then interrupted."""
    method = getattr(owner, name)

    def interrupted(*args):
        monkeypatch.setattr(owner, name, method)
        method(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, interrupted)


def test_an_interrupt_while_leaving_prefer_still_ends_the_preference(register, ns, monkeypatch):
    register(*whole_op(f"{ns}::first(Tensor x) -> Tensor", torch.neg))
    register(
        *whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg),
        Kernel(f"{ns}::f", torch.abs, provider="other", priority=-1),
    )
    op = opreg.get_op(f"{ns}::f")
    with pytest.raises(KeyboardInterrupt), opreg.prefer("other"):
        assert op(torch.ones(1)) == 1
        interrupt_once(monkeypatch, BoundOp, "update")
    assert op(torch.ones(1)) == -1


def test_an_interrupted_undo_leaves_no_op_behind(register, ns, monkeypatch):
    declarations = whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg)
    handle = register(*declarations)
    opreg.get_op(f"{ns}::f")
    interrupt_once(monkeypatch, torch.library.Library, "_destroy")
    with pytest.raises(KeyboardInterrupt):
        handle.undo()
    assert not hasattr(getattr(torch.ops, ns), "f")
    register(*declarations)
    assert opreg.get_op(f"{ns}::f")(torch.ones(1)) == -1
