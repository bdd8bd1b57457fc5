"""The pass that makes a float model int8."""

from __future__ import annotations

from convoy.dialect.errors import ConvoyError
from convoy.dialect.graph import Graph
from convoy.passes.driver import graph_pass
from convoy.quantizer.data import Calibration, checked_max_error


@graph_pass("quantize")
def quantize(
    graph: Graph,
    *,
    calibration: Calibration | str | None = None,
    max_error: float | None = None,
    io_layout: str | None = None,
) -> None:
    """Make float convolutions and matmuls int8, with scales from the samples in `calibration`.

    Layers become int16, or else stay in float, until each output's error on samples that are held
    out is within `max_error`. The samples are in `io_layout`. Run it after fold-batchnorm, before
    convert-layout.
    """
    from convoy.quantizer.driver import quantize_graph  # Most compiles need none of it.

    if graph.level:
        raise ConvoyError("it is lowered already, so it cannot be quantised")
    if calibration is None:
        raise ConvoyError("the pass quantize needs calibration: a folder of the model's inputs")
    data = calibration if isinstance(calibration, Calibration) else Calibration.of(calibration)
    quantize_graph(graph, data, checked_max_error(max_error), io_layout)
