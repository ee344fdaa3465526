"""Accumulating a weight gradient in float32."""
