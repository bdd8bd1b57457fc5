"""Collects a model's kernels, and the order in which they are called."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func, llvm

from convoy.dialect.errors import require
from convoy.dialect.types import I32, I64, U8, DType, Shape, TensorType, round_up
from convoy.lowering.emit import scope
from convoy.lowering.emit.control import loop
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.memory import Pointer, Tensor
from convoy.lowering.emit.value import Val
from convoy.lowering.kernel import Definitions, Kernel
from convoy.lowering.placement import Placement
from convoy.lowering.program import ARENA_ALIGN
from convoy.lowering.target import CpuTarget
from convoy.lowering.views import Buffer, Space, View


def index_dtype(target: CpuTarget) -> DType:
    return I64 if target.pointer_bits == 64 else I32


def fixed_argument_types() -> list[ir.Type]:
    """Every kernel starts with its scratch, its first unit of work, and the end of its units."""
    return [llvm.PointerType.get(), *[ir.IntegerType.get_signless(32)] * 2]


class CpuKernel(Kernel):
    def __init__(self, entry: ir.Block, target: CpuTarget) -> None:
        super().__init__(entry)
        self.target = target
        self.unit_count = 1
        self.scratch_bytes = 0

    def units(self, count: int) -> Iterator[Index]:
        """Loop over this call's share of `count` independent units of work: a contiguous range.

        A kernel that never asks runs on one thread.
        """
        first, end = self.unit_range(count)
        return loop(end, first)

    def unit_range(self, count: int) -> tuple[Index, Index]:
        """The first of the units that `units` loops over, and their end."""
        self.unit_count = count
        first, end = (Val(argument, I32) for argument in list(self.entry.arguments)[1:3])
        return Index.from_value(first, 0, count - 1), Index.from_value(end, 1, count)

    def scratch(self, shape: Shape, dtype: DType) -> Tensor:
        """Uninitialised memory, private to the thread, that lasts for this call."""
        start = Pointer(self.entry.arguments[0], U8) + self.scratch_bytes
        self.scratch_bytes += round_up(math.prod(shape) * dtype.itemsize, ARENA_ALIGN)
        require(self.scratch_bytes < 2**31, "needs more scratch memory than the limit of 2 GiB")
        return Tensor.strided(start.as_type(dtype), shape)


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[View, ...]
    scratch: Buffer
    units: int
    layers: tuple[str, ...]
    algorithm: str
    flops: int


class CpuModule:
    def __init__(self, target: CpuTarget, placement: Placement, images: int = 1) -> None:
        self.target = target
        self.placement = placement
        self.images = images
        """How often all the calls are made, each on the next part of the inputs and outputs."""
        self.calls: list[Call] = []
        self.definitions = Definitions()
        self._holder = ir.Module.create()

    def temporary(self, tensor: TensorType, name: str) -> View:
        """Arena memory through which one kernel hands results to a later one."""
        return View.dense(tensor, Space.ARENA, name)

    @contextmanager
    def kernel(self, layers: Sequence[str], algorithm: str, flops: int = 0) -> Iterator[CpuKernel]:
        """Emit a kernel, and call it after those emitted so far."""
        with ir.InsertionPoint(self._holder.body):
            function = func.FuncOp("kernel", (fixed_argument_types(), []))
        entry = function.add_entry_block()
        kernel = CpuKernel(entry, self.target)
        with scope.body(entry, index_dtype(self.target)):
            yield kernel
            func.ReturnOp([])
        signature = ir.FunctionType.get([argument.type for argument in entry.arguments], [])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)

        name = self.definitions.add(function, algorithm)
        names = tuple(dict.fromkeys(layers))
        scratch = Buffer(Space.ARENA, f"scratch of {', '.join(names)}", kernel.scratch_bytes)
        arguments = tuple(kernel.arguments)
        self.calls.append(
            Call(name, arguments, scratch, kernel.unit_count, names, algorithm, flops)
        )
