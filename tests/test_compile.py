"""Schema repair, backends and shape rules, on ops made for the purpose."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import opreg
from opreg_core import ArgumentError, Backend, Kernel, Meta, Op
from support.plugins import install_fake, plugin_of
from support.processes import run_python


def clamp_quietly(x):
    x.clamp_(max=1)


def split_sign(x, *, positive):
    return positive.copy_(x.relu()), (-x).relu()


@pytest.fixture
def awkward(register, ns):
    """A function that uses each kind of schema that torch cannot compile by itself."""
    register(
        Op(f"{ns}::clamp(Tensor x) -> ()", writes=("x",)),
        Kernel(f"{ns}::clamp", clamp_quietly, provider="p"),
        Op(f"{ns}::add(Tensor x, Tensor into) -> Tensor", writes=("into",), returns=("into",)),
        Kernel(f"{ns}::add", lambda x, into: into.add_(x), provider="p"),
        Op(f"{ns}::split.out(Tensor x, *, Tensor(a!) positive) -> (Tensor(a!), Tensor)"),
        Kernel(f"{ns}::split.out", split_sign, provider="p"),
        Meta(f"{ns}::split.out", lambda x, *, positive: (positive, torch.empty_like(x))),
    )
    ops = getattr(torch.ops, ns)

    def function(x, buffer):
        before = buffer.clone()
        positive, negative = ops.split(x, positive=buffer[1:])
        ops.clamp(positive)
        total = ops.add(negative, x)
        return before, positive * 1, total + 0

    return function


def assert_like_eager(function, compiled, size):
    def inputs():
        return torch.arange(size) - 2.0, torch.full((size + 1,), 7.0)

    ours, theirs = inputs(), inputs()
    torch.testing.assert_close((compiled(*ours), ours), (function(*theirs), theirs))
    assert ours[1].tolist() == [7, 0, 0, 0] + [1] * (size - 3)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_awkward_schemas_compile(awkward, backend):
    torch.compiler.reset()
    compiled = torch.compile(awkward, backend=backend, fullgraph=True, dynamic=True)
    for size in (5, 8):
        assert_like_eager(awkward, compiled, size)


def test_awkward_schemas_export(awkward):
    class Model(torch.nn.Module):
        def forward(self, x, buffer):
            return awkward(x, buffer)

    program = torch.export.export(Model(), (torch.zeros(5), torch.zeros(6)))
    assert_like_eager(awkward, program.module(), 5)
    assert_like_eager(awkward, program.run_decompositions().module(), 5)


def test_the_cache_tag_follows_schemas_and_repairs(register, ns):
    tags = [torch.compiler.config.cache_key_tag]
    for options in ({}, {"writes": ("x",)}, {"backward": abs}):
        with register(Op(f"{ns}::f(Tensor x) -> Tensor", **options)):
            tags.append(torch.compiler.config.cache_key_tag)
    assert len(set(tags)) == 4
    with torch.compiler.config.patch(cache_key_tag="mine"):
        assert torch.compiler.config.cache_key_tag == "mine" + tags[0]
    assert torch.compiler.config.cache_key_tag == tags[0]


@pytest.mark.parametrize(
    "cell",
    [
        "table = {'factor': [N]}\nbackward = lambda call, grad: grad * table['factor'][0]",
        "class Rule:\n  of = staticmethod(lambda grad: grad * N)\nbackward = lambda call, grad: Rule.of(grad)",
        "class Rule:\n  def __call__(self, call, grad): return grad * N\nbackward = Rule()",
        "class Rule:\n  def of(self, call, grad): return grad * self.n\nit = Rule()\nit.n = N\nbackward = it.of",
    ],
)
def test_the_cache_tag_follows_what_a_notebooks_backward_refers_to(register, ns, cell):
    def tag(number):
        scope = {"__name__": "__main__"}
        exec(cell.replace("N", str(number)), scope)
        with register(Op(f"{ns}::f(Tensor x) -> Tensor", backward=scope["backward"])):
            return torch.compiler.config.cache_key_tag

    assert tag(2) == tag(2) != tag(3)


def test_an_op_without_a_meta_does_not_run_on_fake_tensors(register, ns):
    register(Op(f"{ns}::f(Tensor x) -> Tensor"), Kernel(f"{ns}::f", torch.clone, provider="p"), name="bare")
    with FakeTensorMode(), pytest.raises(opreg.OpregError, match=r"no meta function.*'bare'"):
        opreg.get_op(f"{ns}::f")(torch.ones(1))


def test_a_backend_can_be_used_and_undone(register, ns, opreg_registry):
    class Recorder:
        options = None

        def compile(self, graph, inputs, options):
            self.options = options
            return graph.forward

    recorder = Recorder()
    handle = register(Backend(ns, recorder.compile))
    assert ns in opreg.list_backends()
    assert torch.compile(lambda x: x + 1, backend=ns, options={"a": 1})(torch.ones(1)).item() == 2
    assert recorder.options == {"a": 1}

    with pytest.raises(opreg.OpregError, match="Dynamo already has a backend named"):
        opreg_registry.register(plugin_of(Backend(ns, recorder.compile)))

    handle.undo()
    assert ns not in opreg.list_backends() + torch.compiler.list_backends()


def test_a_shape_rule_touches_one_device_and_can_be_undone(register):
    def shapes():
        with FakeTensorMode():
            return [torch.empty(3, device=device).erfinv().shape[0] for device in ("cpu", "meta")]

    rule = Meta("aten::erfinv", lambda x: x.new_empty(9), device="cpu")
    assert shapes() == [3, 3]
    handle = register(rule, name="first")
    assert shapes() == [9, 3]
    with pytest.raises(opreg.OpregError, match=r"'second'.*meta of aten::erfinv for 'cpu'.*'first'"):
        register(rule, name="second")
    handle.undo()
    assert shapes() == [3, 3]


def test_a_shape_rule_names_its_op_in_errors(register):
    def refuse(x):
        raise ArgumentError("x", "be 2-D", x.dim())

    register(Meta("aten::erfinv", refuse, device="cpu"))
    with FakeTensorMode(), pytest.raises(opreg.OpregError, match="aten::erfinv: x must be 2-D"):
        torch.empty(3).erfinv()


def test_first_use_inside_a_trace_leaves_real_module_state(tmp_path):
    plugin = """
        from opreg_core import ArgumentError, Backend, Kernel, Meta, Op, hookimpl
        opreg_ops = hookimpl(lambda: [Op("lazy::shift(Tensor x) -> Tensor")])
        opreg_kernels = hookimpl(lambda: [Kernel("lazy::shift", "lazy_kernels:shift", provider="portable")])
        opreg_metas = hookimpl(lambda: [Meta("lazy::shift", "lazy_kernels:shift_meta")])
        opreg_backends = hookimpl(lambda: [Backend("lazy", "lazy_kernels:backend")])
    """
    kernels = """
        import torch
        TABLE = torch.arange(2.0)
        def shift(x): return x + TABLE
        def shift_meta(x): return torch.empty_like(x)
        def backend(graph, inputs): return graph.forward
    """
    install_fake(tmp_path, "lazy", plugin, files={"lazy_kernels.py": kernels})
    run_python(
        """
        import torch, opreg
        assert torch.compiler.config.cache_key_tag.startswith("mine+opreg-")
        shift = torch.compile(lambda x: opreg.get_op("lazy::shift")(x), backend="aot_eager", fullgraph=True)
        with torch.inference_mode():
            assert shift(torch.ones(2)).tolist() == [1, 2]
        import lazy_kernels
        assert type(lazy_kernels.TABLE) is torch.Tensor and not lazy_kernels.TABLE.is_inference()
        assert torch.compile(lambda x: x + 1, backend="lazy")(torch.ones(1)).item() == 2

        # Dynamo came after the op was bound, and its traces must still refuse a backward.
        try:
            shift(torch.ones(2, requires_grad=True)).sum().backward()
        except opreg.OpregError as error:
            assert "declares no backward" in str(error)
        else:
            raise AssertionError("a gradient passed through")
        """,
        path=[tmp_path],
        env={"TORCH_COMPILE_CACHE_KEY_TAG": "mine"},
    )
