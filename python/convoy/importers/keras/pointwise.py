"""Activations, normalisations and merges."""

from __future__ import annotations

import functools

import numpy as np

from convoy.dialect import composites
from convoy.dialect.composites import reshape
from convoy.dialect.errors import require
from convoy.dialect.expr import Arg, Expr, call
from convoy.dialect.ops import Concat, elementwise
from convoy.dialect.types import F32, Array, Shape, Value, shape_of
from convoy.importers.keras.layer import Layer, converts, floats

_X = Arg(0)
_STANDARDIZED = "mul(sub(x0, x1), x2)"
ACTIVATIONS = {
    **{name: f"{name}(x0)" for name in ("relu", "sigmoid", "tanh", "silu", "gelu", "softplus")},
    **dict.fromkeys(("hard_silu", "hard_swish"), "hard_swish(x0)"),
    **dict.fromkeys(("elu", "celu"), "elu(x0, 1.0)"),
    "swish": "silu(x0)",
    "relu6": "clip(x0, 0.0, 6.0)",
    "leaky_relu": "leaky_relu(x0, 0.2)",
    "selu": "mul(elu(x0, 1.6732632423543772), 1.0507009873554805)",
    "hard_sigmoid": "hard_sigmoid(x0, 0.16666666666666666, 0.5)",
    "hard_tanh": "clip(x0, -1.0, 1.0)",
    "softsign": "div(x0, add(abs(x0), 1.0))",
    "exponential": "exp(x0)",
    "mish": "mish(x0)",
    "log_sigmoid": "neg(softplus(neg(x0)))",
    "tanh_shrink": "sub(x0, tanh(x0))",
}
_MERGES = {"Add": "add", "Subtract": "sub", "Multiply": "mul", "Maximum": "max", "Minimum": "min"}
_OPERATORS = {**_MERGES, "TrueDivide": "div", "Divide": "div"}
_UNARY_OPERATORS = {"Negative": "neg(x0)", "Relu": "relu(x0)", "Relu6": ACTIVATIONS["relu6"]}


def activate(x: Value, activation: object) -> Value:
    if activation in ("linear", None):
        return x
    if activation in ("softmax", "log_softmax"):
        return composites.softmax(x, (len(shape_of(x)) - 1,), log=activation == "log_softmax")
    name = activation.get("config") if isinstance(activation, dict) else activation
    is_known = isinstance(activation, str) and activation in ACTIVATIONS
    require(is_known, f"has the unsupported activation {name!r}")
    return elementwise(ACTIVATIONS[str(activation)], x)


@converts("Activation")
def _activation(layer: Layer) -> Value:
    return activate(layer.input, layer["activation"])


@converts("Softmax")
def _softmax(layer: Layer) -> Value:
    return composites.softmax(layer.input, layer.axes())


@converts("ReLU")
def _relu(layer: Layer) -> Value:
    slope, threshold = float(layer["negative_slope"]), float(layer["threshold"])
    top = layer["max_value"]
    expr: Expr
    if threshold:
        below = call("mul", call("sub", _X, threshold), slope)
        expr = call("where", call("gt", _X, threshold), _X, below)
    elif slope:
        expr = call("leaky_relu", _X, slope)
    else:
        expr = call("relu", _X) if top is None else call("clip", _X, 0.0, float(top))
    if top is not None and (slope or threshold):
        expr = call("min", expr, float(top))
    return elementwise(expr, layer.input)


@converts("LeakyReLU")
def _leaky_relu(layer: Layer) -> Value:
    return elementwise(call("leaky_relu", _X, float(layer["negative_slope"])), layer.input)


@converts("ELU")
def _elu(layer: Layer) -> Value:
    return elementwise(call("elu", _X, float(layer.config.get("alpha", 1))), layer.input)


@converts("PReLU")
def _prelu(layer: Layer) -> Value:
    shared = layer["shared_axes"] or ()
    shape = (1 if axis in shared else extent for axis, extent in enumerate(layer.shape[1:], 1))
    return elementwise("leaky_relu(x0, x1)", layer.input, floats(layer.weight(*shape)))


def _spread(layer: Layer, axes: tuple[int, ...]) -> Shape:
    """The shape that broadcasts a parameter over these axes to the layer's input."""
    return tuple(extent if axis in axes else 1 for axis, extent in enumerate(layer.shape))


def _scale_and_offset(layer: Layer, axes: tuple[int, ...]) -> tuple[Array, Array]:
    shape = tuple(layer.shape[axis] for axis in axes)
    scale = layer.weight(*shape) if layer["scale"] else np.ones(shape, F32)
    return scale, layer.weight(*shape) if layer["center"] else np.zeros(shape, F32)


def _affine(x: Value, scale: Array, offset: Array) -> Value:
    return elementwise("add(x0, x1)", elementwise("mul(x0, x1)", x, floats(scale)), floats(offset))


def _standardized(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return elementwise(_STANDARDIZED, x, *composites.moments(x, axes, float(epsilon)))


@converts("BatchNormalization")
def _batch_norm(layer: Layer) -> Value:
    (axis,) = layer.axes()
    scale, offset = _scale_and_offset(layer, (axis,))
    parameters = scale, offset, layer.weight(*scale.shape), layer.weight(*scale.shape)
    gamma, beta, mean, variance = map(floats, parameters)
    epsilon = float(layer["epsilon"])
    return composites.batch_norm(layer.input, axis, gamma, beta, mean, variance, epsilon)


@converts("LayerNormalization")
def _layer_norm(layer: Layer) -> Value:
    require(not layer.config.get("rms_scaling"), "has rms_scaling, which is not supported")
    axes = layer.axes()
    scale, offset = (each.reshape(_spread(layer, axes)) for each in _scale_and_offset(layer, axes))
    return _affine(_standardized(layer.input, axes, layer["epsilon"]), scale, offset)


@converts("GroupNormalization")
def _group_norm(layer: Layer) -> Value:
    (axis,), shape = layer.axes(), layer.shape
    groups = shape[axis] if layer["groups"] == -1 else layer["groups"]
    statistics = composites.group_moments(layer.input, axis, groups, float(layer["epsilon"]))
    y = elementwise(_STANDARDIZED, layer.input, *statistics)
    scale, offset = _scale_and_offset(layer, (axis,))
    return _affine(y, *(each.reshape(_spread(layer, (axis,))) for each in (scale, offset)))


@converts("Normalization")
def _normalization(layer: Layer) -> Value:
    axes = () if layer["axis"] is None else layer.axes()
    shape = tuple(layer.shape[axis] for axis in axes)
    mean, variance = (
        np.broadcast_to(
            layer.weight(*shape) if layer[key] is None else _numbers(layer[key]), shape or (1,)
        ).reshape(_spread(layer, axes))
        for key in ("mean", "variance")
    )
    deviation = np.maximum(np.sqrt(variance), 1e-7)
    if layer.config.get("invert"):
        return _affine(layer.input, deviation, mean)
    return _affine(layer.input, 1 / deviation, -mean / deviation)


@converts("Rescaling")
def _rescaling(layer: Layer) -> Value:
    return _affine(layer.input, _numbers(layer["scale"]), _numbers(layer["offset"]))


def _numbers(setting: object) -> Array:
    """A number, a list, or the way that Keras writes an array."""
    return np.asarray(setting["config"]["value"] if isinstance(setting, dict) else setting, F32)


@converts(*_MERGES, "Average")
def _merge(layer: Layer) -> Value:
    rank = max(len(shape_of(each)) for each in layer.arguments)
    # Unlike numpy, these layers put the missing axes behind the batch.
    shapes = [
        (shape[0], *(1,) * (rank - len(shape)), *shape[1:])
        for shape in map(shape_of, layer.arguments)
    ]
    expr = call(_MERGES.get(layer.kind, "add"), _X, Arg(1))
    inputs = map(reshape, layer.arguments, shapes)
    merged = functools.reduce(lambda left, right: elementwise(expr, left, right), inputs)
    if layer.kind == "Average":
        return elementwise(call("div", _X, float(len(shapes))), merged)
    return merged


@converts("LayerScale")
def _layer_scale(layer: Layer) -> Value:
    """Of `keras.applications`' ConvNeXt."""
    return elementwise("mul(x0, x1)", layer.input, floats(layer.weight(layer.shape[-1])))


@converts("CustomScaleLayer")
def _scaled_residual(layer: Layer) -> Value:
    """Of `keras.applications`' Inception-ResNet."""
    shortcut, branch = layer.arguments
    scaled = elementwise(call("mul", _X, float(layer["scale"])), branch)
    return elementwise("add(x0, x1)", shortcut, scaled)


@converts("Concatenate")
def _concatenate(layer: Layer) -> Value:
    return Concat(tuple(layer.arguments), layer.axis(layer["axis"])).build()


@converts(*(f"ops.{name}" for name in _OPERATORS))
def _operator(layer: Layer) -> Value:
    """What `x + 3` or `x * y` leaves in a functional model."""
    left, right = (
        floats(_numbers(each)) if isinstance(each, int | float | dict) else each
        for each in layer.arguments
    )
    return elementwise(call(_OPERATORS[layer.kind.removeprefix("ops.")], _X, Arg(1)), left, right)


@converts(*(f"ops.{name}" for name in _UNARY_OPERATORS))
def _unary_operator(layer: Layer) -> Value:
    return elementwise(_UNARY_OPERATORS[layer.kind.removeprefix("ops.")], layer.input)


@converts(
    *("Identity", "ActivityRegularization", "GaussianNoise"),
    *("Dropout", "SpatialDropout{}D", "GaussianDropout", "AlphaDropout"),
    *(f"Random{each}" for each in ("Brightness", "Contrast", "Flip", "Rotation", "Translation")),
    *("RandomZoom", "StochasticDepth"),
)
def _only_in_training(layer: Layer) -> Value:
    return layer.input
