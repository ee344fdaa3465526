"""The sampling filter, the loss, the optimiser and the cast."""

import math

import pytest
import torch
from npu_layers_support import (
    assert_gradients,
    assert_result,
    assert_rounded,
    compiled,
    each_dtype,
    eager_and_compiled,
    exported,
    npu,
    refused,
    seeded,  # noqa: F401
    strided,
)
from npu_training_reference import top_k_top_p
from torch.nn.functional import cross_entropy

TARGET = torch.tensor([3, -100, 0, 10, 3, 7])


@each_dtype
@pytest.mark.parametrize(("with_p", "with_k"), [(True, True), (True, False), (False, True)])
def test_top_k_top_p_with_ties(dtype, with_p, with_k):
    logits = (strided(7, 23, dtype=dtype) * 2).round()
    p = torch.tensor([0.9, 0.0, 1.0, 0.55, 0.3, 0.77, 0.61], dtype=dtype) if with_p else None
    k = torch.tensor([5, 3, 9, 0, -1, 23, 2000], dtype=torch.int32) if with_k else None
    columns = (one.tolist() if one is not None else [None] * 7 for one in (logits, p, k))
    filtered = npu.npu_top_k_top_p(logits, p, k)
    assert filtered.tolist() == list(map(top_k_top_p, *columns))
    assert filtered.is_contiguous() and filtered.dtype == dtype


@each_dtype
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(("weighted", "smoothing"), [(False, 0.0), (True, 0.2)])
def test_cross_entropy(dtype, reduction, weighted, smoothing):
    x, weight = strided(6, 11, dtype=dtype), torch.rand(11) if weighted else None
    options = {"reduction": reduction, "label_smoothing": smoothing}

    def reference(x):
        return cross_entropy(x, TARGET, weight.double() if weighted else None, **options).reshape(-1)

    loss, log_prob, *unused = npu.npu_cross_entropy_loss(x, TARGET, weight, **options)
    assert_result(loss, reference(x.double()), dtype)
    assert_result(log_prob, x.double().log_softmax(1), dtype)
    assert [(one.shape, one.dtype) for one in unused] == [((0,), dtype)] * 2
    backend = "aot_eager" if dtype == torch.float32 and weighted else None
    assert_gradients(
        lambda x: npu.npu_cross_entropy_loss(x, TARGET, weight, **options)[0], reference, [x.float()], backend
    )


def test_masked_logits_and_ignored_rows_give_no_nan():
    x = torch.tensor([[-math.inf, 1.0, 2.0]] * 2, requires_grad=True)
    loss = npu.npu_cross_entropy_loss(x, torch.tensor([1, 2]), ignore_index=2)[0]
    torch.testing.assert_close(loss[0], cross_entropy(x[:1], torch.tensor([1])))
    npu.npu_cross_entropy_loss(x, torch.tensor([-100, -100]))[0].backward()
    assert x.grad.eq(0).all()


@pytest.mark.parametrize("maximize", [None, True])
@pytest.mark.parametrize("how", [None, "aot_eager", "export"])
def test_adam_w_follows_torch(maximize, how):
    def step(grad, var, m, v):
        for done in range(3):
            powers = 0.9**done, 0.99**done
            scalars = 0.05, 0.1, 0.9, 0.99, 1e-3
            npu.npu_apply_adam_w(*powers, *scalars, grad + done, None, None, maximize, out=(var, m, v))
        return grad + 1

    tensors = grad, var, m, v = strided(4, 6), torch.randn(4, 6), torch.zeros(4, 6), torch.zeros(4, 6)
    exact = var.double()
    optimiser = torch.optim.AdamW([exact], 0.05, (0.9, 0.99), 1e-3, 0.1, maximize=bool(maximize))
    for done in range(3):
        exact.grad = grad.double() + done
        optimiser.step()
    (exported(step, *map(torch.clone, tensors)) if how == "export" else compiled(step, how))(*tensors)
    state = optimiser.state[exact]
    for got, wanted in ((var, exact), (m, state["exp_avg"]), (v, state["exp_avg_sq"])):
        assert_rounded(got, wanted, torch.float32)


def test_adam_w_takes_a_mix_of_dtypes():
    grad, var = strided(2, 9, dtype=torch.bfloat16)
    out, exact = (var, torch.zeros(9), torch.zeros(9)), var.double() - 0.5 * grad.sign()
    results = npu.npu_apply_adam_w(1, 1, 0.5, 0, 0.9, 0.99, 0, grad, None, False, False, out=out)
    assert all(result is tensor for result, tensor in zip(results, out, strict=True))
    assert_rounded(var, exact, torch.bfloat16)


@pytest.mark.parametrize(
    ("code", "dtype"),
    [(one, one) for one in (torch.float32, torch.bfloat16, torch.float64, torch.int32, torch.bool)]
    + [(291, torch.float8_e5m2), (292, torch.float8_e4m3fn)],
)
def test_dtype_cast_gives_a_new_tensor(code, dtype):
    x = strided(3, 5) * 4
    y = npu.npu_dtype_cast(x, code)
    assert y.dtype == dtype and y.is_contiguous() and y.data_ptr() != x.data_ptr()
    assert torch.equal(y.double(), x.to(dtype).double())


@eager_and_compiled
def test_dtype_cast_gradient(backend):
    assert_gradients(
        lambda x: npu.npu_dtype_cast(x, torch.float16), lambda x: x * 1, [strided(3, 5)], backend
    )


def adam_w(x, amsgrad=False, beta2=0.99, **out):
    return npu.npu_apply_adam_w(1, 1, 0.1, 0, 0.9, beta2, 1e-8, x + 1, None, amsgrad, False, **out)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: npu.npu_top_k_top_p(x), "k must be given if p is not"),
        (
            lambda x: npu.npu_cross_entropy_loss(x, torch.tensor([0, -1])),
            r"target must be in \[0, 4\).*got -1",
        ),
        (lambda x: npu.npu_cross_entropy_loss(x, torch.tensor([0, 4])), "got 4"),
        (lambda x: npu.npu_cross_entropy_loss(x, torch.tensor([0, 1]), return_zloss=True), "return_zloss"),
        (lambda x: adam_w(x), "npu_apply_adam_w is not implemented for Tensor"),
        (lambda x: adam_w(x, True, out=(x, x, x)), "amsgrad must be False"),
        (lambda x: adam_w(x, beta2=1, out=(x, x, x)), "beta2 must be below 1"),
        (lambda x: adam_w(x, out=(x, x, x[0])), r"out\[2\] must have shape"),
        (lambda x: npu.npu_dtype_cast(x, 296), "dtype must name one of the types .* got 296"),
        (lambda x: npu.npu_dtype_cast(x, torch.float16, 290), "input_dtype must"),
    ],
)
def test_refusals_write_nothing(function, message):
    x = torch.ones(2, 4)
    with refused(message):
        function(x)
    assert x.eq(1).all()
