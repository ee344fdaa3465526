"""The plugin's declarations, by the names of their Python functions."""

from opreg_catlass.plugin import opreg_families
from opreg_catlass.vendor import BUILT_FOR

OPS = {op.python_name: op for family in opreg_families() for op in family.ops}


def chip_for(op):
    return "Ascend910B4" if BUILT_FOR[2201] in op.limits else "Ascend950PR_9599"
