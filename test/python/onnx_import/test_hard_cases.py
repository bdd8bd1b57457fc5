"""Corners where compilers and runtimes go wrong. Most state their expected values outright."""

import numpy as np
import pytest

from support.onnx_models import (
    Net,
    as_array,
    assert_close,
    assert_matches_onnxruntime,
    run_compiled,
)

INT64_MAX = 2**63 - 1


def row(*numbers, dtype=np.float32):
    return np.array(numbers, dtype).reshape(1, 1, 1, -1)


def assert_gives(net, output, expected, **options):
    found = run_compiled(net.model(output), net.feeds, **options)
    assert_close(found, [as_array(expected)], tolerance=1e-6)


@pytest.mark.parametrize(
    ("attributes", "kernel", "expected"),
    [
        ({"auto_pad": "SAME_UPPER", "strides": [1, 2]}, (1, 10, 100), (321, 543, 65)),
        ({"auto_pad": "SAME_LOWER", "strides": [1, 2]}, (1, 10, 100), (210, 432, 654)),
        ({"auto_pad": "SAME_UPPER", "dilations": [1, 3]}, (1, 10), (30, 41, 52, 63, 4, 5)),
    ],
    ids=["upper", "lower", "dilated"],
)
def test_same_padding(attributes, kernel, expected):
    net = Net()
    x = net.input("x", row(1, 2, 3, 4, 5, 6))
    assert_gives(net, net.Conv(x, row(*kernel), **attributes), row(*expected))


def test_depth_multiplier_keeps_each_channels_outputs_together():
    net = Net()
    x = net.input("x", row(2, 5).reshape(1, 2, 1, 1))
    y = net.Conv(x, row(1, 2, 3, 10, 20, 30).reshape(6, 1, 1, 1), group=2)
    assert_gives(net, y, row(2, 4, 6, 50, 100, 150).reshape(1, 6, 1, 1))


def test_winograd_tiles_that_overhang_the_image():
    net = Net()
    y = net.Conv(net.input("x", (2, 17, 7, 10)), net.random(19, 17, 3, 3), pads=[1, 1, 1, 1])
    assert_matches_onnxruntime(net.model(y), net.feeds, conv_algorithm="winograd")


def test_an_initializer_listed_as_an_input_is_a_constant():
    net = Net()
    x, weight = net.input("x", row(3, 4)), net.input("w", row(0))
    net.constant(row(7), weight)
    del net.feeds[weight]
    assert_gives(net, net.Conv(x, weight), row(21, 28))


def test_ceil_mode_does_not_count_its_overhang():
    net = Net(opset=19)
    x = net.input("x", row(3, 6, 9, 12, 15))
    window = {"kernel_shape": [1, 3], "strides": [1, 3], "pads": [0, 2, 0, 0]}
    y = net.AveragePool(x, **window, ceil_mode=1, count_include_pad=1)
    assert_gives(net, y, row(1, 9, 15))


def test_ceil_mode_drops_a_window_that_starts_in_the_padding():
    net = Net(opset=22)
    x = net.input("x", row(-3, -2, -1))
    y = net.MaxPool(x, kernel_shape=[1, 2], strides=[1, 2], pads=[0, 1, 0, 1], ceil_mode=1)
    assert_gives(net, y, row(-3, -1))


def test_resize_clamps_a_coordinate_that_floors_below_zero():
    net = Net()
    x = net.input("x", row(7, 8, 9))
    y = net.Resize(x, None, [1.0, 1.0, 1.0, 2.0], nearest_mode="floor")
    assert_gives(net, y, row(7, 7, 7, 8, 8, 9))


def broadcast_along_width(net, x):
    return net.Add(x, net.random(12))  # As wide as it is deep, so either axis would fit.


def one_element_operand(net, x):
    return net.Mul(net.Add(x, net.random(1)), net.input("gain", (1, 1, 1, 1)))


def channel_shuffle(net, x):
    grouped = net.Transpose(net.Reshape(x, [1, 3, 4, 5, 12]), perm=[0, 2, 1, 3, 4])
    return net.Reshape(grouped, [1, 12, 5, 12])


def split_inside_a_block(net, x):
    first, second = net.Split(x, [5, 7], axis=1, outputs=2)
    return net.Concat(net.Conv(second, net.random(7, 7, 1, 1)), first, axis=1)


def squeeze_excite(net, x):
    squeezed = net.Relu(net.Conv(net.GlobalAveragePool(x), net.random(3, 12, 1, 1)))
    return net.Mul(x, net.Sigmoid(net.Conv(squeezed, net.random(12, 3, 1, 1))))


def flatten_into_gemm(net, x):
    dense = net.Gemm(net.Flatten(x), net.random(12, 720), net.random(12), transB=1)
    return net.Reshape(dense, [1, 12, 1, 1])


@pytest.mark.parametrize(
    "between",
    [
        broadcast_along_width,
        one_element_operand,
        channel_shuffle,
        split_inside_a_block,
        squeeze_excite,
        flatten_into_gemm,
    ],
)
@pytest.mark.parametrize("layout", [None, "NCHW8c"])
def test_ops_that_depend_on_the_order_of_axes(between, layout):
    net = Net()
    x = net.Conv(net.input("x", (1, 3, 5, 12)), net.random(12, 3, 3, 3), pads=[1, 1, 1, 1])
    y = net.Conv(between(net, x), net.random(4, 12, 1, 1))
    assert_matches_onnxruntime(net.model(y), net.feeds, layout=layout)


def test_int8_sums_do_not_saturate_at_16_bits():
    net = Net()
    x = net.input("x", np.full((1, 32, 1, 1), 255, np.uint8))
    weight = np.repeat(np.int8([127, -128]), 32).reshape(2, 32, 1, 1)
    expected = np.int32([255 * 127 * 32, 255 * -128 * 32]).reshape(1, 2, 1, 1)
    assert_gives(net, net.ConvInteger(x, weight), expected)


def quantized_conv(net, x, zero_point, weight, scales, **attributes):
    weight_zeros = np.zeros(np.shape(scales), np.int8)
    operands = (1.0, np.uint8(zero_point), weight, scales, weight_zeros, 1.0, np.uint8(0))
    return net.QLinearConv(net.input("x", x), *operands, **attributes)


def test_int8_padding_is_the_zero_point():
    net = Net()
    x, weight = row(91, 92, 94, dtype=np.uint8), row(1, 1, 1, dtype=np.int8)
    y = quantized_conv(net, x, 90, weight, 1.0, pads=[0, 1, 0, 1])
    assert_gives(net, y, row(3, 7, 6, dtype=np.uint8))


def test_int8_scales_for_each_channel():
    net = Net()
    y = quantized_conv(
        net, row(8, dtype=np.uint8), 0, np.full((3, 1, 1, 1), 3, np.int8), [0.25, 1, 4]
    )
    assert_gives(net, y, np.uint8([6, 24, 96]).reshape(1, 3, 1, 1))


def test_int8_rounds_half_to_even():
    net = Net()
    y = quantized_conv(net, row(1, 3, 5, 7, dtype=np.uint8), 0, row(1, dtype=np.int8), 0.5)
    assert_gives(net, y, row(0, 2, 2, 4, dtype=np.uint8))
    net = Net()
    y = net.QuantizeLinear(net.input("x", [-5.0, -3, -1, 1, 3, 999]), 2.0, np.int8(1))
    assert_gives(net, y, np.int8([-1, -1, 1, 1, 3, 127]))


LEFT, MIDDLE, FAR = (0, 0, 2, 3), (0, 1, 2, 4), (9, 9, 11, 11)  # The first two have an IoU of 0.5.


@pytest.mark.parametrize(
    ("boxes", "scores", "settings", "kept"),
    [
        pytest.param([LEFT, MIDDLE], [0.9, 0.8], {"iou": 0.5}, [0, 1], id="IoU at the threshold"),
        pytest.param(
            [LEFT, MIDDLE, (2, 0, 4, 3)], [0.9, 0.8, 0.7], {"iou": 0.0}, [0, 2], id="threshold zero"
        ),
        pytest.param([FAR, MIDDLE, LEFT], [0.5, 0.5, 0.5], {}, [0, 1], id="equal scores"),
        pytest.param([LEFT, (2, 4, 0, 1), FAR], [0.9, 0.8, 0.7], {}, [0, 2], id="flipped corners"),
        pytest.param(
            [(5, 5, 2, 2), (5, 5.2, 2, 2), (8, 5, 2, 2)],
            [0.7, 0.9, 0.8],
            {"center_point_box": 1},
            [1, 2],
            id="centre boxes",
        ),
        pytest.param([LEFT, FAR], [-3.0, -2.0], {}, [1, 0], id="negative scores"),
        pytest.param([LEFT, FAR], [0.25, 0.5], {"floor": 0.25}, [1], id="score at the threshold"),
        pytest.param([LEFT, FAR], [np.nan, 0.5], {}, [1], id="NaN score"),
        pytest.param([LEFT, FAR], [0.9, 0.8], {"limit": INT64_MAX}, [0, 1], id="largest limit"),
        pytest.param([LEFT, FAR], [0.9, 0.8], {"limit": 0}, [], id="limit zero"),
    ],
)
def test_nms(boxes, scores, settings, kept):
    net, settings = Net(), dict(settings)
    limit, iou, floor = (
        settings.pop("limit", 9),
        settings.pop("iou", 0.4),
        settings.pop("floor", None),
    )
    inputs = net.input("boxes", np.float32([boxes])), net.input("scores", [[scores]])
    rows = net.NonMaxSuppression(*inputs, [limit], [iou], floor and [floor], **settings)
    assert_gives(net, rows, np.array([(0, 0, box) for box in kept], np.int64).reshape(-1, 3))


def test_a_gather_after_nms_found_nothing():
    net = Net()
    boxes, scores = (
        net.input("boxes", np.float32([[LEFT, FAR]])),
        net.input("scores", [[[0.1, 0.2]]]),
    )
    rows = net.NonMaxSuppression(boxes, scores, [5], [0.5], [0.9])
    picked = net.Gather(boxes, net.Gather(rows, 2, axis=1), axis=1)
    assert_gives(net, picked, np.zeros((1, 0, 4), np.float32))
