"""What Dynamo's `torch_dynamo_backends` entry points load."""

from __future__ import annotations

from opreg_torchair.portable import compile_portable


def opreg(module, inputs):
    return compile_portable(module, inputs)
