"""From a graph to CUDA kernels. docs/cuda.md describes them."""
