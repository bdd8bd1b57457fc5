"""Add a convolution algorithm from outside the package.

The built-in kernels put output channels in a vector's lanes, which wastes most of them on the
one-channel head of a segmentation network. This one puts the input channels there instead.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import convoy
from convoy import kernels
from convoy.kernels import (
    Algorithm,
    Feed,
    Stage,
    accumulate,
    fma,
    loop,
    sum_lanes,
    tiles,
    vector_at,
)


@kernels.register_algorithm
class Narrow(Algorithm):
    name = "narrow"

    @property
    def lanes(self):
        return self.target.vector_bytes // 4

    def applies(self):
        g, workload = self.geometry, self.workload
        unchanged = (g.out_height, g.out_width) == (g.height, g.width)
        plain = g.groups == g.rows.stride == g.columns.stride == workload.taps == 1 and unchanged
        return plain and not workload.is_integer and g.in_channels % self.lanes == 0

    def knobs(self):
        return {"pixels": [4, 8]}

    def cost(self, knobs):
        g = self.geometry
        products = g.in_channels / self.lanes * (1 + 1 / knobs["pixels"]) / 2
        return g.height * g.width * g.out_channels * (products + 4)

    def stage(self, kernel, parameters, knobs):
        return NarrowStage(self, kernel, parameters, knobs["pixels"])


class NarrowStage(Stage):
    def __init__(self, algorithm, kernel, parameters, pixels):
        g = self.geometry = algorithm.geometry
        self.lanes, self.pixels = algorithm.lanes, pixels
        self.feed = Feed(np.dtype("float32"), g.height, g.width)
        self.steps, self.rows_held = g.height, 1
        self.weights = kernel.constant(parameters.weights[0, 0].T.copy())
        self.bias = kernel.constant(parameters.bias)

    def rows_read(self, step):
        return step, step + 1

    def emit(self, image, sink, step, shares):
        for first, count in tiles(self.geometry.width, self.pixels):
            columns = [first + pixel for pixel in range(count)]
            for channel in loop(self.geometry.out_channels):
                sums = self.multiply(image, step, columns, channel)
                for column, lanes in zip(columns, sums, strict=True):
                    total = sum_lanes(lanes) + self.bias[channel,]
                    sink(step, column, channel, total)

    def multiply(self, image, row, columns, channel):
        def add_products(block, sums):
            inputs = vector_at(block * self.lanes, self.lanes)
            weights = self.weights[channel, inputs]
            pixels = (image[row, column, inputs] for column in columns)
            return [fma(x, weights, total) for x, total in zip(pixels, sums, strict=True)]

        zeros = [kernels.constant(0, self.feed.dtype, self.lanes)] * len(columns)
        return accumulate(self.geometry.in_channels // self.lanes, zeros, add_products)


def head(weights):
    def image(name, channels):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, channels, 30, 30))

    node = helper.make_node("Conv", ["x", "w"], ["y"], name="head")
    constants = [numpy_helper.from_array(weights, "w")]
    return helper.make_model(
        helper.make_graph([node], "head", [image("x", 64)], [image("y", 1)], constants)
    )


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((1, 64, 1, 1), np.float32)
    x = rng.standard_normal((1, 30, 30, 64), np.float32)
    model = convoy.compile(head(weights), io_layout="NHWC")
    np.testing.assert_allclose(model.run({"x": x})["y"], x @ weights[0, :, 0], atol=1e-4)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "head.tuning.jsonl")
        convoy.tune(head(weights), log, budget=1)
        for record in map(json.loads, log.read_text().splitlines()):
            print(f"{1e6 * record['seconds']:6.1f} us  {record['schedule']}")
