"""A file for each loss: its value and gradient in a map, put together from kernels."""
