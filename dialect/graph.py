"""A module of the convoy dialect, together with its weights."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from mlir import ir

from convoy.dialect import side_tables, verifier
from convoy.dialect.errors import ConvoyError
from convoy.dialect.function import Function, Port
from convoy.dialect.irdl import new_context
from convoy.dialect.ops import Constant
from convoy.dialect.types import Array


class Graph:
    """Ops and constants are built and read inside `with graph:`."""

    def __init__(self, module: ir.Module, weights: dict[str, Array] | None = None) -> None:
        self.module = module
        self.tables = side_tables.SideTables(weights or {})
        self.source_files: list[Path] = []
        self._entered: list[ExitStack] = []

    @staticmethod
    def create() -> Graph:
        """A graph with an empty `main`."""
        with new_context(), ir.Location.unknown():
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                Function.create("main")
        return Graph(module)

    @staticmethod
    def parse(text: str, weights: dict[str, Array] | None = None) -> Graph:
        try:
            graph = Graph(ir.Module.parse(text, new_context()), weights)
        except ir.MLIRError as error:
            raise _refusal(error) from None
        graph.verify()
        return graph

    def __enter__(self) -> Self:
        stack = ExitStack()
        stack.enter_context(self.module.context)
        stack.enter_context(ir.Location.unknown())
        stack.callback(side_tables.ACTIVE.reset, side_tables.ACTIVE.set(self.tables))
        self._entered.append(stack)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()

    @property
    def functions(self) -> list[Function]:
        operations = (each.operation for each in self.module.body)
        return [
            Function(each, self.module)
            for each in operations
            if each.name == "func.func" and len(each.regions[0].blocks) == 1
        ]

    @property
    def main(self) -> Function:
        functions = self.functions
        if len(functions) != 1:
            raise ConvoyError(f"a model needs exactly one function, not {len(functions)}")
        return functions[0]

    @property
    def inputs(self) -> list[Port]:
        return self.main.inputs

    @property
    def outputs(self) -> list[Port]:
        return self.main.outputs

    def verify(self) -> None:
        with self:
            try:
                self.module.operation.verify()
            except ir.MLIRError as error:
                raise _refusal(error) from None
            for function in self.functions:
                verifier.verify_ops(function)

    def remove_dead_code(self) -> None:
        """Erase the ops that nothing uses, and free the weights that no op names."""
        named = set()

        def collect(operation: ir.Operation) -> ir.WalkResult:
            if operation.name == Constant.NAME and "weight" in operation.attributes:
                named.add(operation.attributes["weight"].value)
            return ir.WalkResult.ADVANCE

        for function in self.functions:
            function.remove_dead_ops()
        self.module.operation.walk(collect)
        for name in self.tables.weights.keys() - named:
            del self.tables.weights[name]

    def clone(self) -> Graph:
        """An independent copy of the IR, which shares the weights' arrays."""
        copy = Graph(ir.Module.parse(self.text(), new_context()), dict(self.tables.weights))
        copy.source_files = list(self.source_files)
        return copy

    def text(self, *, locations: bool = True) -> str:
        """The IR. Its locations hold the layers' names."""
        asm = self.module.operation.get_asm(enable_debug_info=locations, use_local_scope=True)
        return str(asm).rstrip("\n") + "\n"


def _refusal(error: ir.MLIRError) -> ConvoyError:
    for diagnostic in error.error_diagnostics:
        return verifier.LocatedError(diagnostic.location, diagnostic.message)
    return ConvoyError(str(error.message))
