"""Evens out the channels of a tensor, and makes up for that in the weights that read it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from convoy.dialect.expr import Arg, Call, Const
from convoy.dialect.graph import Graph
from convoy.dialect.op import has_one_user, producer
from convoy.dialect.ops import Elementwise, Pool, Transpose, constant, elementwise
from convoy.dialect.ops.linear import Linear
from convoy.dialect.side_tables import note
from convoy.dialect.types import F32, Array, Value
from convoy.dialect.window import Window
from convoy.passes.driver import pattern, rewrite
from convoy.passes.fold_batchnorm import fold_into_producer
from convoy.passes.weights import grouped_weight, per_channel, with_grouped_weight


def equalize(graph: Graph, factors: Mapping[Value, Array]) -> None:
    """The graph stays float, and computes the same.

    `factors` has, by a layer's result, a positive number for each channel of its input.
    """
    pending = dict(factors)
    shared: dict[Value, Value] = {}

    @pattern(Linear)
    def rescale(op: Linear) -> Value | None:
        if (vector := pending.pop(op.result, None)) is None:
            return None
        weight, vector = grouped_weight(op), vector.astype(F32)
        assert weight is not None
        note(op.name, f"its input's channels are equalised, by up to {vector.max():.3g} times")
        scaled = shared.pop(op.input, None) or _scaled(op.input, per_channel(op, vector))
        if not has_one_user(op.input):
            shared[op.input] = scaled
        balanced = with_grouped_weight(op, weight / vector.reshape(*weight.shape[1:3], 1))
        return balanced.with_(input=scaled).build()

    rewrite(graph, [rescale])
    rewrite(graph, [fold_into_producer])


def _scaled(value: Value, factors: Array) -> Value:
    """Multiply as early as possible. Before a ReLU, the factors cost nothing: they join weights."""
    op = producer(value)
    if op and op.operands and has_one_user(op.operands[0]):
        match op:
            case Transpose():
                moved = factors.transpose(np.argsort(op.permutation))
                return op.with_(input=_scaled(op.input, moved)).build()
            case Pool(kind="max", epilogue=Arg(0)) if all(
                extent == 1 or window == Window()
                for extent, window in zip(factors.shape, op.windows, strict=True)
            ):
                return op.with_(input=_scaled(op.input, factors)).build()
            case Elementwise(expr=Call("relu", (Arg(0),)) | Call("leaky_relu", (Arg(0), Const()))):
                return op.with_(inputs=(_scaled(op.inputs[0], factors),)).build()
    return elementwise("mul(x0, x1)", value, constant(factors))
