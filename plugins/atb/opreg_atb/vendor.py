"""How torch_npu's ATB library is loaded, and what its loader errors mean."""

from __future__ import annotations

import sys
from importlib import import_module

from opreg_core import Cure, Vendor

_SOURCE_CANN = "source /usr/local/Ascend/ascend-toolkit/set_env.sh"
_SOURCE_NNAL = "source /usr/local/Ascend/nnal/atb/set_env.sh"
_NOT_FOUND = r"\.so[.\d]*: cannot open shared object file"

# torch_npu's metas for these stay in place, but they describe its kernels and can differ from the portable
# ones (the dtype of lse, for one). So ours are also declared as rules for CPU tensors.
OPS_WITH_METAS = (
    "atb::npu_fused_add_topk_div",
    "atb::npu_mla_preprocess",
    "atb::npu_multi_head_latent_attention",
    "atb::npu_multi_head_latent_attention.lse",
    "atb::npu_self_attention_prefix_encoder",
)


def load_library() -> None:
    """torch_npu imports even when the library does not load, and keeps the error for its first use."""
    torch_npu = import_module("torch_npu")
    register = getattr(sys.modules.get("torch_npu.op_plugin.atb._atb_ops"), "_register_atb_extensions", None)
    if register is None:
        raise RuntimeError(f"torch_npu {getattr(torch_npu, '__version__', '')} brings no ATB library")
    register()


VENDORS = (
    Vendor(
        "atb",
        module="torch_npu",
        load=load_library,
        device="npu",
        cure="Install CANN, NNAL and the torch-npu release that matches torch; `opreg doctor` checks all three.",
    ),
)

CURES = (
    Cure(
        "libatb" + _NOT_FOUND,
        "NNAL is not installed, or not on the loader path",
        f"Install NNAL, then run: {_SOURCE_NNAL}",
    ),
    Cure(
        "lib(hccl|ascendcl|ge_runner|graph|acl_op_compiler|acl_tdt_channel)" + _NOT_FOUND,
        "CANN is not installed, or not on the loader path",
        f"Install the CANN toolkit, then run: {_SOURCE_CANN}",
    ),
    Cure(
        r"undefined symbol: _ZNK?3atb",
        "NNAL is older than torch_npu needs",
        f"Install the NNAL release that has CANN's version, then run: {_SOURCE_NNAL}",
    ),
    Cure(
        r"undefined symbol: \S*(3Mki|Mki::)",
        "ATB libraries of two builds or C++ ABIs are probably mixed",
        "Keep one cxx_abi folder on LD_LIBRARY_PATH: in a fresh shell, with N = 1 if "
        f"torch.compiled_with_cxx11_abi() and else 0, run: {_SOURCE_NNAL} --cxx_abi=N",
    ),
    Cure(
        r"undefined symbol: _ZNK?(5torch|3c10|2at)",
        "the library was built for another torch",
        "Install the torch that has torch_npu's base version: for torch-npu 2.9.0.post2, pip install torch==2.9.0",
    ),
    Cure(
        "Two accelerators cannot be used",
        "torch was built for another accelerator",
        "Install the CPU build of the same torch release.",
    ),
)
