"""Matmuls of MX operands, dense and grouped."""
