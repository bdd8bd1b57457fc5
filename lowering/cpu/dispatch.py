"""Hands each op of a function to the generator that suits it."""

from __future__ import annotations

from convoy.dialect.function import Function
from convoy.dialect.op import Op
from convoy.dialect.ops import Nms, TopK
from convoy.dialect.types import Value
from convoy.dialect.verifier import blaming
from convoy.lowering.cpu.chain import emit_chain
from convoy.lowering.cpu.grouping import chains, computes_its_input
from convoy.lowering.cpu.layer import Layer, layer_of
from convoy.lowering.cpu.module import CpuModule
from convoy.lowering.cpu.nests import emit_copy, emit_formula
from convoy.lowering.cpu.nms import emit_nms
from convoy.lowering.cpu.topk import emit_topk
from convoy.lowering.formulas.fusion import inlined_values, needs_a_formula
from convoy.lowering.placement import is_placed_for_free


def emit_kernels(module: CpuModule, function: Function) -> None:
    ops = list(function.ops())
    layers = _layers(module, ops)
    chain_ending_in = chains(layers.values(), module.target)
    by_formula = [op for op in ops if needs_a_formula(op) and op.result not in layers]
    inlined = inlined_values(by_formula)
    inlined |= {c[0].op.input for c in chain_ending_in.values() if computes_its_input(c[0])}
    for op in ops:
        with blaming(op.operation):
            if is_placed_for_free(op):
                for copy in module.placement.copies(op):
                    emit_copy(module, copy, op.name)
            elif isinstance(op, Nms):
                emit_nms(module, op)
            elif isinstance(op, TopK):
                emit_topk(module, op)
            elif op.result in chain_ending_in:
                emit_chain(module, chain_ending_in[op.result], inlined)
            elif op.result not in inlined and op.result not in layers:
                emit_formula(module, op, inlined)
    for copy in module.placement.final_copies:
        emit_copy(module, copy, copy.target.buffer.name)


def _layers(module: CpuModule, ops: list[Op]) -> dict[Value, Layer]:
    """The ops that have a tuned kernel, by their result."""
    layers = {}
    for op in ops:
        with blaming(op.operation):
            if layer := layer_of(op, module.target):
                layers[op.result] = layer
    return layers
