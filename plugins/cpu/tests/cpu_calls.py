"""Seeded calls that the provider cpu must serve, and their comparison with the portable kernels.

As a script it runs the comparison in a process of its own: `python cpu_calls.py SEEDS`.
"""

import math
import random
import sys
from contextlib import contextmanager
from functools import cache

import torch
from torch.utils._pytree import tree_leaves

from opreg_core import services

FLOATS = [torch.float32, torch.bfloat16, torch.float16]
INDICES = [torch.int32, torch.int64]
WIDTHS = [1, 3, 8, 15, 16, 17, 31, 40, 64, 72, 128, 130]
kernel = cache(services.kernel_function)


class Draw(random.Random):
    """`large` calls have enough work for several threads. `buffers` holds all the memory behind the tensors."""

    def __new__(cls, seed, large=False):
        # Python 3.10's takes the seed alone.
        return super().__new__(cls, seed)

    def __init__(self, seed, large=False):
        super().__init__(seed)
        self.large, self.buffers = large, []
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = FLOATS[seed % 3]

    def flip(self):
        return self.random() < 0.5

    def size(self, most, large):
        return self.randint(large, large + most) if self.large else self.randint(1, most)

    def floats(self, *shape, dtype=None, **how):
        return self.placed(torch.randn(shape, generator=self.generator).to(dtype or self.dtype), **how)

    def indices(self, values):
        return self.placed(torch.tensor(values, dtype=self.choice(INDICES)), dense=0)

    def placed(self, values, dense=1):
        """In memory of just its size, or amid NaN with all but its last `dense` dimensions padded and permuted."""
        order, pads = list(range(values.dim())), [0] * values.dim()
        if self.flip():
            loose = values.dim() - dense
            order[:loose] = self.sample(order[:loose], loose)
            pads[: loose + 1] = [self.randint(0, 3) for _ in pads[: loose + 1]]
        filler = math.nan if values.is_floating_point() else -99
        buffer = values.new_full([values.shape[dim] + pads[dim] for dim in order], filler)
        self.buffers.append(buffer)
        inside = buffer.permute([order.index(dim) for dim in range(values.dim())])
        return inside[tuple(slice(pad, None) for pad in pads)].copy_(values)


def paged(draw, value_size=None, dense=1):
    """Caches whose unused slots hold NaN, a table whose unused entries are no blocks, and ragged lengths."""
    kv_heads, slots = 1 if value_size == "shared" else draw.size(3, 2), draw.choice([1, 5, 16, 32])
    heads = kv_heads * draw.choice([1, 2, 3, 4, 7, 9])
    size = draw.choice(WIDTHS[-4:] if draw.large else WIDTHS)
    lengths = [draw.size(70, 200)] + [
        draw.choice([0, 1, 16, draw.size(50, 9)]) for _ in range(draw.randint(0, 3))
    ]
    draw.shuffle(lengths)
    counts = [-(-length // slots) for length in lengths]
    free = draw.sample(range(sum(counts) + 1), sum(counts))
    table = [[free.pop() for _ in range(count)] + [10**6] * (max(counts) - count) for count in counts]
    used = torch.zeros(sum(counts) + 1, slots, dtype=torch.bool)
    for blocks, length in zip(table, lengths, strict=True):
        tokens = torch.arange(length)
        used[torch.tensor(blocks)[tokens // slots], tokens % slots] = True
    sizes = size, draw.choice([size, *WIDTHS])
    keys, values = (draw.floats(*used.shape, kv_heads, one, dense=dense) for one in sizes)
    keys[~used] = values[~used] = math.nan
    return heads, kv_heads, keys, values, draw.indices(table), lengths


def paged_attention(draw):
    heads, kv_heads, keys, values, table, lengths = paged(draw)
    query = draw.floats(len(lengths), heads, keys.shape[3])
    out, scale = draw.floats(len(lengths) + 1, heads, values.shape[3]), draw.choice([0.1, 0.4, -0.2])
    if draw.flip():
        arguments = query, keys, values, kv_heads, heads, scale, table, draw.indices(lengths), out
        return "atb::_npu_paged_attention", arguments, {}
    named = {
        "value_cache": values,
        "num_kv_heads": kv_heads,
        "num_heads": heads,
        "scale_value": scale,
        "out": out,
    }
    return "atb::_npu_paged_attention_v2.out", (query, keys, table, lengths), named


def latent_attention(draw):
    heads, _, keys, _, table, lengths = paged(draw, "shared")
    query, width = draw.floats(len(lengths), heads, keys.shape[3]), draw.randint(1, keys.shape[3])
    out = draw.floats(len(lengths), heads, width)
    return (
        "atb::_npu_paged_attention_mla",
        (query, keys, 1, heads, 0.2, table, draw.indices(lengths), width, out),
        {},
    )


def fused_attention(draw):
    merged, layout = draw.flip(), draw.choice(["TND", "BSH", "BSND", "BNSD"])
    heads, kv_heads, keys, values, table, lengths = paged(draw, dense=1 + merged)
    caches = [cache.flatten(2) if merged else cache.transpose(1, 2) for cache in (keys, values)]

    def rows(width):
        plain = draw.floats(len(lengths), heads, width, dense=2)
        return {
            "TND": plain,
            "BSH": plain.flatten(1)[:, None],
            "BSND": plain[:, None],
            "BNSD": plain[:, :, None],
        }[layout]

    named = {
        "block_table": table,
        "block_size": keys.shape[1],
        "input_layout": layout,
        "num_key_value_heads": kv_heads,
    }
    if draw.flip():
        named |= {"sparse_mode": 3, "atten_mask": torch.ones(1, dtype=torch.bool).expand(2048, 2048)}
    ends = list(range(1, len(lengths) + 1))
    if suffix := draw.choice(["", "_v2"]):
        named |= {
            "num_query_heads": heads,
            "softmax_scale": 0.3,
            "actual_seq_qlen": ends,
            "actual_seq_kvlen": lengths,
        }
    else:
        named |= {
            "num_heads": heads,
            "scale": 0.3,
            "actual_seq_lengths": ends,
            "actual_seq_lengths_kv": lengths,
        }
    if draw.flip():
        suffix, named["out"] = f"{suffix}.out", [rows(values.shape[3]), draw.floats(1)]
    return f"npu::npu_fused_infer_attention_score{suffix}", (rows(keys.shape[3]), *caches), named


def matmul(draw):
    rows, depth, columns = draw.choice([1, 1, 2, 4, 5, 16]), draw.size(150, 150), draw.size(150, 1030)
    trans_b = draw.flip()
    b = draw.floats(columns, depth) if draw.flip() else draw.floats(depth, columns).mT
    arguments = (
        draw.floats(rows, depth),
        b if trans_b else b.mT,
        draw.choice(FLOATS),
        False,
        trans_b,
        False,
        False,
    )
    return "catlass::basic_matmul", arguments, {}


def grouped_matmul(draw):
    counts = [draw.choice([0, 1, 3, 70]) for _ in range(draw.randint(1, 4))]
    depth, columns, kind = draw.size(70, 200), draw.size(70, 330), draw.randint(0, 1)
    weight = (
        draw.floats(len(counts), depth, columns)
        if draw.flip()
        else draw.floats(len(counts), columns, depth).mT
    )
    groups = draw.indices(counts if kind else torch.tensor(counts).cumsum(0).tolist())
    named = {"group_list": groups, "split_item": 2, "group_type": 0, "group_list_type": kind}
    return (
        "npu::npu_grouped_matmul",
        ([draw.floats(sum(counts) + draw.randint(not any(counts), 2), depth)], [weight]),
        named,
    )


def rotary(draw):
    tokens, width = draw.size(10, 130), 2 * draw.choice(WIDTHS[-4:] if draw.large else WIDTHS)
    heads = draw.size(4, 4), draw.randint(1, 2)
    if draw.flip():
        query, key, _ = draw.floats(tokens, (sum(heads) + 1) * width).split(
            [n * width for n in (*heads, 1)], 1
        )
    else:
        query, key = (draw.floats(tokens, count, width) for count in heads)
    positions = draw.indices([draw.choice([0, 8, draw.randrange(9)]) for _ in range(tokens)])
    angles = draw.floats(9, width, dtype=draw.choice(FLOATS))
    return "atb::_npu_rotary_embedding", (positions, query, key, width, angles, draw.flip()), {}


def cache_write(draw):
    tokens, heads, block_size = draw.size(10, 260), draw.size(3, 4), draw.choice([13, 32])
    blocks, dtype = tokens // block_size + 1, draw.choice([*FLOATS, torch.int8, torch.float64])
    sizes = [draw.choice(WIDTHS[-4:] if draw.large else WIDTHS) for _ in range(2)]
    slots = draw.indices(
        [-1 if draw.random() < 0.2 else one for one in draw.sample(range(blocks * block_size), tokens)]
    )
    new = [draw.floats(tokens, heads, size, dtype=dtype) for size in sizes]
    caches = [draw.floats(blocks, block_size, heads, size, dtype=dtype) for size in sizes]
    return draw.choice(
        [
            ("atb::_npu_reshape_and_cache", (*new, *caches, slots), {}),
            ("atb::_npu_reshape_and_cache_siso", (new[0], caches[0], slots), {}),
            ("npu::npu_scatter_pa_kv_cache", (*new, *caches, slots), {"cache_mode": "Norm"}),
        ]
    )


def rms_norm(draw):
    leading = [draw.size(5, 9) for _ in range(2 if draw.large else draw.randint(0, 2))]
    trailing = [*[3] * draw.flip(), draw.choice([1100] if draw.large else [*WIDTHS, 1100])]
    x, addend = (draw.floats(*leading, *trailing, dense=len(trailing)) for _ in range(2))
    rest = draw.floats(*trailing, dtype=draw.choice(FLOATS), dense=len(trailing)), *[0.25] * draw.flip()
    name = draw.choice(["rms_norm", "gemma_rms_norm", "add_rms_norm"])
    return f"npu::npu_{name}", (x, addend, *rest) if "add" in name else (x, *rest), {}


KINDS = [
    paged_attention,
    latent_attention,
    fused_attention,
    matmul,
    grouped_matmul,
    rotary,
    cache_write,
    rms_norm,
]


def outcome(kind, seed, provider, large=False, thread_count=1):
    """A call's results and all its memory afterwards. A kernel that is called so cannot pass the call on."""
    draw = Draw(seed, large)
    name, args, kwargs = kind(draw)
    with threads(thread_count):
        return kernel(name, provider)(*args, **kwargs), draw.buffers


def assert_near(got, expected, atol=2e-5):
    """The same up to the order of float32 sums, which may tip a 16-bit result to the next value."""
    if isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_near(*pair, atol)
    elif expected is None:
        assert got is None
    else:
        rtol = max(torch.finfo(expected.dtype).eps, 1e-5) if expected.is_floating_point() else 0
        torch.testing.assert_close(got, expected, rtol=rtol, atol=atol, equal_nan=True)
        assert got.is_contiguous() == expected.is_contiguous()


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def compare(kind, seeds):
    atol = 0 if kind is cache_write else 1e-4 if "matmul" in kind.__name__ else 2e-5
    with threads(1):
        for seed, large in [*((seed, False) for seed in range(seeds)), *((seed, True) for seed in range(3))]:
            got = outcome(kind, seed, "cpu", large)
            try:
                assert_near(got, outcome(kind, seed, "portable", large), atol)
            except AssertionError as error:
                raise AssertionError(f"{kind.__name__}, seed {seed}, large={large}: {error}") from None


def compare_threads(kind, seeds):
    """Bit for bit, except for the groups that go to torch's own products."""
    for seed in range(seeds):
        with threads(1):
            alone, together = outcome(kind, seed, "cpu", True), outcome(kind, seed, "cpu", True, 3)
        if kind is grouped_matmul:
            assert_near(together, alone, 1e-4)
        else:
            pairs = zip(*map(tree_leaves, (together, alone)), strict=True)
            assert all(a is b is None or torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in pairs)


if __name__ == "__main__":
    for each in KINDS:
        compare(each, int(sys.argv[1]))
        compare_threads(each, 2)
    print("compared", len(KINDS))
