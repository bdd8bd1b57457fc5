"""Everything that the author of a convolution algorithm needs."""

from convoy.lowering.cpu.algorithm import Algorithm, Knobs, Parameters, register_algorithm
from convoy.lowering.cpu.stage import Feed, Stage
from convoy.lowering.emit.control import accumulate, loop, tiles, vectors
from convoy.lowering.emit.index import Index, vector_at
from convoy.lowering.emit.lanes import sum_lanes
from convoy.lowering.emit.value import Val, constant, fma

__all__ = [
    "Algorithm",
    "Feed",
    "Index",
    "Knobs",
    "Parameters",
    "Stage",
    "Val",
    "accumulate",
    "constant",
    "fma",
    "loop",
    "register_algorithm",
    "sum_lanes",
    "tiles",
    "vector_at",
    "vectors",
]
