"""Ops that communicate: matmuls fused with a collective, and experts split over ranks."""
