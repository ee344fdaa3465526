"""A write goes back in place only where that is proven, whatever inputs a graph is later given."""

import random

import pytest
import torch
from torchair_comparing import ROWS, assert_like_eager, compiled, fresh_compiler, numbers, toy, toy_plugin  # noqa: F401


def test_a_write_finds_its_layer_in_a_dynamic_graph_that_addresses_storage():
    def step(cache):
        toy.bump(cache[1])
        return (cache[0] * 1).as_strided((2,), (1,))

    fast = compiled(step, dynamic=True)
    for layer in (0, 1):
        assert_like_eager(step, lambda n=layer: (numbers(4, 2, 3, 5)[n],), fast)


def test_a_result_holds_memory_of_its_own():
    def function(x):
        return (x * 1)[2:].index_fill(0, ROWS, -1), (x * 2)[:4].index_fill(0, ROWS, -1)

    results = compiled(function)(numbers(7))
    assert [(part.storage_offset(), part.untyped_storage().nbytes()) for part in results] == [
        (0, 20),
        (0, 16),
    ]


def two_bases_in_one_input(cache):
    toy.swap(cache[0].view(torch.int32), cache[1].view(torch.int32))


def overlapping_bases(cache):
    toy.bump_all([cache.detach()[:3], cache[1:]])


def a_base_that_starts_late(cache):
    temporary = cache * 1
    toy.bump(temporary[1:].detach()[1:])
    return temporary


def a_base_that_is_laid_out_anew(cache):
    temporary = cache.t() * 1
    row = temporary[1]
    temporary.cumsum_(0)
    toy.bump(row)
    return temporary


def an_address_in_a_written_input(cache):
    cache.add_(1)
    return cache.as_strided((4,), (1,), 18) * 1


@pytest.mark.parametrize(
    "function",
    [
        two_bases_in_one_input,
        overlapping_bases,
        a_base_that_starts_late,
        a_base_that_is_laid_out_anew,
        an_address_in_a_written_input,
    ],
)
def test_programs_without_a_sound_functional_form(function):
    fast = compiled(function)
    for layer in (1, 2):
        assert_like_eager(function, lambda n=layer: (numbers(3, 4, 4)[n],), fast)


def test_reshaping_a_written_input_with_gaps_still_copies():
    def function(cache):
        cache.cumsum_(0)
        cache.flatten().zero_()

    assert_like_eager(function, lambda: (numbers(4, 2, 4)[:, 0],))


def windows(*starts):
    memory = numbers(48)
    return [memory[start : start + 16].view(4, 4) for start in starts]


@pytest.mark.parametrize("starts", [[(0, 16), (0, 4), (20, 8), (0, 0)], [(0, 4), (0, 16), (8, 0)]])
def test_a_graph_is_reused_for_inputs_that_overlap_otherwise(starts):
    def function(a, b):
        a.mul_(2)
        b.add_(1)
        return a + b

    fast = compiled(function)
    for pair in starts:
        assert_like_eager(function, lambda pair=pair: windows(*pair), fast)


# Each takes two (4, 4) tensors, and may give a new one or a view.
STEPS = [
    lambda a, b: a * 2,
    lambda a, b: a + b,
    lambda a, b: a.clone(),
    lambda a, b: a.t(),
    lambda a, b: a[:].unsqueeze(0)[0],
    lambda a, b: a.index_put((ROWS,), b[:2] * 1),
    lambda a, b: a.select_scatter(b[1], 0, 2),
    lambda a, b: a.mul_(-1),
    lambda a, b: a.add_(b * 1),
    lambda a, b: a.copy_(b * 1),
    lambda a, b: a.fill_(3),
    lambda a, b: a.__setitem__(ROWS, b[:2] * 1),
    lambda a, b: a.__setitem__((slice(1, 3), 2), b[0, :2] * 1),
    lambda a, b: toy.bump(a),
    lambda a, b: toy.bump(a[1:, 1]),
    lambda a, b: toy.swap(a[0], b[0]),
    lambda a, b: toy.secret_bump(a[2:]),
    lambda a, b: toy.double.out(b, out=a) if a.is_contiguous() else None,
    lambda a, b: toy.bump_and_sum(a) + b,
    lambda a, b: a.detach(),
    lambda a, b: a.view(torch.int32).view(torch.float32) if a.is_contiguous() else None,
    lambda a, b: torch.cat([a, b])[2:6],
    lambda a, b: (a * 1).as_strided((4, 4), (1, 2)) * 1,
    lambda a, b: a.index_fill(0, ROWS, -1),
    lambda a, b: a.cumsum_(0),
    lambda a, b: toy.bump(a.detach()[1:3]),
    lambda a, b: toy.bump_all([a.detach()[:3], b[2:]]),
]


# None of these differs from another in anything that Dynamo guards.
INPUTS = [
    lambda: (numbers(4, 4), numbers(2, 4, 4)[0]),
    lambda: (numbers(3, 4, 4)[2], numbers(2, 4, 4)[1]),
    lambda: windows(0, 16),
    lambda: windows(24, 4),
    lambda: windows(0, 8),
]


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(20, 300))]
)
def test_random_programs_match_eager(seed):
    draw = random.Random(seed)
    program = [
        (draw.choice(STEPS), draw.randrange(99), draw.randrange(99)) for _ in range(draw.randint(3, 10))
    ]
    kept = [draw.randrange(99) for _ in range(2)]

    def function(*inputs):
        values = list(inputs)
        for step, first, second in program:
            result = step(values[first % len(values)], values[second % len(values)])
            if result is not None:
                values.append(result)
        return [values[index % len(values)] for index in kept], values[-1].sum()

    fast = compiled(function, dynamic=seed % 5 == 0)
    for make_inputs in [INPUTS[seed % 3], *draw.sample(INPUTS, len(INPUTS))]:
        assert_like_eager(function, make_inputs, fast)
