"""How far the sums of an integer layer can go, and the pass that picks their accumulator."""

from __future__ import annotations

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.graph import Graph
from convoy.dialect.ops import Convolution
from convoy.dialect.ops.linear import Linear
from convoy.dialect.primitives import WIDE_BITS, Levels
from convoy.dialect.side_tables import note
from convoy.dialect.types import (
    I16,
    I32,
    I64,
    Array,
    DType,
    Value,
    dtype_of,
    highest,
    lowest,
    shape_of,
)
from convoy.passes.constants import known
from convoy.passes.driver import graph_pass, pattern, rewrite
from convoy.passes.int8.quantized import is_wide
from convoy.passes.weights import outputs_last

ACCUMULATORS = {"i16": I16, "i32": I32}


def _term_axes(op: Linear) -> tuple[int, ...]:
    return (0, 1, 2) if isinstance(op, Convolution) else (-2,)


def sum_range(
    op: Linear, source: Levels, zero_point: int, weights: tuple[Array, Array], bias: Array
) -> tuple[int, int]:
    """Bounds on every partial sum, in any order, for weights between two arrays.

    Each term can be zero, so a partial sum never goes further than the whole one can.
    """
    low, high = source.low - zero_point, source.high - zero_point
    least, most = weights
    if least is most:
        positive = np.maximum(most, 0).sum(_term_axes(op), I64)
        negative = most.sum(_term_axes(op), I64) - positive
        lows, highs = low * positive + high * negative, high * positive + low * negative
    else:
        products = [x * int(w.flat[0]) for x in (low, high) for w in weights if w.size]
        terms = np.prod([most.shape[axis] for axis in _term_axes(op)], dtype=I64)
        lows, highs = terms * min(products, default=0), terms * max(products, default=0)
    lows, highs = lows + np.minimum(bias, 0), highs + np.maximum(bias, 0)
    return int(lows.min(initial=0)), int(highs.max(initial=0))


def holds(dtype: DType, bounds: tuple[int, int]) -> bool:
    return lowest(dtype) <= bounds[0] and bounds[1] <= highest(dtype)


def _range_of(op: Linear) -> tuple[int, int]:
    if (weight := known(op.weight)) is not None:
        weights = (outputs_last(op, weight),) * 2
    else:
        dtype, shape = dtype_of(op.weight), shape_of(op.weight)
        least, most = (np.broadcast_to(end(dtype), shape) for end in (lowest, highest))
        weights = outputs_last(op, least), outputs_last(op, most)
    bias = np.zeros(1, I32) if op.bias is None else known(op.bias)
    inputs = Levels.of(dtype_of(op.input), op.schedule.input_bits)
    if bias is None:
        low, high = sum_range(op, inputs, op.zero_point, weights, np.zeros(1, I32))
        return low + int(lowest(I32)), high + int(highest(I32))
    return sum_range(op, inputs, op.zero_point, weights, bias)


@pattern(Linear)
def prove_input_bits(op: Linear) -> Value | None:
    proved = op.schedule.without("input_bits")
    if is_wide(op.input):
        proved |= {"input_bits": WIDE_BITS}
    return None if proved == op.schedule else op.with_(schedule=proved).build()


@pattern(Linear)
def choose_accumulator(op: Linear) -> Value | None:
    given = op.schedule.get("accumulator")
    if op.infer_sum().dtype != I32 or dtype_of(op.input) == I32:
        require(given is None, "does not sum 8- or 16-bit integers, so it takes no accumulator")
        return None
    bounds = _range_of(op)
    reach = f"its sums can reach from {bounds[0]} to {bounds[1]}"
    safe = [name for name, dtype in ACCUMULATORS.items() if holds(dtype, bounds)]
    if given is not None:
        require(given in ACCUMULATORS, f'has accumulator {given!r}, which is not "i16" or "i32"')
        require(given in safe, f"could overflow the accumulator {given}: {reach}")
        note(op.name, f"accumulator {given}: {reach}")
        return None
    if not safe:  # The schedule stays silent, as it states only what is proved.
        note(op.name, f"no accumulator is proved safe: {reach}, and wrap around outside int32")
        return None
    note(op.name, f"accumulator {safe[0]}: {reach}")
    return op.with_(schedule=op.schedule | {"accumulator": safe[0]}).build()


@graph_pass("infer-accumulators")
def infer_accumulators(graph: Graph) -> None:
    """Give each integer layer the narrowest accumulator that its weights prove safe.

    One that a setting names is checked, and refused if it could overflow. A layer that reads the
    results of `quantize_i13` also gets `input_bits`, which tells its kernels how far they can go.
    """
    rewrite(graph, [prove_input_bits])
    rewrite(graph, [choose_accumulator])
