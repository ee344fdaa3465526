"""`torch_npu`, `torch_npu.atb` and `torch_catlass`, whose ops are those of the installed plugins."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

import torch
from importlib_metadata import distribution

from opreg_core import services
from opreg_core.catalogue import Catalogue
from opreg_core.schema import namespace_of
from opreg_sim.standins import formats
from opreg_sim.standins.modules import stand_in

# ATB's `npu_*` ops are in `torch_npu.atb`, and its `_npu_*` ops in `torch_npu`, except for these.
_PRIVATE_IN_ATB = (
    "_npu_flash_attention_prefix_v2",
    "_npu_flash_attention_v2",
    "_npu_multi_head_latent_attention_get_workspace",
    "_npu_paged_attention_v2",
    "_npu_paged_attention_v2_get_workspace",
)


def builder(name: str) -> Callable[[], ModuleType] | None:
    """What builds the stand-in of that name, if there is one."""
    if name == "torch_npu":
        members = {key: getattr(formats, key) for key in formats.__all__}
        members |= formats.DTYPE_CODES | {"npu_quant_max": torch.ops.npu.npu_quant_max}
        return partial(_with_ops, name, members | {"__version__": torch.__version__.partition("+")[0]})
    if name == "torch_npu.atb":
        return partial(_with_ops, name, {})
    if name == "torch_catlass" and (package := _package_that_fills("catlass")):
        return partial(_catlass, package)
    return None


def _with_ops(module: str, members: dict[str, Any]) -> ModuleType:
    def offered() -> dict[str, str]:
        return _homes(services.catalogue())[module]

    return stand_in(module, members, further=offered, fetch=lambda name: services.get_op(offered()[name]))


@lru_cache(maxsize=1)
def _homes(catalogue: Catalogue) -> dict[str, dict[str, str]]:
    """For each module, its attributes and the ops that they are."""
    homes: dict[str, dict[str, str]] = {"torch_npu": {}, "torch_npu.atb": {}}
    for op in catalogue.packets:
        namespace, _, name = op.partition("::")
        if namespace == "atb" and (not name.startswith("_") or name in _PRIVATE_IN_ATB):
            homes["torch_npu.atb"][name] = op
        elif namespace in ("atb", "npu"):
            homes["torch_npu"][name] = op
    return homes


def _package_that_fills(namespace: str) -> str | None:
    for entry in services.catalogue().entries.values():
        plugin = entry.plugin
        if namespace_of(entry.name) == namespace and plugin.distribution:
            points = distribution(plugin.distribution).entry_points.select(group="opreg", name=plugin.name)
            return next((str(point.module).partition(".")[0] for point in points), None)
    return None


def _catlass(package: str) -> ModuleType:
    # With the vendor each op also has a module of its name, which the function then hides. Were these
    # left for later, importing one would hide the function instead.
    real_ops = import_module(f"{package}.ops")
    with_helpers = {found.name for found in iter_modules(real_ops.__path__)}
    for name in with_helpers | set(real_ops.__all__):
        path = f"torch_catlass.ops.{name}"
        if name in with_helpers:
            sys.modules[path] = _forwarding(path, import_module(f"{package}.ops.{name}"), {}, also=name)
        elif name.islower():
            sys.modules[path] = stand_in(path, {}, further={name}.copy, fetch=partial(getattr, real_ops))
    ops = sys.modules["torch_catlass.ops"] = _forwarding("torch_catlass.ops", real_ops, {})
    return _forwarding(
        "torch_catlass", import_module(package), {"ops": ops, "clear_jit_cache": _clear_nothing}
    )


def _forwarding(name: str, real: ModuleType, members: dict[str, Any], also: str = "") -> ModuleType:
    @cache
    def names() -> set[str]:
        versions = [key for key in dir(real) if key == "__version__" or key.startswith("__catlass_")]
        return {*real.__all__, *versions, *filter(None, [also])}

    return stand_in(name, members, further=names, fetch=partial(getattr, real))


def _clear_nothing() -> None:
    """The simulator compiles nothing, and leaves a real cache alone."""
