"""A small detector with handmade weights, and a picture for it: red, green and blue discs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convoy.dialect.composites import reshape, slice_axis, transpose
from convoy.dialect.function import Port
from convoy.dialect.graph import Graph
from convoy.dialect.ops import (
    Concat,
    Conv,
    Gather,
    GatherND,
    Nms,
    Pool,
    constant,
    elementwise,
)
from convoy.dialect.types import F32, Array, TensorType, Value

LABELS = ("red", "green", "blue")
HEIGHT, WIDTH, STRIDE = 192, 256, 4
MAX_DETECTIONS = 20
_CELLS = HEIGHT * WIDTH // STRIDE**2
_REACH = 6
"""How many cells around it a cell of the head sees. No disc is larger."""


class Disc(NamedTuple):
    label: int
    x: int
    y: int
    radius: int


DISCS = (Disc(0, 48, 52, 20), Disc(1, 132, 120, 16), Disc(2, 208, 44, 18), Disc(0, 200, 148, 14))


def draw_picture(discs: tuple[Disc, ...] = DISCS) -> Array:
    """`[1, 3, HEIGHT, WIDTH]` in [0, 1]: the discs on a grey slope, with noise over all."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    picture = np.tile(0.25 + 0.4 * x / WIDTH, (3, 1, 1))
    for disc in discs:
        colour = 0.15 + 0.75 * np.eye(3)[disc.label]
        picture[:, np.hypot(x - disc.x, y - disc.y) < disc.radius] = colour[:, None]
    noise = np.random.default_rng(0).normal(0, 0.08, picture.shape)
    return np.asarray(np.clip(picture + noise, 0, 1)[None], F32)


def build_detector() -> Graph:
    """From `image` to `boxes` (left, top, right, bottom), `scores` and `labels`."""
    graph = Graph.create()
    with graph, graph.main.at_end():
        image = graph.main.add_input("image", TensorType((1, 3, HEIGHT, WIDTH), F32))
        masks = _colour_masks(image)
        graph.main.set_outputs(_select(_boxes(masks), _scores(masks)))
    return graph


def _floats(data: ArrayLike) -> Value:
    return constant(np.asarray(data, F32))


def _conv(name: str, x: Value, weight: Array, bias: float = 0, groups: int = 1) -> Value:
    pads = (weight.shape[-1] // 2,) * 4
    biases = _floats(np.full(len(weight), bias))
    return Conv(x, _floats(weight), biases, pads=pads, groups=groups, name=name).build()


def _colour_masks(image: Value) -> Value:
    """For each cell, how much of it each colour covers."""
    blur = np.outer([1, 2, 1], [1, 2, 1]) / 16
    excess = 1.5 * np.eye(3) - 0.5  # A channel less the mean of the two others.
    x = _conv("colours", image, 8 * excess[:, :, None, None] * blur, bias=-2.5)
    x = elementwise("clip(x0, 0, 1)", x, name="colours.clip")
    cell = (1, 1, STRIDE, STRIDE)
    return Pool(x, "mean", cell, strides=cell, name="cells").build()


def _scores(masks: Value) -> Value:
    """A cone answers most at the centre of a disc."""
    y, x = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]
    cone = np.maximum(_REACH - np.hypot(x, y), 0)
    weight = np.tile(10 * cone / cone.sum(), (3, 1, 1, 1))
    logits = _conv("centres", masks, weight, bias=-5, groups=3)
    return reshape(elementwise("sigmoid(x0)", logits, name="centres.sigmoid"), (1, 3, _CELLS))


def _boxes(masks: Value) -> Value:
    """The area of the colour around a cell gives a radius, and its centroid gives a centre."""
    y, x = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]
    moments = _conv("moments", masks, np.stack([np.ones_like(x), x, y])[:, None].repeat(3, 1))
    area = elementwise("add(x0, 0.1)", slice_axis(moments, 1, 0, 1), name="area")
    grid = _floats(np.mgrid[: HEIGHT // STRIDE, : WIDTH // STRIDE][None, ::-1] + 0.5)
    offsets = slice_axis(moments, 1, 1, 2)
    centre = elementwise("add(div(x0, x1), x2)", offsets, area, grid, name="centre")
    radius = elementwise(f"sqrt(div(x0, {math.pi}))", area, name="radius")
    corners = tuple(
        elementwise(f"mul({function}(x0, x1), {STRIDE})", centre, radius, name=name)
        for function, name in (("sub", "top_left"), ("add", "bottom_right"))
    )
    boxes = reshape(Concat(corners, 1, name="corners").build(), (1, 4, _CELLS))
    return transpose(boxes, (0, 2, 1))


def _select(boxes: Value, scores: Value) -> list[Port]:
    rows, count = Nms(
        boxes,
        scores,
        iou_threshold=_floats(0.3),
        score_threshold=_floats(0.6),
        max_per_class=MAX_DETECTIONS,
        max_detections=MAX_DETECTIONS,
        name="nms",
    ).build_all()
    labels, cells = (reshape(slice_axis(rows, 1, at, 1), (MAX_DETECTIONS,)) for at in (1, 2))
    outputs = {
        "boxes": Gather(reshape(boxes, (_CELLS, 4)), cells, 0, name="boxes").build(),
        "scores": GatherND(scores, rows, name="scores").build(),
        "labels": labels,
    }
    is_valid = elementwise("lt(x0, x1)", constant(np.arange(MAX_DETECTIONS)), count, name="valid")

    def zero_filled(name: str, value: Value) -> Value:
        mask = reshape(is_valid, (MAX_DETECTIONS, 1)) if name == "boxes" else is_valid
        return elementwise("where(x0, x1, 0)", mask, value, name=f"{name}.fill")

    ports = [Port(name, zero_filled(name, v), bounded_axis=0) for name, v in outputs.items()]
    return ports + [Port(f"{name}.count", count, count_of=name) for name in outputs]
