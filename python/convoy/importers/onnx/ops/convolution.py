"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convoy.dialect.composites import padded_apart, reshape, transpose
from convoy.dialect.errors import require
from convoy.dialect.ops import Conv, ConvTranspose
from convoy.dialect.types import Shape, Value, shape_of
from convoy.dialect.window import Window
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.ops import volumes, windows
from convoy.importers.onnx.registry import Bounded, imports

LIMITS = "1-D to 3-D."


def _kernel(node: Node, image: Value, weight: Value) -> Shape:
    rank, kernel = len(shape_of(image)), shape_of(weight)[2:]
    require(rank in (3, 4, 5), f"only 1-D to 3-D are supported, and the input has rank {rank}")
    require(len(kernel) == rank - 2, f"the weight {shape_of(weight)} does not have rank {rank}")
    declared = node.attributes.ints("kernel_shape", kernel)
    require(declared == kernel, f"kernel_shape is {declared}, but the weight has {kernel}")
    return kernel


def _planar(x: Value) -> Value:
    shape = shape_of(x)
    return reshape(x, (*shape[:2], 1, shape[2])) if len(shape) == 3 else x


def _like(image: Value, result: Value) -> Value:
    shape = shape_of(result)
    return result if len(shape_of(image)) == 4 else reshape(result, (*shape[:2], shape[3]))


def _geometry(node: Node, axes: Sequence[Window]) -> dict[str, Any]:
    planar = (Window(), *axes)[-2:]
    return {
        "strides": tuple(window.stride for window in planar),
        "dilations": tuple(window.dilation for window in planar),
        "pads": windows.pads_of(planar),
        "groups": node.attributes.int("group", 1),
    }


def convolve(node: Node, x: Value, weight: Value, bias: Value | None, zero_point: int = 0) -> Value:
    axes = windows.sliding_windows(node, _kernel(node, x, weight), shape_of(x)[2:])
    x, axes = padded_apart(x, axes, zero_point)

    def planar(x: Value, weight: Value, bias: Value | None) -> Value:
        return Conv(x, weight, bias, zero_point=zero_point, **_geometry(node, axes)).build()

    if len(axes) == 3:
        return volumes.convolved(planar, x, weight, bias, axes[0], zero_point)
    return _like(x, planar(_planar(x), _planar(weight), bias))


@imports("Conv", limits=LIMITS, bounded=Bounded.ROWS)
def conv(node: Node) -> Value:
    return convolve(node, node[0], node[1], node.optional(2))


def _outputs_first(weight: Value, groups: int) -> Value:
    """ONNX stores a transposed convolution's weight as `[inputs, outputs of a group, ...]`."""
    inputs, outputs, *kernel = shape_of(weight)
    require(groups > 0 and inputs % groups == 0, f"{groups} groups do not divide {inputs} channels")
    if groups == 1:
        return transpose(weight, (1, 0, 2, 3))
    grouped = reshape(weight, (groups, inputs // groups, outputs, *kernel))
    swapped = transpose(grouped, (0, 2, 1, 3, 4))
    return reshape(swapped, (groups * outputs, inputs // groups, *kernel))


@imports("ConvTranspose", limits=LIMITS, bounded=Bounded.ROWS)
def conv_transpose(node: Node) -> Value:
    x, mode = node[0], windows.auto_pad(node)
    axes = list(windows.declared_windows(node, _kernel(node, x, node[1])))
    image = shape_of(x)[2:]
    growth = list(node.attributes.ints("output_padding", (0,) * len(axes)))
    target = node.attributes.ints("output_shape", ())[-len(axes) :]
    if not target and mode.startswith("SAME"):
        target = tuple(extent * w.stride for extent, w in zip(image, axes, strict=True))
    require(
        len(growth) == len(axes) and len(target) in (0, len(axes)),
        "output_padding and output_shape need one entry for each spatial axis",
    )
    for axis, wanted in enumerate(target):
        excess = axes[axis].reach(image[axis]) + growth[axis] - wanted
        axes[axis] = windows.with_total_padding(
            axes[axis], max(excess, 0), more_after=mode == "SAME_UPPER"
        )
        growth[axis] += max(-excess, 0)
    geometry = _geometry(node, axes)

    def planar(x: Value, weight: Value, bias: Value | None) -> Value:
        weight, padding = _outputs_first(weight, geometry["groups"]), (0, *growth)[-2:]
        return ConvTranspose(x, weight, bias, output_padding=padding, **geometry).build()

    if len(axes) == 3:
        return volumes.transposed(planar, x, node[1], node.optional(2), axes[0], growth[0])
    return _like(x, planar(_planar(x), _planar(node[1]), node.optional(2)))
