"""Hands each op of a function to the generator that suits it."""

from __future__ import annotations

from convoy.dialect.function import Function
from convoy.dialect.op import Op
from convoy.dialect.ops import Nms, TopK
from convoy.dialect.verifier import blaming
from convoy.lowering.cpu.module import CpuModule
from convoy.lowering.cpu.nests import emit_copy, emit_formula
from convoy.lowering.cpu.nms import emit_nms
from convoy.lowering.cpu.topk import emit_topk
from convoy.lowering.formulas.fusion import inlined_values
from convoy.lowering.placement import is_placed_for_free


def emit_kernels(module: CpuModule, function: Function) -> None:
    ops = list(function.ops())
    by_formula = [op for op in ops if not is_placed_for_free(op) and not isinstance(op, Nms | TopK)]
    inlined = inlined_values(by_formula)
    op: Op
    for op in ops:
        with blaming(op.operation):
            if is_placed_for_free(op):
                for copy in module.placement.copies(op):
                    emit_copy(module, copy, op.name)
            elif isinstance(op, Nms):
                emit_nms(module, op)
            elif isinstance(op, TopK):
                emit_topk(module, op)
            elif op.result not in inlined:
                emit_formula(module, op, inlined)
    for copy in module.placement.final_copies:
        emit_copy(module, copy, copy.target.buffer.name)
