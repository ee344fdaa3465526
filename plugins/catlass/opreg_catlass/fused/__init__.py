"""Matmuls fused with a quantisation, a dequantisation or a choice of epilogues."""
