"""Ascend's ATB operators for any device, as an opreg plugin.

Each op is a function here, with the vendor's name and arguments. Importing the package loads nothing:
the first use of a function imports torch and registers the ops.
"""

from opreg_core.surface import Surface as _Surface

_surface = _Surface(
    __name__,
    "opreg_atb.functions:functions",
    imports="""
from collections.abc import Sequence

import torch
from torch import Tensor

from opreg_atb.functions import no_overload
""",
)
__getattr__, __dir__ = _surface.attributes_of(__name__)
