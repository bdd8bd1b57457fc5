"""GridSample, as a weighted sum of gathered pixels."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from convoy.dialect.composites import reshape, slice_axis, transpose
from convoy.dialect.errors import require
from convoy.dialect.expr import Arg, Expr, call
from convoy.dialect.ops import GatherND, elementwise
from convoy.dialect.types import F32, Value, dtype_of, shape_of
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.registry import imports


class _Tap(NamedTuple):
    """Along one axis, for every point of the grid."""

    index: Value
    weight: Value


def _position(extent: int, padding: str, align_corners: bool) -> Expr:
    """From the grid's -1 to 1, to pixels."""
    low, length = (0.0, extent - 1.0) if align_corners else (-0.5, float(extent))
    offset = call("mul", call("add", Arg(0), 1.0), length / 2)
    if padding == "reflection" and length:
        folded = call("sub", call("fmod", call("abs", offset), 2 * length), length)
        offset = call("sub", length, call("abs", folded))
    position = call("add", offset, low)
    return position if padding == "zeros" else call("clip", position, 0.0, extent - 1.0)


def _taps(position: Value, extent: int, is_nearest: bool) -> list[_Tap]:
    """A tap outside the image, or at NaN, reads pixel 0 with no weight."""

    def tap(place: str, weight: str) -> _Tap:
        pixel = Expr.parse(place)
        inside = call("bit_and", call("ge", pixel, 0.0), call("lt", pixel, float(extent)))
        return _Tap(
            elementwise(call("to_i32", call("where", inside, pixel, 0.0)), position),
            elementwise(call("where", inside, Expr.parse(weight), 0.0), position),
        )

    if is_nearest:
        return [tap("round(x0)", "1.0")]
    fraction = "sub(x0, floor(x0))"
    return [tap("floor(x0)", f"sub(1.0, {fraction})"), tap("add(floor(x0), 1.0)", fraction)]


@imports("GridSample", limits="2-D, linear or nearest, float32 and float16.")
def grid_sample(node: Node) -> Value:
    image, grid, attributes = node[0], node[1], node.attributes
    require(len(shape_of(image)) == 4, "only 2-D sampling is supported")
    require(dtype_of(image) == dtype_of(grid) == F32, "needs float32 or float16 operands")
    mode = attributes.choice("mode", "linear", "bilinear", "nearest")
    padding = attributes.choice("padding_mode", "zeros", "border", "reflection")
    batch, channels, height, width = shape_of(image)
    points = shape_of(grid)
    require(len(points) == 4 and points[::3] == (batch, 2), f"a grid cannot have shape {points}")
    require(height and width, "the image is empty")

    def taps(number: int, extent: int) -> list[_Tap]:
        formula = _position(extent, padding, attributes.flag("align_corners"))
        position = elementwise(formula, slice_axis(grid, 3, number, 1))
        return _taps(position, extent, mode == "nearest")

    pixels = reshape(transpose(image, (0, 2, 3, 1)), (batch, height * width, channels))
    total = None
    for row, column in itertools.product(taps(1, height), taps(0, width)):
        index = elementwise(
            call("add", call("mul", Arg(0), width), Arg(1)), row.index, column.index
        )
        weight = elementwise("mul(x0, x1)", row.weight, column.weight)
        term = elementwise("mul(x0, x1)", GatherND(pixels, index, 1).build(), weight)
        total = term if total is None else elementwise("add(x0, x1)", total, term)
    assert total is not None
    return transpose(total, (0, 3, 1, 2))
