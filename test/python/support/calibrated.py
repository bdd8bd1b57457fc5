"""Small float networks to quantise, and inputs that are smooth, as pictures are."""

import numpy as np

from convoy.api import optimized_graph
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import F32, dtype_of
from convoy.options import Options
from convoy.quantizer.report import report_of
from support.onnx_models import Net
from support.passes import ops_of


def pictures(count, shape=(1, 3, 16, 16), seed=0):
    """Between 0 and 1."""
    noise = np.random.default_rng(seed).standard_normal((count, *shape))
    smooth = noise + np.roll(noise, 1, -1)
    return list(np.clip(0.5 + (smooth + np.roll(smooth, 1, -2)) / 10, 0, 1).astype(F32))


class FloatNet(Net):
    def conv(self, x, inputs, outputs, size=3, gains=1.0, **attributes):
        weight = self.random(outputs, inputs, size, size) / np.sqrt(inputs * size * size / 2)
        gains = np.broadcast_to(gains, outputs).astype(F32)
        weight, bias = weight.astype(F32) * gains[:, None, None, None], self.random(outputs) / 10
        return self.Conv(x, weight, bias * gains, pads=[size // 2] * 4, **attributes)

    def silu(self, x):
        return self.Mul(x, self.Sigmoid(x))


def residual_classifier(declared=None):
    net = FloatNet()
    x = net.input("x", (1, 3, 16, 16), declared=declared)
    x = net.Relu(net.conv(x, 3, 8, name="stem"))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.Relu(net.Add(x, net.conv(x, 8, 8, name="block")))
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.model(net.Gemm(x, net.random(8, 5), name="head"))


def with_an_outlier(gain=300):
    """One channel of what `sensitive` reads is huge, and it needs only the others."""
    net = FloatNet()
    x = net.Relu(net.conv(net.input("x", (1, 3, 16, 16)), 3, 8, name="first"))
    x = net.conv(x, 8, 8, 1, gains=[gain] + [1] * 7, name="outlier")
    weight = net.random(8, 8, 1, 1) * (np.arange(8) > 0).reshape(8, 1, 1)
    x = net.Relu(net.Conv(x, weight, name="sensitive"))
    return net.model(net.conv(x, 8, 8, 1, name="last"))


def yolov8(size=32, classes=3):
    """A split block with a concat, distances as expectations over bins, and one shared output."""
    net, cells = FloatNet(), (size // 4) ** 2
    x = net.input("x", (1, 3, size, size))
    x = net.silu(net.conv(x, 3, 16, 5, strides=[4, 4], name="stem"))
    kept, passed = net.Split(x, outputs=2, num_outputs=2, axis=1)
    mixed = net.Add(passed, net.silu(net.conv(passed, 8, 8, name="inner")))
    x = net.conv(net.Concat(kept, passed, mixed, axis=1), 24, 4 * 8 + classes, 1, name="head")
    bins, logits = net.Split(net.Reshape(x, [1, -1, cells]), [32, classes], outputs=2, axis=1)
    bins = net.Softmax(
        net.Transpose(net.Reshape(bins, [1, 4, 8, cells]), perm=[0, 2, 1, 3]), axis=1
    )
    sides = net.Conv(bins, np.arange(8, dtype=F32).reshape(1, 8, 1, 1), name="expectation")
    grid = np.vstack([np.mgrid[0:size:4, 0:size:4].reshape(2, cells), np.zeros((2, cells))])
    boxes = net.Add(net.Mul(net.Reshape(sides, [1, 4, cells]), 2.0), grid.astype(F32))
    return net.model(net.Concat(boxes, net.Sigmoid(logits), axis=1, name="output"))


def quantized(model, calibration, **options):
    """The graph after all passes, and the quantiser's report."""
    options = Options(**{"precision": "int8", "calibration": calibration} | options)
    graph = optimized_graph(model, options)
    return graph, report_of(graph)


def input_types(graph):
    with graph:
        return {op.name: dtype_of(op.input) for op in ops_of(graph, Linear)}


def integer_layers(graph):
    return {name for name, dtype in input_types(graph).items() if dtype != F32}


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
