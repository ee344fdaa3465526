"""What a chip refuses or misreads in calls of the plugins' ops."""

import pytest
import torch
import torch_catlass
import torch_npu

import opreg
import opreg_catlass
import opreg_sim
from opreg_core import Kernel, Op, hookimpl, services
from opreg_core.targets import resolve
from opreg_sim import LimitError, LimitWarning, state
from opreg_sim.rules import rotary

pytestmark = pytest.mark.filterwarnings("error::opreg_sim.LimitWarning")


@pytest.fixture(autouse=True)
def usual_chip(monkeypatch):
    monkeypatch.setattr(state, "current", state.current)


class Unaware:
    """A plugin that knows nothing of the 310P."""

    @hookimpl
    def opreg_ops(self):
        schema = "simunaware::{}(Tensor[] parts, *, ScalarType? dtype=None) -> Tensor"
        return [Op(schema.format("plain")), Op(schema.format("asking"), limits=lambda chip, parts, dtype: ())]

    @hookimpl
    def opreg_kernels(self):
        def join(parts, *, dtype=None):
            return torch.cat(parts).to(dtype)

        return [Kernel(f"simunaware::{name}", join, provider="portable") for name in ("plain", "asking")]


def test_no_op_of_any_plugin_takes_bfloat16_on_the_310p():
    half, brain = (torch.ones(2, 16, dtype=dtype).npu() for dtype in (torch.float16, torch.bfloat16))
    with opreg.register_plugin(Unaware()):
        for op in (torch.ops.simunaware.plain, torch.ops.simunaware.asking):
            opreg_sim.enable("910B")
            assert op([brain]).is_npu
            opreg_sim.enable("310P")
            assert op([half]).is_npu
            with pytest.raises(LimitError, match=r"Ascend310P3 .*simunaware.*bfloat16 for parts"):
                op([half, brain])
            with pytest.raises(LimitError, match="bfloat16 for dtype"):
                op([half], dtype=torch.bfloat16)
    with pytest.raises(LimitError, match=r"limit: float16 must [^;]*bfloat16 for input\. "):
        torch_npu.npu_swiglu(brain)


def call_sample(name, label, *, tagged):
    entry = services.catalogue().entries[name]
    sample = next(one for one in resolve(entry.op.samples)() if label in one.name and one.formats)
    arguments = entry.schema.by_name(sample.args, sample.kwargs)
    for key, value in arguments.items():
        if torch.is_tensor(value) and key not in entry.op.host_args:
            moved = value.npu()
            arguments[key] = (
                torch_npu.npu_format_cast(moved, 29) if tagged and key in sample.formats else moved
            )
    opreg.get_op(name)(**arguments)


@pytest.mark.parametrize(
    ("chip", "name", "label", "verdict"),
    [
        ("910B", "atb::_npu_reshape_and_cache", "NZ", LimitError),
        ("310P", "atb::_npu_reshape_and_cache", "NZ", LimitError),
        ("910B", "atb::npu_paged_cache_load.out", "NZ", LimitError),
        ("910B", "atb::npu_multi_head_latent_attention", "", LimitWarning),
        ("910B", "atb::npu_mla_preprocess", "", LimitWarning),
        ("310P", "atb::_npu_paged_attention", "", LimitWarning),
    ],
)
def test_nz_caches_carry_the_tag(chip, name, label, verdict):
    opreg_sim.enable(chip)
    call_sample(name, label, tagged=True)
    with pytest.raises(verdict, match="must carry the format tag"):
        call_sample(name, label, tagged=False)


def test_a_capture_sees_the_tag():
    key, slots = torch.ones(1, 2, 32).half().npu(), torch.zeros(1).int().npu()
    caches = [torch_npu.npu_format_cast(torch.zeros(2, 4, 16, 16).half().npu(), 29) for _ in range(2)]
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        torch_npu._npu_reshape_and_cache(key, key, *caches, slots)
    graph.replay()
    assert caches[0].cpu().sum() == 64


def test_the_910b_has_no_tiled_masks():
    with pytest.warns(LimitWarning, match="mask must not be tiled"):
        call_sample("atb::_npu_flash_attention", "tiled", tagged=True)


def test_only_the_first_rotary_table_counts(monkeypatch):
    monkeypatch.setattr(rotary, "_first", [])

    def rotate(table, last=3):
        query, key = torch.ones(2, 1, 32).half().npu()
        torch_npu._npu_rotary_embedding(torch.tensor([last]).npu(), query, key, 32, table, True)

    values = torch.rand(8, 32).half()
    table, longer = values.npu(), values.repeat(2, 1).npu()
    for same in (table, table, values.npu(), longer):
        rotate(same)
    for arguments in ((longer, 9), (table[:, :16],), (table.float(),), (table.add_(1),)):
        with pytest.warns(LimitWarning, match="misread.*cos_sin_cache differs from the first"):
            rotate(*arguments)
    opreg_sim.enable(limits=False)
    rotate(table)


@pytest.mark.parametrize(
    ("lay_out", "words"),
    [
        (lambda x: x.t().contiguous().t(), "a transposed or strided mat2"),
        (lambda x: x.repeat(2, 1)[16:], "mat2 at an offset"),
        (lambda x: torch_npu.npu_format_cast(x, 29), "cast to FRACTAL_NZ.*as mat2"),
    ],
)
def test_the_vendors_catlass_misreads_what_ours_mends(lay_out, words):
    left, right = torch.randint(-3, 4, (2, 16, 16)).half()
    operands = left.npu(), lay_out(right.npu())
    assert torch.equal(opreg_catlass.basic_matmul(*operands).cpu(), left @ right)
    with pytest.warns(LimitWarning, match=f"misread this call of .*basic_matmul.*{words}") as caught:
        assert torch.equal(torch_catlass.basic_matmul(*operands).cpu(), left @ right)
    assert [warning.filename for warning in caught] == [__file__]


def test_compiled_code_tells_the_two_packages_apart():
    def product(package, x):
        return package.basic_matmul(x, x.t())

    x, compiled = torch.ones(16, 16).half().npu(), torch.compile(product, backend="aot_eager", fullgraph=True)
    assert compiled(opreg_catlass, x).eq(16).all()
    with pytest.warns(LimitWarning, match="transposed"):
        compiled(torch_catlass, x)


def test_catlass_takes_the_views_that_it_reads_rightly():
    x = torch.eye(32).npu()
    assert torch_catlass.matrix_inverse(x[16:, 16:]).shape == (16, 16)
    assert torch_catlass.basic_matmul(x.half()[:16], x.half()).shape == (16, 32)
