"""The BLAS-style ops."""
