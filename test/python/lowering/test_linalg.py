"""The linalg lowering, taken to LLVM by the documented pipeline and run by MLIR's own JIT."""

import ctypes
import re
from pathlib import Path

import mlir
import numpy as np
import pytest
from mlir import ir
from mlir.execution_engine import ExecutionEngine
from mlir.passmanager import PassManager
from mlir.runtime import get_ranked_memref_descriptor

from convoy.dialect.expr import Arg, call
from convoy.dialect.functions import PRIMITIVES
from convoy.dialect.ops import elementwise
from convoy.dialect.types import F16, F32, I8
from convoy.lowering.linalg import linalg_text
from support.op_batch import Batch
from support.op_cases import CASES

PAGE = Path(__file__).parents[3] / "docs" / "other-mlir-tools.md"
RUNNER_UTILS = Path(next(iter(mlir.__path__)), "lib", "libmlir_c_runner_utils.so")


def documented_pipeline():
    return re.search(r"--pass-pipeline='(.*?)'", PAGE.read_text(), re.DOTALL)[1]


def jit(graph, inputs):
    with graph:
        outputs = {port.name: np.zeros(port.type.shape, port.type.dtype) for port in graph.outputs}
    with ir.Context():
        module = ir.Module.parse(linalg_text(graph))
        PassManager.parse(documented_pipeline()).run(module.operation)
        engine = ExecutionEngine(module, opt_level=0, shared_libs=[str(RUNNER_UTILS)])
    arrays = [*(np.array(each, order="C") for each in inputs.values()), *outputs.values()]
    descriptors = [ctypes.pointer(get_ranked_memref_descriptor(each)) for each in arrays]
    engine.invoke("main", *map(ctypes.pointer, descriptors))
    return outputs


def functions(batch):
    for name, primitive in PRIMITIVES.items():
        for dtype in [d for d in (F32, I8, F16) if d in primitive.accepts and name != "where"][::2]:
            operands = [batch.input(abs(batch.array((9,), dtype))) for _ in range(primitive.arity)]
            batch.expect(elementwise(call(name, *map(Arg, range(primitive.arity))), *operands))


@pytest.mark.parametrize("fill", [*CASES, functions])
def test_ops_match_the_interpreter(fill):
    with Batch() as batch:
        fill(batch)
    dialects = set(re.findall(r"\b([a-z]+)\.[a-z_]+\b", linalg_text(batch.graph)))
    assert dialects <= {"func", "linalg", "tensor", "arith", "math", "scf", "cf"}
    batch.check(jit)
