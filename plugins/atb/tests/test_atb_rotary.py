import pytest
import torch
from atb_cache_support import FLOATS, assert_refused, assert_rounded_from, randn, strided
from hypothesis import given
from hypothesis import strategies as st

import opreg_atb as atb


def rotated(heads, positions, cache, neox):
    width = cache.shape[1]
    half = width // 2
    result = heads.double().clone(memory_format=torch.contiguous_format)
    for token, position in enumerate(positions.flatten().tolist()):
        row = result.view(positions.numel(), -1, width)[token]
        for pair in range(half):
            first, second = (pair, pair + half) if neox else (2 * pair, 2 * pair + 1)
            cos, sin = cache[position, pair].item(), cache[position, half + pair].item()
            a, b = row[:, first].clone(), row[:, second].clone()
            row[:, first], row[:, second] = a * cos - b * sin, b * cos + a * sin
    return result


@given(
    st.sampled_from(FLOATS), st.booleans(), st.booleans(), st.integers(2, 4), st.booleans(), st.integers(0, 3)
)
def test_rotation(dtype, wide_cache, neox, rank, is_strided, batch):
    torch.manual_seed(0)
    positions, cache = torch.randint(0, 9, (batch, 2)), randn(torch.float32 if wide_cache else dtype, 9, 8)
    arrange = strided if is_strided else torch.clone
    shapes = [{2: (batch * 2, h * 8), 3: (batch * 2, h, 8), 4: (batch, 2, h, 8)}[rank] for h in (3, 2)]
    before = [randn(dtype, *shape) for shape in shapes]
    query, key = map(arrange, before)
    atb._npu_rotary_embedding(arrange(positions), query, key, 8, arrange(cache), neox)
    for got, heads in zip((query, key), before, strict=True):
        assert_rounded_from(got, rotated(heads, positions, cache, neox))


def test_parts_of_a_fused_projection_rotate_in_place_and_a_narrow_cache_rotates_every_chunk():
    torch.manual_seed(0)
    fused, cache, positions = torch.randn(70, 64), torch.randn(5, 4), torch.randint(0, 5, (70,)).int()
    before = fused.clone()
    query, key, value = fused.split([32, 16, 16], 1)
    atb._npu_rotary_embedding(positions, query, key, 16, cache, True)
    assert_rounded_from(fused[:, :48], rotated(before[:, :48], positions, cache, True))
    assert torch.equal(value, before[:, 48:])


@pytest.mark.parametrize("neox", [False, True])
def test_a_long_prefill(neox):
    torch.manual_seed(0)
    before, cache, positions = randn(torch.float16, 70, 4096 + 8), torch.randn(70, 4), torch.randperm(70)
    fused = before.clone()
    atb._npu_rotary_embedding(positions, *fused.split(4096, 1), 4, cache, neox)
    assert_rounded_from(fused, rotated(before, positions, cache, neox))


@pytest.mark.parametrize(
    ("culprit", "value"),
    [
        ("positions", torch.tensor([0, 5])),
        ("positions", torch.tensor([-1, 0])),
        ("positions", torch.zeros(2)),
        ("query", torch.ones(3, 16)),
        ("query", torch.ones(32)),
        ("key", torch.ones(2, 12)),
        ("key", torch.ones(2, 8).half()),
        ("key", torch.ones(1, 8).expand(2, 8)),
        ("head_size", 16),
        ("cos_sin_cache", torch.ones(5, 7)),
    ],
)
def test_bad_calls(culprit, value):
    arguments = {
        "positions": torch.tensor([1, 4]),
        "query": torch.ones(2, 16),
        "key": torch.ones(2, 8),
        "head_size": 8,
        "cos_sin_cache": torch.full((5, 8), 0.3),
        "is_neox_style": False,
    }
    assert_refused(atb._npu_rotary_embedding, arguments | {culprit: value}, culprit)


@pytest.mark.parametrize("shape", [(3, 32), (1, 3, 2, 16)])
@pytest.mark.parametrize("is_neox_style", [True, False])
def test_one_tensor_as_query_and_key_turns_once(shape, is_neox_style):
    both, cache, positions = torch.randn(shape), torch.randn(5, 16), torch.tensor([4, 0, 2])
    query = both.clone()
    atb._npu_rotary_embedding(positions, query, both.clone(), 16, cache, is_neox_style)
    atb._npu_rotary_embedding(positions, both, both, 16, cache, is_neox_style)
    assert torch.equal(both, query)
