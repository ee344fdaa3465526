"""Sampling, loss, the optimiser and the cast."""
