"""The `__init__` of the stub `torch_catlass`: it takes the steps that the vendor's import takes."""

import ctypes
import os
from pathlib import Path

import torch
import torch_npu

print("loading the CATLASS stub")
__catlass_tag__, __catlass_commit__ = "v0.0", "0000000"
__version__ = __catlass_version__ = f"{__catlass_tag__}+{__catlass_commit__}+20000101000000"

_base = Path(__file__).parent
os.environ["CATLASS_JIT_VERSION"] = __version__
os.environ["CATLASS_JIT_PKG_DIR"] = str(_base)
os.environ["STUB_IMPORTS"] = str(int(os.environ.get("STUB_IMPORTS", "0")) + 1)

if torch_npu.npu.device_count() <= 0 or "310" in torch_npu.npu.get_device_name():
    raise RuntimeError("the stub cannot tell the architecture")
if not (_base / "lib" / "jit").is_dir():
    raise RuntimeError("the stub is incomplete")
torch.ops.load_library(str(_base / "lib" / "libcatlass_torch.so"))
calls = ctypes.c_int.in_dll(ctypes.CDLL(str(_base / "lib" / "libcatlass_torch.so")), "stub_calls")
