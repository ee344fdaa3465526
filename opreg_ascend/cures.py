"""What the errors of Ascend's libraries mean. A plugin brings `CURES` through its `opreg_cures` hook."""

from opreg_core import Cure

_SOURCE_CANN = "source /usr/local/Ascend/ascend-toolkit/set_env.sh"
_SOURCE_NNAL = "source /usr/local/Ascend/nnal/atb/set_env.sh"
_NOT_FOUND = r"\.so[.\d]*: cannot open shared object file"

NO_NNAL = Cure(
    "libatb" + _NOT_FOUND,
    "NNAL is not installed, or not on the loader path",
    f"Install NNAL, then run: {_SOURCE_NNAL}",
)
NO_CANN = Cure(
    f"lib(hccl|ascendcl|ge_runner|graph|acl_op_compiler|acl_tdt_channel){_NOT_FOUND}"
    "|in the CANN installation path",
    "CANN is not installed, or not on the loader path",
    f"Install the CANN toolkit, then run: {_SOURCE_CANN}",
)
NO_DRIVER = Cure(
    "lib(ascend_hal|drvdsmi_host|dcmi)" + _NOT_FOUND,
    "the Ascend driver is not installed, or not on the loader path",
    "Install the Ascend driver, or give a container the host's /usr/local/Ascend/driver. "
    "Its lib64/driver and lib64/common must be on LD_LIBRARY_PATH.",
)
NO_KERNELS = Cure(
    "libopapi" + _NOT_FOUND + r"|libopapi\.so ?not found",
    "CANN's kernels package is not installed, or is too old for the op",
    f"Install the kernels package (also called ops) for this chip and this CANN, then run: {_SOURCE_CANN}",
)
OLD_NNAL = Cure(
    r"undefined symbol: _ZNK?3atb",
    "NNAL is older than torch_npu needs",
    f"Install the NNAL release that has CANN's version, then run: {_SOURCE_NNAL}",
)
MIXED_ABIS = Cure(
    r"undefined symbol: \S*(3Mki|Mki::)",
    "ATB libraries of two builds or C++ ABIs are probably mixed",
    "Keep one cxx_abi folder on LD_LIBRARY_PATH: in a fresh shell, with N = 1 if "
    f"torch.compiled_with_cxx11_abi() and else 0, run: {_SOURCE_NNAL} --cxx_abi=N",
)
OTHER_TORCH = Cure(
    # CATLASS's library is built by its user, so its plugin has another cure.
    r"(?<!libcatlass_torch\.so: )undefined symbol: _ZNK?(5torch|3c10|2at)",
    "the library was built for another torch",
    "Install the release that is built for this torch. For torch-npu, `opreg doctor` prints the line.",
)
OTHER_ACCELERATOR = Cure(
    "Two accelerators cannot be used",
    "torch was built for another accelerator",
    "Install the CPU build of the same torch release.",
)
FULL_TLS = Cure(
    "cannot allocate memory in static TLS block",
    "the library was loaded too late to get room for its thread-local data",
    "Name the library in LD_PRELOAD before Python starts.",
)
NOT_BUILT = Cure(
    r"No module named 'torch_npu\.(_C|version)'",
    "this torch_npu lacks its built parts",
    "If a source folder of torch_npu hides the wheel, start Python in another directory.",
)
NUMPY_2 = Cure(
    r"error code is 500001\b|`np\.float_` was removed",
    "CANN could not start, as happens to CANN 8.2 and older under numpy 2",
    "With such a CANN, run: pip install 'numpy<2'",
)

CURES = (
    NO_NNAL,
    NO_CANN,
    NO_DRIVER,
    NO_KERNELS,
    OLD_NNAL,
    MIXED_ABIS,
    OTHER_TORCH,
    OTHER_ACCELERATOR,
    FULL_TLS,
    NOT_BUILT,
    NUMPY_2,
)
