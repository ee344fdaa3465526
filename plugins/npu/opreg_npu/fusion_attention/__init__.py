"""Attention for training, with its gradient."""
