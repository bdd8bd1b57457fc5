"""Hands each op of a function to the generator that suits it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convoy.dialect.errors import ConvoyError
from convoy.dialect.function import Function
from convoy.dialect.op import Op, producer
from convoy.dialect.ops import Nms, TopK
from convoy.dialect.types import I32, I64, DType, Value, type_of
from convoy.dialect.verifier import blaming
from convoy.lowering.formulas.fusion import (
    inlined_values,
    is_pointwise,
    needs_a_formula,
    only_feeds,
)
from convoy.lowering.gpu.chips import Chip
from convoy.lowering.gpu.module import GpuModule
from convoy.lowering.gpu.nests import emit_copy, emit_formula
from convoy.lowering.gpu.nms import emit_nms
from convoy.lowering.gpu.products.algorithm import Algorithm
from convoy.lowering.gpu.products.forms import Form, form_of
from convoy.lowering.gpu.products.layer import Layer
from convoy.lowering.gpu.products.workload import Workload
from convoy.lowering.gpu.scheduling import choose_algorithm, workload_of
from convoy.lowering.gpu.topk import emit_topk
from convoy.lowering.placement import Placement, is_placed_for_free
from convoy.lowering.target import CudaTarget
from convoy.lowering.views import Buffer, Space

# Indices have 32 bits while that leaves room for padding, tiles' overhang and partial sums.
_MAX_ELEMENTS_FOR_32_BITS = 2**28


class _Scheduled(NamedTuple):
    form: Form
    workload: Workload
    algorithm: Algorithm


def emit_kernels(function: Function, target: CudaTarget, precision: str) -> GpuModule:
    chip, ops, placement = Chip.of(target), list(function.ops()), Placement(function)
    if precision != "f32" and not chip.matrix_words:
        raise ConvoyError(f"precision {precision!r} needs cuda:sm_80 or newer, not {target.name}")
    layers = dict(_scheduled(ops, target, precision))
    by_formula = [op for op in ops if needs_a_formula(op) and op.result not in layers]
    inlined = inlined_values(by_formula)
    inlined |= {each.form.op.input for each in layers.values() if _computes_its_input(each)}
    halves = _halves(list(layers.values()), placement)
    module = GpuModule(chip, placement, _index_dtype(ops), halves)
    for op in ops:
        with blaming(op.operation):
            if is_placed_for_free(op):
                for copy in placement.copies(op):
                    emit_copy(module, copy, op.name)
            elif isinstance(op, Nms):
                emit_nms(module, op)
            elif isinstance(op, TopK):
                emit_topk(module, op)
            elif op.result in layers:
                form, workload, algorithm = layers[op.result]
                algorithm.emit(Layer(module, form, workload, str(algorithm.schedule), inlined))
            elif op.result not in inlined:
                emit_formula(module, op, inlined)
    for copy in placement.final_copies:
        emit_copy(module, copy, copy.target.buffer.name)
    return module


def _scheduled(
    ops: Sequence[Op], target: CudaTarget, precision: str
) -> Iterator[tuple[Value, _Scheduled]]:
    for op in ops:
        with blaming(op.operation):
            form, workload = form_of(op), workload_of(op, target, precision)
            algorithm = form and choose_algorithm(workload, form.op.schedule)
        if form and workload and algorithm:
            yield op.result, _Scheduled(form, workload, algorithm)


def _computes_its_input(layer: _Scheduled) -> bool:
    """An input that must be repacked anyway can be computed on the way."""
    op, packing = layer.form.op, layer.algorithm.packing(layer.workload)
    maker = producer(op.input)
    if packing is None or packing.is_in_place or maker is None:
        return False
    return only_feeds(op.input, op) and is_pointwise(maker) and needs_a_formula(maker)


def _halves(layers: Sequence[_Scheduled], placement: Placement) -> set[Buffer]:
    readers = (each for each in layers if each.algorithm.reads_halves(each.workload))
    buffers = (placement[each.form.op.input].buffer for each in readers)
    return {buffer for buffer in buffers if buffer.space is Space.ARENA}


def _index_dtype(ops: Sequence[Op]) -> DType:
    sizes = (type_of(value).size for op in ops for value in (*op.operands, *op.results))
    return I32 if max(sizes, default=0) <= _MAX_ELEMENTS_FOR_32_BITS else I64
