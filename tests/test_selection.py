"""Which kernel runs, and whether `explain` says the same."""

import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opreg
from opreg_core import ArgumentError, Kernel, Meta, Op
from support.plugins import fresh_namespace, plugin_of


def constant(ns, value, provider, **options):
    return Kernel(f"{ns}::which", lambda x: torch.tensor(value), provider=provider, **options)


def which_op(ns):
    return Op(f"{ns}::which(Tensor x) -> Tensor")


def call(ns, size=1):
    return opreg.get_op(f"{ns}::which")(torch.ones(size)).item()


@given(
    st.dictionaries(
        st.sampled_from("abcde"),
        st.tuples(st.integers(-1, 1), st.sampled_from([None, "cpu", "cuda", "npu"])),
        min_size=1,
    )
)
def test_priority_then_device_then_name(kernels):
    ns = fresh_namespace()
    usable = [name for name, (_, device) in kernels.items() if device in (None, "cpu")]
    top = [name for name in usable if kernels[name][0] == max(kernels[other][0] for other in usable)]
    expected = min([name for name in top if kernels[name][1]] or top, default=None)
    declared = [constant(ns, ord(name), name, priority=p, device=d) for name, (p, d) in kernels.items()]

    with opreg.register_plugin(plugin_of(which_op(ns), *declared)):
        explanation = opreg.explain(f"{ns}::which", device=torch.device("cpu"))
        assert explanation.provider == expected
        assert {other.provider for other in explanation.rejected if other.reason} == set(kernels) - {expected}
        if expected:
            assert call(ns) == ord(expected)
        else:
            with pytest.raises(opreg.OpregError, match="no kernel for this call on cpu"):
                call(ns)


def test_supports_passes_a_call_on(register, ns):
    small = constant(ns, 1, "small", priority=1, supports=lambda x: x.numel() < 4)
    register(which_op(ns), small, constant(ns, 2, "portable"))
    assert (call(ns, 1), call(ns, 8)) == (1, 2)
    explanation = opreg.explain(f"{ns}::which", args=(torch.ones(8),))
    assert explanation.provider == "portable"
    assert "not small: it does not support this call" in str(explanation)


def test_a_call_that_nobody_supports_is_refused(register, ns):
    register(which_op(ns), constant(ns, 1, "picky", supports=lambda x: False))
    with pytest.raises(opreg.OpregError, match="picky: it does not support this call"):
        call(ns)


def test_prefer_nests_and_ends_with_its_block(register, ns):
    register(which_op(ns), constant(ns, 1, "a", priority=9), constant(ns, 2, "b"), constant(ns, 3, "c"))
    with opreg.prefer("B"):
        assert (call(ns), opreg.explain(f"{ns}::which").provider) == (2, "b")
        with pytest.raises(KeyError), opreg.prefer("c"):
            assert call(ns) == 3
            raise KeyError
        assert call(ns) == 2
    assert call(ns) == 1


def test_prefer_scopes_may_end_in_any_order(register, ns):
    register(which_op(ns), constant(ns, 1, "a", priority=9), constant(ns, 2, "b"), constant(ns, 3, "c"))
    first, second = opreg.prefer("b"), opreg.prefer("c")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert call(ns) == 3
    second.__exit__(None, None, None)
    assert call(ns) == 1


def test_prefer_refuses_an_unknown_provider(register, ns):
    register(which_op(ns), constant(ns, 1, "portable"))
    with pytest.raises(opreg.OpregError, match="Did you mean portable"), opreg.prefer("portabel"):
        pass


def test_sixteen_threads_make_the_first_call(register, ns, tmp_path, monkeypatch):
    (tmp_path / f"{ns}_slow.py").write_text("import time\ntime.sleep(0.1)\ndef which(x): return x.sum()\n")
    monkeypatch.syspath_prepend(tmp_path)
    register(which_op(ns), Kernel(f"{ns}::which", f"{ns}_slow:which", provider="portable"))
    start, results = threading.Barrier(16), []
    threads = [
        threading.Thread(target=lambda size=size: (start.wait(), results.append(call(ns, size))))
        for size in range(16)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == list(range(16))


def test_a_bad_argument_names_the_op(register, ns):
    def refuse(x):
        raise ArgumentError("x", "be 2-D", x.dim())

    register(which_op(ns), Kernel(f"{ns}::which", refuse, provider="p"), Meta(f"{ns}::which", refuse))
    for device in ("cpu", "meta"):
        with pytest.raises(opreg.OpregError, match=f"^{ns}::which: x must be 2-D, got 1$"):
            opreg.get_op(f"{ns}::which")(torch.ones(1, device=device))


def test_autocast_does_not_reach_into_a_kernel(register, ns):
    register(which_op(ns), Kernel(f"{ns}::which", lambda x: x @ x, provider="portable"))
    with torch.autocast("cpu", torch.bfloat16):
        assert opreg.get_op(f"{ns}::which")(torch.full((1, 1), 257.0)).item() == 257 * 257
