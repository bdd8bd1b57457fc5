"""From a graph to a `CpuProgram`."""

from __future__ import annotations

from collections.abc import Iterable

from mlir import ir
from mlir.dialects import llvm
from mlir.passmanager import PassManager

from convoy.dialect.graph import Graph
from convoy.dialect.verifier import verify_model
from convoy.lowering.cpu.batching import for_one_image, images_apart
from convoy.lowering.cpu.dispatch import emit_kernels
from convoy.lowering.cpu.entry import entry_module
from convoy.lowering.cpu.module import CpuModule
from convoy.lowering.kernel import Definition
from convoy.lowering.memory_plan import MemoryPlan, plan_memory
from convoy.lowering.placement import Placement
from convoy.lowering.program import CpuProgram, Step
from convoy.lowering.target import CpuTarget

_TO_LLVM = "builtin.module(convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts)"

# Each LLVM module costs two process launches, but separate modules compile in parallel.
_TEXT_PER_MODULE = 400_000


def lower_to_cpu(graph: Graph, target: CpuTarget) -> CpuProgram:
    with graph:
        return finish_program(_build(graph, target))


def finish_program(module: CpuModule) -> CpuProgram:
    """Plan the memory, add the entry function, and lower everything to LLVM IR."""
    plan = _plan(module)
    entry = entry_module(module, plan)
    texts = tuple(map(_translate, _share_out(module.definitions, entry)))
    steps = tuple(
        Step(call.layers, call.algorithm, call.flops, call.units, plan.offsets[call.scratch])
        for call in module.calls
    )
    scratch_bytes = max((call.scratch.size for call in module.calls), default=0)
    blocks = tuple(block for block in plan.blocks if block.size)
    sizes = plan.arena_bytes, scratch_bytes
    return CpuProgram(texts, steps * module.images, plan.weights, blocks, *sizes)


def vector_text(graph: Graph, target: CpuTarget) -> str:
    """The kernels and the entry function, before they are lowered to LLVM."""
    with graph:
        module = _build(graph, target)
        entry = entry_module(module, _plan(module))
        return str(_with_kernels(entry, module.definitions))


def _build(graph: Graph, target: CpuTarget) -> CpuModule:
    verify_model(graph.main)
    function, aside = graph.main, ir.Module.create()
    images = images_apart(function, target)
    if images > 1:
        with ir.InsertionPoint(aside.body):
            function = for_one_image(function)
    module = CpuModule(target, Placement(function), images)
    emit_kernels(module, function)
    return module


def _plan(module: CpuModule) -> MemoryPlan:
    touched = [[call.scratch, *(view.buffer for view in call.arguments)] for call in module.calls]
    return plan_memory(touched)


def _with_kernels(module: ir.Module, kernels: Iterable[Definition]) -> ir.Module:
    """Move kernels into a module, in place of their declarations."""
    symbols = ir.SymbolTable(module.operation)
    for kernel in kernels:
        if kernel.name in symbols:
            symbols.erase(symbols[kernel.name])
        module.body.append(kernel.function)
    return module


def _share_out(kernels: Iterable[Definition], entry: ir.Module) -> list[ir.Module]:
    batches: list[list[Definition]] = [[]]
    for kernel in kernels:
        if sum(each.size for each in batches[-1]) > _TEXT_PER_MODULE:
            batches.append([])
        batches[-1].append(kernel)
    others = [_with_kernels(ir.Module.create(), batch) for batch in batches[:-1]]
    return [*others, _with_kernels(entry, batches[-1])]


def _translate(module: ir.Module) -> str:
    manager = PassManager.parse(_TO_LLVM)
    manager.run(module.operation)
    return str(llvm.translate_module_to_llvmir(module.operation))
