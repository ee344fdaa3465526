"""A simulated npu device over host memory, as an opreg plugin."""
