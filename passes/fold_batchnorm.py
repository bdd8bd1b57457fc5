"""Folds a scale and a shift for each channel into the weights and bias of a linear op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convoy.dialect.expr import IDENTITY, Arg, Call, Const, Expr
from convoy.dialect.graph import Graph
from convoy.dialect.op import has_one_user, producer
from convoy.dialect.ops import Conv, Elementwise, Fusable
from convoy.dialect.ops.linear import Linear
from convoy.dialect.side_tables import note
from convoy.dialect.types import F32, F64, Array, Value, dtype_of, shape_of
from convoy.passes.constants import known, updated
from convoy.passes.driver import graph_pass, pattern, rewrite
from convoy.passes.movement import compute_before_reshape, merge_reshapes
from convoy.passes.weights import channel_vector, logical_weight, with_weight


class Affine(NamedTuple):
    """`x * scale + shift`. A constant has no scale."""

    scale: Array | None
    shift: Array


def _affine(expr: Expr, arguments: Sequence[Affine]) -> Affine | None:
    if isinstance(expr, Arg):
        return arguments[expr.number]
    if isinstance(expr, Const):
        return Affine(None, np.asarray(np.float32(expr.value), F64))
    assert isinstance(expr, Call)
    match expr.function, *(_affine(each, arguments) for each in expr.arguments):
        case "neg", Affine() as a:
            return _times(a, np.asarray(-1.0))
        case ("mul", Affine() as a, Affine(None, b)) | ("mul", Affine(None, b), Affine() as a):
            return _times(a, b)
        case "div", Affine() as a, Affine(None, b):
            return _times(a, 1 / b)
        case "add", Affine() as a, Affine() as c:
            return _plus(a, c)
        case "sub", Affine() as a, Affine() as c:
            return _plus(a, _times(c, np.asarray(-1.0)))
    return None


def _times(a: Affine, factor: Array) -> Affine:
    return Affine(None if a.scale is None else a.scale * factor, a.shift * factor)


def _plus(a: Affine, b: Affine) -> Affine:
    scales = [each.scale for each in (a, b) if each.scale is not None]
    return Affine(np.asarray(sum(scales)) if scales else None, a.shift + b.shift)


def _scale_and_shift(op: Elementwise) -> tuple[Value, Array, Array] | None:
    """The op as `x * scale + shift`, where both are constants."""
    if any(dtype_of(each) != F32 for each in (*op.inputs, op.result)):
        return None
    arrays = {each: known(each) for each in op.inputs}
    variables = [each for each, array in arrays.items() if array is None]
    if len(variables) != 1 or shape_of(variables[0]) != shape_of(op.result):
        return None
    x = Affine(np.ones(()), np.zeros(()))
    arguments = [
        x if (a := arrays[each]) is None else Affine(None, a.astype(F64)) for each in op.inputs
    ]
    with np.errstate(all="ignore"):
        found = _affine(op.expr, arguments)
    if found is None or found.scale is None:
        return None
    return variables[0], found.scale, found.shift


def _parameters(op: Linear) -> tuple[Array, Array] | None:
    """The weight with the outputs last, and the bias, if both are constant."""
    weight, bias = logical_weight(op), np.zeros((), F32) if op.bias is None else known(op.bias)
    return None if weight is None or bias is None else (weight, bias)


def _rebuilt(op: Linear, weight: Array, scale: Array, bias: Array, cause: str) -> Linear | None:
    with np.errstate(all="ignore"):
        scaled = weight if (scale == 1).all() else weight * scale.astype(F32)
        bias = np.broadcast_to(bias, weight.shape[-1:]).astype(F32)
    if not (np.isfinite(bias).all() and (scaled is weight or np.isfinite(scaled).all())):
        note(op.name, f"did not fold {cause!r}: the weights would not be finite")
        return None
    note(op.name, f"folded {cause!r} into the weights and bias")
    op = op if scaled is weight else with_weight(op, scaled)
    return op.with_(bias=updated(op.bias, bias) if bias.any() else None)


@pattern(Elementwise)
def fold_into_producer(op: Elementwise) -> Value | None:
    hosts = [host for each in op.inputs if (host := producer(each, Linear))]
    if not hosts or hosts[0].epilogue != IDENTITY or not (found := _scale_and_shift(op)):
        return None
    host = hosts[0]
    if found[0] != host.result:
        return None
    scale, shift = (channel_vector(host, each) for each in found[1:])
    if scale is None or shift is None:
        note(host.name, f"did not fold {op.name!r}: it varies within a channel")
    elif not has_one_user(host.result):
        note(host.name, f"did not fold {op.name!r}: the result has other readers")
    elif not (parameters := _parameters(host)):
        note(host.name, f"did not fold {op.name!r}: the weights are not constant")
    else:
        weight, bias = parameters
        with np.errstate(all="ignore"):
            folded = _rebuilt(host, weight, scale, bias * scale + shift, op.name)
        return folded.build() if folded else None
    return None


@pattern(Conv)
def fold_into_consumer(op: Conv) -> Value | None:
    """For a normalised input, which has no producer to fuse into."""
    source = producer(op.input, Elementwise)
    if not source or not has_one_user(op.input) or op.groups != 1 or op.input in op.extras:
        return None
    if not (found := _scale_and_shift(source)) or producer(found[0], Fusable):
        return None
    scale, shift = (channel_vector(op, each, of_input=True) for each in found[1:])
    if scale is None or shift is None or not (parameters := _parameters(op)):
        return None
    if shift.any() and any(op.pads):
        note(op.name, f"did not fold {source.name!r}: its shift must not reach the padding")
        return None
    weight, bias = parameters
    with np.errstate(all="ignore"):
        bias = bias + shift @ weight.sum((0, 1), F64)
    folded = _rebuilt(op, weight, scale[:, None], bias, source.name)
    return folded.with_(input=found[0]).build() if folded else None


@graph_pass("fold-batchnorm")
def fold_batchnorm(graph: Graph) -> None:
    """Fold constant scales and shifts, such as BatchNorm's, into convolutions and matmuls."""
    rewrite(graph, [merge_reshapes, compute_before_reshape, fold_into_producer, fold_into_consumer])
