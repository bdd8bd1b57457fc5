"""What CPU and GPU kernels share: arguments that appear on demand, and one function for equals."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from convoy.dialect.types import I32, Array
from convoy.lowering.emit.memory import Pointer, Tensor
from convoy.lowering.emit.value import constant
from convoy.lowering.memory_plan import STATUS
from convoy.lowering.program import Status
from convoy.lowering.views import View


class Kernel:
    """A function being emitted. It knows no addresses, so equal layers give equal functions."""

    def __init__(self, entry: ir.Block) -> None:
        self.entry = entry
        self.arguments: dict[View, ir.Value] = {}
        """The view that each pointer argument starts at, in order."""

    def tensor(self, view: View) -> Tensor:
        if view not in self.arguments:
            pointer = self.entry.add_argument(llvm.PointerType.get(), ir.Location.unknown())
            self.arguments[view] = pointer
        return Tensor.strided(Pointer(self.arguments[view], view.dtype), view.shape, view.strides)

    def constant(self, array: Array) -> Tensor:
        """Put an array among the library's weights."""
        return self.tensor(View.of_constant(array))

    def fail(self, status: Status) -> None:
        """Make the run end in an error. The kernel itself goes on, and must stay in bounds."""
        self.tensor(View(STATUS, I32, (), ()))[()] = constant(status, I32)


@dataclass(frozen=True)
class Definition:
    name: str
    function: ir.OpView
    size: int
    """The length of its text, as a measure of the work that it gives LLVM."""


class Definitions:
    """The distinct kernels of a program."""

    def __init__(self) -> None:
        self._by_text: dict[str, Definition] = {}

    def __iter__(self) -> Iterator[Definition]:
        return iter(self._by_text.values())

    def add(self, function: ir.OpView, algorithm: str) -> str:
        """Name a finished function, or drop it for an equal one. Returns the name to call."""
        text = function.operation.get_asm(assume_verified=True, use_local_scope=True)
        if text in self._by_text:
            function.erase()
        else:
            stem = re.sub(r"\W", "_", algorithm.split()[0], flags=re.ASCII)
            name = f"convoy_{stem}_{len(self._by_text)}"
            function.attributes["sym_name"] = ir.StringAttr.get(name)
            self._by_text[text] = Definition(name, function, len(text))
        return self._by_text[text].name
