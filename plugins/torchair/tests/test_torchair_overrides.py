"""Inductor's device overrides: the fragments, and when they are registered."""

import ast
import inspect

import pytest
from torch._inductor.codegen.common import (
    DeviceOpOverrides,
    device_op_overrides_dict,
    get_device_op_overrides,
)

import opreg
import opreg_torchair
from opreg_core import DeviceOverrides, hookimpl
from opreg_torchair.inductor.overrides import NpuOverrides
from support.processes import run_python


def declaring(*declarations):
    class Plugin:
        @hookimpl
        def opreg_device_overrides(self):
            return declarations

    return Plugin()


def test_every_abstract_method_is_implemented():
    methods = inspect.getmembers(NpuOverrides, inspect.isfunction)
    assert [name for name, method in methods if "NotImplementedError" in method.__code__.co_names] == []


def test_python_fragments_parse_at_any_indent():
    overrides = NpuOverrides()
    lines = [
        overrides.import_get_raw_stream_as("get_raw_stream"),
        overrides.set_device(1),
        overrides.synchronize(),
        f"with {overrides.device_guard(1)}: stream = {overrides.current_stream()}",
        overrides.stream_handle("stream"),
    ]
    (function,) = ast.parse("def call():\n" + "".join(f"    {line}\n" for line in lines)).body
    assert len(function.body) == len(lines)


def test_a_name_cannot_become_code():
    with pytest.raises(opreg.OpregError, match="name must be a Python identifier"):
        NpuOverrides().import_get_raw_stream_as("stream; print(1)")


def test_a_plugins_overrides_take_only_a_free_slot_and_can_be_undone():
    cpu = get_device_op_overrides("cpu")
    plugin = declaring(
        DeviceOverrides("toy", DeviceOpOverrides),
        DeviceOverrides("cpu", DeviceOpOverrides),
        DeviceOverrides("unwanted", DeviceOpOverrides, when=lambda: False),
    )
    handle = opreg.register_plugin(plugin, name="overrides")
    table = dict(device_op_overrides_dict)
    handle.undo()
    assert type(table["toy"]) is DeviceOpOverrides and table["cpu"] is cpu and "unwanted" not in table
    assert "toy" not in device_op_overrides_dict


def test_an_explicit_request_replaces_the_slots_owner_until_undone(monkeypatch):
    monkeypatch.setitem(device_op_overrides_dict, "npu", vendors := DeviceOpOverrides())
    undo = opreg_torchair.use_device_overrides()
    assert isinstance(get_device_op_overrides("npu"), NpuOverrides)
    undo()
    assert get_device_op_overrides("npu") is vendors


def test_they_arrive_with_inductor_and_a_broken_plugin_does_not_stop_it():
    result = run_python(
        """
        import sys, opreg
        from opreg_core import DeviceOverrides, hookimpl

        class Broken:
            @hookimpl
            def opreg_device_overrides(self):
                return [DeviceOverrides("toy", "nowhere:Overrides")]

        opreg.register_plugin(Broken(), name="broken")
        assert "torch._inductor" not in sys.modules and "torch._dynamo" not in sys.modules
        import torch._inductor.codegen.cpu_device_op_overrides
        from torch._inductor.codegen.common import get_device_op_overrides

        print(*(type(get_device_op_overrides(device)).__name__ for device in ("npu", "cpu", "cuda")))
        """
    )
    assert result.stdout.split() == ["NpuOverrides", "CpuDeviceOpOverrides", "CUDADeviceOpOverrides"]
    assert "Inductor goes without the toy device overrides from plugin" in result.stderr


@pytest.mark.parametrize(
    "first",
    [
        "from opreg_torchair import use_device_overrides",
        pytest.param("from opreg_torchair import dropout_decompositions", marks=pytest.mark.exhaustive),
    ],
)
def test_they_arrive_when_the_plugin_itself_is_first_to_import_inductor(first):
    code = f"""
        import opreg
        {first}
        from torch._inductor.codegen.common import get_device_op_overrides

        print(type(get_device_op_overrides("npu")).__name__)
        """
    assert run_python(code, env={"OPREG_STRICT": "1"}).stdout.split() == ["NpuOverrides"]
