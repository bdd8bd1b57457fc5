"""Random graphs of the ops that layouts pass through, written the way exporters write them."""

import numpy as np

from convoy.dialect import composites, ops
from convoy.dialect.function import Port
from convoy.dialect.graph import Graph
from convoy.dialect.types import F32, TensorType, shape_of, with_extent

ACTIVATIONS = (
    "relu(x0)",
    "tanh(x0)",
    "min(max(x0, 0.0), 6.0)",
    "hard_swish(x0)",
    "leaky_relu(x0, 0.1)",
    "add(x0, 0.5)",
)


class Builder:
    """Each method of `LAYERS` takes an NCHW value and gives another."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.values = []

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def weight(self, *shape):
        scale = np.sqrt(np.prod(shape[1:]))
        return ops.constant((self.random.standard_normal(shape) / scale).astype(F32))

    def channels(self):
        return self.pick(1, 3, 4, 6, 8, 16)

    def conv(self, x, outputs=None, strides=None):
        inputs, size = shape_of(x)[1], self.pick(1, 3)
        groups = 1 if outputs else self.pick(1, 1, inputs, 2 - inputs % 2)
        outputs = outputs or (self.channels() if groups == 1 else groups * self.between(1, 2))
        dilation = self.pick(1, 1, 2)
        return ops.Conv(
            x,
            self.weight(outputs, inputs // groups, size, size),
            self.pick(None, self.weight(outputs)),
            strides=strides or self.pick((1, 1), (1, 1), (2, 2), (1, 2)),
            dilations=(dilation, dilation),
            pads=(size // 2 * dilation,) * 4,
            groups=groups,
        ).build()

    def conv_transpose(self, x):
        weight = self.weight(self.channels(), shape_of(x)[1], 2, 1)
        return ops.ConvTranspose(x, weight, strides=(2, 1)).build()

    def separable(self, x):
        n, c, h, w = shape_of(x)
        middle, outputs, is_1d = c * self.between(1, 2), self.channels(), self.pick(False, True)
        kernel = (3,) if is_1d else (3, 3)
        y = ops.SeparableConv(
            composites.reshape(x, (n, c, h * w)) if is_1d else x,
            self.weight(middle, 1, *kernel),
            self.weight(outputs, middle),
            self.weight(outputs),
            pads=(1, 1) * len(kernel),
        ).build()
        return composites.reshape(ops.elementwise("relu(x0)", y), (n, outputs, h, w))

    def batch_norm(self, x):
        c = shape_of(x)[1]
        variance = ops.constant(self.random.uniform(0.5, 2, c).astype(F32))
        return composites.batch_norm(x, 1, *(self.weight(c) for _ in range(3)), variance, 1e-5)

    def activation(self, x):
        return ops.elementwise(self.pick(*ACTIVATIONS), x)

    def silu(self, x):
        return ops.elementwise("mul(x0, x1)", x, ops.elementwise("sigmoid(x0)", x))

    def broadcast(self, x):
        shape = [self.pick(1, extent) for extent in shape_of(x)]
        other = ops.constant(self.random.standard_normal(shape).astype(F32))
        if self.pick(False, True):
            other = ops.Broadcast(other, shape_of(x)).build()
        return ops.elementwise(self.pick("add(x0, x1)", "mul(x1, x0)", "max(x0, x1)"), x, other)

    def residual(self, x):
        twins = [each for each in self.values if shape_of(each) == shape_of(x)]
        other = self.conv(self.pick(x, *twins), shape_of(x)[1], (1, 1))
        return ops.elementwise("add(x0, x1)", x, other)

    def gate(self, x):
        axes = self.pick((2, 3), (1,), (3,), (1, 2, 3))
        summary = ops.Reduce(x, self.pick("mean", "max", "min"), axes).build()
        summary = self.conv(summary, self.pick(1, shape_of(summary)[1]), (1, 1))
        return ops.elementwise("mul(x0, x1)", x, ops.elementwise("sigmoid(x0)", summary))

    def softmax(self, x):
        return composites.softmax(x, (self.between(1, 3),))

    def pool(self, x):
        kind, stride = self.pick("max", "mean", "sum"), self.between(1, 2)
        window = self.pick((1, 1, 3, 3), (1, 1, 3, 3), (1, 1, 1, 3), (1, 3, 1, 1))
        pads = tuple(size // 2 for size in window) * 2
        counted = self.pick((), pads)
        return ops.Pool(x, kind, window, (1, 1, stride, 1), pads=pads, counted_pads=counted).build()

    def pad(self, x):
        pads = [self.between(0, 2) * (axis % 4 > 1) for axis in range(8)]
        pads[1], pads[5] = self.pick((0, 0), (0, 0), (0, 0), (4, 4), (1, 2))
        mode = self.pick("constant", "constant", "constant", "edge", "wrap")
        value = self.pick(None, None, ops.constant(np.float32(1.5)))
        y = ops.Pad(x, tuple(pads), mode, value).build()
        return self.pick(self.conv, self.pool, self.activation)(y)

    def resize(self, x):
        shape = (*shape_of(x)[:2], self.between(1, 8), self.between(1, 8))
        return ops.Resize(x, shape, self.pick("nearest", "linear")).build()

    def concat(self, x):
        axis = self.pick(1, 1, 2, 3)
        rest = with_extent(shape_of(x), axis, 0)
        fitting = [each for each in self.values if with_extent(shape_of(each), axis, 0) == rest]
        return ops.Concat((self.pick(x, *fitting), self.activation(x)), axis).build()

    def slice(self, x):
        axis = self.pick(1, 1, 2, 3)
        extent, step = shape_of(x)[axis], self.pick(1, 1, 2, -1)
        start = self.pick(0, extent // 2, self.between(0, extent - 1))
        count = self.between(1, len(range(extent)[start::step]))
        return composites.slice_axis(x, axis, start, count, step)

    def split_and_join(self, x):
        c = shape_of(x)[1]
        cut = self.between(0, c - 1)
        left, right = (composites.slice_axis(x, 1, *part) for part in ((0, cut), (cut, c - cut)))
        return ops.Concat((left, right, self.conv(right, 4, (1, 1))), 1).build()

    def shuffle(self, x):
        n, c, h, w = shape_of(x)
        groups = self.pick(*(each for each in (1, 2, 3, 4) if c % each == 0))
        split = composites.reshape(x, (n, groups, c // groups, h, w))
        y = composites.reshape(composites.transpose(split, (0, 2, 1, 3, 4)), (n, c, h, w))
        return self.pick(self.slice, self.conv, self.separable, self.activation)(y)

    def channels_last(self, x):
        y = self.pick(self.activation, self.broadcast, self.dense)(
            composites.transpose(x, (0, 2, 3, 1))
        )
        return composites.transpose(y, (0, 3, 1, 2))

    def transpose(self, x):
        return composites.transpose(x, (0, *(1 + self.random.permutation(3)).tolist()))

    def pixel_shuffle(self, x):
        n, _, h, w = shape_of(x)
        split = composites.reshape(self.conv(x, 8, (1, 1)), (n, 4, 2, h, w))
        return composites.reshape(composites.transpose(split, (0, 1, 3, 2, 4)), (n, 4, 2 * h, w))

    def dense(self, x):
        outputs = self.channels()
        weight = composites.transpose(self.weight(outputs, shape_of(x)[-1]), (1, 0))
        return ops.MatMul(x, weight, self.weight(outputs)).build()

    def head(self, x):
        n, c, h, w = shape_of(x)
        return self.pick(
            lambda: x,
            lambda: x,
            lambda: self.dense(composites.reshape(x, (n, c * h * w))),
            lambda: composites.reshape(composites.transpose(x, (0, 2, 3, 1)), (n, h * w, c)),
            lambda: self.activation(composites.reshape(x, (n, c, h * w))),
        )()


LAYERS = (
    *("conv", "conv", "conv", "conv_transpose", "separable", "batch_norm", "activation", "silu"),
    *("broadcast", "residual", "gate", "softmax", "pool", "pad", "resize", "concat", "slice"),
    *("split_and_join", "shuffle", "channels_last", "transpose", "pixel_shuffle"),
)


def random_graph(seed, layers=7):
    """A graph with the NCHW input `x` and two outputs, and an array for that input."""
    builder, graph = Builder(seed), Graph.create()
    shape = (builder.pick(1, 1, 2), builder.channels(), *builder.pick((5, 6), (4, 4), (1, 7)))
    with graph, graph.main.at_end():
        x = graph.main.add_input("x", TensorType(shape, F32))
        for _ in range(layers):
            builder.values.append(x)
            x = getattr(builder, builder.pick(*LAYERS))(x)
        side = builder.pick(*builder.values)
        graph.main.set_outputs([Port("y", builder.head(x)), Port("side", builder.head(side))])
    return graph, {"x": builder.random.standard_normal(shape).astype(F32)}
