"""The gradients of a whole layer, chained as training stacks chain the ops."""

import torch
from npu_layers_support import assert_gradients, eager_and_compiled, npu, seeded  # noqa: F401

E, K, H, INNER = 6, 2, 8, 5


def multiply(x, weight, counts, kind=0):
    options = {"split_item": 3, "group_type": kind, "group_list_type": 1}
    return npu.npu_grouped_matmul([x], [weight], group_list=counts, **options)[0]


class Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, counts):
        ctx.save_for_backward(x, weight, counts)
        return multiply(x, weight, counts)

    @staticmethod
    def backward(ctx, grad):
        x, weight, counts = ctx.saved_tensors
        return multiply(grad, weight.mT, counts), multiply(x.t(), grad, counts, kind=2), None


def training(x, router, up, down):
    probs, ids = (x @ router).softmax(-1).topk(K)
    rows, place = npu.npu_moe_token_permute(x, ids)
    counts = (ids.view(-1, 1) == torch.arange(E)).sum(0)
    rows = Multiply.apply(npu.npu_swiglu(Multiply.apply(rows, up, counts)), down, counts)
    return npu.npu_moe_token_unpermute(rows, place, probs / probs.sum(1, True))


def dense(x, router, up, down):
    """Every expert sees every token, and all but a token's K best have a weight of 0."""
    p = (x @ router).softmax(-1)
    weights = p * (p >= p.topk(K).values[:, -1:])
    weights = weights / weights.sum(1, keepdim=True)
    gates, values = torch.einsum("th,ehi->eti", x, up).chunk(2, -1)
    return torch.einsum("te,eti,eih->th", weights, gates * gates.sigmoid() * values, down)


@eager_and_compiled
def test_the_tokens_the_router_and_the_experts_learn_as_in_a_dense_layer(backend):
    inputs = [torch.randn(shape) / 2 for shape in [(11, H), (H, E), (E, H, 2 * INNER), (E, INNER, H)]]
    assert_gradients(training, dense, inputs, backend)
