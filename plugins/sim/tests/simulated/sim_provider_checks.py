"""Declared ops on the device: who runs them, and what the chip refuses."""

import gc
import warnings
import weakref

import pytest
import torch
import torch_catlass
import torch_npu
from torch.utils._pytree import tree_leaves, tree_map_only

import opreg
import opreg_sim
from opreg_core import ArgumentError, Kernel, Limit, Meta, Op, hookimpl, services
from opreg_core.errors import PluginError
from opreg_core.targets import resolve
from opreg_sim import LimitError, LimitWarning

pytestmark = pytest.mark.filterwarnings("error::opreg_core.errors.FallbackWarning")

FAMILIES = ("910B", "910_93", "310P", "950")
ENTRIES = list(services.catalogue().entries.values())


def name_of(entry):
    return entry.name


def overload_of(entry):
    return opreg.get_op(entry.name if "." in entry.name else f"{entry.name}.default")


@pytest.fixture(autouse=True)
def usual_chip():
    yield
    opreg_sim.enable("Ascend910B4", limits=True)


def accumulate(x, lengths, out):
    if x.dim() != 2:
        raise ArgumentError("x", "have 2 dimensions", x.dim())
    out += x * lengths.sum()


class Demo:
    @hookimpl
    def opreg_ops(self):
        limits = (
            Limit("rows are a multiple of 4 long", lambda call: call.x.shape[1] % 4 == 0),
            Limit("there are at most 8 rows", lambda call: len(call.x) <= 8, inferred=True),
            Limit("the first length is not 13", lambda call: call.lengths[0] != 13),
            Limit("lengths is on the CPU", lambda call: call.lengths.is_cpu, inferred=True),
            Limit("the chip is no 310P", on=("Ascend310P*",)),
        )
        schema = "simdemo::accumulate(Tensor x, Tensor lengths, Tensor(a!) out) -> ()"
        return [Op(schema, limits=limits, host_args=["lengths"]), Op("npu::npu_tag(Tensor x) -> Tensor")]

    @hookimpl
    def opreg_kernels(self):
        def tag(x):
            return x.new_tensor(getattr(x.untyped_storage(), "npu_format", -1))

        return [
            Kernel("simdemo::accumulate", accumulate, provider="portable"),
            Kernel("npu::npu_tag", tag, provider="portable"),
        ]

    @hookimpl
    def opreg_metas(self):
        return [Meta("npu::npu_tag", lambda x: x.new_empty(()))]


@pytest.fixture(scope="module")
def demo():
    with opreg.register_plugin(Demo()):
        yield torch.ops.simdemo.accumulate
    assert not hasattr(torch_npu, "npu_tag")


def operands(*shape, lengths=(2,)):
    return torch.ones(shape, device="npu"), torch.tensor(lengths), torch.zeros(shape, device="npu")


def test_a_new_plugins_op_needs_no_further_code(demo):
    x, lengths, out = operands(2, 4)
    demo(x, lengths, out)
    with pytest.warns(LimitWarning, match="lengths is on the CPU"):
        demo(x, lengths.npu(), out=out)
    assert out.tolist() == [[4] * 4] * 2
    assert opreg.explain("simdemo::accumulate", device="npu").provider == "sim"
    assert opreg.explain("simdemo::accumulate", device="cpu").provider == "portable"


def test_a_write_is_seen_by_autograd(demo):
    x, lengths, out = operands(2, 4)
    loss = (torch.ones_like(x, requires_grad=True) * out).sum()
    demo(x, lengths, out)
    assert out._version == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_npu_follows_the_cpus_choice_of_kernel(demo):
    class Rival:
        @hookimpl
        def opreg_kernels(self):
            return [Kernel("npu::npu_tag", lambda x: x.new_tensor(7), provider="rival", device="cpu")]

    x = torch.ones(2, device="npu")
    assert torch_npu.npu_tag(x).item() == -1
    with opreg.register_plugin(Rival()):
        assert torch_npu.npu_tag(x).item() == 7
    assert torch_npu.npu_tag(x).item() == -1


def test_kernels_see_the_nz_tag(demo):
    plain = torch.ones(2, 2, device="npu")
    assert torch_npu.npu_tag(torch_npu.npu_format_cast(plain, 29)[1:]).item() == 29
    assert torch_npu.npu_tag(plain).item() == -1


def test_only_host_arguments_may_stay_on_the_host(demo):
    x, lengths, out = operands(2, 4)
    with pytest.raises(RuntimeError, match=r"same device.*'x' of simdemo::accumulate"):
        demo(x.cpu(), lengths, out)


@pytest.mark.parametrize(
    ("chip", "shape", "lengths", "error", "words"),
    [
        (
            "910B",
            (2, 3),
            (2,),
            LimitError,
            "Ascend910B4 would refuse.*accumulate.*a multiple of 4.*--no-limits",
        ),
        ("910B", (2, 4), (13,), LimitError, "not 13"),
        ("310P", (2, 4), (2,), LimitError, "Ascend310P3.*no 310P"),
        ("910B", (4,), (2,), ArgumentError, "simdemo::accumulate: x must have 2 dimensions"),
        ("910B", (2, 3, 4), (2,), ArgumentError, "x must have 2 dimensions"),
        (
            "910B",
            (2, 4),
            (),
            PluginError,
            "A limit of simdemo::accumulate failed on a valid call: IndexError",
        ),
    ],
)
def test_a_refused_call_writes_and_keeps_nothing(demo, chip, shape, lengths, error, words):
    opreg_sim.enable(chip)
    x, lengths, out = operands(*shape, lengths=lengths)
    gc.disable()
    try:
        with pytest.raises(error, match=words):
            demo(x, lengths, out)
        assert not out.any()
        memory = weakref.ref(out.untyped_storage().host)
        del out
        assert memory() is None
    finally:
        gc.enable()


def test_an_inferred_limit_warns(demo):
    x, lengths, out = operands(9, 4)
    with pytest.warns(LimitWarning, match="at most 8 rows") as caught:
        demo(x, lengths, out)
    assert out.all() and caught[0].filename == __file__


def test_limits_can_be_switched_off(demo):
    opreg_sim.enable(limits=False)
    x, lengths, out = operands(9, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        demo(x, lengths, out)
    assert out.all()


@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.name.startswith("atb::")], ids=name_of)
def test_atb_refuses_nine_dimensions_in_the_vendors_words(entry):
    arguments = on_device(entry, next(iter(resolve(entry.op.samples)())))
    arguments[entry.schema.arguments[0].name] = torch.ones([1] * 9).half().npu()
    with pytest.raises(RuntimeError, match="ATB tensor supports at most 8 dimensions, but got 9"):
        overload_of(entry)(**arguments)


def test_a_kernel_of_the_other_architecture_is_refused():
    x = torch.ones(16, 16).half().npu()
    assert torch_catlass.basic_matmul(x, x, "float16").eq(16).all()
    opreg_sim.enable("950")
    with pytest.raises(LimitError, match="architecture 2201"):
        torch_catlass.basic_matmul(x, x, "float16")


def on_device(entry, sample):
    return {
        name: value if name in entry.op.host_args else tree_map_only(torch.Tensor, torch.Tensor.npu, value)
        for name, value in entry.schema.by_name(sample.args, sample.kwargs).items()
    }


def bits(tensor):
    return tensor.cpu().reshape(-1).view(torch.uint8)


@pytest.mark.filterwarnings("ignore::opreg_sim.LimitWarning")
@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.op.samples], ids=name_of)
def test_each_op_runs_on_some_chip_as_on_the_cpu(entry):
    op = overload_of(entry)
    for sample in resolve(entry.op.samples)():
        for family in FAMILIES:
            opreg_sim.enable(family)
            arguments = on_device(entry, sample)
            try:
                results = tree_leaves(op(**arguments))
            except LimitError:
                continue
            given = entry.schema.by_name(sample.args, sample.kwargs)
            expected = tree_leaves(op(**given))
            # This op gives its seed and offset on the host.
            placed = results[:-2] if entry.name == "npu::npu_fusion_attention_v3" else results
            assert all(result.is_npu for result in placed if torch.is_tensor(result))
            if "workspace" not in entry.name:
                pairs = zip(
                    [*results, *tree_leaves(arguments)], [*expected, *tree_leaves(given)], strict=True
                )
                assert all(bits(ours).equal(bits(theirs)) for ours, theirs in pairs if torch.is_tensor(ours))
            return
    pytest.fail("every chip refuses every sample")


def test_declarations_place_an_op_and_make_it_draw_from_the_device():
    class Placed:
        @hookimpl
        def opreg_ops(self):
            details = {"python_name": "jitter", "vendor_module": "torch_npu.extra.noise"}
            return [Op("simplaced::noise(Tensor x) -> Tensor", tags=["nondeterministic_seeded"], **details)]

        @hookimpl
        def opreg_kernels(self):
            return [Kernel("simplaced::noise", torch.rand_like, provider="portable")]

    handle = opreg.register_plugin(Placed(), name="sim-placed")
    try:
        from torch_npu.extra.noise import jitter

        assert jitter is torch_npu.extra.noise.jitter is torch.ops.simplaced.noise
        assert not hasattr(torch_npu, "jitter")
        x, host_state, state = torch.ones(4).npu(), torch.get_rng_state(), torch.npu.get_rng_state()
        first = jitter(x)
        torch.npu.set_rng_state(state)
        assert torch.equal(jitter(x), first) and torch.equal(torch.get_rng_state(), host_state)
    finally:
        handle.undo()


def test_attention_draws_only_for_dropout_and_returns_its_seed_on_the_host():
    x = torch.randn(1, 2, 4, 16).npu().requires_grad_()
    torch.npu.manual_seed(11)
    torch_npu.npu_fusion_attention_v3(x, x, x, 2, "BNSD")
    output, *_, seed, offset = torch_npu.npu_fusion_attention_v3(x, x, x, 2, "BNSD", keep_prob=0.5)
    assert output.device == x.device and seed.is_cpu and (seed.item(), offset.item()) == (11, 0)

    host = x.detach().cpu().requires_grad_()
    torch.manual_seed(11)
    expected = torch_npu.npu_fusion_attention_v3(host, host, host, 2, "BNSD", keep_prob=0.5)[0]
    torch.testing.assert_close(
        torch.autograd.grad(output.sum(), x)[0].cpu(), torch.autograd.grad(expected.sum(), host)[0]
    )
