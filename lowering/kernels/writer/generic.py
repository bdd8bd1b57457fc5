"""Turns formulas into `linalg.generic` ops.

The formula runs once, on symbolic coordinates. Each read whose coordinates are affine becomes an
operand with an indexing map; only the others, which depend on data, use `tensor.extract`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg, scf

from convoy.dialect.expr import Arg, Expr, call
from convoy.dialect.extent import varies
from convoy.dialect.ops.constant import MAX_INLINE_ELEMENTS
from convoy.dialect.resources import new_resource
from convoy.dialect.types import I8, I64, Array, Shape, TensorType, Value, mlir_name
from convoy.lowering.emit import scope
from convoy.lowering.emit.formula import Coordinates, Formula, Step
from convoy.lowering.emit.index import Atom, Index
from convoy.lowering.emit.memory import Pointwise, Source
from convoy.lowering.emit.value import Val, register_type
from convoy.lowering.kernels.writer.scalars import emit_scalars
from convoy.lowering.kernels.writer.tensors import (
    SsaTensor,
    empty,
    filled,
    mlir_type,
    stored,
    stored_dtype,
)


class _Body:
    """The block of a generic that does not exist yet, because its operands are still coming in."""

    def __init__(self, extents: Shape) -> None:
        self.outside = ir.InsertionPoint.current
        self.holder = scf.ExecuteRegionOp([])
        self.block = self.holder.region.blocks.append()
        self.inputs: dict[tuple[SsaTensor, ir.AffineMap], Val] = {}
        self.extents = extents
        self._dimensions = {
            Atom(functools.partial(_loop_counter, number), 0, extent - 1): number
            for number, extent in enumerate(extents)
        }
        self.counters = [Index(((atom, 1),)) for atom in self._dimensions]

    def argument(self, tensor: SsaTensor) -> Val:
        dtype = stored_dtype(tensor.type.dtype)
        element = ir.Type.parse(mlir_name(dtype).removeprefix("u"))
        return Val(self.block.add_argument(element, ir.Location.unknown()), dtype)

    def affine(self, index: Index) -> ir.AffineExpr | None:
        if varies(index.constant, *(factor for _, factor in index.terms)):
            return None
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

    def read(self, tensor: SsaTensor, at: Coordinates) -> Val:
        expressions = [self.affine(index) for index in at]
        if any(each is None for each in expressions):
            return tensor.extract(at)
        indexing = ir.AffineMap.get(len(self.counters), 0, expressions)
        # Linalg takes a bare counter to span its axis.
        shape = tuple(
            self.extents[each.position] if isinstance(each, ir.AffineDimExpr) else extent
            for each, extent in zip(indexing.results, tensor.type.shape, strict=True)
        )
        if shape != tensor.type.shape:
            with self.outside:
                tensor = tensor.sliced((0,) * len(shape), (1,) * len(shape), shape)
        key = tensor, indexing
        if key not in self.inputs:
            self.inputs[key] = self.argument(tensor)
        return self.inputs[key].to(tensor.type.dtype)


def _loop_counter(number: int) -> Val:
    return Val(arith.index_cast(register_type(I64), linalg.IndexOp(number).result), I64)


class Writer:
    """What an op needs to become linalg: its operands, and generics that read them."""

    _body: _Body

    def __init__(self, tensors: Mapping[Value, SsaTensor], *, portable: bool) -> None:
        self.tensors = tensors
        self.portable = portable
        """Whether the result is for other tools, which know neither our ops nor our weights."""

    def __getitem__(self, value: Value) -> Source:
        return self.elements(self.tensors[value])

    def elements(self, tensor: SsaTensor) -> Source:
        """The tensor as a source for whichever generic is being built when it is read."""
        return Pointwise(
            tensor.type.shape, tensor.type.dtype, lambda at: self._body.read(tensor, at)
        )

    def literal(self, array: Array, name: str = "") -> SsaTensor:
        described = TensorType(array.shape, array.dtype)
        result = mlir_type(described)
        if self.portable or array.size <= MAX_INLINE_ELEMENTS:
            contents = np.ascontiguousarray(array, stored_dtype(array.dtype))
            value = ir.DenseElementsAttr.get(contents, type=result)
        else:
            value = new_resource(array, result, name)
        return SsaTensor(arith.ConstantOp(result, value).result, described)

    def constant(self, array: Array) -> Source:
        return self.elements(self.literal(array))

    def apply(self, expr: Expr, arguments: Sequence[Val]) -> Val:
        return emit_scalars(expr, arguments, portable=self.portable)

    def call(self, function: str, *arguments: Val) -> Val:
        return self.apply(call(function, *map(Arg, range(len(arguments)))), arguments)

    def compute(self, formula: Formula) -> SsaTensor:
        formula = formula.simplified()
        if not (reduction := formula.reduction):
            return self.pointwise(TensorType(formula.shape, formula.dtype), formula.__getitem__)
        initial = [filled(formula.shape, *each) for each in reduction.identity]
        totals = self.generic(initial, reduction.extents, reduction.step)
        return self.finished(totals, TensorType(formula.shape, formula.dtype), formula.finish)

    def finished(
        self,
        totals: Sequence[SsaTensor],
        result: TensorType,
        finish: Callable[[Coordinates, Sequence[Val]], Val],
    ) -> SsaTensor:
        """A generic that turns totals into results, unless they are that already."""
        sources = [self.elements(each) for each in totals]
        tensor = self.pointwise(result, lambda at: finish(at, [each[at] for each in sources]))
        op = tensor.ir.owner
        (last, *others) = reversed(list(op.regions[0].blocks[0]))
        if others or last.operands[0] != op.regions[0].blocks[0].arguments[0]:
            return tensor
        source, blank = op.operands[0], op.operands[-1].owner
        op.erase()
        blank.erase()
        return SsaTensor(source, result)

    def pointwise(self, result: TensorType, element: Callable[[Coordinates], Val]) -> SsaTensor:
        return self.updated(empty(result), lambda at, _: element(at))

    def updated(self, tensor: SsaTensor, element: Callable[[Coordinates, Val], Val]) -> SsaTensor:
        """Compute each element from its coordinates and its old value."""
        return self.generic([tensor], (), lambda at, tap, old: [element(at, old[0])])[0]

    def generic(self, outputs: Sequence[SsaTensor], taps: Shape, step: Step) -> list[SsaTensor]:
        shape = outputs[0].type.shape
        body = self._body = _Body(shape + taps)
        at, tap = body.counters[: len(shape)], body.counters[len(shape) :]
        old = [body.argument(each) for each in outputs]
        with scope.inside(body.block):
            new = step(at, tap, [a.to(t.type.dtype) for a, t in zip(old, outputs, strict=True)])
            linalg.YieldOp(list(map(stored, new)))
        _bound_taps(body, tap, taps)
        whole = ir.AffineMap.get(len(body.counters), 0, [body.affine(each) for each in at])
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
        for unused in reversed(list(op.regions[0].blocks[0])):
            if unused.results and not any(True for _ in unused.results[0].uses):
                unused.erase()
        return [SsaTensor(r, each.type) for r, each in zip(op.results, outputs, strict=True)]


def _bound_taps(body: _Body, tap: Coordinates, extents: Shape) -> None:
    """Loops take their extents from operands, so a window needs an operand of its shape."""
    spanned = [expression for _, indexing in body.inputs for expression in indexing.results]
    if any(body.affine(counter) not in spanned for counter in tap):
        body.read(empty(TensorType(extents, I8)), tap)
