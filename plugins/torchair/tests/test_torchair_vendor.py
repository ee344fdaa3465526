"""backend="opreg" against the real torchair and npugraph_ex, as far as they go without a device."""

import json
import sys

import pytest
from torchair_stubs import TESTS, with_torchair

from support.processes import run

# GE goes first: the vendor cannot start it after npugraph_ex.
SCENARIOS = """
    vendor_names overrides_slot dropout_decompositions ge_whole_graph ge_vendor_alone_fails ge_split_around_atb
    ge_split_keeps_aliases ge_split_around_a_body ge_split_in_a_no_grad_block
    ge_split_in_other_blocks ge_split_across_a_tuple ge_gets_no_idle_pieces ge_training ge_converter_hook
    torchair_captures_where_npugraph_ex_is_absent bad_option_value explain_knows_converters capture_options
    capture_writes_in_place capture_splits_at_host_arguments inductor_loads_the_vendors_backend
"""


def play(install, folder, names):
    script = TESTS / "torchair_vendor_scenarios.py"
    output = run([sys.executable, script, *names.split()], env=install.env, cwd=folder).stdout
    outcomes = json.loads(output.partition("\nOUTCOMES")[2].splitlines()[0])

    def outcome(name):
        assert "error" not in outcomes[name], outcomes[name]["error"]
        return outcomes[name]["value"]

    return outcome


@pytest.fixture(scope="module")
def install(torch_npu_install, tmp_path_factory):
    return with_torchair(torch_npu_install(), tmp_path_factory.mktemp("torchair_stubs"))


@pytest.fixture(scope="module")
def outcome(install, tmp_path_factory):
    return play(install, tmp_path_factory.mktemp("scenarios"), SCENARIOS)


def work(graphs):
    """Each GE graph's ops, without those that only carry values."""
    return [[op for op in graph if op not in ("Data", "Const", "Identity", "NetOutput")] for graph in graphs]


def test_a_graph_of_aten_ops_goes_to_ge_whole(outcome):
    assert work(outcome("ge_whole_graph")) == [["Add", "Relu"]]


def test_one_registry_op_sinks_a_graph_that_goes_to_torchair_directly(outcome):
    assert "No AscendIR Double" in outcome("ge_vendor_alone_fails")


def test_the_graph_is_split_around_an_atb_op(outcome):
    static, dynamic = outcome("ge_split_around_atb")
    assert work(static) == work(dynamic) == [["Add"], ["Relu"]]


def test_an_eager_write_to_a_view_reaches_its_base(outcome):
    assert len(outcome("ge_split_keeps_aliases")) == 3


def test_a_body_that_holds_a_registry_op_runs_eagerly(outcome):
    assert work(outcome("ge_split_around_a_body")) == [["Add"], ["Relu"]]


def test_a_split_inside_no_grad_loses_no_gradient(outcome):
    graphs = work(outcome("ge_split_in_a_no_grad_block"))
    assert ["Add"] in graphs and ["Relu"] in graphs and ["ReluGrad"] not in graphs


def test_a_split_inside_inference_mode_and_autocast(outcome):
    graphs = work(outcome("ge_split_in_other_blocks"))
    assert graphs[:2] == [["Add"], ["Relu"]] and ["MatMul" in graph for graph in graphs[2:]] == [True, True]


def test_a_tuple_is_unpacked_in_the_piece_that_makes_it(outcome):
    first, second = work(outcome("ge_split_across_a_tuple"))
    assert "ArgMaxWithValue" in first and "Relu" in second


def test_views_allocations_and_writes_alone_stay_eager(outcome):
    assert work(outcome("ge_gets_no_idle_pieces")) == [["Relu"]]


def test_gradients_flow_through_the_pieces(outcome):
    assert work(outcome("ge_training"))[:3] == [["Add"], ["Relu"], ["ReluGrad"]]


def test_a_plugins_converter_keeps_its_op_in_the_graph(outcome):
    graphs = outcome("ge_converter_hook")
    assert work(graphs["declared"]) == [["Add", "Muls", "Relu"]]
    assert work(graphs["twin"]) == [["Add", "TensorMove", "Adds", "Relu"]]
    assert work(graphs["undone"]) == [["Add"], ["Relu"]]


def test_options_reach_torchairs_fields_and_do_not_leak(outcome):
    assert outcome("torchair_captures_where_npugraph_ex_is_absent") == [
        ["reduce-overhead", True, True],
        ["max-autotune", False, False],
    ]


def test_options_reach_npugraph_ex_and_do_not_leak(outcome):
    assert outcome("capture_options") == [[True, False], [False, True]]


def test_a_bad_value_names_its_option(outcome):
    assert "refuses the value of option 'frozen_parameter'" in outcome("bad_option_value")


def test_npugraph_ex_writes_in_place_through_twins(outcome):
    assert outcome("capture_writes_in_place") is True


def test_a_capture_holds_only_ops_whose_lengths_the_vendor_refreshes(outcome):
    assert outcome("capture_splits_at_host_arguments") == {
        "paged": [["atb._npu_paged_attention"]],
        "computed": [[], []],
        "unpadded": [[], []],
    }


def test_inductor_is_entered_through_the_vendors_hook(outcome):
    first, with_fallback_random, second, without = outcome("inductor_loads_the_vendors_backend")
    assert first == second == "vendor"
    assert with_fallback_random == "opreg_torchair.dropout" and without.startswith("torch.")


def test_explain_asks_torchair(outcome):
    converters = outcome("explain_knows_converters")
    assert (converters["aten::relu"], converters["atb::_npu_reshape_and_cache"]) == (True, False)


def test_dropout_decompositions_use_the_vendors_ops_on_npu_only(outcome):
    assert outcome("dropout_decompositions") == {
        "npu:0 0.75": [
            [["npu._npu_dropout.default"], ["npu.npu_dropout_backward.default", 0.75]],
            "torch.uint8",
            [32],
        ],
        "npu:0 1.0": [[], "torch.bool", [3, 50]],
        "npu:0 0.0": [[], "torch.bool", [3, 50]],
        "cpu 0.75": [[["aten.native_dropout.default", None]], "torch.bool", [3, 50]],
    }


def test_inductors_slot_is_left_to_torch_npu_unless_asked_for(outcome):
    assert outcome("overrides_slot") == ["NoneType", "NpuOverrides", "NoneType"]


def test_with_autoload_the_two_names_are_the_vendors(outcome):
    assert outcome("vendor_names") == ["torch_npu.dynamo"] * 2


@pytest.mark.exhaustive
def test_ge_after_capture_says_what_to_do(install, tmp_path):
    outcome = play(install, tmp_path, "capture_writes_in_place ge_after_capture")
    assert "Compile a GE graph first" in outcome("ge_after_capture")
