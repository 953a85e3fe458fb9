"""The public fitting functions, and the loops that drive the kernels."""
