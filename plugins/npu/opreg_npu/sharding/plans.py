"""Which dimensions of a call may be split over ranks. The functions see whole shapes, and read no values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from opreg_npu.fusion_attention.arguments import checked
from opreg_npu.fusion_attention.batches import score_count

Labels = Sequence[int | str | None]


@dataclass
class Plan:
    """Labels each dimension as einsum does. Those with one label are split together, and None never is.

    arguments: the first that is split on a label decides. A tensor that is not listed is needed whole.
    results: one that lacks the split label is a sum over the ranks, and None is the same on all.
        Results past the end stay plain.
    units: for a label that must split evenly, the number that the ranks must divide.
    counts: integer arguments that count along a label, and so shrink with it.
    numbers: integer results of the whole call, by position.
    on_host: arguments that may be plain tensors.
    """

    arguments: dict[str, Labels]
    results: Sequence[Labels | None]
    units: dict[int | str, int] = field(default_factory=dict)
    counts: dict[str, str] = field(default_factory=dict)
    numbers: dict[int, int] = field(default_factory=dict)
    on_host: Sequence[str] = ()


def _first(call: Any, *names: str) -> Tensor:
    found: Tensor = next(getattr(call, name) for name in names if hasattr(call, name))
    return found


def _leading(x: Tensor, count: int) -> Labels:
    return [dim if dim < count else None for dim in range(x.dim())]


def _broadcast(tensor: Tensor, x: Tensor, labels: Labels) -> Labels:
    """The labels of a tensor that broadcasts to `x`, which has `labels`."""
    aligned = zip(reversed(tensor.shape), reversed(x.shape), reversed(labels), strict=False)
    return [None if size == 1 and whole != 1 else label for size, whole, label in aligned][::-1]


def _alike(names: str, labels: Labels) -> dict[str, Labels]:
    return dict.fromkeys(names.split(), labels)


def _rows(call: Any) -> Labels:
    x = _first(call, "input", "x1")
    return _leading(x, x.dim() - call.gamma.dim())


def _layer_statistic(call: Any) -> Labels:
    return [*range(call.x1.dim() - call.gamma.dim()), None]


def rms_norm(call: Any) -> Plan:
    rows = _rows(call)
    return Plan({"input": rows}, [rows] * 2)


def rms_norm_backward(call: Any) -> Plan:
    rows = _rows(call)
    return Plan(_alike("input dy rstd", rows), [rows, ()])


def add_rms_norm(call: Any) -> Plan:
    rows = _rows(call)
    return Plan({"x1": rows, "x2": _broadcast(call.x2, call.x1, rows)}, [rows] * 3)


def add_layer_norm(call: Any) -> Plan:
    rows, statistic = _rows(call), _layer_statistic(call)
    return Plan(_alike("x1 x2", rows), [rows, statistic, statistic, rows])


def add_layer_norm_backward(call: Any) -> Plan:
    rows = _rows(call)
    arguments = _alike("x1 x2 dy_opt dsum_opt", rows) | _alike("rstd mean", _layer_statistic(call))
    return Plan(arguments, [rows, rows, (), ()])


def pointwise(call: Any) -> Plan:
    labels = range(_first(call, "input", "x0").dim())
    return Plan(_alike("input x0 x1 grad grad_output", labels), [labels])


def gated(call: Any) -> Plan:
    """The halves of `dim` meet, so it stays whole."""
    rank, dim = call.input.dim(), getattr(call, "dim", -1)
    labels = [None if dim in (one, one - rank) else one for one in range(rank)]
    return Plan(_alike("input grad_output gelu", labels), [labels] * 2)


def clipped_swiglu(call: Any) -> Plan:
    """`group_index` counts rows of the whole tensor."""
    leading = call.dim + call.x.dim() if call.dim < 0 else call.dim
    labels = _leading(call.x, leading if call.group_index is None else 0)
    return Plan({"x": labels}, [labels])


def rotary(call: Any) -> Plan:
    x = _first(call, "input", "x")
    labels = _leading(x, x.dim() - 1)
    names = ("r1", "r2") if hasattr(call, "r1") else ("cos", "sin")
    tables = {name: _broadcast(getattr(call, name), x, labels) for name in names}
    return Plan(_alike("input x grad", labels) | tables, [labels, *tables.values()])


def transpose_batchmatmul(call: Any) -> Plan:
    if call.scale is not None or call.batch_split_factor not in (None, 1):
        return Plan({}, [None])
    x = "MBK" if call.perm_x1 == [1, 0, 2] else "BMK"
    return Plan({"weight": "BNK" if call.perm_x2 == [0, 2, 1] else "BKN", "input": x}, ["MBN"])


def _attention(given: Any) -> tuple[Any, Plan]:
    """Split by batch and by whole groups of heads. The plan still lacks its results."""
    call = checked(given)
    # Dropout's bits are numbered through the whole call, and packed statistics are not laid out as shaped.
    whole = call.keep_prob < 1 or (call.packed and not call.softmax_layout)

    def labelled(dims: str) -> Labels:
        return [None if whole else {"B": "B", "N": "N", "H": "N"}.get(dim) for dim in dims]

    arguments = _alike("query key value query_rope key_rope dy attention_in", labelled(call.layout))
    arguments |= _alike("softmax_max softmax_sum", labelled("TN8" if call.packed else "BNS8"))
    arguments["sink"] = labelled("N")
    for name in ("pse", "atten_mask"):
        if (scores := getattr(call, name)) is not None and scores.dim() == 4:
            batch = "B" if scores.shape[0] == call.batch else "1"
            arguments[name] = labelled(batch + ("N" if scores.shape[1] == call.head_num else "1") + "SS")
    on_host = ("actual_seq_qlen", "actual_seq_kvlen", "seed", "offset")
    return call, Plan(arguments, (), {"N": call.kv_heads}, {"head_num": "N"}, on_host=on_host)


def attention(given: Any) -> Plan:
    call, plan = _attention(given)
    plan.results = [*map(plan.arguments.get, ("query", "softmax_max", "softmax_sum")), None]
    # Only the forms that take a seed return numels.
    if hasattr(given, "seed"):
        plan.numbers = {6: score_count(call)}
    return plan


def attention_gradients(given: Any) -> Plan:
    call, plan = _attention(given)
    names = [
        "query",
        "key",
        "value",
        "pse",
        *(("query_rope", "key_rope") if hasattr(given, "key_rope") else ()),
    ]
    plan.results = [*map(plan.arguments.get, names), None if call.sink is None else plan.arguments["sink"]]
    return plan
