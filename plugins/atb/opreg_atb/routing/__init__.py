"""Choosing experts for a mixture-of-experts layer."""
