"""Winograd's matrices for F(m, 3), derived from interpolation points, and code that applies them.

With `d` a row of m + 2 inputs and `g` a row of 3 weights, the m outputs are
`output @ ((weight @ g) * (input @ d))`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from convoy.dialect.types import Array
from convoy.lowering.emit.value import Val, fma

KERNEL = 3

# Beside 0 and infinity, each point comes with its negative, which halves the transforms' work.
# Points on both sides of 1 keep float32's rounding errors small.
_FLOAT_POINTS = {2: (1.0,), 4: (0.625, 1.5), 6: (0.5, 1.0, 2.0)}
_INTEGER_POINTS = {2: (1,), 4: (1, 2)}
_MAX_WEIGHT_GAIN = 15  # Applied twice to an int8, this stays within int16.


@dataclass(frozen=True)
class Matrices:
    input: Array
    weight: Array
    output: Array
    scale: int = 1
    """The outputs come out multiplied by this, once for each axis."""


def tiles_available(integer: bool) -> list[int]:
    return list(_INTEGER_POINTS if integer else _FLOAT_POINTS)


@functools.cache
def matrices(tile: int, integer: bool) -> Matrices:
    pairs = (_INTEGER_POINTS if integer else _FLOAT_POINTS)[tile]
    points = np.array([0, *(sign * point for point in pairs for sign in (1, -1))], np.float64)
    others = [np.delete(points, at) for at in range(len(points))]
    inputs = np.array(
        [*(np.append(polyfromroots(each), 0) for each in others), polyfromroots(points)]
    )
    weights = np.vstack([np.vander(points, KERNEL, increasing=True), np.eye(KERNEL)[-1]])
    outputs = np.vstack([np.vander(points, tile, increasing=True), np.eye(tile)[-1]]).T
    divisors = np.array([*(np.prod(p - rest) for p, rest in zip(points, others, strict=True)), 1])
    if not integer:
        return Matrices(inputs, weights / divisors[:, None], outputs)
    # Clear the fractions. The weights take as much of each factor as int16 has room for.
    scale = math.lcm(*divisors.astype(int))
    factors = scale / divisors
    room = _MAX_WEIGHT_GAIN / np.abs(weights).sum(1)
    left_over = 2 ** np.ceil(np.log2(np.maximum(np.abs(factors) / room, 1)))
    return Matrices(inputs, weights * (factors / left_over)[:, None], outputs * left_over, scale)


def transform_inputs(matrix: Array, values: Sequence[Val]) -> list[Val]:
    """The rows for `p` and `-p` are the sum and the difference of the same two halves."""
    results = [_combine(matrix[0], values)]
    for row in matrix[1:-1:2]:
        even, odd = _combine(row[::2], values[::2]), _combine(row[1::2], values[1::2])
        results += [even + odd, even - odd]
    return [*results, _combine(matrix[-1], values)]


def transform_outputs(matrix: Array, values: Sequence[Val]) -> list[Val]:
    """Even outputs need only the sum of the values at `p` and `-p`, and odd ones the difference."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    halves = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
    return [
        _combine([row[0], *row[1:-1:2], row[-1]], [values[0], *halves[number % 2], values[-1]])
        for number, row in enumerate(matrix)
    ]


def _combine(factors: Sequence[float] | Array, values: Sequence[Val]) -> Val:
    terms = [(float(f), value) for f, value in zip(factors, values, strict=True) if f]
    (factor, value), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = value if factor == 1 else value * factor
    for factor, value in rest:
        total = (
            total + value
            if factor == 1
            else total - value
            if factor == -1
            else fma(value, factor, total)
        )
    return total
