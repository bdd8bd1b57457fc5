"""One op's operands, in the shape that an algorithm asks for."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.ops import constant_value
from convoy.dialect.types import F16, F32, Array, DType, Shape, TensorType, Value, round_up
from convoy.lowering.emit.index import Atom, Index, unravel, vector_at
from convoy.lowering.emit.memory import Indices, Pointer, Source, Tensor, read_padded
from convoy.lowering.emit.value import Val, constant, from_lanes
from convoy.lowering.formulas.fusion import fused_ops, source_of
from convoy.lowering.gpu.chips import WIDEST_ACCESS_BYTES
from convoy.lowering.gpu.halves import as_stored
from convoy.lowering.gpu.module import GpuKernel, GpuModule
from convoy.lowering.gpu.products.forms import Form
from convoy.lowering.gpu.products.workload import Packing, Workload
from convoy.lowering.views import View


@dataclass(frozen=True)
class Layer:
    module: GpuModule
    form: Form
    workload: Workload
    description: str
    inlined: Collection[Value]

    @contextmanager
    def kernel(self) -> Iterator[GpuKernel]:
        """The kernel that multiplies."""
        workload = self.workload
        flops = 2 * workload.sums * workload.taps * workload.geometry.group_inputs
        with self.module.kernel([self.form.op.name], self.description, flops) as kernel:
            yield kernel

    def image(self, kernel: GpuKernel) -> Source:
        """The input, `[n, y, x, group, channel]`."""
        source = source_of(self.form.op.input, kernel, self.module.placement, self.inlined)
        return _Reindexed(source, self._image_shape, source.dtype, self.form.in_input)

    @property
    def _image_shape(self) -> Shape:
        g = self.workload.geometry
        return g.batch, g.height, g.width, g.groups, g.group_inputs

    def packed_image(self, kernel: GpuKernel, packing: Packing) -> Tensor:
        """The input in aligned pieces. If it does not lie so, a kernel copies it first."""
        op, shape = self.form.op, (*self._image_shape[:4], packing.channels)
        view = self.module.placement[op.input]

        def logical(tensor: Tensor) -> Tensor:
            stored = replace(tensor, pointer=as_stored(tensor.pointer))
            return stored.reindexed(shape, self.form.in_input)

        found, piece = logical(self.module.tensor_at(None, view)), (1, 1, 1, 1, packing.piece)
        if packing.is_in_place and found.dtype == packing.dtype and lies_in_pieces(found, piece):
            return logical(kernel.tensor(view))
        copy = self.module.temporary(TensorType.of(shape, packing.dtype), op.name)
        names = [each.name for each in fused_ops(op, self.inlined)]
        with self.module.kernel(names, "pack input") as packer:
            _pack(packer, self.image(packer), copy, packing.piece)
        return kernel.tensor(copy)

    def padding(self, kernel: GpuKernel, dtype: DType) -> Pointer | None:
        """A piece of what lies around the image, unless that is zero."""
        if zero_point := self.form.op.zero_point:
            piece = np.full(WIDEST_ACCESS_BYTES // dtype.itemsize, zero_point, dtype)
            return kernel.constant(piece).pointer
        return None

    @functools.cached_property
    def constant_weights(self) -> Array | None:
        """`[group, filter, row, column, channel]`."""
        array = constant_value(self.form.op.weight)
        return None if array is None else self.form.unpacked(array)

    def weights(self, kernel: GpuKernel) -> Tensor:
        """`[group, filter, row, column, channel]`, where they lie."""
        g = self.workload.geometry
        tensor = kernel.tensor(self.module.placement[self.form.op.weight])
        shape = (g.groups, g.group_outputs, g.rows.size, g.columns.size, g.group_inputs)
        return tensor.reindexed(shape, self.form.in_weight)

    def weight_matrix(
        self, kernel: GpuKernel, dtype: DType, channels: int, *, as_tf32: bool = False
    ) -> Tensor:
        """`[group, filter, tap * channels + channel]`, in rows of whole 16-byte pieces."""
        g, taps = self.workload.geometry, self.workload.taps
        piece = WIDEST_ACCESS_BYTES // dtype.itemsize
        shape = (g.groups, g.group_outputs, round_up(taps * channels, piece))
        window = (g.rows.size, g.columns.size, channels)
        if (weights := self.constant_weights) is not None:
            rows = padded_to(weights, (*shape[:2], *window)).reshape(*shape[:2], -1)
            return kernel.constant(_converted(padded_to(rows, shape), dtype, as_tf32))
        matrix = self.module.temporary(TensorType.of(shape, dtype), self.form.op.name)
        with self.module.kernel([self.form.op.name], "pack weights") as packer:
            source, target = self.weights(packer), packer.tensor(matrix)
            for group, run, f in packer.items(g.groups, shape[2] // piece, g.group_outputs):
                places = [(group, f, *unravel(run * piece + n, window)) for n in range(piece)]
                target[group, f, vector_at(run * piece, piece)] = _gathered(source, places, dtype)
        return kernel.tensor(matrix)


@dataclass(frozen=True)
class _Reindexed:
    source: Source
    shape: Shape
    dtype: DType
    coordinates: Callable[..., Indices]

    def __getitem__(self, indices: Indices) -> Val:
        return self.source[self.coordinates(*map(Index.of, indices))]


def padded_to(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    return np.pad(array, [(0, new - old) for old, new in zip(array.shape, shape, strict=True)])


def lies_in_pieces(tensor: Tensor, piece: Shape) -> bool:
    """Whether each tile of the shape `piece` is one aligned run of memory."""

    def any_tile(count: int) -> Index:
        def never_emitted() -> Val:
            raise AssertionError

        return Index.from_atom(Atom(never_emitted, 0, count - 1))

    if any(extent % size for extent, size in zip(tensor.shape, piece, strict=True)):
        return False
    lanes = math.prod(piece)
    within = map(Index.per_lane, np.unravel_index(range(lanes), piece))
    corner = [any_tile(n // size) * size for n, size in zip(tensor.shape, piece, strict=True)]
    start = tensor.at(*(a + b for a, b in zip(corner, within, strict=True)))
    is_run = start.offset.spread == vector_at(0, lanes).spread and not start.offset.has_vector_atom
    return is_run and start.alignment % (lanes * tensor.dtype.itemsize) == 0


def _converted(weights: Array, dtype: DType, as_tf32: bool) -> Array:
    with np.errstate(over="ignore"):
        converted = np.ascontiguousarray(weights, dtype)
    if dtype == F16:
        require(
            np.isfinite(converted).sum() == np.isfinite(weights).sum(),
            "has weights beyond the range of float16: use the precision tf32 or f32",
        )
    if as_tf32:
        rounded = ((converted.view(np.uint32) + 0x1000) & 0xFFFFE000).view(F32)
        return np.where(np.isfinite(rounded) & np.isfinite(converted), rounded, converted)
    return converted


def _gathered(source: Source, places: list[tuple[Index, ...]], dtype: DType) -> Val:
    zero = constant(0, source.dtype)
    return from_lanes([read_padded(source, place, zero) for place in places]).to(dtype)


def _pack(kernel: GpuKernel, image: Source, copy: View, piece: int) -> None:
    target = kernel.tensor(copy)
    for *pixel, run in kernel.items(*copy.shape[:4], copy.shape[4] // piece):
        places = [(*pixel, run * piece + lane) for lane in range(piece)]
        target[(*pixel, vector_at(run * piece, piece))] = _gathered(image, places, copy.dtype)
