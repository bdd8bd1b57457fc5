"""Ranges, rounded weights and the measure of error, each against a plainer way."""

import itertools

import numpy as np
import pytest

from convoy import ConvoyError
from convoy.dialect.expr import Arg
from convoy.dialect.ops import Conv
from convoy.dialect.primitives import evaluate
from convoy.dialect.types import F32, I16, U8
from convoy.importers import import_model
from convoy.passes.int8.quantized import Quantization
from convoy.passes.int8.rounding import Reading, round_layer
from convoy.quantizer import data
from convoy.quantizer.judging import parts_of, relative_error
from convoy.quantizer.statistics import Histogram
from support.onnx_models import Net
from support.passes import ops_of

MANY = 10**12


def best_for(values, pixels=MANY):
    histogram = Histogram(values.min(), values.max())
    histogram.add(values)
    return histogram.best_quantization(pixels)


def test_a_range_clips_a_long_tail_and_so_loses_less_than_min_and_max():
    values = np.random.default_rng(0).lognormal(0, 0.5, 2_000_000).astype(F32)
    values[0] = 40

    def loss(quantization):
        rounded = evaluate(quantization.dequantize(quantization.quantize(Arg(0))), [values])
        return np.mean(np.square(rounded - values))

    assert loss(best_for(values)) < loss(Quantization(U8, values.max() / 255, 0)) / 2


def test_few_pixels_leave_room_but_not_past_a_bound():
    values = np.random.default_rng(0).normal(0, 2, 10_000).astype(F32).clip(0)
    assert best_for(values, 100).scale == pytest.approx(2 * best_for(values).scale, 1e-3)
    assert best_for(values.clip(0, 3), 100).scale == pytest.approx(3 / 255)


def rounded_layer(weight, bias, mean, wide=False):
    net, group = Net(), len(mean) // weight.shape[1]
    model = net.model(net.Conv(net.input("x", (1, len(mean), 3, 3)), weight, bias, group=group))
    reading = Reading(*(Quantization(e, np.float32(0.01), 0) for e in (U8, I16)), mean, mean**2)
    with import_model(model) as graph:
        return round_layer(ops_of(graph, Conv)[0], reading, wide=wide)


def test_each_window_keeps_its_sum_and_the_bias_makes_up_the_mean():
    net = Net()
    weight, bias, mean = net.random(5, 40, 3, 3), net.random(5), np.abs(net.random(40))
    weight *= np.geomspace(1e-2, 1e2, 5, dtype=F32).reshape(5, 1, 1, 1)
    layer = rounded_layer(weight, bias, mean)
    integers = layer.weight[:, 0].T.astype(int)
    errors = integers - weight.reshape(5, 40, 9) / (layer.steps / 0.01).reshape(5, 1, 1)
    assert (np.abs(integers).max((1, 2)) == 127).all()
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum(2)).max() <= 0.501
    sums = integers.sum(2) @ (mean / 0.01) + layer.bias
    assert np.abs(sums - (weight.sum((2, 3)) @ mean + bias) / layer.steps).max() < 1


@pytest.mark.parametrize(
    ("inputs", "channels", "sum_bits"), [(2, 2, 29), (64, 64, 29), (7000, 7000, 29), (1, 4, 24)]
)
def test_wide_weights_use_the_bits_that_no_input_can_overflow(inputs, channels, sum_bits):
    weight = Net().random(4, inputs, 3, 3)
    weight[0] = 1  # Every rounding then goes the same way.
    layer = rounded_layer(weight, np.full(4, 1e3, F32), np.ones(channels), wide=True)
    magnitudes = np.abs(layer.weight.astype(int))
    assert magnitudes.sum((0, 2)).max() * 4096 < 2**sum_bits
    assert magnitudes.max() <= 2047
    assert np.abs(layer.bias).max() < 2**30
    assert magnitudes.max() == 2047 or magnitudes.sum((0, 2)).max() * 4096 > 2**sum_bits / 4


@pytest.mark.parametrize("wide", [False, True])
def test_a_dead_filter_keeps_its_bias(wide):
    weight = np.array([0, 1e-30, 0], F32).reshape(3, 1, 1, 1)
    layer = rounded_layer(weight, np.array([2, -3, 0], F32), np.ones(1), wide)
    np.testing.assert_allclose(layer.bias * layer.steps, [2, -3, 0], rtol=1e-6)
    assert (layer.steps > 0).all()


@pytest.mark.parametrize("rows", [4, range(2, 9)])
def test_the_parts_of_an_output_are_judged_apart(rows):
    net = Net()
    boxes, scores = (net.input(n, (1, 4, c), declared=(1, "n", c)) for n, c in (("b", 2), ("s", 1)))
    level = net.Concat(net.Exp(boxes), net.Tanh(scores), axis=2)
    model = net.model(net.Transpose(net.Concat(level, level, axis=1), perm=[0, 2, 1]))
    with import_model(model, input_shapes={"b": (1, rows, 2), "s": (1, rows, 1)}) as graph:
        parts = parts_of(graph.outputs[0].value)
    expected = np.ones((1, 3, 8)) * [[500], [500], [0.5]]
    assert relative_error([expected + 0.25], [expected], parts) == pytest.approx(0.5)


@pytest.mark.parametrize(("logit", "counts"), [(-4, True), (3, True), (-12, False), (9, False)])
def test_scores_are_judged_by_their_odds_unless_they_are_as_good_as_0_or_1(logit, counts):
    net = Net()
    model = net.model(net.Concat(x := net.input("x", (1, 500)), net.Sigmoid(x), axis=0))
    with import_model(model) as graph:
        parts = parts_of(graph.outputs[0].value)

    def output(change):
        return np.stack([np.ones(500), 1 / (1 + np.exp(np.full(500, -logit - change)))])

    error = relative_error([output(0.1)], [output(0)], parts, usual=100)
    assert error == pytest.approx(0.2 * counts, abs=1e-3)


def test_equal_infinities_are_no_error_and_a_nan_is_an_endless_one():
    expected, parts = np.array([-np.inf, 3, 4]), np.zeros(1, int)
    assert relative_error([np.array([-np.inf, 3, 5])], [expected], parts) == pytest.approx(0.2)
    assert relative_error([np.array([-np.inf, 3, np.nan])], [expected], parts) == np.inf


def test_an_endless_generator_is_refused(monkeypatch):
    monkeypatch.setattr(data, "MAX_FEEDS", 5)
    with pytest.raises(ConvoyError, match="more than the limit of 5 feeds"):
        data.Calibration.of(itertools.repeat(np.zeros(1)))
