"""Puts a camera's frame in the place of a model's input."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from mlir import ir

from convoy.dialect.composites import along, broadcast, reshape, transpose
from convoy.dialect.errors import ConvoyError
from convoy.dialect.function import Port
from convoy.dialect.graph import Graph
from convoy.dialect.layout import NHWC
from convoy.dialect.ops import Pad, constant, elementwise
from convoy.dialect.primitives import cast_name
from convoy.dialect.types import F32, I8, U8, DType, TensorType, Value, highest, lowest, shape_of
from convoy.passes.frames.geometry import GREY, fitted
from convoy.passes.frames.image_input import ImageInput
from convoy.passes.frames.options import Frame
from convoy.passes.frames.sampling import resized


def read_frame(graph: Graph, frame: Frame) -> None:
    """Make the model's picture input a camera's frame of bytes.

    The frame is converted from its `format`, fitted to the model's size, and normalised.
    """
    if graph.setting("frame", ""):
        raise ConvoyError("the model takes a frame already")
    if graph.setting("detections", ""):
        raise ConvoyError("it must come before detections, whose boxes are in the frame's pixels")
    function, image = graph.main, ImageInput.find(graph, frame.input)
    ports, old = function.inputs, image.port.value
    tensor = TensorType.of((image.batch,) * (image.batch != 1) + frame.shape, U8)
    number = [port.value for port in ports].index(old)
    # The ops are built on the argument in its new type, so its readers are noted first.
    readers = [(use.owner, use.operand_number) for use in old.uses]
    old.set_type(tensor.to_mlir())
    with ir.InsertionPoint.at_block_begin(function.block), ir.Location.name("frame"):
        value = _model_input(old, frame, image)
    for reader, operand in readers:
        reader.operands[operand] = value
    ports[number] = Port(image.port.name, old, NHWC if tensor.rank == 4 else None)
    function.set_inputs(ports)
    width, height = image.size
    named = replace(frame, input=image.port.name)
    graph.record(frame=str(named), fitted_width=width, fitted_height=height)


def _model_input(argument: Value, frame: Frame, image: ImageInput) -> Value:
    x, y = fitted((frame.width, frame.height), image.size, frame.fit)
    data = reshape(argument, (image.batch, frame.shape[0], frame.row_bytes))
    pixels = resized(data, frame, x, y, frame.order if image.channels == 3 else "y")
    (left, right), (top, bottom) = x.bars, y.bars
    if any(pads := (0, top, left, 0, 0, bottom, right, 0)):
        pixels = Pad(pixels, pads, value=constant(np.uint8(GREY))).build()
    pixels = broadcast(pixels, (*shape_of(pixels)[:3], image.channels))
    pixels = transpose(pixels, ["NHWC".index(letter) for letter in image.letters])
    return reshape(_normalised(pixels, frame, image), image.tensor.shape)


def _normalised(pixels: Value, frame: Frame, image: ImageInput) -> Value:
    """The shift and the scale are an op each. Only the scale can fold into a padded convolution."""
    dtype, axis = image.tensor.dtype, image.letters.index("C")
    mean = np.array(128 * (dtype == I8) if frame.mean is None else frame.mean, F32, ndmin=1)
    std = np.array(frame.std or (255 if dtype.kind == "f" else 1), F32, ndmin=1)
    if max(len(mean), len(std)) > image.channels:
        raise ConvoyError(f"input {image.port.name!r} has one channel, so mean and std are numbers")
    if dtype == U8 and not mean.any() and (std == 1).all():
        return pixels
    value = elementwise("to_f32(x0)", pixels)
    if mean.any():
        value = elementwise("sub(x0, x1)", value, along(constant(mean), axis, 4), name="frame.mean")
    if (std != 1).any():
        value = elementwise("div(x0, x1)", value, along(constant(std), axis, 4), name="frame.std")
    return value if dtype == F32 else elementwise(_narrowing(dtype), value)


def _narrowing(dtype: DType) -> str:
    low, high = max(lowest(dtype), -(2**24)), min(highest(dtype), 2**24)
    return f"{cast_name(dtype)}({'x0' if dtype.kind == 'f' else f'clip(round(x0), {low}, {high})'})"
