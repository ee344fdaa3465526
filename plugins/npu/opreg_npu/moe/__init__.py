"""Gating, routing and permutation for mixtures of experts."""
