"""Floating-point matmuls: plain, with an activation or an addend, and batched."""
