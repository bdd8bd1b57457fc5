"""From sums to results: the bias, the epilogue, and reductions that several blocks share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from convoy.dialect.ops import constant_value
from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.types import I32, TensorType, round_up
from convoy.lowering.emit.control import only_if
from convoy.lowering.emit.functions import emit_expr
from convoy.lowering.emit.index import Condition, Index, all_of, vector_at
from convoy.lowering.emit.memory import Tensor, broadcast_indices
from convoy.lowering.emit.value import Val
from convoy.lowering.gpu.chips import CACHE_BYTES_PER_CYCLE, LAUNCH_CYCLES, WORD_BYTES
from convoy.lowering.gpu.module import GpuKernel
from convoy.lowering.gpu.products.layer import Layer
from convoy.lowering.gpu.products.workload import Workload
from convoy.lowering.views import View

QUAD = 4
"""Sums are finished four filters at a time: 16 bytes."""

MAX_SPLITS = 32


class Sink(Protocol):
    def store(self, at: Sequence[Index], sums: Val, split: Index) -> None:
        """Take the sums of consecutive filters, from `[n, y, x, group, filter]` on.

        What lies beyond the result is dropped.
        """


class Results:
    def __init__(self, layer: Layer, kernel: GpuKernel) -> None:
        op, placement = layer.form.op, layer.module.placement
        self._form = layer.form
        self._result = kernel.tensor(placement[op.result])
        self._extras = [kernel.tensor(placement[each]) for each in op.extras]
        self._starts = _constant_starts(layer, kernel)
        is_separate = op.bias is not None and (
            self._starts is None or constant_value(op.bias) is None
        )
        self._bias = kernel.tensor(placement[op.bias]) if is_separate else None

    def store(self, at: Sequence[Index], sums: Val, split: Index | None = None) -> None:
        *pixel, group, first = at
        lanes = math.gcd(sums.lanes, self._form.adjacent_filters)
        for start in range(0, sums.lanes, lanes):
            for _ in only_if(_exists(self._form.geometry, (*pixel, group, first + start))):
                part = sums.shuffle(range(start, start + lanes))
                self.finish((*pixel, group, vector_at(first + start, lanes)), part)

    def finish(self, at: Sequence[Index], sums: Val) -> None:
        """Like `store`, for any lanes within the workload."""
        place = self._form.in_result(*at)
        exists = place.exists
        for _ in only_if(exists if isinstance(exists, bool) else exists.lane(0)):
            if self._starts is not None:
                sums += self._starts[at[3], at[4]]
            if self._bias is not None:
                sums += self._bias[place.channel,]
            extras = [each[broadcast_indices(each.shape, place.indices)] for each in self._extras]
            self._result[place.indices] = emit_expr(self._form.op.epilogue, [sums, *extras])


def _exists(g: ConvGeometry, at: Sequence[Index]) -> Condition:
    extents = (g.batch, g.out_height, g.out_width, g.groups, g.group_outputs)
    return all_of(index.below(extent) for index, extent in zip(at, extents, strict=True))


def _constant_starts(layer: Layer, kernel: GpuKernel) -> Tensor | None:
    """Kernels multiply the input as it is, so each sum must start without the zero point's part."""
    op, weights = layer.form.op, layer.constant_weights
    if not op.zero_point or weights is None:
        return None
    starts = -op.zero_point * weights.sum(axis=(2, 3, 4), dtype=np.int64)
    if (bias := constant_value(op.bias)) is not None:
        by_group = bias.reshape(-1, layer.form.adjacent_filters)
        starts += np.tile(by_group, starts.shape[1] // by_group.shape[1])
    return kernel.constant(starts.astype(I32))


class _PartialSums:
    def __init__(self, layer: Layer, kernel: GpuKernel, view: View) -> None:
        self._geometry = layer.workload.geometry
        self._tensor = kernel.tensor(view)

    def store(self, at: Sequence[Index], sums: Val, split: Index) -> None:
        for _ in only_if(_exists(self._geometry, at)):
            self._tensor[(split, *at[:4], vector_at(at[4], sums.lanes))] = sums


@contextmanager
def summing_kernel(layer: Layer, splits: int) -> Iterator[tuple[GpuKernel, Sink]]:
    """The kernel that multiplies. If `splits` blocks share each sum, a second one adds them up.

    That takes a launch more than atomic adds would, but gives the same bits on every run.
    """
    if splits == 1:
        with layer.kernel() as kernel:
            yield kernel, Results(layer, kernel)
        return
    g, name = layer.workload.geometry, layer.form.op.name
    shape = (g.batch, g.out_height, g.out_width, g.groups, round_up(g.group_outputs, QUAD))
    view = layer.module.temporary(TensorType.of((splits, *shape), layer.workload.sum_dtype), name)
    with layer.kernel() as kernel:
        yield kernel, _PartialSums(layer, kernel, view)
    with layer.module.kernel([name], "add splits") as kernel:
        partial, results = kernel.tensor(view), Results(layer, kernel)
        for *pixel, quad in kernel.items(*shape[:4], shape[4] // QUAD):
            filters = vector_at(quad * QUAD, QUAD)
            first, *others = (partial[(split, *pixel, filters)] for split in range(splits))
            results.store((*pixel, quad * QUAD), sum(others, first))


def useful_splits(workload: Workload, blocks: int, steps: int) -> list[int]:
    """Splits that would put idle multiprocessors to work."""
    most = min(2 * workload.chip.multiprocessors // blocks, steps // 2, MAX_SPLITS)
    return [1, *(splits for splits in (2, 3, 4, 6, 8, 9, 12, 16, 18, 32) if splits <= most)]


def splitting_cycles(workload: Workload, splits: int) -> float:
    if splits == 1:
        return 0
    bandwidth = workload.chip.multiprocessors * CACHE_BYTES_PER_CYCLE
    return LAUNCH_CYCLES + 2 * splits * workload.sums * WORD_BYTES / bandwidth
