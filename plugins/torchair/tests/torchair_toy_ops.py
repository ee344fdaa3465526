"""A small plugin with one op for each way of writing, whose kernels note the memory that they are given."""

import torch

from opreg_core import Kernel, Meta, Op, hookimpl

written_pointers = []


def store(cache, rows, values):
    written_pointers.append(cache.data_ptr())
    cache[rows] = values


def bump(x, by=1.0):
    written_pointers.append(x.data_ptr())
    x.add_(by)


def bump_and_sum(x):
    bump(x)
    return x.sum(-1)


def swap(a, b):
    kept = a.clone()
    a.copy_(b)
    b.copy_(kept)


def bump_all(xs, maybe=None):
    for x in [*xs, *([] if maybe is None else [maybe])]:
        bump(x)


def double_out(x, *, out):
    written_pointers.append(out.data_ptr())
    return out.copy_(x * 2)


def double(x):
    return x * 2


_TABLE = [
    (Op("toy::store(Tensor(a!) cache, Tensor rows, Tensor values) -> ()"), store, None),
    (Op("toy::bump(Tensor(a!) x, float by=1.0) -> ()"), bump, None),
    (Op("toy::bump_and_sum(Tensor(a!) x) -> Tensor"), bump_and_sum, lambda x: x.sum(-1)),
    (Op("toy::swap(Tensor(a!) a, Tensor(b!) b) -> ()"), swap, None),
    (Op("toy::bump_all(Tensor(a!)[] xs, Tensor(b!)? maybe=None) -> ()"), bump_all, None),
    (Op("toy::secret_bump(Tensor x) -> ()", writes=["x"]), bump, None),
    (
        Op("toy::double(Tensor x) -> Tensor", backward=lambda call, grad: (grad * 2,)),
        double,
        torch.empty_like,
    ),
    (Op("toy::double.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)"), double_out, lambda x, *, out: out),
]


@hookimpl
def opreg_ops():
    return [op for op, _, _ in _TABLE]


@hookimpl
def opreg_kernels():
    return [Kernel(op.name, kernel, provider="portable") for op, kernel, _ in _TABLE]


@hookimpl
def opreg_metas():
    return [Meta(op.name, meta) for op, _, meta in _TABLE if meta]
