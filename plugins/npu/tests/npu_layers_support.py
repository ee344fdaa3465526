"""What the tests of the layer families share."""

import pytest
import torch

import opreg

npu = torch.ops.npu
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
eager_and_compiled = pytest.mark.parametrize("backend", [None, "aot_eager"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def strided(*shape, dtype=torch.float32):
    """Random values with gaps in memory, and their dimensions in reverse order there."""
    memory = torch.randn(*reversed(shape), 2).to(dtype)[..., 0]
    return memory.permute(*reversed(range(len(shape))))


def assert_rounded(got, exact, dtype):
    """`got` is the float64 value `exact`, computed in float32 and rounded once."""
    assert got.dtype == dtype
    torch.testing.assert_close(got.double(), exact, rtol=max(torch.finfo(dtype).eps * 0.51, 1e-5), atol=1e-5)


def assert_result(got, exact, dtype):
    assert got.is_contiguous()
    assert_rounded(got, exact, dtype)


def compiled(function, backend):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True) if backend else function


def assert_gradients(function, reference, inputs, backend=None):
    """Both return a tensor or a tuple of them, and `reference` runs in float64."""
    ours = [tensor.detach().requires_grad_() for tensor in inputs]
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    got, wanted = compiled(function, backend)(*ours), reference(*exact)
    got, wanted = ((one,) if isinstance(one, torch.Tensor) else one for one in (got, wanted))
    grads = [torch.randn_like(result) for result in got]
    torch.autograd.backward(got, grads)
    torch.autograd.backward(wanted, [grad.double() for grad in grads])
    for one, other in zip(ours, exact, strict=True):
        torch.testing.assert_close(one.grad.double(), other.grad, rtol=1e-4, atol=1e-5)


def exported(function, *inputs):
    """The function after export and functionalization, which drops a write that it does not know of."""
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, *args: function(*args)})()
    return torch.export.export(module, inputs).run_decompositions({}).module()


def refused(match):
    return pytest.raises(opreg.OpregError, match=match)
