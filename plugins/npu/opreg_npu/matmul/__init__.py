"""Quantised and batched matmuls."""
