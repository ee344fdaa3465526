"""Sparse attention and its indexer."""
