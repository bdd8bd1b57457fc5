"""One file for each family of ONNX ops. Importing this fills the registry."""

from convoy.importers.onnx.ops import (  # noqa: F401
    attention,
    constants,
    convolution,
    einsum,
    elementwise,
    gather,
    grid_sample,
    masking,
    matmul,
    microsoft,
    movement,
    normalization,
    pooling,
    quantization,
    reduction,
    resize,
    selection,
    sequences,
    shapes,
    slicing,
)
