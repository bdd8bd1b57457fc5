"""Recognises the elementwise ops that quantise and dequantise."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convoy.dialect.expr import Arg, Call, Const, Expr, call
from convoy.dialect.op import Op, producer
from convoy.dialect.ops import Elementwise, Fusable, LayoutTransform
from convoy.dialect.primitives import LAYER_QUANTIZERS, QUANTIZE_WIDE, QUANTIZERS, Levels
from convoy.dialect.types import I8, I16, U8, DType, Value, dtype_of, shape_of
from convoy.passes.formula import Formula
from convoy.passes.int8.selection import sources_of

BYTES = (I8, U8)


@dataclass(frozen=True)
class Quantization:
    """A number `q` stands for `(q - zero_point) * scale`, throughout a tensor.

    It is a byte, or else it is wide: an int16 that uses only `WIDE_BITS`.
    """

    dtype: DType
    scale: np.float32
    zero_point: int

    @property
    def is_wide(self) -> bool:
        return self.dtype == I16

    @property
    def levels(self) -> Levels:
        return QUANTIZERS[LAYER_QUANTIZERS[self.dtype]]

    def quantize(self, x: Expr) -> Expr:
        return call(LAYER_QUANTIZERS[self.dtype], x, self.scale, float(self.zero_point))

    def dequantize(self, q: Expr) -> Expr:
        return call("dequantize", q, self.scale, float(self.zero_point))

    def round(self, steps: Expr) -> Expr:
        """Quantise a number that is already in units of the scale."""
        return call(LAYER_QUANTIZERS[self.dtype], steps, 1.0, float(self.zero_point))


def quantization(expr: Expr, dtype: DType) -> Quantization | None:
    """The parameters of a call of `quantize` or `dequantize`, if they are sound literals."""
    match expr:
        case Call(_, (_, Const(scale), Const(zero))) if dtype in LAYER_QUANTIZERS:
            levels = QUANTIZERS[LAYER_QUANTIZERS[dtype]]
            sound = levels.low <= zero <= levels.high and zero == math.floor(zero)
            if sound and 1e-30 < scale < 1e30:
                return Quantization(dtype, np.float32(scale), int(zero))
    return None


def is_call(expr: Expr, *functions: str) -> bool:
    return isinstance(expr, Call) and expr.function in functions


def is_wide(value: Value) -> bool:
    """Whether it is proved to hold only wide integers, and not any int16."""
    if dtype_of(value) != I16:
        return False
    pending, seen = [value], {value}
    while pending:
        op = producer(pending.pop())
        if isinstance(op, Elementwise | Fusable) and is_call(Formula.of(op).expr, QUANTIZE_WIDE):
            continue
        if not (sources := (op.input,) if isinstance(op, LayoutTransform) else sources_of(op)):
            return False
        pending += set(sources) - seen
        seen.update(sources)
    return True


def is_quantized(value: Value) -> bool:
    return dtype_of(value) in BYTES or is_wide(value)


def as_quantize(op: Op | None) -> tuple[Value, Quantization] | None:
    """The float operand and the parameters, if `op` does nothing but quantise it per tensor."""
    if isinstance(op, Elementwise) and is_call(op.expr, *LAYER_QUANTIZERS.values()):
        return _operand_and_parameters(op, dtype_of(op.result))
    return None


def dequantized(value: Value) -> tuple[Value, Quantization] | None:
    """The integers that `value` is a per-tensor dequantisation of, and its parameters."""
    op = producer(value, Elementwise)
    if op and is_call(op.expr, "dequantize") and is_quantized(op.inputs[0]):
        return _operand_and_parameters(op, dtype_of(op.inputs[0]))
    return None


def _operand_and_parameters(op: Elementwise, dtype: DType) -> tuple[Value, Quantization] | None:
    assert isinstance(op.expr, Call)
    if op.expr.arguments[0] != Arg(0) or shape_of(op.inputs[0]) != shape_of(op.result):
        return None
    found = quantization(op.expr, dtype)
    return (op.inputs[0], found) if found else None
