"""What the errors of Ascend's libraries mean. A plugin brings `CURES` through its `opreg_cures` hook."""

from opreg_core import Cure

_SOURCE_CANN = "source /usr/local/Ascend/ascend-toolkit/set_env.sh"
_SOURCE_NNAL = "source /usr/local/Ascend/nnal/atb/set_env.sh"
_NOT_FOUND = r"\.so[.\d]*: cannot open shared object file"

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
