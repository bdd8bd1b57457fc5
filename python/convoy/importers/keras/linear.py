"""Convolutions and Dense. Channels-last ones get transposes, which the layout pass cancels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convoy.dialect.composites import reshape, transpose
from convoy.dialect.errors import require
from convoy.dialect.ops import Conv, ConvTranspose, MatMul, SeparableConv
from convoy.dialect.types import Array, Value, shape_of
from convoy.dialect.window import Window
from convoy.importers.keras.activations import activate
from convoy.importers.keras.layer import KerasLayer, converts, floats, window_attributes


def _channels_first(layer: KerasLayer, x: Value) -> Value:
    rank = len(shape_of(x))
    return transpose(x, (0, rank - 1, *range(1, rank - 1))) if layer.channels_last else x


def _as_in_keras(layer: KerasLayer, x: Value) -> Value:
    return transpose(x, (0, *range(2, len(shape_of(x))), 1)) if layer.channels_last else x


def _bias(layer: KerasLayer, count: int) -> Value | None:
    return floats(layer.weight(count)) if layer["use_bias"] else None


def _convolve(
    layer: KerasLayer,
    kind: type[Conv | ConvTranspose],
    kernel: Array,
    x: Value,
    windows: Sequence[Window],
    **more: object,
) -> Value:
    """`kernel` is `[*window, I, O]`. A 1-D layer becomes a 2-D one of height 1."""
    rows, columns = (Window(), *windows)[-2:]
    shape, height_axis = shape_of(x), layer.spatial_axes[0]
    if len(windows) == 1:
        x = reshape(x, (*shape[:height_axis], 1, *shape[height_axis:]))
    weight = kernel.reshape(rows.size, columns.size, *kernel.shape[-2:]).transpose(3, 2, 0, 1)
    op = kind(_channels_first(layer, x), floats(weight), _bias(layer, len(weight)))
    y = _as_in_keras(layer, op.with_(**window_attributes((rows, columns)), **more).build())
    if len(windows) == 1:
        y = reshape(y, shape_of(y)[:height_axis] + shape_of(y)[height_axis + 1 :])
    return activate(layer, y)


@converts("Conv{}D")
def _conv(layer: KerasLayer) -> Value:
    sizes, groups = layer.per_axis("kernel_size"), layer.config.get("groups") or 1
    kernel = layer.weight(*sizes, layer.channels // groups, layer["filters"])
    return _convolve(layer, Conv, kernel, *layer.slid(sizes), groups=groups)


def _depthwise_kernel(layer: KerasLayer) -> Array:
    """`[*window, 1, C * M]`."""
    sizes = layer.per_axis("kernel_size")
    return layer.weight(*sizes, layer.channels, layer["depth_multiplier"]).reshape(*sizes, 1, -1)


@converts("DepthwiseConv{}D")
def _depthwise(layer: KerasLayer) -> Value:
    kernel = _depthwise_kernel(layer)
    return _convolve(layer, Conv, kernel, *layer.slid(kernel.shape[:-2]), groups=layer.channels)


@converts("SeparableConv{}D")
def _separable(layer: KerasLayer) -> Value:
    depthwise, filters = _depthwise_kernel(layer), layer["filters"]
    sizes, middle = depthwise.shape[:-2], depthwise.shape[-1]
    pointwise = layer.weight(*(1,) * len(sizes), middle, filters)
    x, windows = layer.slid(sizes)
    y = SeparableConv(
        _channels_first(layer, x),
        floats(np.moveaxis(depthwise, (-1, -2), (0, 1))),
        floats(pointwise.reshape(middle, filters).T),
        _bias(layer, filters),
        **window_attributes(windows),
    ).build()
    return activate(layer, _as_in_keras(layer, y))


@converts("Conv{}DTranspose")
def _conv_transpose(layer: KerasLayer) -> Value:
    sizes = layer.per_axis("kernel_size")
    require(layer["padding"] in ("valid", "same"), f"cannot pad as {layer['padding']!r}")
    kernel = layer.weight(*sizes, layer["filters"], layer.channels).swapaxes(-1, -2)
    windows, growth = [], [0]
    for window, extra in zip(layer.windows(sizes), layer.per_axis("output_padding"), strict=True):
        before, after = _crops(window, layer["padding"], extra)
        windows.append(Window(window.size, window.stride, window.dilation, before, max(after, 0)))
        growth.append(max(-after, 0))
    return _convolve(
        layer, ConvTranspose, kernel, layer.input, windows, output_padding=tuple(growth[-2:])
    )


def _crops(window: Window, padding: str, output_padding: int | None) -> tuple[int, int]:
    """What Keras cuts from each end of a full transposed convolution. Below 0, it adds."""
    overlap = window.span - window.stride
    if padding == "valid":
        return 0, min(overlap, 0) if output_padding is None else -output_padding
    total = overlap if output_padding is None else window.span // 2 * 2 - output_padding
    before = max(total // 2, 0)
    return before, total - before


@converts("Dense")
def _dense(layer: KerasLayer) -> Value:
    weight = floats(layer.weight(layer.shape[-1], layer["units"]))
    y = MatMul(layer.input, weight, _bias(layer, layer["units"])).build()
    return activate(layer, y)
