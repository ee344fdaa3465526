"""A test module imports `seeded` to have each of its tests draw the same numbers every time."""

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
