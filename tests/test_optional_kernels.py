"""Kernels that need a package, and kernels for ops that no plugin owns."""

import importlib

import pytest
import torch
from torch.nn import functional

import opreg
from opreg_core import Kernel
from support.plugins import whole_op

needs_new_torch = pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="needs torch 2.9")


@pytest.mark.parametrize("module", ["absent_package", "json.absent", "absent_package.inner"])
def test_a_provider_without_its_package_steps_aside(register, ns, module):
    fast = Kernel(
        f"{ns}::f", f"{module}:f", provider="fast", priority=1, requires=["xml.dom.minidom", module]
    )
    register(*whole_op(f"{ns}::f(Tensor x) -> Tensor", torch.neg), fast)
    assert opreg.get_op(f"{ns}::f")(torch.ones(1)) == -1
    assert opreg.explain(f"{ns}::f").rejected[0].reason == f"it requires {module}, which is not installed"


@needs_new_torch
def test_a_kernel_for_torchs_op_runs_only_while_preferred(register):
    sizes, x = [], torch.linspace(-1, 1, 8, requires_grad=True)

    def silu(x):
        sizes.append(len(x))
        return functional.silu(x)

    handle = register(
        Kernel("aten::silu", silu, provider="mine", device="cpu", supports=lambda x: len(x) == 8)
    )
    wanted = torch.autograd.grad(functional.silu(x).sum(), x)
    assert not sizes and opreg.explain("aten::silu").provider == "original"
    with opreg.prefer("mine"):
        assert opreg.explain("aten::silu").provider == "mine"
        torch.testing.assert_close(torch.autograd.grad(functional.silu(x).sum(), x), wanted)
        torch.testing.assert_close(functional.silu(x[:3]), x[:3] * x[:3].sigmoid())
        handle.undo()
        functional.silu(x)
    assert sizes == [8]


@needs_new_torch
def test_a_composite_keeps_its_gradient(register):
    calls, x, w = [], torch.ones(2, 3, requires_grad=True), torch.ones(4, 3)
    register(Kernel("aten::linear", lambda x, w, bias=None: calls.append(1) or x @ w.T, provider="mine"))
    with opreg.prefer("mine"):
        functional.linear(x, w).sum().backward()
        assert x.grad.unique().tolist() == [4] and not calls
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert functional.linear(x, w).unique().tolist() == [3]
    assert len(calls) == 2


@needs_new_torch
def test_a_declined_call_keeps_its_python_number(register):
    register(
        Kernel("aten::mul.Tensor", torch.add, provider="mine", device="cpu", supports=lambda *args: False)
    )
    with opreg.prefer("mine"):
        product = torch.ones(1, dtype=torch.float16) * 2.5
        assert (product.item(), product.dtype) == (2.5, torch.float16)
        assert (torch.tensor(2, dtype=torch.int8) * 3).dtype == torch.int8


@needs_new_torch
@pytest.mark.filterwarnings("error::opreg.OpregWarning")
def test_a_kernel_for_someones_custom_op(register, ns):
    def negate(x: torch.Tensor) -> torch.Tensor:
        return -x

    theirs = torch.library.custom_op(f"{ns}::negate", negate, mutates_args=(), device_types="cpu")
    register(Kernel(f"{ns}::negate", torch.zeros_like, provider="mine", supports=lambda x: x.dim() == 1))
    with opreg.prefer("mine"):
        assert (theirs(torch.ones(1)), theirs(torch.ones(()))) == (0, -1)
    assert theirs(torch.ones(1)) == -1


@needs_new_torch
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("mul.Tensor", lambda x: x * 2.5),
        ("remainder.Tensor", lambda x: x % 2),
        ("remainder.Tensor", lambda x: 2.5 % x),
        ("xlogy.Tensor", lambda x: torch.xlogy(2, x)),
    ],
)
def test_a_number_in_a_tensors_place_goes_to_the_original(register, op, function):
    register(Kernel(f"aten::{op}", torch.add, provider="mine", supports=lambda a, b: a.dtype == b.dtype))
    inputs = [torch.tensor(3, dtype=torch.float16), torch.tensor([3, 4], dtype=torch.int8)]
    wanted = list(map(function, inputs))
    with opreg.prefer("mine"):
        found = list(map(function, inputs))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@needs_new_torch
@pytest.mark.filterwarnings("ignore:.*an autograd kernel was not registered")
@pytest.mark.parametrize("key", ["CPU", "CompositeImplicitAutograd"])
def test_a_kernel_on_raw_memory_never_spoils_the_originals_gradient(register, ns, key):
    x, factor, ops = torch.ones(2, requires_grad=True), torch.ones(2), getattr(torch.ops, ns)
    with torch.library._scoped_library(ns, "FRAGMENT") as library:
        library.define("triple(Tensor x) -> Tensor")
        library.define("clear(Tensor(a!) x) -> ()")
        library.impl("triple", lambda x: x * 3, key)
        library.impl("clear", lambda x: x.zero_() and None, key)
        register(
            Kernel(f"{ns}::triple", lambda x: x.detach() * 3, provider="mine"),
            Kernel(f"{ns}::clear", lambda x: x.numpy().fill(0), provider="mine"),
        )
        with opreg.prefer("mine"):
            assert torch.autograd.grad((ops.triple(x) + x).sum(), x)[0].tolist() == [4, 4]
            loss = (x * factor).sum()
            ops.clear(factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@needs_new_torch
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_composite_keeps_the_dtype_that_autocast_gives_its_parts(register, mode):
    register(Kernel("aten::einsum", lambda equation, pair: pair[0] @ pair[1], provider="mine"))
    with opreg.prefer("mine"), torch.autocast("cpu"), mode():
        assert torch.einsum("ab,bc", torch.ones(2, 2), torch.ones(2, 2)).dtype == torch.bfloat16


@needs_new_torch
def test_a_preference_waits_for_the_module_that_is_defining_the_op(register, ns, tmp_path, monkeypatch):
    (tmp_path / f"{ns}.py").write_text(
        "import opreg, torch\n"
        "scope = opreg.prefer('mine')\n"
        "scope.__enter__()\n"
        f"f = torch.library.custom_op('{ns}::f', torch.neg, mutates_args=(), schema='(Tensor x) -> Tensor')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    register(Kernel(f"{ns}::f", torch.zeros_like, provider="mine", requires=[ns]))
    theirs = importlib.import_module(ns)
    try:
        assert theirs.f(torch.ones(1)) == 0
    finally:
        theirs.scope.__exit__(None, None, None)


@needs_new_torch
def test_explain_admits_that_an_op_came_after_the_preference(register, ns):
    register(Kernel(f"{ns}::f", torch.zeros_like, provider="mine", requires=["json"]))
    with opreg.prefer("mine"):
        theirs = torch.library.custom_op(
            f"{ns}::f", torch.neg, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        explanation = opreg.explain(f"{ns}::f")
        assert theirs(torch.ones(1)) == -1 and explanation.provider == "original"
        assert "before the op was defined" in explanation.rejected[0].reason
