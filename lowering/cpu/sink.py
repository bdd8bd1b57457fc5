"""Takes a stage's sums through the layer's epilogue, to the next layer's ring or to memory."""

from __future__ import annotations

from dataclasses import dataclass

from convoy.dialect.types import Value, shape_of
from convoy.lowering.cpu.layer import Layer
from convoy.lowering.cpu.module import CpuKernel
from convoy.lowering.cpu.ring import Ring
from convoy.lowering.cpu.tile import CACHE_LINE
from convoy.lowering.emit.functions import emit_expr
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.memory import Pointer, broadcast_indices
from convoy.lowering.emit.value import Val
from convoy.lowering.placement import Placement


@dataclass(frozen=True)
class LayerSink:
    """For one layer and one image of the batch."""

    kernel: CpuKernel
    placement: Placement
    layer: Layer
    image: Index
    ring: Ring | None

    def __call__(self, row: Index, column: Index, channels: Index, sums: Val) -> None:
        op = self.layer.op
        extras = [self._element(each, row, column, channels).load() for each in op.extras]
        value = emit_expr(op.epilogue, [sums, *extras])
        if self.ring:
            self.ring.put(row, column, channels, value)
        else:
            self._element(op.result, row, column, channels).store(0, value)

    def expect(self, row: Index, column: Index, first: Index, count: int) -> None:
        op = self.layer.op
        for value in op.extras if self.ring else (*op.extras, op.result):
            view = self.placement[value]
            is_far = view.buffer.size > self.kernel.target.l2_bytes // 2
            if is_far and view.shape == shape_of(op.result):
                for offset in range(0, count, CACHE_LINE // view.dtype.itemsize):
                    self._element(value, row, column, first + offset).prefetch()

    def _element(self, value: Value, row: Index, column: Index, channels: Index) -> Pointer:
        tensor, shape = self.kernel.tensor(self.placement[value]), shape_of(self.layer.op.result)
        at = self.layer.coordinates(shape, (self.image, row, column, channels))
        return tensor.at(*broadcast_indices(tensor.shape, at))
