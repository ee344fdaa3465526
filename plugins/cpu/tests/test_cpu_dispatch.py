"""Through the dispatcher: bad calls, awkward tensors, autograd and tracers get what the portable kernels give."""

import pytest
import torch
from cpu_calls import KINDS, Draw, assert_near, kernel, threads
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

import opreg
from opreg_core import ArgumentError
from opreg_core.schema import explicit
from opreg_core.targets import resolve
from opreg_cpu import plugin

atb, npu = torch.ops.atb, torch.ops.npu


def test_it_serves_each_op_that_it_names_and_none_that_is_absent():
    assert {opreg.explain(name).provider for name in plugin.PLANNERS} == {"cpu"}
    assert plugin.opreg_kernels([]) == []


def attempt(function, draw, args, kwargs):
    try:
        return function(*args, **kwargs), draw.buffers
    except (ArgumentError, RuntimeError, IndexError) as error:
        return str(error), draw.buffers


def assert_same_fate(kind, seed, change):
    """`change(draw, tensors)` edits a call's tensors, or replaces some in the list. Tells whether it is refused."""
    fates = []
    for provider in (None, "portable"):
        name, *call = kind(draw := Draw(seed))
        change(draw, tensors := [one for one in tree_leaves(call) if isinstance(one, torch.Tensor)])
        changed = iter(tensors)
        call = tree_map_only(torch.Tensor, lambda _, changed=changed: next(changed), call)
        fates.append(
            attempt(kernel(name, provider) if provider else opreg.get_op(explicit(name)), draw, *call)
        )
    (got, memory), (expected, expected_memory) = fates
    assert_near(memory, expected_memory)
    if isinstance(expected, str):
        assert got == expected
        return True
    assert_near(got, expected, 1e-4)
    return False


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.__name__ not in ("matmul", "rms_norm")])
def test_an_index_out_of_range_is_refused_with_nothing_written(kind):
    def spoil(draw, tensors):
        indices = draw.choice([one for one in tensors if one.dtype in (torch.int32, torch.int64)])
        indices[draw.randrange(len(indices))] = draw.choice(
            [-1, -(2**31), 10**6, torch.iinfo(indices.dtype).max]
        )

    assert sum(assert_same_fate(kind, seed, spoil) for seed in range(16)) >= 3


def narrower(tensor, draw):
    dim = draw.randrange(tensor.dim())
    return tensor.narrow(dim, 0, draw.choice([0, tensor.shape[dim] - 1]))


def spread(tensor, draw):
    draw.buffers.append(torch.stack([tensor, tensor], -1))
    return draw.buffers[-1][..., 0]


class Marked(torch.Tensor):
    pass


CHANGES = {
    "narrower": narrower,
    "spread": spread,
    "retyped": lambda tensor, draw: tensor.to(draw.choice([torch.float64, torch.float16, torch.int16])),
    "expanded": lambda tensor, draw: tensor[:1].expand(tensor.shape),
    "subclass": lambda tensor, draw: tensor.as_subclass(Marked),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("how", CHANGES)
def test_one_tensor_is_not_as_usual(kind, how):
    def change(draw, tensors):
        place = draw.choice([place for place, one in enumerate(tensors) if one.dtype is not torch.bool])
        tensors[place] = CHANGES[how](tensors[place], draw)

    for seed in range(8):
        assert_same_fate(kind, seed, change)


@pytest.mark.parametrize("kind", KINDS)
def test_a_view_of_a_freed_storage_never_reaches_native_code(kind):
    """A plan that was made for a sound call must hand this one back."""
    name, args, kwargs = kind(Draw(1))
    leaves, spec = tree_flatten((args, kwargs))
    plan = resolve(f"opreg_cpu.{plugin.PLANNERS[name]}", role="a planner")(*args, **kwargs)
    for place, one in enumerate(leaves):
        if isinstance(one, torch.Tensor) and one.is_floating_point() and one.dim() > 1:
            freed = one.new_empty(one.untyped_storage().nbytes() + 1).as_strided(one.shape, one.stride(), 1)
            freed.untyped_storage().resize_(0)
            args, kwargs = spec.unflatten([*leaves[:place], freed, *leaves[place + 1 :]])
            assert plan(*args, **kwargs) is NotImplemented


def by_both_providers(program):
    results = []
    for provider in ("cpu", "portable"):
        torch.manual_seed(0)
        with opreg.prefer(provider):
            results.append(program())
    assert_near(*results)


def test_arguments_that_share_memory():
    def program():
        x, angles, positions = torch.randn(4, 32), torch.randn(4, 16), torch.arange(4)
        atb._npu_rotary_embedding(positions, x, x, 16, angles, True)
        atb._npu_rotary_embedding(positions, x[:, :16], x[:, 8:24], 16, angles, False)
        atb._npu_rotary_embedding(positions.flip(0), x[:, :16], x[:, 16:], 16, x[:, :16], True)
        keys, values = torch.randn(2, 2, 4, 1, 8)
        atb._npu_reshape_and_cache(keys[0], keys[0], keys, values, positions + 1)
        atb._npu_reshape_and_cache(*torch.randn(2, 4, 1, 8), values, values, positions)
        query, table = torch.randn(2, 1, 8), torch.tensor([[0], [1]])
        atb._npu_paged_attention(query, keys, values, 1, 1, 0.5, table, torch.tensor([4, 3]), query)
        return x, keys, values, query

    by_both_providers(program)


def test_negated_views_after_a_plan_for_plain_ones():
    def program():
        x, gamma, cache = torch.randn(2, 1, 8), torch.randn(8), torch.zeros(2, 4, 1, 8)
        results = []
        for view in (torch.Tensor.detach, torch._neg_view):
            atb._npu_reshape_and_cache_siso(view(x), cache, torch.tensor([1, len(results) + 2]))
            product = torch.ops.catlass.basic_matmul(view(x[0]), x[1], x.dtype, False, True, False, False)
            results.append((npu.npu_rms_norm(view(x), gamma), product))
        return results, cache

    by_both_providers(program)


def test_an_explicit_mask_of_the_causal_ones_size_is_read():
    def program():
        mask = (torch.arange(2048) % 2 == 0).expand(2, 1, 2048, 2048)
        call = {"block_table": torch.tensor([[0], [1]]), "block_size": 4, "actual_seq_lengths_kv": [4, 4]}
        caches = torch.randn(2, 2, 4, 8)
        return npu.npu_fused_infer_attention_score(
            torch.randn(2, 1, 8), *caches, atten_mask=mask, sparse_mode=3, **call
        )

    by_both_providers(program)


def test_a_cache_whose_tag_says_that_it_is_tiled():
    def program():
        caches = [torch.zeros(1, 2, 2, 16, dtype=torch.float16) for _ in range(4)]
        caches[2].untyped_storage().npu_format = 29
        for pair in (caches[:2], caches[2:]):
            atb._npu_reshape_and_cache(*torch.randn(2, 1, 2, 16).half(), *pair, torch.tensor([1]))
        return caches

    by_both_providers(program)


def test_the_last_token_for_a_slot_wins_on_several_threads():
    tokens, cache = (
        torch.arange(512.0).view(512, 1, 1).expand(512, 1, 256).contiguous(),
        torch.zeros(4, 8, 1, 256),
    )
    with threads(3):
        atb._npu_reshape_and_cache_siso(tokens, cache, torch.arange(512) % 32)
    assert torch.equal(cache.flatten(0, 1), tokens[-32:])


def test_gradients():
    def program():
        x, weight, gamma = (torch.randn(shape, requires_grad=True) for shape in ((3, 20), (20, 20), (20,)))
        product = torch.ops.catlass.basic_matmul(x, weight, x.dtype, False, True, False, False)
        return torch.autograd.grad(npu.npu_rms_norm(product, gamma)[0].square().sum(), (x, weight, gamma))

    by_both_providers(program)


def test_autograd_notices_a_write():
    cache = torch.zeros(1, 2, 1, 4)
    loss = (cache * torch.ones((), requires_grad=True)).sum()
    atb._npu_reshape_and_cache_siso(torch.ones(1, 1, 4), cache, torch.tensor([0]))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_results_ignore_the_default_device_and_dtype():
    x, before = torch.ones(2, 8), torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), opreg.prefer("cpu"):
            got = npu.npu_rms_norm(x, x[0])
    finally:
        torch.set_default_dtype(before)
    assert_near(got, kernel("npu::npu_rms_norm", "portable")(x, x[0]))


def test_a_norm_is_native_in_eager_calls_and_inlined_in_exported_programs():
    class Norm(torch.nn.Module):
        def forward(self, x):
            return npu.npu_rms_norm(x, x[0])[0]

    x = torch.randn(2, 8)
    Norm()(x)
    with torch.profiler.profile() as profile:
        Norm()(x)
    assert "aten::rsqrt" not in {event.name for event in profile.events()}
    code = torch.export.export(Norm(), (x,)).run_decompositions().graph_module.code
    assert "aten.rsqrt" in code and "npu_rms_norm" not in code
