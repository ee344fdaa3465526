"""Dense matmuls of int8, int4, float8 and 2:4 sparse operands."""
