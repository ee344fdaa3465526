"""Compile backends, shape rules and Inductor overrides for Ascend, as an opreg plugin."""
