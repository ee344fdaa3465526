"""Limits that the layer families share. This module imports no torch."""

from __future__ import annotations

from opreg_ascend.chips import INFERENCE
from opreg_core import Limit
from opreg_core.authoring.limits import each
from opreg_core.dtypes import dtype_name

NOT_ON_310P = Limit("the op needs an A2, A3 or 950 chip", on=INFERENCE)


def no_bfloat16_on_310p(names: str) -> Limit:
    return each(names, "not be bfloat16", lambda tensor: dtype_name(tensor) != "bfloat16", on=INFERENCE)
