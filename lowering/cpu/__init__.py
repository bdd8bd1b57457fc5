"""Kernels for CPUs, in the vector dialect."""
