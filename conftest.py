"""Fixtures for the tests of the core and of every plugin."""

import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from support.torch_npu import make_install

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# Not the user's own cache, but one that all workers and their children share, so that there is one build.
os.environ["OPREG_CPU_CACHE"] = os.path.join(tempfile.gettempdir(), f"opreg-tests-{os.geteuid()}")
TESTS_OF_PORTABLE = [Path(__file__).parent / "plugins" / name / "tests" for name in ("atb", "catlass", "npu")]


@pytest.fixture(scope="module", autouse=True)
def portable_kernels(request):
    """The tests of the plugins that define ops are of their own kernels, which the provider cpu outranks."""
    if request.path.parent not in TESTS_OF_PORTABLE:
        yield
        return
    import opreg

    with opreg.prefer("portable"):
        yield


@pytest.fixture(scope="session")
def torch_npu_install(tmp_path_factory):
    """`torch_npu_install(missing=None)` gives the real wheel on link stubs; see `make_install`."""
    return cache(lambda missing=None: make_install(tmp_path_factory.mktemp("stubs"), missing))
