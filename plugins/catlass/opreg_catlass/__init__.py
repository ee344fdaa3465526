"""Ascend's CATLASS kernels for any device, as an opreg plugin."""
