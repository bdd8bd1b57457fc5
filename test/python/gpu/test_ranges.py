"""One CUDA library serves a range of shapes: against onnxruntime, at the ends and in between."""

import random

import numpy as np
import pytest

import convoy
from convoy.simulator import simulate
from convoy.simulator.driver import Driver
from support.emulation import needs_qemu
from support.gpu import TOLERANCES
from support.gpu_shapes import run_at_shapes
from support.onnx_models import Net, assert_close, run_onnxruntime

RANGES = {"n": range(1, 4), "h": range(1, 22), "w": range(1, 30)}
TYPICAL = {"n": 1, "h": 8, "w": 12}


def declare(net, name, *shape, dtype=np.float32):
    return net.input(name, tuple(TYPICAL.get(each, each) for each in shape), dtype, shape)


def shapes_of(net, sizes):
    dimensions = {each.name: each.type.tensor_type.shape.dim for each in net.inputs}
    return {
        name: tuple(sizes.get(each.dim_param, each.dim_value) for each in listed)
        for name, listed in dimensions.items()
    }


def compiled(net, model, ranges=RANGES, **options):
    shapes = {"input_shapes": shapes_of(net, ranges), "typical_shapes": shapes_of(net, TYPICAL)}
    return convoy.compile(model, **{"target": "cuda:sm_80", **shapes, **options})


def feeds_at(net, sizes):
    shapes = shapes_of(net, sizes)
    return {name: net.random(*shapes[name], dtype=net.feeds[name].dtype) for name in shapes}


def check(net, outputs, ranges=RANGES, **options):
    """Returns the algorithms of the launches."""
    model, draw = net.model(*outputs), random.Random(0).choice
    pickers = [min, max, lambda values: draw([values[0], values[-1]]), draw, draw]
    points = [{name: pick(values) for name, values in ranges.items()} for pick in pickers]
    requests, library = [feeds_at(net, e) for e in points], compiled(net, model, ranges, **options)
    tolerance = TOLERANCES[options.get("precision", "f32")]
    for feeds, found in zip(requests, run_at_shapes(library, requests), strict=True):
        assert_close(found.values(), run_onnxruntime(model, feeds), tolerance)
    return {step.algorithm.split()[0] for step in library._library.steps}


@pytest.mark.parametrize(
    ("options", "algorithm"),
    [({"target": "cuda:sm_75"}, "tiled"), ({"precision": "f16"}, "tensor_core")],
)
def test_float_layers(options, algorithm):
    net = Net()
    x = declare(net, "x", "n", 3, "h", "w")
    x = net.Relu(net.Conv(x, net.random(16, 3, 3, 3), net.random(16), pads=[1] * 4))
    spread = net.Conv(x, net.random(16, 1, 3, 3), group=16, pads=[1] * 4, strides=[2, 2])
    wide = net.ConvTranspose(spread, net.random(16, 6, 2, 2), strides=[2, 2])
    pooled = net.Flatten(net.GlobalAveragePool(x))
    taken = check(
        net, [spread, wide, net.Softmax(net.MatMul(pooled, net.random(16, 10) / 9))], **options
    )
    assert {algorithm, "depthwise", "matvec"} <= taken


@pytest.mark.parametrize(("layout", "algorithm"), [(None, "tensor_core"), ("NCHW4c", "dp4a")])
def test_integer_layers(layout, algorithm):
    net = Net()
    x, zero = declare(net, "x", "n", 8, "h", "w", dtype=np.uint8), np.uint8(101)
    dense, spread = (net.random(*e, 3, 3, dtype=np.int8) for e in ((12, 8), (8, 1)))
    outputs = [
        net.ConvInteger(x, dense, zero, pads=[1] * 4, strides=[1, 2]),
        net.ConvInteger(x, spread, zero, pads=[1] * 4, group=8),
    ]
    assert {algorithm, "depthwise"} <= check(net, outputs, layout=layout)


def test_attention_and_formulas():
    net = Net()
    q, k, v = (declare(net, name, "n", 2, "w", 8) for name in "qkv")
    weights = net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])))
    x = declare(net, "x", "n", 4, "h", "w")
    pooled = net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    doubled = net.Resize(x, None, [1.0, 1, 2, 2], mode="linear")
    joined = net.Concat(net.Relu(x), x, axis=2)
    assert "tiled" in check(net, [net.MatMul(weights, v), pooled, doubled, joined])


def test_a_product_reads_nothing_past_an_inner_size_that_varies():
    net = Net()
    product = net.MatMul(declare(net, "a", "n", 5, "w"), declare(net, "b", "n", "w", "h"))
    ranges, narrow = RANGES | {"w": range(4, 200, 4)}, shapes_of(net, TYPICAL | {"w": 4})
    assert "tensor_core" in check(net, [product], ranges, precision="f16", typical_shapes=narrow)


def test_selections():
    net = Net()
    boxes, scores = declare(net, "boxes", "n", "w", 4), declare(net, "scores", "n", 2, "w")
    kept = net.NonMaxSuppression(boxes, scores, [4], [0.3], [1.5])
    ranges = {"n": range(1, 3), "w": range(4, 4400)}
    assert {"nms", "topk"} <= check(net, [kept, *net.TopK(scores, [3], outputs=2)], ranges)


def relu():
    net = Net()
    return net, net.model(net.Relu(declare(net, "x", "h", "w")))


def test_a_context_keeps_a_graph_for_each_recent_shape():
    net, model = relu()
    heights = [1, 2, 1, 2, *range(3, 12), 11, 4, 1]
    requests, driver = [feeds_at(net, {"h": h, "w": 29}) for h in heights], Driver(80)
    results = run_at_shapes(compiled(net, model), requests, driver)
    for feeds, found in zip(requests, results, strict=True):
        assert_close(found.values(), [feeds["x"].clip(0)])
    launches = "".join(
        {"cuGraphInstantiateWithFlags": "+", "cuGraphLaunch": "."}.get(e, "") for e in driver.calls
    )
    assert launches == "+.+..." + "+." * 6 + "." * 6, "later shapes take over the oldest graph"
    assert [each.grid[0] for each in driver.launches] == [-(-h * 29 // 64) for h in heights]


@pytest.mark.parametrize("host", ["x86_64", "aarch64"])
def test_host_memory_is_copied_at_the_actual_shape(host):
    needs_qemu(host)
    net, model = relu()
    feeds = feeds_at(net, {"h": 3, "w": 7})
    found = simulate(compiled(net, model, host=host), feeds).outputs
    assert_close(found.values(), [feeds["x"].clip(0)])
