"""The portable path gives eager's results for every way of writing, and copies no cache."""

import pytest
import torch
import torchair_toy_ops
from torchair_comparing import ROWS, assert_like_eager, compiled, fresh_compiler, numbers, toy, toy_plugin  # noqa: F401

from opreg_torchair import _torch


def op_write(cache, x):
    toy.store(cache, ROWS, x)
    return cache.sum()


def op_write_to_views(cache, x):
    toy.bump(cache[1])
    toy.bump(cache[2:4], 3.0)
    toy.bump(cache.view(-1, 2)[1:5].t())
    toy.swap(cache[0], cache[4])


def old_value_read_later(cache, x):
    old = cache[3].clone()
    toy.store(cache, ROWS, x)
    return old + cache[3]


def view_read_later(cache, x):
    row = cache[3]
    toy.store(cache, ROWS, x)
    return row * 2, row


def results_and_lists(cache, x):
    toy.bump_all([cache[0], x], cache[1])
    toy.bump_all([cache])
    return toy.bump_and_sum(cache)


def twins(cache, x):
    toy.secret_bump(cache)
    return toy.double.out(x, out=cache[1:3])


def reads_what_it_writes(cache, x):
    return toy.double.out(cache, out=cache)


def op_write_to_temporary(cache, x):
    both = x * 2
    before = both + 1
    toy.bump(both[0])
    toy.bump(both[1])
    return before, both


def assignments(cache, x):
    cache[ROWS] = x
    cache[1:3] = x
    cache[4, 1:3, 0] = x[0, :2, 1]
    cache.view(-1, 4)[ROWS] = x[0, :2]
    cache[2].index_copy_(0, ROWS, x[1, :2])
    cache.transpose(0, 1)[1].mul_(2)
    cache.permute(2, 0, 1)[0, 1:] += 1
    cache[1].diagonal().zero_()
    return cache[0] + 1


def mixed_writes(cache, x):
    cache.mul_(2)
    toy.bump(cache[1])
    cache[0] = x[0]
    toy.store(cache, ROWS, x)
    return cache


def writes_to_pieces(cache, x):
    first, rest = cache.split([1, len(cache) - 1])
    rest[ROWS] = x
    cache.chunk(2, dim=-1)[1][ROWS] = x[..., :2]
    cache.unbind(-2)[1][ROWS] = x[0, :2]
    cache.detach()[ROWS + 1] = x
    cache.view(torch.int32)[ROWS + 2] = x.view(torch.int32)
    return first + 1


IN_PLACE = [
    writes_to_pieces,
    op_write,
    op_write_to_views,
    old_value_read_later,
    view_read_later,
    results_and_lists,
    twins,
    op_write_to_temporary,
    assignments,
    mixed_writes,
]


def functional_form_keeps_its_input(cache, x):
    return cache.index_put((ROWS,), x), cache.select_scatter(x[0], 0, 1)


def result_outlives_a_later_write(cache, x):
    doubled = cache * 2
    cache.copy_(doubled)
    tripled = cache * 3
    cache.fill_(1)
    return doubled, tripled


def overlapping_assignment(cache, x):
    cache[1:] = cache[:-1] * 1
    cache[0] = cache[2]
    cache.copy_(cache.flip(0))


def arithmetic_after_a_write(cache, x):
    toy.bump(cache)
    return (cache * 2).sum()


def exchange(cache, x):
    kept = x.clone()
    x.copy_(cache[:2])
    cache[:2] = kept


def expanded_temporary(cache, x):
    return x[:1].mul(2).expand(6, 4, 4).index_put((ROWS,), x)


OTHERS = [
    reads_what_it_writes,
    functional_form_keeps_its_input,
    result_outlives_a_later_write,
    overlapping_assignment,
    arithmetic_after_a_write,
    exchange,
    expanded_temporary,
]


@pytest.mark.parametrize("function", IN_PLACE + OTHERS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_match_eager(function, dynamic):
    fast = compiled(function, dynamic=dynamic)
    for blocks in (6, 7) if dynamic and function is not expanded_temporary else (6,):
        assert_like_eager(function, lambda n=blocks: (numbers(n, 4, 4), numbers(2, 4, 4)), fast)


@pytest.mark.parametrize("function", IN_PLACE)
def test_no_write_copies_the_cache(function):
    cache, x = numbers(4096, 4, 4), numbers(2, 4, 4)
    with torch.inference_mode():
        fast = compiled(function)
        fast(cache, x)
        assert allocations(cache.nbytes // 2, fast, cache, x) == []


def allocations(at_least, function, *inputs):
    with torch.profiler.profile(profile_memory=True) as profile:
        function(*inputs)
    return [event.name for event in profile.events() if event.self_cpu_memory_usage >= at_least]


SHARED_ALLOCATIONS = {
    "halves": lambda: numbers(2, 512, 4, 4).unbind(0),
    "interleaved": lambda: numbers(512, 2, 4, 4).unbind(1),
    "with gaps": lambda: (numbers(512, 2, 4, 4)[:, 0], numbers(512, 3, 4, 4)[:, 1]),
}


@pytest.mark.parametrize("caches", SHARED_ALLOCATIONS.values(), ids=SHARED_ALLOCATIONS)
def test_caches_that_are_parts_of_an_allocation_are_not_copied(caches):
    def step(keys, values, x):
        keys[ROWS] = x
        toy.store(values, ROWS, x * 2)
        return keys[3] + values[0]

    fast, x = compiled(step), numbers(2, 4, 4)
    assert_like_eager(step, lambda: (*caches(), x), fast)
    assert allocations(512 * x[0].nbytes, fast, *caches(), x) == []


def test_the_kernel_is_given_the_cache_itself():
    cache = numbers(6, 4, 4)
    compiled(op_write)(cache, numbers(2, 4, 4))
    assert torchair_toy_ops.written_pointers[-1] == cache.data_ptr()


@pytest.mark.parametrize("function", [op_write_to_views, twins, mixed_writes])
@pytest.mark.parametrize("layers", [(0, 1), (2, 0, 1)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_one_graph_serves_each_layer_of_a_stacked_cache(function, layers, dynamic):
    fast = compiled(function, dynamic=dynamic)
    for layer in layers:
        assert_like_eager(function, lambda n=layer: (numbers(3, 6, 4, 4)[n], numbers(2, 4, 4)), fast)


ALIASES = {
    "the same tensor": lambda base: (base, base),
    "overlapping": lambda base: (base[:4], base[2:]),
    "disjoint": lambda base: (base[:3], base[3:]),
    "interleaved": lambda base: (base[:, :2], base[:, 2:]),
}


@pytest.mark.parametrize("views", ALIASES.values(), ids=ALIASES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_aliased_inputs(views, dynamic):
    def function(a, b):
        toy.bump(a)
        seen = b * 1
        toy.bump(b[1:], 2.0)
        return seen, a + b

    assert_like_eager(function, lambda: views(numbers(6, 4)), compiled(function, dynamic=dynamic))


def test_inputs_that_alias_only_after_tracing():
    def function(a, b):
        toy.bump(a)
        return b * 1, b[1:].mul_(2) + a[1:]

    fast = compiled(function)
    assert_like_eager(function, lambda: (numbers(4, 4), numbers(4, 4)), fast)
    assert_like_eager(function, lambda: ALIASES["overlapping"](numbers(6, 4)), fast)


def test_one_cache_under_two_dtypes():
    def function(cache, bits):
        toy.bump(cache)
        return bits + 1

    assert_like_eager(function, lambda: ((cache := numbers(4, 4)), cache.view(torch.int32)))


def test_training_graph_with_a_cache_write():
    def step(weight, cache, x):
        before = (cache[3].clone() * weight).sum()
        hidden = toy.double(x * weight)
        toy.store(cache, ROWS, hidden.detach())
        hidden[0] = x[1] * weight
        return before + (hidden.sin() * cache[:2].clone()).sum()

    outcomes = []
    for function in (step, compiled(step)):
        weight, cache = numbers(4, 4).requires_grad_(), numbers(6, 4, 4)
        loss = function(weight, cache, numbers(2, 4, 4))
        assert torchair_toy_ops.written_pointers[-1] == cache.data_ptr()
        cache.add_(1)
        loss.backward()
        outcomes.append((loss, weight.grad, cache))
    torch.testing.assert_close(*outcomes)


def test_cheap_calls_reach_the_same_overloads():
    def function(x, y):
        first, second = x.split([1, 3], dim=1)
        return (
            torch.add(x, y, alpha=2) - torch.sub(x, y, alpha=3) / 2,
            2 / x + x.div(y, rounding_mode="floor") ** 2,
            torch.addmm(x, x, y.t(), beta=0.5, alpha=2),
            torch.cat([second.neg().exp(), first.expand(-1, 2)], -1).sum(dim=(), dtype=torch.float64),
            torch.nn.functional.rms_norm(x, (4,)).argmax(keepdim=True),
            torch.nn.functional.silu(x).mean(None, keepdim=True).squeeze(0).view(()),
            x.new_zeros(2, dtype=torch.int8) + torch.empty(2, 2).fill_(x.size(0)),
        )

    inputs = numbers(4, 4), numbers(2, 4, 4)[0]
    torch.testing.assert_close(compiled(function, dynamic=True)(*inputs), function(*inputs))


def test_the_frame_of_a_long_graph_does_not_share_a_stack_chunk():
    def function(x):
        for _ in range(300):
            x = x + 1
        return x

    module = torch.fx.symbolic_trace(function)
    assert _torch.boxed_forward(module)([0]) == 300
    assert module.forward.__code__.co_stacksize * 8 >= 16 << 10


def test_two_hundred_steps_over_a_growing_sequence_compile_at_most_two_graphs():
    def step(cache, x, length):
        cache[length - 1] = x
        toy.bump(cache[:length])
        return cache[:length].sum()

    before = torch._dynamo.utils.counters["aot_autograd"]["total"]
    fast, ours, theirs = compiled(step), torch.zeros(256, 4), torch.zeros(256, 4)
    for length in range(2, 202):
        assert fast(ours, numbers(4), length) == step(theirs, numbers(4), length)
    assert torch._dynamo.utils.counters["aot_autograd"]["total"] - before <= 2
