"""Each family's portable kernels, and the metas that share their checks."""
