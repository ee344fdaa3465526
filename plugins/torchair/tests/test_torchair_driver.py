"""The C++ kernel driver, built on the wheel's headers and run against a recording runtime."""

import shutil
from pathlib import Path

import pytest
from torch.utils.cpp_extension import include_paths

from opreg_torchair.inductor.overrides import NpuOverrides
from support.processes import run
from support.torch_npu import require_wheel

SOURCES = Path(__file__).parent / "driver"

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="the driver needs a C++ compiler")


@pytest.fixture
def headers():
    return require_wheel() / "torch_npu" / "include"


def compile_cpp(folder, *arguments):
    (folder / "driver.h").write_text(NpuOverrides().kernel_driver())
    run(["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-I.", *arguments], cwd=folder)


@pytest.mark.parametrize(("sanitizer", "queue"), [("address,undefined", "NEWER"), ("thread", "OLDER")])
def test_the_driver_under_a_sanitizer(sanitizer, queue, headers, tmp_path):
    compile_cpp(
        tmp_path,
        *(f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", f"-D{queue}_TORCH_NPU", "-pthread"),
        *("-I", SOURCES / "queue", "-isystem", headers, SOURCES / "exercise_driver.cpp", "-o", "exercise"),
    )
    for direct in (None, "1"):
        folder = tmp_path / f"direct_{direct}"
        folder.mkdir()
        result = run([tmp_path / "exercise"], cwd=folder, env={"OPREG_DIRECT_LAUNCH": direct}, check=False)
        if "unexpected memory mapping" in result.stderr:
            pytest.skip("this kernel randomises addresses more than the thread sanitizer allows")
        assert (result.returncode, result.stdout, result.stderr) == (0, "all unloaded\n", "")


def test_the_driver_needs_only_canns_headers(headers, tmp_path):
    (tmp_path / "twice.cpp").write_text('#include "driver.h"\n#include "driver.h"\n')
    compile_cpp(tmp_path, "-fsyntax-only", "-isystem", headers / "third_party/acl/inc", "twice.cpp")


@pytest.mark.exhaustive
def test_the_fragments_compile_against_torch_npus_own_headers(headers, tmp_path):
    overrides = NpuOverrides()
    (tmp_path / "wrapper.cpp").write_text(
        f"""{overrides.kernel_header()}
        #include "driver.h"
        void run({overrides.cpp_stream_type()} stream) {{
          {overrides.cpp_device_guard()} device(0);
          {overrides.cpp_stream_guard()} guard({overrides.cpp_getStreamFromExternal()}(stream, 0));
          {overrides.cpp_kernel_type()} kernel = loadKernel("add.bin", "add", "aiv", 0);
          launchKernel(kernel, Grid(1, 1, 1), stream, "", 0, "add");
        }}
        """
    )
    folders = [headers, headers / "third_party/acl/inc", *include_paths()]
    compile_cpp(
        tmp_path, "-std=c++20", "-fsyntax-only", *(f"-isystem{path}" for path in folders), "wrapper.cpp"
    )
