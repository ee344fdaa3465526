import inspect
import pickle
import pydoc
from pathlib import Path

import pytest
import torch

import opreg
import opreg_atb
from support.processes import run_python

NAMES = [name.removeprefix("atb::") for name in opreg.list_ops(plugin="atb")]


def test_every_op_is_a_documented_function_that_pickles():
    assert len(NAMES) == 29
    assert sorted(opreg_atb.__all__) == NAMES
    manual = pydoc.render_doc(opreg_atb, renderer=pydoc.plaintext)
    for name in NAMES:
        function = getattr(opreg_atb, name)
        assert pickle.loads(pickle.dumps(function)) is function
        assert f"{name}(" in manual
        assert function.__doc__.splitlines()[0] in manual


@pytest.mark.parametrize("name", NAMES)
def test_signatures_follow_the_schemas(name):
    parameters = inspect.signature(getattr(opreg_atb, name)).parameters
    packet = getattr(torch.ops.atb, name)
    for overload in packet.overloads():
        arguments = getattr(packet, overload)._schema.arguments
        names = [argument.name for argument in arguments]
        assert [name for name in parameters if name in names] == names
        for argument in arguments:
            parameter = parameters[argument.name]
            assert (parameter.kind is parameter.KEYWORD_ONLY) == argument.kwarg_only
            assert not argument.has_default_value() or parameter.default == argument.default_value


def test_the_stub_is_current():
    stub = Path(opreg_atb.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
    assert stub == opreg_atb._surface.stub(), "run: make docs"


def test_half_of_the_out_tensors_picks_no_overload():
    with pytest.raises(opreg.OpregError, match=r"npu_fused_add_topk_div: .* \(y, indices\); got \(y\)"):
        opreg_atb.npu_fused_add_topk_div(torch.ones(2, 4), torch.ones(4), y=torch.ones(2, 1))


def test_a_disabled_plugin_is_named():
    result = run_python("import opreg_atb; opreg_atb.npu_ring_mla", env={"OPREG_DISABLE": "atb"}, check=False)
    assert "OPREG_DISABLE" in result.stderr.splitlines()[-1]


def test_first_use_inside_a_trace_and_compiling_every_function():
    run_python("""
        import sys
        import opreg_atb
        from opreg_atb import plugin

        assert "npu_ring_mla" in dir(opreg_atb) and not hasattr(opreg_atb, "npu_ring")
        assert "torch" not in sys.modules

        import torch

        @torch.compile(backend="eager", fullgraph=True)
        def keep_best(scores):
            opreg_atb._npu_group_topk(scores, k=1, group_num=2)
            return scores + 1

        assert keep_best(torch.tensor([[1.0, 2.0]])).tolist() == [[1, 3]]

        from opreg_core import services
        from opreg_core.targets import resolve

        called = []

        def backend(graph, inputs):
            called.extend(str(node.target) for node in graph.graph.nodes if str(node.target).startswith("atb."))
            return graph

        torch._dynamo.config.capture_dynamic_output_shape_ops = True
        for name in opreg_atb.__all__:
            if name == "_npu_paged_attention_v2_get_workspace" and torch.__version__ < "2.9":
                continue  # That Dynamo insists that a call with out= returns a tensor of out's shape.
            compiled = torch.compile(getattr(opreg_atb, name), backend=backend, fullgraph=True)
            for entry in services.catalogue().overloads(f"atb::{name}"):
                sample = next(iter(resolve(entry.op.samples)()))
                compiled(*sample.args, **sample.kwargs)
                assert called.pop().removesuffix(".default") == entry.name.replace("::", ".")
    """)
