"""Where the vendor's packages offer each op, by the plugins' declarations. This module imports no torch."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache

from opreg_core import Vendor, services
from opreg_core.catalogue import Catalogue


def ops_by_module() -> dict[str, dict[str, str]]:
    """For each of the vendor's modules, its attributes and the ops that they are."""
    return _ops_by_module(services.catalogue())


@lru_cache(maxsize=1)
def _ops_by_module(catalogue: Catalogue) -> dict[str, dict[str, str]]:
    modules: dict[str, dict[str, str]] = defaultdict(dict, torch_npu={})
    for packet, overloads in catalogue.packets.items():
        namespace, _, name = packet.partition("::")
        placed = [entry.op for entry in overloads if entry.op.vendor_module]
        for op in placed:
            modules[str(op.vendor_module)][op.python_name or name] = packet
        if namespace == "npu" and not placed:
            modules["torch_npu"][name] = packet
    for module in list(modules):
        while module := module.rpartition(".")[0]:
            modules.setdefault(module, {})
    return dict(modules)


def mirrors() -> dict[str, str]:
    """Each of the vendor's packages that a plugin's package can stand in for, and that package."""
    return _mirrors(services.catalogue())


@lru_cache(maxsize=1)
def _mirrors(catalogue: Catalogue) -> dict[str, str]:
    vendors = [owned.declaration for owned in catalogue.declared(Vendor)]
    # torch_npu holds the device's module too, so no plugin's package can be all of it.
    return {
        vendor.module: vendor.mirror for vendor in vendors if vendor.mirror and vendor.module != "torch_npu"
    }


def packages() -> set[str]:
    """The top-level packages that have a stand-in."""
    declared = (module.partition(".")[0] for module in (*ops_by_module(), *mirrors()))
    return {"acl", "npugraph_ex", "torchair", *declared}


def has_npu_ops() -> bool:
    """Whether the ops that libraries expect of every torch_npu are there."""
    return "npu_fusion_attention" in ops_by_module()["torch_npu"]


def advice(module: str, name: str) -> str:
    """Which plugin to install for a name that is absent, if it looks like one of that plugin's ops."""
    if module == "torch_npu" and name.startswith("npu_") and not has_npu_ops():
        return " The plugin opreg-npu brings torch_npu's npu_* ops: pip install opreg-npu."
    is_atb = module == "torch_npu.atb" or (module == "torch_npu" and name.startswith("_npu_"))
    if is_atb and "npu_" in name and "torch_npu.atb" not in ops_by_module():
        return " The plugin opreg-atb brings the ATB ops: pip install opreg-atb."
    return ""
