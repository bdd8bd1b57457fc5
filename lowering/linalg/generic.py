"""Turns formulas into `linalg.generic` ops.

The formula runs once, on symbolic coordinates. Each read whose coordinates are affine becomes an
operand with an indexing map; only the others, which depend on data, use `tensor.extract`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from mlir import ir
from mlir.dialects import arith, cf, linalg, scf

from convoy.dialect.expr import Expr
from convoy.dialect.functions import interpret
from convoy.dialect.types import I8, I64, Array, Shape, TensorType, Value
from convoy.lowering.emit import scope
from convoy.lowering.emit.index import Atom, Index
from convoy.lowering.emit.memory import Indices, Source
from convoy.lowering.emit.value import Val, register_type
from convoy.lowering.formulas.formula import Coordinates, Formula, Operands, Totals
from convoy.lowering.formulas.layouts import Logical
from convoy.lowering.linalg.scalars import MathOps
from convoy.lowering.linalg.tensors import SsaTensor, empty, filled, literal, stored, stored_dtype


class _Body:
    """The block of a generic that does not exist yet, because its operands are still coming in."""

    def __init__(self, extents: Shape) -> None:
        self.outside = ir.InsertionPoint.current
        self.holder = scf.ExecuteRegionOp([])
        self.block = self.holder.region.blocks.append()
        self.inputs: dict[tuple[SsaTensor, ir.AffineMap], Val] = {}
        self._dimensions = {
            Atom(functools.partial(_loop_counter, number), 0, extent - 1): number
            for number, extent in enumerate(extents)
        }
        self.counters = [Index(((atom, 1),)) for atom in self._dimensions]

    def argument(self, tensor: SsaTensor) -> Val:
        dtype = stored_dtype(tensor.type.dtype)
        return Val(self.block.add_argument(register_type(dtype), ir.Location.unknown()), dtype)

    def affine(self, index: Index) -> ir.AffineExpr | None:
        total = ir.AffineExpr.get_constant(0)
        for atom, factor in index.terms:
            if atom in self._dimensions:
                term = ir.AffineDimExpr.get(self._dimensions[atom])
            elif atom.division and (dividend := self.affine(atom.division[0])) is not None:
                term = ir.AffineExpr.get_floor_div(dividend, atom.division[1])
            else:
                return None
            total = total + term * factor
        return total + index.constant

    def indexing_map(self, at: Coordinates, shape: Shape) -> ir.AffineMap | None:
        """Linalg takes a bare counter to span its axis, and expects no axis to run backwards."""
        expressions = [self.affine(index) for index in at]
        for index, expression, extent in zip(at, expressions, shape, strict=True):
            is_short = index in self.counters and index.high + 1 != extent
            is_reversed = any(factor < 0 and not atom.division for atom, factor in index.terms)
            if expression is None or is_short or is_reversed:
                return None
        return ir.AffineMap.get(len(self.counters), 0, expressions)

    def read(self, tensor: SsaTensor, at: Coordinates) -> Val:
        indexing = self.indexing_map(at, tensor.type.shape)
        if indexing is None:
            return tensor.extract(at)
        if (tensor, indexing) not in self.inputs:
            self.inputs[tensor, indexing] = self.argument(tensor)
        return self.inputs[tensor, indexing].to(tensor.type.dtype)


def _loop_counter(number: int) -> Val:
    return Val(arith.index_cast(register_type(I64), linalg.IndexOp(number).result), I64)


class _Elements:
    """A tensor as the `Source` of whichever generic is being built."""

    def __init__(self, tensor: SsaTensor, generics: Generics) -> None:
        self.tensor, self._generics = tensor, generics
        self.shape, self.dtype = tensor.type.shape, tensor.type.dtype

    def __getitem__(self, indices: Indices) -> Val:
        return self._generics.body.read(self.tensor, [Index.of(each) for each in indices])


class Generics(Operands):
    body: _Body

    def __init__(self, tensors: Mapping[Value, SsaTensor]) -> None:
        self.tensors = tensors
        self._outside_all = ir.InsertionPoint.current

    def __getitem__(self, value: Value) -> Source:
        return self.elements(self.tensors[value])

    def elements(self, tensor: SsaTensor) -> Source:
        return _Elements(tensor, self)

    def constant(self, array: Array) -> Source:
        with self._outside_all:
            return self.elements(literal(array))

    def check_index(self, is_out_of_range: Val) -> None:
        cf.assert_((~is_out_of_range).ir, "an index is out of range")

    def apply(self, expr: Expr, arguments: Sequence[Val]) -> Val:
        return interpret(expr, arguments, MathOps())

    def multiply_add(self, a: Val, b: Val, total: Val) -> Val:
        return total + a * b

    def padded(self, source: Source, at: Coordinates, fill: Val | float) -> Val:
        """Read from a `tensor.pad`, which keeps the indexing map affine."""
        if isinstance(source, Logical) and not source.hides_padding:
            return self.padded(source.stored, source.in_memory(at), fill)
        if not isinstance(source, _Elements) or isinstance(fill, Val) or not all(source.shape):
            return super().padded(source, at, fill)
        axes = zip(at, source.shape, strict=True)
        pairs = [(max(-index.low, 0), max(index.high + 1 - extent, 0)) for index, extent in axes]
        with self.body.outside:
            grown = source.tensor.padded(pairs, fill)
        return self.body.read(grown, [i + pair[0] for i, pair in zip(at, pairs, strict=True)])

    def compute(self, formula: Formula) -> SsaTensor:
        formula, totals = formula.simplified(), []
        if reduction := formula.reduction:
            initial = [filled(formula.shape, *each) for each in reduction.identity]
            totals = list(
                map(self.elements, self._generic(initial, reduction.extents, reduction.step))
            )
        result = empty(TensorType(formula.shape, formula.dtype))
        return self.updated(result, lambda at, _: formula.finish(at, [each[at] for each in totals]))

    def updated(self, tensor: SsaTensor, element: Callable[[Coordinates, Val], Val]) -> SsaTensor:
        """Compute each element from its coordinates and its old value."""
        return self._generic([tensor], (), lambda at, tap, old: [element(at, old[0])])[0]

    def _generic(
        self,
        outputs: Sequence[SsaTensor],
        taps: Shape,
        step: Callable[[Coordinates, Coordinates, Totals], Totals],
    ) -> list[SsaTensor]:
        shape = outputs[0].type.shape
        body = self.body = _Body(shape + taps)
        at, tap = body.counters[: len(shape)], body.counters[len(shape) :]
        old = [body.argument(each) for each in outputs]
        with scope.inside(body.block):
            new = step(at, tap, [a.to(t.type.dtype) for a, t in zip(old, outputs, strict=True)])
            linalg.YieldOp(list(map(stored, new)))
        whole = body.indexing_map(at, shape)
        copied = [t for (t, m), read in body.inputs.items() if read is new[0] and m == whole]
        if copied and not taps:
            body.holder.erase()
            return copied
        _bound_taps(body, tap, taps)
        op = linalg.GenericOp(
            [each.ir.type for each in outputs],
            [tensor.ir for tensor, _ in body.inputs],
            [each.ir for each in outputs],
            [indexing for _, indexing in body.inputs] + [whole] * len(outputs),
            ["parallel"] * len(shape) + ["reduction"] * len(taps),
        )
        for stand_in, output in zip(old, outputs, strict=True):  # The outputs must come last.
            stand_in.ir.replace_all_uses_with(body.argument(output).ir)
            body.block.erase_argument(0)
        body.block.append_to(op.regions[0])
        body.holder.erase()
        return [SsaTensor(r, each.type) for r, each in zip(op.results, outputs, strict=True)]


def _bound_taps(body: _Body, tap: Coordinates, extents: Shape) -> None:
    """Loops take their extents from operands, so a window needs an operand of its shape."""
    spanned = [expression for _, indexing in body.inputs for expression in indexing.results]
    if any(body.affine(counter) not in spanned for counter in tap):
        body.read(empty(TensorType(extents, I8)), tap)
