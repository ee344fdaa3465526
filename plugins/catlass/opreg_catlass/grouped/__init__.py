"""Grouped matmuls, in floats and in int8."""
