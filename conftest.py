"""Fixtures for the tests of the core and of every plugin."""

from functools import cache

import pytest
from hypothesis import settings

from support.torch_npu import make_install

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def torch_npu_install(tmp_path_factory):
    """`torch_npu_install(missing=None)` gives the real wheel on link stubs; see `make_install`."""
    return cache(lambda missing=None: make_install(tmp_path_factory.mktemp("stubs"), missing))
