"""A `CpuProgram` and the C runtime, linked into a library."""

import struct
from dataclasses import replace

from convoy.dialect.errors import ConvoyError
from convoy.lowering.program import CpuProgram
from convoy.lowering.target import FEATURES, CpuTarget
from convoy.toolchain.builtins import MEMORY_FUNCTIONS, builtins_for
from convoy.toolchain.clang import RUNTIME_DIRECTORY, compile_c
from convoy.toolchain.codegen import compile_modules
from convoy.toolchain.data import WEIGHTS_SYMBOL
from convoy.toolchain.library import Library, StepNote, describing_object, link_library
from convoy.toolchain.linker import Objects
from convoy.toolchain.signature import Signature

LIBC_IMPORTS = (
    *MEMORY_FUNCTIONS,
    *("mmap", "munmap", "madvise"),
    *("pthread_create", "pthread_join", "syscall", "clock_gettime", "getauxval"),
)
"""All that a CPU library takes from libc. The runner for boards defines the same."""


def link_cpu(program: CpuProgram, signature: Signature, target: CpuTarget) -> Library:
    kernels = compile_modules(program.modules, target)
    arch, target = target.arch, target.for_code(program.modules)
    require_addressable(program, target)
    signature = replace(signature, features=tuple(sorted(target.features)))
    notes = step_notes(program)
    checked = sum(1 << FEATURES[arch].index(name) for name in target.features)
    core = [
        *kernels,
        describing_object(arch, signature, notes, plan_tables(program, signature, checked)),
        compile_c(RUNTIME_DIRECTORY / "core.c", arch, "-ffreestanding"),
    ]
    core += builtins_for(core, arch, provided=[WEIGHTS_SYMBOL])
    hosted = [compile_c(RUNTIME_DIRECTORY / name, arch) for name in ("context.c", "pool.c")]
    return link_library(arch, Objects(tuple(core), tuple(hosted)), program.weights, LIBC_IMPORTS)


def require_addressable(program: CpuProgram, target: CpuTarget) -> None:
    if program.arena_bytes + program.weights.size >= 1 << (target.pointer_bits - 1):
        raise ConvoyError(f"the model needs more memory than {target.name} can address")


def step_notes(program: CpuProgram) -> list[StepNote]:
    return [StepNote(s.layers, s.algorithm, s.flops, units=s.units) for s in program.steps]


def plan_tables(program: CpuProgram, signature: Signature, features: int) -> dict[str, bytes]:
    """The data that runtime/plan.h declares. `features` has a bit for each one to check for."""
    sizes = (program.arena_bytes, program.scratch_bytes)
    counts = (len(program.steps), len(signature.inputs), len(signature.output_buffers))
    plan = struct.pack("<2QI3i", *sizes, features, *counts)
    for step in program.steps:
        plan += struct.pack(
            "<Q2iQ", step.scratch_offset, step.units, step.grain, step.scratch_bytes
        )
    buffers = signature.inputs + signature.output_buffers
    alignments = bytes(tensor.dtype.itemsize if tensor.nbytes else 0 for tensor in buffers)
    return {"convoy_plan": plan, "convoy_alignments": alignments}
