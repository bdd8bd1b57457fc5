"""The functions of an expression as `math` and `arith` ops, left for other tools to expand."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, math

from convoy.dialect.functions import PRIMITIVES, cast_name
from convoy.dialect.types import F16, F32
from convoy.lowering.emit.functions import Registers
from convoy.lowering.emit.value import Val

_ON_FLOATS: dict[str, Callable[..., ir.Value]] = {
    **{name: getattr(math, name) for name in PRIMITIVES if hasattr(math, name)},
    "abs": math.absf,
    "fmod": arith.remf,
    "max": arith.maximumf,
    "min": arith.minimumf,
    "pow": math.powf,
    "round": math.roundeven,
}


class MathOps(Registers):
    def apply(self, function: str, arguments: Sequence[Val]) -> Val:
        x = arguments[0]
        if function == cast_name(F16):
            return x.to(F16)
        if x.dtype == F16:
            return self.apply(function, [x.to(F32)])
        if function == "sigmoid":
            return 1 / (self.apply("exp", [-x]) + 1)
        if x.dtype.kind == "f" and function in _ON_FLOATS:
            return x.like(_ON_FLOATS[function](*(each.ir for each in arguments)))
        return super().apply(function, arguments)
