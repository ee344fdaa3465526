"""Stand-ins for the vendor's Python packages. They exist in `sys.modules` only, so they shadow nothing
until the simulator is on."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from types import ModuleType

import torch

from opreg_core import services
from opreg_sim import _torch, distributed, places, triton_adapter
from opreg_sim.errors import NotSimulatedModule, not_simulated
from opreg_sim.standins import formats, memory, metadata, operators, properties, runtime, streams
from opreg_sim.standins.modules import imports_unasked, spec_for

# Each stand-in, and what it offers: all the public names of a module here, "module.name", or
# "module.name as other". "-name" leaves out one that the real module lacks.
_SOURCES = {
    "acl": ("acl",),
    "acl.rt": ("extras.memcpy",),
    "npugraph_ex": ("compilers",),
    "npugraph_ex.configs": (),
    "npugraph_ex.configs.compiler_config": ("compilers.CompilerConfig", "compilers._process_kwargs_options"),
    "npugraph_ex.npu_fx_compiler": ("compilers._NpuFxCompiler", "compilers.get_npu_backend"),
    "torchair": (
        "compilers.TorchairConfig as CompilerConfig",
        "compilers.get_torchair_backend as get_npu_backend",
        "compilers.register_replacement",
    ),
    "torchair.configs": (),
    "torchair.configs.compiler_config": ("compilers.TorchairConfig as CompilerConfig",),
    "torch_npu._C": ("native",),
    "torch_npu._C._distributed_c10d": ("hccl",),
    "torch_npu._inductor": (),
    "torch_npu.atb": (),
    "torch_npu.contrib": (),
    "torch_npu.contrib.transfer_to_npu": ("transfer",),
    "torch_npu.npu": (
        "runtime",
        "options",
        "properties",
        "memory",
        "seeding",
        "streams",
        "graphs",
        "markers",
        "tensor_types",
        "extras.get_soc_version",
        "extras.NPUPluggableAllocator",
    ),
    "torch_npu.npu.amp": ("amp",),
    "torch_npu.npu.amp.autocast_mode": ("amp", "-GradScaler"),
    "torch_npu.npu.amp.grad_scaler": ("amp.GradScaler",),
    "torch_npu.npu.graphs": ("graphs",),
    "torch_npu.npu.memory": ("memory", "-mem_get_info", "extras.NPUPluggableAllocator"),
    "torch_npu.npu.random": ("seeding", "-_get_generator", "-default_generators"),
    "torch_npu.npu.streams": ("streams.Event", "streams.ExternalEvent", "streams.Stream"),
    "torch_npu.npu.utils": (
        *(
            f"runtime.{name}"
            for name in ("current_device", "device", "device_of", "set_device", "synchronize")
        ),
        *(f"streams.{name}" for name in ("StreamContext", "current_stream", "default_stream", "set_stream")),
        "extras.get_soc_version",
        "properties.get_cann_version",
        "runtime.is_bf16_supported",
        "streams.stream",
    ),
    "torch_npu.op_plugin": (),
    "torch_npu.op_plugin.atb": (),
    "torch_npu.op_plugin.atb._atb_ops": ("extras._register_atb_extensions",),
    "torch_npu.optim": ("optim", "optim_extra"),
    "torch_npu.profiler": ("profiler",),
    "torch_npu.profiler.dynamic_profile": ("dynamic_profile",),
    "torch_npu.testing": (),
    "torch_npu.testing.common_distributed": ("common_distributed",),
    "torch_npu.testing.decorator": ("decorator",),
    "torch_npu.testing.common_utils": ("common_utils",),
    "torch_npu.testing.testcase": ("testcase",),
    "torch_npu.utils": ("properties.get_cann_version",),
}
# Never loaded by a look at their parent's attributes.
_ACT_ON_IMPORT = {"torch_npu.contrib.transfer_to_npu"}


@cache
def device_module() -> ModuleType:
    """`torch_npu.npu`, which is also `torch.npu`."""
    return _from_sources("torch_npu.npu")


def install() -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] in ("acl", "torch_npu")]:
        del sys.modules[name]
    # Worked out once: a finder that asked the registry at every import would wait for its lock.
    packages = places.packages()
    sys.meta_path.insert(0, _Finder(packages, places.has_npu_ops()))
    sys.meta_path.append(_Refuser(packages))
    # An installed torch_npu holds its namespace back until it is imported. That now finds the stand-in.
    services.vendor_is_loaded("npu")
    formats.define_ops()
    vars(torch.version)["cann"] = properties.CANN_VERSION
    vars(_put("torch_npu"))["npu_quant_max"] = torch.ops.npu.npu_quant_max
    for source in (memory, runtime, streams):
        _torch.answer_accelerator_calls(source.ACCELERATOR_ANSWERS)
    streams.serve_generic_classes()
    if distributed.install():
        _put("torch_npu._C._distributed_c10d")
    for name in ("torch_npu.atb", "torch_npu.npu", *places.ops_by_module()):
        if name.startswith("torch_npu."):
            _put(name)
    for name in _SOURCES:
        if name.startswith("torch_npu.npu."):
            sys.modules[name.replace("torch_npu", "torch", 1)] = _put(name)
    _torch.fold_in_dynamo(
        ["torch.npu.current_device", "torch.npu.get_device_properties", "torch.npu.is_available"],
        guarded=["torch.npu.current_device"],
        results=[properties.DeviceProperties],
    )


def _put(name: str) -> ModuleType:
    """Import a stand-in without the import system, which may be in the midst of that very import."""
    parent, _, child = name.rpartition(".")
    if name not in sys.modules:
        build = _builder(name)
        assert build is not None
        sys.modules[name] = build()
        if parent:
            vars(_put(parent))[child] = sys.modules[name]
    return sys.modules[name]


def _builder(name: str) -> Callable[[], ModuleType] | None:
    if name == "torch_npu.npu":
        return device_module
    if name in _SOURCES:
        return lambda: _from_sources(name)
    return operators.builder(name, _children(name))


def _from_sources(name: str) -> ModuleType:
    members: dict[str, object] = {}
    for entry in _SOURCES[name]:
        if entry.startswith("-"):
            del members[entry[1:]]
            continue
        path, _, alias = entry.partition(" as ")
        module, _, only = path.partition(".")
        source = import_module(f"{__name__}.{module}")
        members |= {alias or key: getattr(source, key) for key in ([only] if only else source.__all__)}
    return operators.with_ops(name, members, _children(name))


def _children(name: str) -> list[str]:
    paths = (path.rpartition(".") for path in _SOURCES.keys() - _ACT_ON_IMPORT)
    return [child for parent, _, child in paths if parent == name]


@dataclass(eq=False)
class _Finder:
    """Comes before every other finder, so that an installed vendor's package is not loaded."""

    packages: set[str]
    has_metadata: bool

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> list[Distribution]:
        return metadata.distributions(context.name if context else None) if self.has_metadata else []

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        build = _builder(name) if name.partition(".")[0] in self.packages else None
        return None if build is None else spec_for(name, build)


@dataclass(eq=False)
class _Refuser:
    """Comes last, to say why an import fails. To `importlib.util.find_spec` the module is simply absent."""

    packages: set[str]

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "triton" and name.partition(".")[0] not in self.packages:
            return
        if sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
            parent, _, child = name.rpartition(".")
            why = triton_adapter.CURE if name == "triton" else f"{not_simulated(name)}."
            # `from parent import child` swaps an error that carries the name for one that gives no reason.
            in_from = (
                sys._getframe(4).f_code.co_name == "_call_with_frames_removed"
                and sys._getframe(5).f_code.co_name == "_handle_fromlist"
                and not imports_unasked(sys._getframe(6), child)
            )
            message = f"No module named {name!r}: {why}{places.advice(parent, child)}"
            raise NotSimulatedModule(message, name=None if in_from else name)
