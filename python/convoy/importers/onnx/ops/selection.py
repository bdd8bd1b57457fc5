"""Top-k, and non-maximum suppression, where lengths that vary at run time begin."""

from __future__ import annotations

import math

import numpy as np

from convoy.dialect.composites import reshape
from convoy.dialect.errors import require
from convoy.dialect.ops import Nms, TopK, constant
from convoy.dialect.types import highest, lowest, shape_of
from convoy.importers.onnx.lengths import Dim, Length, capacity, maximum, minimum
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.registry import Bounded, imports
from convoy.importers.onnx.tensor import Tensor, common_dim


@imports(
    "TopK",
    limits="After NMS, gives fewer than `k` rows if fewer are there.",
    bounded=Bounded.HANDLED,
)
def top_k(node: Node) -> list[Tensor]:
    source, axis, largest = node.tensor(0), node.axis(-1), node.attributes.flag("largest", True)
    given: list[Dim] = node.dims(1, "k") if node.has(1) else [node.attributes.int("k")]
    require(len(given) == 1 and capacity(given[0]) >= 0, "k must be one number, 0 or more")
    dims, value, k = source.dims, source.value, given[0]
    if source.axis == axis:
        # Padding ranks last, and loses its ties because it has the higher index.
        greatest = math.nan if source.dtype.kind == "f" else highest(source.dtype)
        value = source.filled(lowest(source.dtype) if largest else greatest)
    if source.axis == axis or isinstance(k, Length):
        k = maximum(minimum(k, dims[axis]), 0)
    dims[axis] = k
    return [Tensor.of(each, dims) for each in TopK(value, capacity(k), axis, largest).build_all()]


@imports("NonMaxSuppression", limits="float32 and float16.", bounded=Bounded.HANDLED)
def non_max_suppression(node: Node) -> Tensor:
    boxes, scores = node.tensor(0), node.tensor(1)
    require(boxes.rank == scores.rank == 3, "boxes and scores must have rank 3")
    boxes.require_static([0, 2])
    scores.require_static([0, 1])
    common_dim([boxes.dims[1], scores.dims[2]])
    limit, iou, threshold = (reshape(node[i], ()) if node.has(i) else None for i in (2, 3, 4))
    known_limit = np.zeros(1) if limit is None else node.known(2)
    per_class = scores.shape[2] if known_limit is None else int(known_limit.flat[0])
    op = Nms(
        boxes.value,
        scores.filled(math.nan),  # Never selected.
        constant(np.float32(0)) if iou is None else iou,
        min(max(per_class, 0), scores.shape[2]),
        score_threshold=threshold,
        limit=limit if known_limit is None else None,
        center_point_box=node.attributes.flag("center_point_box"),
        max_detections=node.session.max_detections,
    )
    rows, count = op.build_all()
    most = shape_of(rows)[0]
    length = Length.of(count if most else constant(np.int64(0)), 0, most)
    return Tensor.of(rows, [length, 3], zeroed=True)
