"""The fragments of Python and C++ that Inductor writes into code for the `npu` device."""

from __future__ import annotations

from collections.abc import Callable
from importlib.resources import files
from keyword import iskeyword
from typing import Any

from opreg_core import ArgumentError
from opreg_torchair.inductor import _torch


class NpuOverrides(_torch.DeviceOpOverrides):
    """Each Python fragment is one line, since Inductor indents only the first."""

    def import_get_raw_stream_as(self, name: str) -> str:
        return f"from torch_npu._C import _npu_getCurrentRawStream as {_identifier(name)}"

    def set_device(self, device_idx: int) -> str:
        return f"torch.npu.set_device({device_idx})"

    def synchronize(self) -> str:
        return f"{self.current_stream()}.synchronize()"

    def device_guard(self, device_idx: int) -> str:
        return f"torch.npu.utils.device({device_idx})"

    def current_stream(self) -> str:
        return "torch.npu.current_stream()"

    def stream_handle(self, stream_name: str) -> str:
        return f"{stream_name}.npu_stream"

    def cpp_device_guard(self) -> str:
        return "c10_npu::NPUGuard"

    def cpp_aoti_device_guard(self) -> str:
        return "AOTINpuGuard"

    def cpp_stream_guard(self) -> str:
        return "c10_npu::NPUStreamGuard"

    def cpp_aoti_stream_guard(self) -> str:
        return "AOTINpuStreamGuard"

    def cpp_getStreamFromExternal(self) -> str:
        return "c10_npu::getStreamFromExternal"

    def cpp_stream_type(self) -> str:
        return "aclrtStream"

    def aoti_get_stream(self) -> str:
        return "aoti_torch_get_current_npu_stream"

    def cpp_kernel_type(self) -> str:
        return "void*"

    def cpp_device_ptr(self) -> str:
        return "void*"

    def kernel_header(self) -> str:
        return (
            "#include <torch_npu/csrc/core/npu/NPUGuard.h>\n#include <torch_npu/csrc/core/npu/NPUStream.h>\n"
        )

    def abi_compatible_header(self) -> str:
        return "#include <torch_npu/csrc/inductor/aoti_runtime/utils_npu.h>\n"

    def kernel_driver(self) -> str:
        return (files("opreg_torchair.inductor") / "kernel_driver.h").read_text(encoding="utf-8")

    def tma_descriptor_helpers(self) -> str:
        """Tensor memory accelerators are NVIDIA's."""
        return ""

    def cpp_scratch(self, idx: int, workspace: Any = None, prefix: str | None = None) -> None:
        """A launch takes no scratch argument."""

    cpp_global_scratch = cpp_scratch


def use_device_overrides() -> Callable[[], None]:
    """Make Inductor use these overrides for `npu`, even in the place of torch_npu's. Returns the undo."""
    table, ours = _torch.overrides_by_device(), NpuOverrides()
    previous = table.get("npu")
    table["npu"] = ours

    def undo() -> None:
        if table.get("npu") is ours:
            del table["npu"]
            if previous is not None:
                table["npu"] = previous

    return undo


def _identifier(name: str) -> str:
    if not name.isidentifier() or iskeyword(name):
        raise ArgumentError("name", "be a Python identifier", repr(name))
    return name
