"""Globs over the names of Ascend chips, by generation, for declaring limits."""

A2 = ("Ascend910B*", "Ascend910_93*")
INFERENCE = ("Ascend310P*",)
ASCEND_950 = ("Ascend950*",)
