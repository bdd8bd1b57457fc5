"""Gives a convolution with a kernel of extent 1 the form of a plain matrix product."""

from __future__ import annotations

from convoy.dialect.composites import slice_axis
from convoy.dialect.graph import Graph
from convoy.dialect.ops import Conv
from convoy.dialect.side_tables import note
from convoy.dialect.types import Value
from convoy.passes.driver import graph_pass, pattern, rewrite
from convoy.passes.slicing import merge_slices


@pattern(Conv)
def drop_idle_dilation(op: Conv) -> Value | None:
    geometry = op.geometry
    dilations = tuple(w.dilation if w.size > 1 else 1 for w in (geometry.rows, geometry.columns))
    return None if dilations == op.dilations else op.with_(dilations=dilations).build()


@pattern(Conv)
def stride_to_slice(op: Conv) -> Value | None:
    geometry = op.geometry
    if (geometry.rows.size, geometry.columns.size) != (1, 1) or op.strides == (1, 1):
        return None
    if any(op.pads):
        note(op.name, "kept its stride: it is padded")
        return None
    source = op.input
    for letter, stride in zip("HW", op.strides, strict=True):
        count = geometry.output_extents[letter]
        source = slice_axis(source, op.layout.position(letter), 0, count, stride)
    note(op.name, "1x1: its stride became a view of the input")
    return op.with_(input=source, strides=(1, 1)).build()


@graph_pass("specialize-pointwise")
def specialize_pointwise(graph: Graph) -> None:
    """Make 1x1 convolutions plain: a stride becomes a slice of the input, and dilation goes."""
    rewrite(graph, [drop_idle_dilation, stride_to_slice, merge_slices])
