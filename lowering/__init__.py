"""Graph to code: formulas, the memory plan, and the CPU and GPU kernels."""
