"""Pools."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from convoy.dialect.composites import broadcast, padded_apart
from convoy.dialect.errors import require
from convoy.dialect.expr import Arg, call
from convoy.dialect.extent import capacity, maximum, minimum
from convoy.dialect.ops import Pool, Reduce, constant, elementwise
from convoy.dialect.types import Shape, Value, ceil_div, dtype_of, lowest, shape_of
from convoy.dialect.window import Window
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.ops.elementwise import NO_FLOAT64, cast
from convoy.importers.onnx.ops.windows import pads_of, sliding_windows
from convoy.importers.onnx.registry import Bounded, imports


def _rounded_up(window: Window, extent: int) -> Window:
    """`ceil_mode` adds a last, partial window, unless it would start in the padding."""
    count = ceil_div(window.before + extent + window.after - window.span, window.stride) + 1
    count = minimum(count, maximum(count - 1, ceil_div(window.before + extent, window.stride)))
    return dataclasses.replace(
        window, after=maximum(window.reach(count) - window.before - extent, 0)
    )


def pool_windows(node: Node, image: Shape) -> tuple[tuple[Window, ...], tuple[Window, ...]]:
    """As they are declared, and as they are used."""
    declared = sliding_windows(node, node.attributes.ints("kernel_shape"), image)
    if node.attributes.flag("ceil_mode"):
        return declared, tuple(map(_rounded_up, declared, image))
    return declared, declared


def pool(node: Node, x: Value, kind: str) -> Value:
    image = shape_of(x)[2:]
    declared, used = pool_windows(node, image)
    if node.attributes.flag("count_include_pad") and len(image) > 2:
        require(
            not any(
                new.dilation > 1 and capacity(new.after - old.after) > 0
                for old, new in zip(declared, used, strict=True)
            ),
            "runtimes disagree on what count_include_pad counts in a dilated 3-D window "
            "that ceil_mode lets overhang",
        )
    counts_pads = node.attributes.flag("count_include_pad")
    padded, steady = padded_apart(x, used, lowest(dtype_of(x)) if kind == "max" else 0)
    if kind == "mean" and padded != x:
        return _mean_by_mask(_slide(padded, "sum", steady), image, declared, used, counts_pads)
    counted = [capacity(each) for each in pads_of((Window(), Window(), *declared))]
    return _slide(padded, kind, steady, tuple(counted) if counts_pads else ())


def _mean_by_mask(
    sums: Value, image: Shape, declared: Sequence[Window], used: Sequence[Window], counts_pads: bool
) -> Value:
    """Where pads vary, the same windows over an image of ones count the taps."""
    if counts_pads:
        image = tuple(w.before + n + w.after for w, n in zip(declared, image, strict=True))
        used = [
            dataclasses.replace(new, before=0, after=maximum(new.after - old.after, 0))
            for old, new in zip(declared, used, strict=True)
        ]
    ones, steady = padded_apart(broadcast(constant(np.float32(1)), (1, 1, *image)), used)
    return elementwise("div(x0, x1)", sums, cast(_slide(ones, "sum", steady), dtype_of(sums)))


def _slide(x: Value, kind: str, spatial: Sequence[Window], counted: tuple[int, ...] = ()) -> Value:
    used = (Window(), Window(), *spatial)
    strides, dilations = tuple(w.stride for w in used), tuple(w.dilation for w in used)
    return Pool(
        x,
        kind,
        tuple(window.size for window in used),
        strides=strides if max(strides) > 1 else (),
        dilations=dilations if max(dilations) > 1 else (),
        pads=pads_of(used) if any(pads_of(used)) else (),
        counted_pads=counted if any(counted) else (),
    ).build()


def global_pool(x: Value, kind: str) -> Value:
    rank = len(shape_of(x))
    require(rank >= 3, f"the input {shape_of(x)} has no spatial axis")
    return Reduce(x, kind, tuple(range(2, rank))).build()


@imports(
    "AveragePool",
    limits="In 3-D, not `dilations`, `ceil_mode` and `count_include_pad` all at once.",
    bounded=Bounded.ROWS,
)
def average_pool(node: Node) -> Value:
    return pool(node, node[0], "mean")


@imports("GlobalMaxPool", bounded=Bounded.ROWS)
def global_max_pool(node: Node) -> Value:
    return global_pool(node[0], "max")


@imports("GlobalAveragePool", bounded=Bounded.ROWS)
def global_average_pool(node: Node) -> Value:
    return global_pool(node[0], "mean")


@imports("LpPool", "GlobalLpPool", limits=NO_FLOAT64, bounded=Bounded.ROWS)
def norm_pool(node: Node) -> Value:
    p = node.attributes.int("p", 2)
    require(p > 0, "p must be positive")
    power = "mul(x0, x0)" if p == 2 else call("pow", call("abs", Arg(0)), float(p))
    powers, is_global = elementwise(power, node[0]), "kernel_shape" not in node.attributes
    total = global_pool(powers, "sum") if is_global else pool(node, powers, "sum")
    return elementwise("sqrt(x0)" if p == 2 else call("pow", Arg(0), 1 / p), total)
