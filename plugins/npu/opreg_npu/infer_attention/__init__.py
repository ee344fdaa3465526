"""Attention for inference, over whole or paged keys."""
