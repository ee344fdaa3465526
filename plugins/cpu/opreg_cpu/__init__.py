"""The provider `cpu`: native kernels for other plugins' ops. Importing it builds nothing."""
