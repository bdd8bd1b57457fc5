"""Each op that sums products, restated as a grouped convolution.

Algorithms use logical coordinates, whatever the layouts: `[n, y, x, group, channel]` for the input
and the result, and `[group, filter, row, column, channel]` for the weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convoy.dialect.layout import NHWC, Layout
from convoy.dialect.op import Op
from convoy.dialect.ops import Conv, Convolution, ConvTranspose, MatMul, constant_value
from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import Array, ceil_div, shape_of
from convoy.dialect.window import Window
from convoy.lowering.emit.index import Condition, Index, IndexLike, all_of, unravel
from convoy.lowering.emit.memory import broadcast_indices, in_layout


class Place(NamedTuple):
    """Where a sum belongs in the op's result, if it `exists` there."""

    indices: Sequence[IndexLike]
    channel: Index
    """Its element of the bias."""
    exists: Condition = True


class Form:
    op: Linear
    geometry: ConvGeometry
    layout: Layout

    @property
    def adjacent_filters(self) -> int:
        """Each run of this many filters writes consecutive channels of one pixel."""
        return self.geometry.group_outputs

    def in_input(self, n: Index, y: Index, x: Index, g: Index, c: Index) -> Sequence[IndexLike]:
        raise NotImplementedError

    def in_weight(self, g: Index, f: Index, y: Index, x: Index, c: Index) -> Sequence[IndexLike]:
        raise NotImplementedError

    def in_result(self, n: Index, y: Index, x: Index, g: Index, f: Index) -> Place:
        raise NotImplementedError

    def unpacked(self, weight: Array) -> Array:
        """The op's weights, by logical coordinates."""
        raise NotImplementedError


class _ConvForm(Form):
    op: Convolution

    def __init__(self, op: Convolution) -> None:
        self.op, self.geometry, self.layout = op, op.geometry, op.layout

    def in_input(self, n: Index, y: Index, x: Index, g: Index, c: Index) -> Sequence[IndexLike]:
        return in_layout(self.layout, "NHWC", (n, y, x, g * self.geometry.group_inputs + c))

    def in_weight(self, g: Index, f: Index, y: Index, x: Index, c: Index) -> Sequence[IndexLike]:
        output = g * self.geometry.group_outputs + f
        return in_layout(self.op.weight_layout, "OHWI", (output, y, x, c))

    def in_result(self, n: Index, y: Index, x: Index, g: Index, f: Index) -> Place:
        channel = g * self.adjacent_filters + f
        return Place(in_layout(self.layout, "NHWC", (n, y, x, channel)), channel)

    def unpacked(self, weight: Array) -> Array:
        plain = self.op.weight_layout.unpack(weight, "OHWI", self.op.geometry.weight_extents)
        return plain.reshape(self.op.groups, -1, *plain.shape[1:])


class _TransposedForm(_ConvForm):
    """With stride `s`, an input pixel becomes `s * s` output pixels, each with its own filters."""

    def __init__(self, op: ConvTranspose) -> None:
        super().__init__(op)
        self._own = own = op.geometry
        rows, height = _gathering(own.rows, own.out_height)
        columns, width = _gathering(own.columns, own.out_width)
        filters = own.out_channels * own.rows.stride * own.columns.stride
        self.geometry = replace(
            own,
            out_channels=filters,
            rows=rows,
            columns=columns,
            out_height=height,
            out_width=width,
        )

    @property
    def adjacent_filters(self) -> int:
        return self._own.group_outputs

    def in_result(self, n: Index, y: Index, x: Index, g: Index, f: Index) -> Place:
        own, rows, columns = self._own, self._own.rows, self._own.columns
        down, across, f = unravel(f, (rows.stride, columns.stride, own.group_outputs))
        y = y * rows.stride + down - rows.before % rows.stride
        x = x * columns.stride + across - columns.before % columns.stride
        exists = all_of((y.within(own.out_height), x.within(own.out_width)))
        return super().in_result(n, y, x, g, f)._replace(exists=exists)

    def unpacked(self, weight: Array) -> Array:
        plain, rows, columns = super().unpacked(weight), self._own.rows, self._own.columns
        missing = (0, 0, -rows.size % rows.stride, -columns.size % columns.stride, 0)
        padded = np.pad(plain, [(0, amount) for amount in missing])
        phases = [
            padded[:, :, down :: rows.stride, across :: columns.stride][:, :, ::-1, ::-1]
            for down, across in itertools.product(range(rows.stride), range(columns.stride))
        ]
        return np.concatenate(phases, axis=1)


def _gathering(spreading: Window, extent: int) -> tuple[Window, int]:
    """The window that gathers what a transposed one spreads, and the positions that it needs."""
    size = ceil_div(spreading.size, spreading.stride)
    cropped, phase = divmod(spreading.before, spreading.stride)
    return Window(size, before=size - 1 - cropped), ceil_div(phase + extent, spreading.stride)


class _MatMulForm(Form):
    """The rows are one line of pixels. If the weights have a batch, its elements are the groups."""

    layout = NHWC

    def __init__(self, op: MatMul) -> None:
        self.op = op
        *batch, rows, columns = op.infer_sum().shape
        self._input, self._weight = shape_of(op.input), shape_of(op.weight)
        is_shared = math.prod(self._weight[:-2]) == 1
        self._groups = () if is_shared else tuple(batch)
        self._rows = (*batch, rows) if is_shared else (rows,)
        groups, width, point = math.prod(self._groups), math.prod(self._rows), Window()
        channels = groups * self._input[-1], groups * columns
        self.geometry = ConvGeometry(1, 1, width, *channels, groups, point, point, 1, width)

    def _row(self, x: Index, g: Index) -> tuple[Index, ...]:
        return (*unravel(g, self._groups), *unravel(x, self._rows))

    def in_input(self, n: Index, y: Index, x: Index, g: Index, c: Index) -> Sequence[IndexLike]:
        return broadcast_indices(self._input, (*self._row(x, g), c))

    def in_weight(self, g: Index, f: Index, y: Index, x: Index, c: Index) -> Sequence[IndexLike]:
        batch = unravel(g, self._groups) or (0,) * (len(self._weight) - 2)
        return broadcast_indices(self._weight, (*batch, c, f))

    def in_result(self, n: Index, y: Index, x: Index, g: Index, f: Index) -> Place:
        return Place((*self._row(x, g), f), f)

    def unpacked(self, weight: Array) -> Array:
        depth, columns = weight.shape[-2:]
        if self._groups:
            weight = np.broadcast_to(weight, (*self._groups, depth, columns))
        return weight.swapaxes(-1, -2).reshape(-1, columns, 1, 1, depth)


def form_of(op: Op) -> Form | None:
    """None for an op that is not a convolution in any useful sense."""
    if not isinstance(op, Linear) or 0 in (*shape_of(op.input), *shape_of(op.weight)):
        return None
    if isinstance(op, MatMul):
        return _MatMulForm(op)
    if isinstance(op, ConvTranspose):
        is_simple = op.dilations == (1, 1) and constant_value(op.weight) is not None
        return _TransposedForm(op) if is_simple else None
    return _ConvForm(op) if isinstance(op, Conv) else None
