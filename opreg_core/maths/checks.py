"""The released home of some of `opreg_core.authoring.checks`."""

from opreg_core.authoring.checks import (
    either,
    expect_choice,
    expect_device,
    expect_dtype,
    expect_rank,
    expect_shape,
)

__all__ = ["either", "expect_choice", "expect_device", "expect_dtype", "expect_rank", "expect_shape"]
