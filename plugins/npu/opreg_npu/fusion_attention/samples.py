"""Sample calls of attention for training."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from opreg_core import Sample
from opreg_core.authoring.draws import Draws, indices, zeros

_HEADS = 4
# A name, the positional arguments and the keywords.
Case = tuple[str, tuple[Any, ...], dict[str, Any]]


def _triangle() -> Tensor:
    return torch.ones(2048, 2048, dtype=torch.bool, device="cpu").triu_(1)


def _packed(**keywords: Any) -> Case:
    draws = Draws()
    tensors = draws.normal(9, _HEADS, 16), draws.normal(12, 2, 16), draws.normal(12, 2, 16)
    lengths = {"actual_seq_qlen": [3, 8], "actual_seq_kvlen": [5, 12]}
    causal = {"atten_mask": _triangle(), "sparse_mode": 3, "scale": 0.25}
    return "packed, causal", (*tensors, _HEADS, "TND"), causal | lengths | keywords


def _packed_v3() -> Case:
    return _packed(
        actual_seq_qlen=indices([3, 8], torch.int64), actual_seq_kvlen=indices([5, 12], torch.int64)
    )


def _masked(**keywords: Any) -> Case:
    draws = Draws(1)
    tensors = (
        draws.normal(3, rows, heads * 8, dtype=torch.float32) for rows, heads in ((5, _HEADS), (7, 2), (7, 2))
    )
    mask, sink = draws.uniform(3, 1, 5, 7, low=0, high=1) < 0.3, draws.normal(_HEADS, dtype=torch.float32)
    given = {"atten_mask": mask, "sparse_mode": 1, "sink": sink, "scale": 0.3}
    return "float32, masked, with a sink", (*tensors, _HEADS, "BSH"), given | keywords


def _cases() -> Iterator[Case]:
    yield _packed()
    yield _masked(pse=Draws(2).normal(1, _HEADS, 5, 7, dtype=torch.float32))


def _cases_v2() -> Iterator[Case]:
    draws = Draws(2)
    yield _packed(query_rope=draws.normal(9, _HEADS, 8), key_rope=draws.normal(12, 2, 8))
    yield _masked(pse=draws.normal(3, _HEADS, 1, 7, dtype=torch.float32), pse_type=0)


def _forward(*cases: Case) -> Iterator[Sample]:
    for name, arguments, keywords in cases:
        for tensor in arguments[:3]:
            tensor.requires_grad_(tensor.dtype is torch.float32)
        # As on the NPU, the statistics require grad but pass none on.
        yield Sample(arguments, keywords, name=name, exact_backward=False)


def _backward(case: Case, **keywords: Any) -> Sample:
    """The gradient ops take any statistics, so these need no forward pass."""
    name, (query, key, value, heads, layout), given = case
    draws = Draws(3)
    dy, output = (draws.normal(*query.shape, dtype=query.dtype) for _ in range(2))
    shape = (len(query), heads) if layout == "TND" else (len(query), heads, query.shape[1])
    peak, total = (draws.uniform(*shape, 1, low=2, high=3).repeat_interleave(8, -1) for _ in range(2))
    given |= {
        "scale_value": given.pop("scale"),
        "softmax_max": peak,
        "softmax_sum": total,
        "attention_in": output,
    }
    return Sample((query, key, value, dy, heads, layout), given | keywords, name=name)


def attention() -> Iterator[Sample]:
    yield from _forward(*_cases())
    yield from _forward(
        ("given dropout", *_packed(keep_prob=0.5, dropout_mask=_bits(), seed=3, offset=4)[1:])
    )


def _bits() -> Tensor:
    return Draws(4).integers(32, low=0, high=256, dtype=torch.uint8)


def attention_v2() -> Iterator[Sample]:
    return _forward(*_cases_v2())


def attention_v3() -> Iterator[Sample]:
    return _forward(_packed_v3(), _masked(keep_prob=0.75))


def attention_grad() -> Iterator[Sample]:
    return map(_backward, _cases())


def attention_grad_v2() -> Iterator[Sample]:
    return map(_backward, _cases_v2())


def attention_grad_v3() -> Iterator[Sample]:
    yield _backward(_packed_v3())
    yield _backward(_masked(keep_prob=0.75), seed=indices([3], torch.int64), offset=indices([4], torch.int64))


def attention_v3_out() -> Iterator[Sample]:
    name, arguments, keywords = _packed_v3()
    statistics = [zeros(9, _HEADS, 8, dtype=torch.float32) for _ in range(3)]
    out = [zeros(9, _HEADS, 16), *statistics, zeros(1, dtype=torch.int64), zeros(1, dtype=torch.int64)]
    yield Sample(arguments, keywords | {"out": out}, name=name)


def attention_grad_v3_out() -> Iterator[Sample]:
    case = _packed_v3()
    out = [*map(torch.zeros_like, case[1][:3]), zeros(0), zeros(0, dtype=torch.float32)]
    yield _backward(case, out=out)


def attention_v3_get_max_workspace() -> Iterator[Sample]:
    yield Sample(*_packed_v3()[1:])


def attention_grad_v3_get_max_workspace() -> Iterator[Sample]:
    yield _backward(_packed_v3())


def attention_v3_infer_output() -> Iterator[Sample]:
    return (Sample(arguments, name=name) for name, arguments, _ in _cases())


def attention_grad_v3_infer_output() -> Iterator[Sample]:
    for name, arguments, keywords in _cases():
        yield Sample((*arguments[:3], keywords.get("pse"), keywords.get("sink")), name=name)


def gen_mask() -> Iterator[Sample]:
    yield Sample((zeros(2), [3, 50], 0.25, 7, 4))
