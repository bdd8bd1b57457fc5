"""One file for each family of ONNX ops. Importing this fills the registry."""

from convoy.importers.onnx.ops import (  # noqa: F401
    constants,
    convolution,
    elementwise,
    gather,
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
    shapes,
    slicing,
)
