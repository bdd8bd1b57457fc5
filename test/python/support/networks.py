"""Small ONNX networks of odd sizes, with one layer for each kind of kernel."""

from functools import cache

import numpy as np

from support.onnx_models import Net

SAME = {"pads": [1, 1, 1, 1]}


@cache
def classifier():
    """The model and its feeds."""
    net = Net()
    x = net.input("x", (1, 3, 23, 21))
    x = net.Relu(net.Conv(x, net.random(20, 3, 3, 3) / 4, net.random(20), strides=[2, 2], **SAME))
    x = net.Add(x, net.Sigmoid(net.Conv(x, net.random(20, 20, 3, 3) / 12, **SAME)))
    x = net.Conv(x, net.random(20, 1, 3, 3) / 3, group=20, **SAME)
    x = net.MaxPool(net.Conv(x, net.random(13, 20, 1, 1) / 4), kernel_shape=[2, 2])
    x = net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.random(13, 7))
    return net.model(net.Softmax(x)), net.feeds


@cache
def kernels_at_the_boundary():
    """Each kernel reads an input and writes an output, with nothing between it and the caller."""
    net = Net()
    rgb, x = net.input("rgb", (1, 3, 11, 9)), net.input("x", (1, 19, 7, 9))
    small = net.input("small", (1, 5, 7, 9), np.uint8)
    outputs = [
        net.Conv(rgb, net.random(5, 3, 3, 3), strides=[2, 2], **SAME),
        net.Conv(x, net.random(17, 19, 3, 3), **SAME),
        net.Conv(x, net.random(3, 19, 1, 1)),
        net.Conv(x, net.random(19, 1, 3, 3), group=19, **SAME),
        net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], **SAME),
        net.GlobalAveragePool(x),
        net.Tanh(x),
        net.MatMul(net.input("rows", (3, 13)), net.random(13, 5)),
        net.ConvInteger(small, net.random(3, 5, 3, 3, dtype=np.uint8), np.uint8(7), **SAME),
    ]
    return net.model(*outputs), net.feeds


def scaler(factor):
    """y = x * factor, with the factors as the model's only weights."""
    net = Net()
    x = net.input("x", np.ones(400, np.float32))
    return net.model(net.Mul(x, np.linspace(factor, 2 * factor, 400, dtype=np.float32))), net.feeds
