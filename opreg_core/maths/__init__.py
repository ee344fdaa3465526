"""Tensor maths that several plugins share. Its modules import torch, so only kernels import them."""
