"""Ascend's ATB operators for any device, as an opreg plugin."""
