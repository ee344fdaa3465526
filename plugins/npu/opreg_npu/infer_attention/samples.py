"""Sample calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices, zeros

_HALF = 2**-7


def _sample(name: str, *args: object, **kwargs: object) -> Sample:
    return Sample(args, kwargs, name=name, rtol=_HALF, atol=_HALF)


def _triangle() -> torch.Tensor:
    return zeros(2048, 2048, dtype=torch.int8).fill_(1).triu_(1)


def fused() -> Iterator[Sample]:
    draw = Draws()
    yield _sample(
        "packed queries, paged keys",
        *(draw.normal(7, 4, 64), draw.normal(5, 16, 128), draw.normal(5, 16, 128)),
        atten_mask=_triangle(),
        sparse_mode=3,
        block_table=indices([[3, 0], [2, 4]]),
        block_size=16,
        actual_seq_lengths=[1, 7],
        actual_seq_lengths_kv=[21, 9],
        input_layout="TND",
        num_heads=4,
        num_key_value_heads=2,
        scale=0.125,
    )
    yield _sample(
        "int8 keys, a mask and lse",
        *(draw.normal(2, 2, 5, 32), draw.integers(2, 2, 9, 32), draw.integers(2, 2, 9, 32)),
        atten_mask=draw.integers(5, 9, low=0, high=2),
        antiquant_scale=draw.scales(2, 64, dtype=torch.float16),
        input_layout="BNSD",
        num_heads=2,
        scale=0.2,
        softmax_lse_flag=True,
    )


def fused_v2() -> Iterator[Sample]:
    draw = Draws()
    yield _sample(
        "a window and sinks",
        *(draw.normal(7, 2, 64), draw.normal(12, 2, 64), draw.normal(12, 2, 64)),
        atten_mask=_triangle(),
        sparse_mode=4,
        pre_tokens=3,
        next_tokens=0,
        learnable_sink=draw.normal(2),
        actual_seq_qlen=[2, 7],
        actual_seq_kvlen=[6, 12],
        input_layout="TND",
        num_query_heads=2,
        softmax_scale=0.125,
        return_softmax_lse=True,
    )
    latent = draw.normal(3, 1, 16, 512)
    yield _sample(
        "latent decode",
        *(draw.normal(2, 4, 1, 512), latent, latent.clone()),
        query_rope=draw.normal(2, 4, 1, 64),
        key_rope=draw.normal(3, 1, 16, 64),
        block_table=indices([[2, 0], [1, 0]]),
        block_size=16,
        actual_seq_kvlen=[19, 5],
        input_layout="BNSD",
        num_query_heads=4,
        num_key_value_heads=1,
        softmax_scale=0.05,
    )


def _with_out(samples: Iterator[Sample]) -> Iterator[Sample]:
    for sample in samples:
        query = sample.args[0]
        out = [torch.full_like(query, 7), zeros(*query.shape[:-1], 1, dtype=torch.float32)]
        yield replace(sample, kwargs={**sample.kwargs, "out": out})


def _of_outputs(samples: Iterator[Sample]) -> Iterator[Sample]:
    kept = ("input_layout", "block_table", "query_rope")
    for sample in samples:
        kwargs = {
            name: value
            for name, value in sample.kwargs.items()
            if name in kept or name.endswith("_heads") or "softmax_lse" in name
        }
        yield replace(sample, args=sample.args[::2], kwargs=kwargs)


def fused_out() -> Iterator[Sample]:
    return _with_out(fused())


def fused_v2_out() -> Iterator[Sample]:
    return _with_out(fused_v2())


def fused_infer_output() -> Iterator[Sample]:
    return _of_outputs(fused())


def fused_v2_infer_output() -> Iterator[Sample]:
    return _of_outputs(fused_v2())


def prompt() -> Iterator[Sample]:
    draw = Draws()
    yield _sample("plain", *(draw.normal(2, 6, 64) for _ in range(3)), num_heads=2, scale_value=0.2)
    yield _sample(
        "a mask and a bias",
        *(draw.normal(2, 2, 6, 32) for _ in range(3)),
        atten_mask=draw.integers(6, 6, low=0, high=2).bool(),
        pse_shift=draw.normal(1, 2, 6, 6),
        input_layout="BNSD",
        num_heads=2,
        scale_value=0.2,
    )


def incremental() -> Iterator[Sample]:
    draw = Draws()
    for name, blocks, table in (("whole keys", 2, None), ("paged keys", 3, indices([[2], [0]]))):
        yield _sample(
            name,
            *(draw.normal(2, 1, 64), draw.normal(blocks, 16, 64), draw.normal(blocks, 16, 64)),
            block_table=table,
            block_size=16,
            actual_seq_lengths=[11, 4],
            num_heads=2,
            scale_value=0.2,
        )


def update() -> Iterator[Sample]:
    draw = Draws()
    for update_type in (0, 1):
        lse = [draw.normal(6, dtype=torch.float32) for _ in range(3)]
        yield _sample(f"type {update_type}", lse, [draw.normal(6, 16) for _ in lse], update_type)
