"""Runs beside the real torch_npu, in a process of its own: `python torchair_vendor_scenarios.py NAME...`.

There is no device, so CPU tensors pose as npu ones. GE's conversion is real, and its IR is recorded; the
graph that it was made from then runs in GE's place. Each scenario's outcome is printed as JSON.
"""

import json
import sys
import traceback
from unittest import mock

import torch
import torchair_toy_ops
from torch._subclasses import FakeTensorMode

import opreg
import opreg_torchair
from opreg_ascend import vendors
from opreg_core import Converter, hookimpl
from opreg_torchair import backend

toy = torch.ops.toy
ge_graphs = []


def pose_as_npu():
    backend.device_types = lambda module: {"npu"}
    torch.npu.current_device = lambda: 0
    torch.npu.current_stream = torch.npu.Stream = mock.MagicMock()


def record_ge():
    import torchair
    from torchair import npu_fx_compiler
    from torchair._ge_concrete_graph import fx2ge_converter

    fx2ge_converter.initialize_graph_engine = lambda *options: None
    convert = npu_fx_compiler._NpuFxCompiler._gen_compiled_gm

    def recording(self, module, inputs, *rest):
        concrete = convert(self, module, inputs, *rest)
        ge_graphs.append([op.type for op in concrete.graph.op])

        # Like GE, it gives each result memory of its own.
        def run(*args):
            return [out.clone() if isinstance(out, torch.Tensor) else out for out in module(*args)]

        return run

    assert torchair.CompilerConfig().mode.value == "max-autotune"
    return mock.patch.object(npu_fx_compiler._NpuFxCompiler, "_gen_compiled_gm", recording)


def through_ge(function, make_inputs, **settings):
    """Checks results and inputs against eager's, and returns the op types of each GE graph."""
    torch.compiler.reset()
    ge_graphs.clear()
    ours, theirs = make_inputs(), make_inputs()
    with record_ge():
        got = torch.compile(function, backend="opreg", fullgraph=True, **settings)(*ours)
    torch.testing.assert_close((got, ours), (function(*theirs), theirs))
    return list(ge_graphs)


def ramp(*shape):
    return torch.linspace(-1, 1, torch.Size(shape).numel()).view(shape)


def message_of(action):
    torch.compiler.reset()
    try:
        action()
    except Exception as error:
        return str(error)
    return None


def ge_whole_graph():
    return through_ge(lambda x: (x + 1).relu(), lambda: [ramp(4, 4)])


def cache_step(x, key_cache, value_cache, slots):
    key = (x + 1).view(-1, 2, 8)
    torch.ops.atb._npu_reshape_and_cache(key, key, key_cache, value_cache, slots)
    return key_cache.relu()


def cache_inputs():
    return [ramp(3, 16), ramp(4, 16, 2, 8), ramp(4, 16, 2, 8), torch.tensor([5, 0, 33], dtype=torch.int32)]


def ge_split_around_atb():
    return [through_ge(cache_step, cache_inputs, dynamic=dynamic) for dynamic in (False, True)]


def ge_vendor_alone_fails():
    import torchair

    unknown_to_cann = mock.patch(
        "torchair.core._torchair.get_registered_ir_def", return_value=("ERROR", [], [], [])
    )
    with record_ge(), unknown_to_cann:
        return message_of(lambda: torch.compile(toy_step, backend=torchair.get_npu_backend())(ramp(4, 4)))


def toy_step(x):
    return toy.double(x + 1).relu()


def ge_split_keeps_aliases():
    def function(x):
        whole = x + 1
        whole.mul_(2)
        first, second = whole.split(2)
        toy.bump(first[1])
        total = toy.bump_and_sum(second)
        largest, _ = (whole + total.sum()).max(dim=1)
        toy.secret_bump(largest)
        return whole.relu(), largest

    return through_ge(function, lambda: [ramp(4, 4)])


def ge_training():
    return trained_through_ge(toy_step)


def trained_through_ge(function, **settings):
    torch.compiler.reset()
    ge_graphs.clear()
    x, reference = (ramp(4, 4).requires_grad_() for _ in range(2))
    with record_ge():
        torch.compile(function, backend="opreg", fullgraph=True, **settings)(x).sum().backward()
    function(reference).sum().backward()
    torch.testing.assert_close(x.grad, reference.grad)
    return list(ge_graphs)


def ge_split_around_a_body():
    def function(x):
        return torch.utils.checkpoint.checkpoint(toy_step, x + 1, use_reentrant=False).relu()

    return through_ge(function, lambda: [ramp(4, 4)])


def ge_split_in_a_no_grad_block():
    def function(x):
        learned = x * 3
        with torch.no_grad():
            fixed = toy_step(x)
        return learned * fixed * x.size(0)

    return trained_through_ge(function, dynamic=True)


def ge_split_in_other_blocks():
    def function(x):
        with torch.inference_mode():
            y = toy_step(x)
        with torch.autocast("cpu", torch.bfloat16):
            return toy.double(y @ x) @ x

    return through_ge(function, lambda: [ramp(4, 4)])


def ge_split_across_a_tuple():
    def function(x):
        both = (x + 1).max(dim=1)
        return toy.double(both[0]).relu() + both[1]

    return through_ge(function, lambda: [ramp(4, 4)])


def ge_gets_no_idle_pieces():
    def function(x):
        out = torch.empty_like(x)
        toy.double.out(x, out=out)
        out[0] = x[1]
        return toy.double(out.view(-1)).relu()

    return through_ge(function, lambda: [ramp(4, 4)])


def convert_double(x, meta_outputs=None):
    from torchair._ge_concrete_graph import ge_apis as ge

    return ge.Muls(x, value=2.0)


def convert_bump(x, meta_outputs=None):
    from torchair._ge_concrete_graph import ge_apis as ge

    ge.Adds(x, value=1.0)


class Converters:
    @hookimpl
    def opreg_converters(self):
        yield Converter("toy::double", convert_double, compiler="ge")
        yield Converter("toy::secret_bump", convert_bump, compiler="ge")
        yield Converter("toy::bump", convert_bump, compiler="another")


def ge_converter_hook():
    def writing_step(x):
        y = x + 1
        toy.secret_bump(y)
        return y.relu()

    handle = opreg.register_plugin(Converters(), name="converters")
    declared = through_ge(toy_step, lambda: [ramp(4, 4)])
    twin = through_ge(writing_step, lambda: [ramp(4, 4)])
    handle.undo()
    return {"declared": declared, "twin": twin, "undone": through_ge(toy_step, lambda: [ramp(4, 4)])}


def configs_seen(package, *all_settings):
    """The config that each compile hands to the vendor."""
    seen = []
    real = package.get_npu_backend

    def spy(compiler_config):
        seen.append(compiler_config)
        real(compiler_config=compiler_config)
        return lambda module, inputs: module

    with mock.patch.object(package, "get_npu_backend", spy, create=True):
        for settings in all_settings:
            torch.compiler.reset()
            torch.compile(lambda x: x + 1, backend="opreg", **settings)(ramp(2))
    return seen


def every_option():
    from opreg_torchair.settings import TORCHAIR_FIELDS

    return dict.fromkeys(TORCHAIR_FIELDS, False) | {
        "mode": "reduce-overhead",
        "force_eager": True,
        "capture_limit": 8,
        "use_graph_pool": (0, 1),
        "_vllm_aclnn_static_kernel_sym_range": [1, 2],
        "post_grad_custom_pre_pass": print,
        "post_grad_custom_post_pass": print,
    }


def torchair_captures_where_npugraph_ex_is_absent():
    import torchair

    real = vendors._import_once
    absent = ModuleNotFoundError(name="npugraph_ex")
    with mock.patch.object(
        vendors, "_import_once", lambda name: absent if name == "npugraph_ex" else real(name)
    ):
        configs = configs_seen(torchair, {"options": every_option()}, {})
    return [
        [
            config.mode.value,
            bool(config.debug.run_eagerly),
            bool(config.debug.aclgraph.disable_reinplace_inplaceable_ops_pass),
        ]
        for config in configs
    ]


def bad_option_value():
    function = torch.compile(lambda x: x + 1, backend="opreg", options={"frozen_parameter": "perhaps"})
    return message_of(lambda: function(ramp(2)))


def explain_knows_converters():
    report = opreg_torchair.explain(cache_step, *cache_inputs())
    return {row.op: row.ge_converter for row in report.rows}


def capture_options():
    import npugraph_ex

    configs = configs_seen(npugraph_ex, {"options": every_option()}, {"mode": "reduce-overhead"})
    return [[bool(config.force_eager), bool(config.inplace_pass)] for config in configs]


def capture_writes_in_place():
    def step(cache, x):
        toy.secret_bump(cache)
        return toy.double.out(x + cache[0], out=torch.empty_like(x))

    ours, theirs = ([ramp(4, 4), ramp(4)] for _ in range(2))
    options = {"mode": "reduce-overhead", "force_eager": True, "inplace_pass": False}
    got = torch.compile(step, backend="opreg", fullgraph=True, options=options)(*ours)
    in_place = ours[0].data_ptr() in torchair_toy_ops.written_pointers[-2:]
    torch.testing.assert_close((got, ours), (step(*theirs), theirs))
    return in_place


def captured_ops(function, *inputs, **settings):
    """The ATB ops of each graph that npugraph_ex is given. Checks the results against eager's."""
    import npugraph_ex

    graphs = []
    real = npugraph_ex.get_npu_backend

    def spy(compiler_config):
        def backend(module, examples):
            graphs.append([str(node.target) for node in module.graph.nodes if "atb" in str(node.target)])
            return real(compiler_config=compiler_config)(module, examples)

        return backend

    torch.compiler.reset()
    options = {"mode": "reduce-overhead", "force_eager": True, "inplace_pass": False}
    with mock.patch.object(npugraph_ex, "get_npu_backend", spy, create=True):
        got = torch.compile(function, backend="opreg", fullgraph=True, options=options, **settings)(*inputs)
    torch.testing.assert_close(got, function(*inputs))
    return graphs


def capture_splits_at_host_arguments():
    def paged(query, cache, table, lengths):
        out = torch.empty_like(query)
        torch.ops.atb._npu_paged_attention(query + 1, cache, cache, 2, 2, 0.5, table, lengths, out)
        return out.relu()

    def computed(query, cache, table, lengths):
        return paged(query, cache, table, lengths + 1)

    def unpadded(query, cache, table, lengths):
        out = torch.empty_like(query)
        torch.ops.atb._npu_flash_attention_unpad(query + 1, query, query, lengths, 0.5, 2, 2, out)
        return out.relu()

    numbers = torch.tensor([[0], [1]], dtype=torch.int32), torch.ones(2, dtype=torch.int32)
    inputs = ramp(2, 2, 16), ramp(2, 16, 2, 16), *numbers
    return {function.__name__: captured_ops(function, *inputs) for function in (paged, computed, unpadded)}


def inductor_loads_the_vendors_backend():
    """What happens, in order. Neither the vendor's backend nor Inductor's code would run without a device."""
    from torch._inductor import compile_fx
    from torch_npu.utils import _dynamo

    events = []

    def compiling(module, inputs, **settings):
        dropout = compile_fx.select_decomp_table()[torch.ops.aten.native_dropout.default]
        events.append(dropout.__module__)
        return module

    with (
        mock.patch.object(_dynamo, "register_inductor_npu", lambda: events.append("vendor")),
        mock.patch.object(_dynamo, "_lazy_inductor_setup"),
        mock.patch.object(compile_fx, "compile_fx", compiling),
    ):
        for fallback_random in (True, False):
            torch.compiler.reset()
            with torch._inductor.config.patch(fallback_random=fallback_random):
                torch.compile(lambda x: x + 1, backend="opreg", options={"compiler": "inductor"})(ramp(2))
    return events


def ge_after_capture():
    return message_of(ge_whole_graph)


def dropout_decompositions():
    from torch.fx.experimental.proxy_tensor import make_fx

    def both_ways(x, p):
        result, mask = torch.ops.aten.native_dropout(x, p, None)
        return torch.ops.aten.native_dropout_backward(result, mask, 0.0 if p == 1 else 1 / (1 - p)), mask

    outcome = {}
    for device, p in [("npu:0", 0.75), ("npu:0", 1.0), ("npu:0", 0.0), ("cpu", 0.75)]:
        with FakeTensorMode():
            x = torch.empty(3, 50, device=device)
        table = opreg_torchair.dropout_decompositions(fallback_random=True)
        graph = make_fx(both_ways, decomposition_table=table, tracing_mode="fake")(x, p).graph
        calls = [[str(node.target), *node.args[2:]] for node in graph.nodes if "dropout" in str(node.target)]
        mask = graph.output_node().args[0][1].meta["val"]
        outcome[f"{device} {p}"] = [calls, str(mask.dtype), list(mask.shape)]
    return outcome


def overrides_slot():
    """Who has Inductor's slot: at first, on request, and after the undo."""
    from torch._inductor.codegen.common import device_op_overrides_dict as table

    owners = [type(table.get("npu")).__name__]
    undo = opreg_torchair.use_device_overrides()
    owners.append(type(table.get("npu")).__name__)
    undo()
    return [*owners, type(table.get("npu")).__name__]


def vendor_names():
    return [torch._dynamo.lookup_backend(name).__module__ for name in ("npu", "npugraph_ex")]


if __name__ == "__main__":
    opreg.register_plugin(torchair_toy_ops, name="toy")
    pose_as_npu()
    outcomes = {}
    for name in sys.argv[1:]:
        try:
            outcomes[name] = {"value": globals()[name]()}
        except Exception:
            outcomes[name] = {"error": traceback.format_exc()}
    print("\nOUTCOMES", json.dumps(outcomes), flush=True)
