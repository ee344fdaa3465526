"""Each check of `opreg verify`, proved with a plugin that is wrong in that one way."""

import itertools

import pytest
import torch

import opreg
from opreg_core import Backend, Kernel, Meta, Op, OpregError, Sample, TorchNeed, Vendor
from opreg_core.verification import engine
from opreg_core.verification.plan import FEW_OVERLOADS, make_plan
from support import verifying
from support.plugins import plugin_of
from support.verifying import (
    EAGER,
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


def test_a_right_op_passes_every_check(check):
    result = check(rival=lambda x: (x + x).contiguous(), backward=lambda call, grad: grad * 2, checks="all")
    assert result.status == "passed" and not result.with_status("skipped", "warning"), result
    assert set(found(result, "passed")) == {
        *("schema", "targets", "providers (rival)", "backward", "export"),
        *(
            f"{name} ({who})"
            for name in ("run", "writes", "meta", "repeat", "strided", "sizes")
            for who in ("portable", "rival")
        ),
        *(
            f"opcheck ({part})"
            for part in ("schema", "faketensor", "aot_dispatch_dynamic", "autograd_registration")
        ),
        *("compile (aot_eager)", "dynamic (aot_eager)"),
    }


@pytest.mark.parametrize("samples", [None, list])
def test_an_op_without_samples_is_unchecked(check, samples):
    result = check(samples=samples)
    assert (result.status, result.reason) == ("unchecked", "it declares no samples")


def test_an_op_whose_chosen_checks_were_all_skipped_is_unchecked(check):
    result = check(checks="providers")
    assert result.status == "unchecked" and "compared with nothing" in result.reason


def test_an_op_that_cannot_run_here_is_unavailable_and_its_code_stays_unloaded(check):
    too_new = check(kernel="nowhere:f", samples="nowhere:g", needs=TorchNeed("99", "warp drive"))
    assert too_new.status == "unavailable" and "warp drive" in too_new.reason
    elsewhere = check(kernel=None, rival={"target": double, "device": "cuda"})
    assert elsewhere.status == "unavailable" and "it runs on cuda only" in elsewhere.reason


@pytest.mark.parametrize(
    ("samples", "text"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: [(values(2),)], "sample 1 must be a Sample, got tuple"),
        (lambda: [Sample(values(2))], "must be a tuple, got Tensor"),
        (calls((torch.empty(2, device="meta"),)), "must hold strided CPU tensors"),
        ("nowhere:samples", "No module named 'nowhere'"),
    ],
)
def test_bad_samples_fail(check, samples, text):
    assert_fails(check(samples=samples), "samples", text)


def test_a_kernel_that_raises_fails_once_and_keeps_its_traceback(check):
    result = check(kernel=lambda x: x.no_such_method(), checks="all")
    assert list(found(result)) == ["run (portable)"]
    assert "no_such_method" in result.with_status("failed")[0].traceback
    assert_fails(check(samples=calls((values(2), 1))), "run (portable)", "expected at most 1 argument")


def test_targets_that_cannot_be_imported(check):
    assert_fails(check(meta="nowhere:meta", samples=None), "targets", "the meta function, 'nowhere:meta'")
    assert_fails(check(kernel=None, samples=None), "targets", "no plugin declares a kernel")
    for_another_device = check(rival={"target": "nowhere:kernel", "device": "cuda"})
    assert for_another_device.status == "passed"
    assert "rival kernel for cuda" in found(for_another_device, "warning")["targets"]


def test_a_provider_whose_package_is_absent_is_skipped_with_the_reason(check):
    result = check(rival={"target": "nowhere.ops:kernel", "requires": ["nowhere"], "priority": 5})
    assert result.status == "passed" and not result.with_status("warning"), result
    assert found(result, "skipped")["run (rival)"] == "it requires nowhere, which is not installed"
    assert "targets" in found(check(rival={"target": "nowhere.ops:kernel", "requires": ["json"]}))


def test_formats_are_applied_to_each_copy_and_mistakes_are_named(check):
    def tagged(tensor):
        copy = tensor.clone()
        copy.untyped_storage().tag = 5
        return copy

    def with_formats(x, /, **formats):
        return check(kernel=lambda x: x * x.untyped_storage().tag, samples=calls((x,), formats=formats))

    assert with_formats(values(3), x=tagged).status == "passed"
    assert_fails(with_formats(values(3), y=tagged), "run (portable)", "'y', which is no tensor argument")
    assert_fails(with_formats(values(4)[1:], x=tagged), "run (portable)", "contiguous and no view")
    assert_fails(
        with_formats(values(3), x=torch.Tensor.half), "run (portable)", "same shape, strides and dtype"
    )


@pytest.mark.parametrize(
    "reading",
    [lambda x: x * x.sum().item(), lambda x: x * 2 if x.sum() > 0 else -x, lambda x: x * len(x[x > 0])],
)
def test_a_traceable_kernel_that_reads_values(check, reading):
    result = check(kernel=reading, meta=None, traceable=True, checks="meta")
    assert_fails(result, "meta (portable)", "declared traceable, but its portable kernel reads")


def test_suspect_schemas(check):
    assert_fails(check("(Tensor x) -> ()", meta=None, samples=None), "schema", "drops the call")
    assert "returns a view" in found(check("(Tensor(a) x) -> Tensor(a)", samples=None), "warning")["schema"]
    unmarked = check("(Tensor x, Tensor out) -> Tensor", samples=None)
    assert "out is not declared as written" in found(unmarked, "warning")["schema"]
    assert "schema" not in found(check("(Tensor d_out, Tensor out) -> Tensor", samples=None), "warning")


@pytest.mark.parametrize(
    ("meta", "text"),
    [
        (lambda x: x.new_empty(4, 3), "the shape (4, 3), but the kernel gives (3, 4)"),
        (lambda x: x.new_empty(12), "the shape (12,), but"),
        (lambda x: like(x).half(), "the dtype float16, but the kernel gives float32"),
        (lambda x: x.new_empty(4, 3).t(), "the strides (1, 3), but the kernel gives (4, 1)"),
        (lambda x: x.new_empty(4, 4)[1:], "the storage offset 4, but"),
        (lambda x: torch.empty(x.shape, device="meta"), "the device meta, but the kernel gives cpu"),
        (lambda x: like(x) if x.sum() > 0 else x, "needs a tensor's values"),
        (None, "has no meta function"),
    ],
)
def test_a_wrong_meta(check, meta, text):
    assert_fails(check(meta=meta), "meta (portable)", text)


def test_the_meta_is_held_against_each_provider(check):
    assert_fails(check(rival=lambda x: double(x.t()).t()), "meta (rival)", "strides")


def test_a_size_that_depends_on_the_data_may_be_a_symbol(check):
    result = check(
        kernel=lambda x: x[x > 0],
        meta=lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()),
        checks="meta compile",
    )
    assert result.status == "passed", result


def test_an_undeclared_write(check):
    assert_fails(check(kernel=lambda x: x.mul_(2).clone()), "writes (portable)", "it changed argument x")
    sign_of_zero = check(kernel=lambda x: x.neg_().clone(), samples=calls((torch.zeros(2),)))
    assert_fails(sign_of_zero, "writes (portable)", "it changed argument x")
    in_a_list = check(
        "(Tensor[] xs) -> Tensor",
        lambda xs: xs[1].add_(1).clone(),
        meta=lambda xs: like(xs[1]),
        samples=calls(([values(2), values(2)],)),
    )
    assert_fails(in_a_list, "writes (portable)", "argument xs[1]")


def test_a_write_beside_a_strided_output(check):
    def ignoring_strides(x, out):
        out.as_strided(out.shape, x.stride()).copy_(x)

    samples = calls((values(3, 4), torch.zeros(3, 8)[:, :4]))
    assert check(WRITING, double_into, meta=None, samples=samples).status == "passed"
    assert_fails(
        check(WRITING, ignoring_strides, meta=None, samples=samples),
        "writes (portable)",
        "outside argument out",
    )


def test_a_declared_write_that_does_not_happen(check):
    result = check(WRITING, lambda x, out: None, meta=None, samples=calls((values(3), torch.zeros(3))))
    assert "no argument changed" in found(result, "warning")["writes (portable)"]


def test_each_declared_write_must_show_in_some_sample(check):
    def warnings(*modes):
        result = check(
            "(bool first, Tensor(a!) a, Tensor(b!) b) -> ()",
            lambda first, a, b: double_into(torch.ones(3), a if first else b),
            meta=None,
            samples=calls(*((first, torch.zeros(3), torch.zeros(3)) for first in modes)),
            checks="writes",
        )
        return found(result, "warning")

    assert "a write to b, but no sample shows one" in warnings(True)["writes"]
    assert warnings(True, False) == {}
    with_a_result = check("(Tensor(a!) x) -> Tensor", checks="writes")
    assert "a write to x," in found(with_a_result, "warning")["writes"]


def test_kernels_and_metas_must_repeat_the_schemas_defaults(check):
    def faults(kernel, meta=None):
        return found(
            check("(Tensor x, float by=2.0, *, int n=1) -> Tensor", kernel, meta=meta, checks="targets")
        )

    assert faults(lambda x, factor=2, n=None: x, lambda *args, **kwargs: None) == {}
    assert (
        "kernel must repeat the schema's default by=2.0, but has 3"
        in faults(lambda x, by=3, n=1: x)["targets"]
    )
    assert (
        "function must repeat the schema's default n=1, but has none"
        in (faults(torch.mul, lambda x, by=2.0, *, n: x)["targets"])
    )


def test_resizing_an_argument(check):
    result = check(
        WRITING,
        lambda x, out: double_into(x, out.resize_(3)),
        meta=None,
        samples=calls((values(3), values(0))),
    )
    assert_fails(result, "writes (portable)", "changed the shape or the strides of argument out")


def test_results_must_share_memory_exactly_as_declared(check):
    assert_fails(
        check(kernel=lambda x: x[:]), "writes (portable)", "the result shares memory with argument x"
    )
    twice = check(
        "(Tensor x) -> (Tensor, Tensor)", lambda x: (double(x),) * 2, meta=lambda x: (like(x), like(x))
    )
    assert_fails(twice, "writes (portable)", "result 1 shares memory with result 0")
    copied = check("(Tensor(a!) x) -> Tensor(a!)", lambda x: x.mul_(2).clone(), meta=None)
    assert_fails(copied, "writes (portable)", "declared to be argument x, but it is not")


def test_a_sample_keeps_its_strides_and_its_aliases_and_is_never_written(check):
    memory, seen = values(4, 6), []

    def kernel(x, y, bits, out):
        seen.append(
            (
                x is out,
                y.data_ptr() - x.data_ptr(),
                bits.data_ptr() - x.data_ptr(),
                x.stride(),
                y[0, 0].item(),
            )
        )
        out.add_(y)

    x = memory[:, :3]
    samples = calls((x, memory[:, 3:], memory[1].view(torch.uint8), x))
    result = check(
        "(Tensor x, Tensor y, Tensor bits, Tensor(a!) out) -> ()", kernel, meta=None, samples=samples
    )
    assert result.status == "passed", result
    assert set(seen) == {(True, 12, 24, (6, 1), memory[0, 3].item())}
    assert torch.equal(memory, values(4, 6))


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.int32, torch.bool, torch.float8_e4m3fn]
)
def test_a_result_that_is_partly_uninitialised(check, dtype):
    def forgetful(x):
        result = torch.empty_like(x)
        result[:2] = x[:2]
        return result

    result = check(kernel=forgetful, samples=calls((values(3, 4, dtype=dtype),)))
    assert_fails(result, "repeat (portable)", "uninitialised memory")
    assert "4 of 12 values" in found(result)["repeat (portable)"]


def test_hidden_state_fails_but_seeded_randomness_passes(check):
    def noise(x):
        return torch.rand_like(x).contiguous()

    counter = itertools.count()
    assert_fails(check(kernel=lambda x: x + next(counter)), "repeat (portable)", "an earlier call")
    before = torch.get_rng_state()
    assert_fails(check(kernel=noise), "repeat (portable)", 'tags=["nondeterministic_seeded"]')
    result = check(kernel=noise, rival=noise, tags=["nondeterministic_seeded"], checks="default")
    assert result.status == "passed", result
    assert torch.equal(torch.get_rng_state(), before)


def test_a_provider_that_disagrees(check):
    def one_off(x):
        result = double(x)
        result[1, 2] += 0.01
        return result

    assert_fails(check(rival=one_off), "providers (rival)", "1 of 12 values are off by more than")
    assert "at [1, 2]" in found(check(rival={"target": one_off, "priority": 5}))["providers (rival)"]
    assert check(rival=one_off, samples=calls((values(3, 4),), atol=0.02)).status == "passed"
    assert_fails(check(rival=lambda x: x * torch.nan), "providers (rival)", "nan against")
    lazy = check(
        WRITING, double_into, meta=None, rival=lambda x, out: None, samples=calls((values(3), values(3)))
    )
    assert_fails(lazy, "providers (rival)", "argument out differs from portable on the CPU")


def test_default_tolerances_allow_another_order_of_summation_and_no_more(check):
    def product(x):
        return (x.float() @ x.float().t()).to(x.dtype)

    def meta(x):
        return x.new_empty(len(x), len(x))

    samples = calls(
        *((values(16, 512, dtype=dtype),) for dtype in (torch.float32, torch.half, torch.bfloat16))
    )
    assert (
        check(kernel=product, meta=meta, rival=lambda x: product(x.flip(1)), samples=samples).status
        == "passed"
    )
    short = check(kernel=product, meta=meta, rival=lambda x: product(x[:, 1:]), samples=samples)
    assert [one.sample for one in short.with_status("failed")] == ["#1", "#2", "#3"]
    big = calls((torch.tensor([2**60]),))
    assert_fails(
        check(rival=lambda x: x * 2 + 1, samples=big), "providers (rival)", "1 of 1 values are unequal"
    )


def test_a_provider_that_declines_a_sample_is_skipped_and_not_passed(check):
    result = check(rival={"target": torch.zeros_like, "priority": 5, "supports": lambda x: x.dim() == 1})
    assert result.status == "passed"
    assert found(result, "skipped")["run (rival)"] == "rival declines the call"


def test_a_vendors_native_kernel_is_held_against_the_portable_one(opreg_registry, ns):
    with torch.library._scoped_library(ns, "FRAGMENT") as library:
        library.define(f"op{UNARY}")
        library.impl("op", lambda x: x * 3, "CPU")
        vendor = Vendor(ns, module="json", load=list, device="cpu", cure="")
        op = Op(f"{ns}::op{UNARY}", samples=calls((values(3),)))
        parts = vendor, op, Kernel(op.name, double, provider="portable"), Meta(op.name, like)
        with opreg_registry.register(plugin_of(*parts)):
            result = engine.verify(opreg_registry, "*", make_plan("cpu", EAGER))[op.name]
            assert_fails(result, "providers (vendor)", "differs from portable on the CPU")
            assert getattr(torch.ops, ns).op(torch.ones(1)).item() == 3


def test_opcheck_catches_what_it_is_for(check):
    writing = check(kernel=lambda x: x.mul_(2).clone(), checks="opcheck")
    assert "not defined as mutable" in found(writing)["opcheck (schema)"]
    assert "opcheck (faketensor)" in found(check(meta=lambda x: like(x).half(), checks="opcheck"))


def test_a_meta_that_cannot_take_symbolic_sizes(check):
    result = check(meta=lambda x: x.new_empty(*{tuple(x.shape)}), checks="meta opcheck compile dynamic")
    assert list(found(result)) == ["opcheck (aot_dispatch_dynamic)", "dynamic (aot_eager)"]


def test_a_write_that_tracing_drops(check):
    def in_place(x):
        x.mul_(2)

    dropped = check("(Tensor x) -> ()", in_place, meta=None, checks="compile export")
    assert list(found(dropped)) == ["compile (aot_eager)", "export"]
    assert "argument x differs from the eager call" in found(dropped)["export"]

    owned_up = check("(Tensor x) -> ()", in_place, meta=None, writes=["x"], checks="opcheck compile")
    assert owned_up.status == "passed"
    assert "omits a write" in found(owned_up, "skipped")["opcheck (schema)"]
    assert "opcheck (schema)" not in found(owned_up, "passed")
    assert "writes (portable)" in found(owned_up, "passed")


def test_the_chosen_backend_compiles_and_the_callers_graphs_stay(check, opreg_registry, ns):
    graphs = []

    def off_by_one(graph, inputs):
        graphs.append(graph)
        return lambda *args: [result + 1 for result in graph(*args)]

    opreg_registry.register(plugin_of(Backend(ns, off_by_one)))
    mine = torch.compile(lambda x: x.sin(), backend=ns)
    mine(torch.ones(1))
    # More samples than Dynamo would compile one function for.
    result = check(checks="compile", backends=ns, samples=calls(*((values(size),) for size in range(1, 11))))
    assert [one.title for one in result.with_status("failed")] == [f"compile ({ns})"] * 10
    assert all("differs from the eager call" in one.detail for one in result.with_status("failed"))
    mine(torch.ones(1))
    assert len(graphs) == 11


def test_a_compiler_that_is_switched_off_passes_nothing(check):
    with torch.compiler.set_stance("force_eager"):
        assert check(checks="compile").status == "unchecked"


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn_x2"])
def test_narrow_dtypes_are_checked_where_opcheck_cannot(check, name):
    if not hasattr(torch, name):
        pytest.skip(f"this torch has no {name}")

    def shifted(by):
        return lambda x: (x.view(torch.uint8) + by).view(x.dtype)

    samples = calls((torch.arange(100, 106, dtype=torch.uint8).view(getattr(torch, name)),))
    right = check(kernel=shifted(1), rival=shifted(1), samples=samples, checks="default strided")
    assert right.status == "passed", right
    assert all(name in why and "stands in" in why for why in found(right, "skipped").values())
    assert_fails(
        check(kernel=shifted(1), rival=shifted(2), samples=samples), "providers (rival)", "6 of 6 values"
    )


def test_nan_results_get_the_dynamic_check_in_place_of_opchecks(check):
    result = check(kernel=lambda x: x.sqrt(), checks="opcheck")
    assert "NaN" in found(result, "skipped")["opcheck (aot_dispatch_dynamic)"]
    assert result.status == "passed" and "dynamic (aot_eager)" in found(result, "passed")


@pytest.mark.parametrize(("thorough", "second"), [(False, "skipped"), (True, "passed")])
def test_a_run_of_many_ops_traces_one_sample_of_each(opreg_registry, ns, thorough, second):
    op = Op(f"{ns}::op{UNARY}", samples=calls((values(2),), (values(3),)))
    others = [Op(f"{ns}::other{number}{UNARY}") for number in range(FEW_OVERLOADS)]
    opreg_registry.register(
        plugin_of(op, *others, Kernel(op.name, double, provider="portable"), Meta(op.name, like))
    )
    result = engine.verify(opreg_registry, "*", make_plan("cpu", "compile", "eager", thorough))[op.name]
    assert [one.status for one in result.checks if one.check == "compile"] == ["passed", second]


def test_the_public_function(register, ns):
    samples = calls((values(2),), name="twin")
    # The signatures differ, because torch keeps a dangling entry after undoing two overloads that share one.
    schemas = (f"good{UNARY}", "good.bad(Tensor other) -> Tensor")
    ops = [Op(f"{ns}::{schema}", samples=samples) for schema in schemas]
    kernels = [Kernel(op.name, double, provider="portable") for op in ops]
    register(*ops, *kernels, Meta(ops[0].name, like))
    with torch.inference_mode():
        report = opreg.verify(f"{ns}::*", checks=EAGER)
    assert not report and not report.ok
    assert report.counts == {"passed": 1, "failed": 1, "unchecked": 0, "unavailable": 0}
    assert f"{ns}::good.bad: failed\n  meta (portable) failed on sample 'twin'" in str(report)
    assert opreg.verify(f"{ns}::good.default", torch.device("cpu"), checks=["meta"]).ok


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"pattern": "nothing::*"}, "No op matches"),
        ({"pattern": 3}, "A pattern is a string"),
        ({"device": "gpu"}, "Cannot use the device 'gpu': torch knows no such device"),
        ({"device": "meta"}, "holds no values"),
        ({"checks": "metas"}, "Did you mean meta"),
        ({"backends": "inductr"}, "Did you mean inductor"),
        ({"plugin": "nobody"}, "No plugin is named 'nobody'"),
    ],
)
def test_mistakes_raise(options, text):
    with pytest.raises(OpregError, match=text):
        opreg.verify(**options)
