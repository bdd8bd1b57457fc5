"""The C sources that are linked around a model's kernels."""
