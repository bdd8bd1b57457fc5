"""What the algorithms for microcontrollers share."""

from __future__ import annotations

from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.types import DType
from convoy.lowering.cpu.conv.algorithm import CpuAlgorithm
from convoy.lowering.cpu.conv.stage import Feed
from convoy.lowering.mcu.dot import McuDot
from convoy.lowering.schedule.algorithm import Knobs


class McuAlgorithm(CpuAlgorithm):
    """Its cost counts instructions."""

    family = "mcu"

    def copies_its_input(self, knobs: Knobs) -> bool:
        """Whether it always reads from a ring, so that the rows it has taken may be overwritten."""
        return True

    def scratch_bytes(self, knobs: Knobs) -> int:
        """What it takes besides its ring."""
        return 0


def padded_feed(
    g: ConvGeometry, dot: McuDot | None, source: DType, zero_point: int, *, dense: bool
) -> Feed:
    """Padding that holds the zero point spares the kernels any code for the edges."""
    height, width = g.rows.reach(g.out_height), g.columns.reach(g.out_width)
    dtype = dot.stored(source) if dot else source
    shift = dot.shift(source, zero_point) if dot and dtype != source else 0
    return Feed(
        dtype, height, width, g.rows.before, g.columns.before, shift, zero_point - shift, dense
    )
