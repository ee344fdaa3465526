"""The checks that go beyond a sample's own strides and sizes, proved with providers that are wrong only there."""

import pytest
import torch

from opreg_core import Kernel, Meta, Op, Vendor
from opreg_core.verification import engine
from opreg_core.verification.plan import make_plan
from support import verifying
from support.plugins import plugin_of
from support.verifying import (
    UNARY,
    WRITING,
    assert_fails,
    calls,
    double,
    double_into,
    found,
    like,
    values,
)

check = verifying.check

BINARY = "(Tensor x, Tensor y) -> Tensor"


def as_if_dense(x):
    return x.as_strided(x.shape, like(x).stride())


def from_the_start(x):
    return x.as_strided(x.shape, x.stride(), 0)


def row_sums(x):
    return x.float().sum(-1).to(x.dtype)


def per_row(x):
    return x.new_empty(x.shape[:-1])


@pytest.mark.parametrize(
    ("read", "supports", "layout"),
    [
        (as_if_dense, None, "transposed"),
        (as_if_dense, lambda x: x.stride(0) > x.stride(1), "with gaps between elements"),
        (as_if_dense, lambda x: x.stride(-1) == 1, "with gaps between rows"),
        (from_the_start, torch.Tensor.is_contiguous, "at a storage offset"),
    ],
)
def test_a_provider_that_misreads_one_layout(check, read, supports, layout):
    result = check(rival={"target": lambda x: double(read(x)), "supports": supports}, checks="default")
    assert_fails(result, "strided (rival)", f"argument x {layout}, the result differs")


def test_a_provider_may_decline_or_raise_and_a_portable_one_is_warned(check):
    def viewing(x):
        return (x.view(-1) * 2).view(x.shape)

    declining = {"target": lambda x: double(as_if_dense(x)), "supports": torch.Tensor.is_contiguous}
    for rival in (viewing, declining):
        result = check(rival=rival, checks="strided")
        assert result.status == "passed" and not result.with_status("warning"), result
    result = check(kernel=viewing, checks="run strided")
    assert (
        result.status == "passed"
        and "should take any layout" in found(result, "warning")["strided (portable)"]
    )


def test_refusing_one_arguments_layout_does_not_hide_a_fault_in_another(check):
    result = check(
        BINARY,
        lambda x, y: (x + y).contiguous(),
        meta=lambda x, y: like(x),
        rival={"target": lambda x, y: x + as_if_dense(y), "supports": lambda x, y: x.is_contiguous()},
        samples=calls((values(3, 4), values(3, 4) * 2)),
        checks="strided",
    )
    assert_fails(result, "strided (rival)", "argument y transposed")


@pytest.mark.parametrize(
    ("rival", "text"),
    [
        (lambda x, out: double_into(x, out.contiguous()), "argument out differs"),
        (lambda x, out: double_into(x, as_if_dense(out)), "argument out differs"),
        (lambda x, out: (as_if_dense(out).zero_(), double_into(x, out))[1], "wrote outside argument out"),
    ],
)
def test_a_provider_that_miswrites_a_strided_argument(check, rival, text):
    samples = calls((values(3, 4), torch.zeros(3, 4)))
    result = check(WRITING, double_into, meta=None, rival=rival, samples=samples, checks="providers strided")
    assert_fails(result, "strided (rival)", text)


@pytest.mark.parametrize(("kernel", "meta"), [(double, torch.empty_like), (lambda x: x * 2, like)])
def test_a_meta_whose_strides_are_wrong_for_strided_arguments(check, kernel, meta):
    result = check(kernel=kernel, meta=meta, checks="meta strided")
    assert_fails(result, "strided (portable)", "the meta gives the result the strides")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: row_sums(x[:, : x.shape[1] // 8 * 8]),
        lambda x: row_sums(x[:, :256]),
        lambda x: row_sums(x)[torch.arange(len(x)) % 4],
        lambda x: row_sums(x) * (len(x) > 1),
    ],
    ids=["tail", "second tile", "more rows", "one row"],
)
def test_a_provider_that_is_wrong_on_other_sizes(check, wrong, dtype):
    samples = calls(((values(4, 8) * 9).to(dtype),))
    result = check(kernel=row_sums, meta=per_row, rival=wrong, samples=samples, checks="providers sizes")
    assert_fails(result, "sizes (rival)", "the result differs from portable")


def test_sizes_that_are_equal_by_chance_and_numbers_that_name_a_size(check):
    square = check(kernel=lambda x: double(x.t()), samples=calls((values(4, 4),)), checks="meta sizes")
    assert_fails(square, "sizes (portable)", "the meta gives the result the shape")
    result = check(
        "(Tensor x, int width) -> Tensor",
        lambda x, width: row_sums(x.view(4, width)),
        meta=lambda x, width: per_row(x.view(4, width)),
        rival=lambda x, width: row_sums(x[:, :8]),
        samples=calls((values(4, 8), 8)),
        checks="sizes",
    )
    assert_fails(result, "sizes (rival)", "on sizes [4, 17]")


def test_a_provider_gets_no_call_that_the_meta_or_the_portable_kernel_refuses(check):
    def meta(table, rows):
        assert table.shape[1] % 4 == 0
        return table.new_empty(len(rows), table.shape[1])

    def native(table, rows):
        seen.append((*table.shape, int(rows.max())))
        return table[rows]

    seen = []
    samples = calls((values(6, 4), torch.tensor([5, 0, 2])))
    result = check(
        BINARY, lambda table, rows: table[rows], meta=meta, rival=native, samples=samples, checks="sizes"
    )
    assert result.status == "passed" and len(set(seen)) > 4
    assert all(last < length and width % 4 == 0 for length, width, last in seen)


@pytest.mark.parametrize("dtype", [torch.float32, torch.half, torch.bfloat16])
def test_ties_and_cancellation_on_other_sizes_are_no_fault(check, dtype):
    summing = check(
        kernel=row_sums,
        meta=per_row,
        rival=lambda x: row_sums(x.flip(1)),
        samples=calls((values(1, 8, dtype=dtype),), atol=1e-6),
        checks="sizes",
    )
    assert summing.status == "passed", summing
    ranking = check(
        kernel=lambda x: x.argmax(1),
        meta=lambda x: per_row(x).long(),
        rival=lambda x: x.shape[1] - 1 - x.flip(1).argmax(1),
        samples=calls((torch.eye(3, 4, dtype=dtype),)),
        checks="providers sizes",
    )
    assert ranking.status == "passed", ranking


def test_a_provider_that_raises_on_other_sizes_is_warned(check):
    result = check(rival=lambda x: double(x.view(3, 4)), checks="sizes")
    assert "where it could decline" in found(result, "warning")["sizes (rival)"]


def test_a_vendors_kernel_is_only_warned_of(opreg_registry, ns):
    with torch.library._scoped_library(ns, "FRAGMENT") as library:
        library.define(f"op{UNARY}")
        library.impl("op", lambda x: as_if_dense(x) * (2 if len(x) == 3 else 0), "CPU")
        vendor = Vendor(ns, module="json", load=list, device="cpu", cure="")
        op = Op(f"{ns}::op{UNARY}", samples=calls((values(3, 4),)))
        parts = vendor, op, Kernel(op.name, double, provider="portable"), Meta(op.name, like)
        with opreg_registry.register(plugin_of(*parts)):
            result = engine.verify(opreg_registry, "*", make_plan("cpu", "strided sizes"))[op.name]
    assert result.status == "passed"
    assert list(found(result, "warning")) == ["strided (vendor)", "sizes (vendor)"]
