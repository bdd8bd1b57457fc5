"""The multiply-accumulate instruction of each target and element type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convoy.dialect.types import F32, I8, I16, I32, U8, Array, DType, ceil_div, round_up
from convoy.lowering.cpu.workload import Workload
from convoy.lowering.emit.index import Index, vector_at
from convoy.lowering.emit.value import Val, fma, intrinsic
from convoy.lowering.target import CpuTarget

_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


@dataclass(frozen=True)
class Dot:
    """Each lane of a sum gains the products of `depth` inputs with `depth` weights of its own."""

    target: CpuTarget
    operand: DType
    weight: DType
    total: DType
    depth: int
    accumulate: Callable[[Val, Val, Val], Val]
    temporaries: int = 0

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.total.itemsize

    @property
    def by_lane(self) -> bool:
        """Arm multiplies by one lane of a register; x86 broadcasts from memory for free."""
        return self.target.arch != "x86_64"

    @property
    def unroll(self) -> int:
        return 2 if self.target.arch == "armv7" and self.operand == F32 else 4

    def fits(self, pixels: int, vectors: int) -> bool:
        """Whether a tile of this size stays in registers."""
        inputs = pixels if self.by_lane else 1
        if self.target.arch == "armv7":
            if pixels > 4 or vectors > 2:
                return False  # Only the first few registers can be multiplied by lane.
            inputs = ceil_div(pixels, 2)  # They take half a register each.
        needed = pixels * vectors + vectors + inputs + self.temporaries
        spare = {"x86_64": 0, "armv7": 1, "aarch64": 2}[self.target.arch]  # To load ahead into.
        return needed + spare <= self.target.vector_registers

    def broadcast(self, read: Callable[[Index], Val], step: Index) -> Val:
        """Load one step's inputs into every lane."""
        return self.spread(read(vector_at(step * self.depth, self.depth)), 0)

    def spread(self, inputs: Val, step: int) -> Val:
        """Put the inputs of one of the steps in `inputs` into every lane."""
        if self.depth == 1:
            return inputs.shuffle([step] * self.lanes) if self.by_lane else inputs.splat(self.lanes)
        return inputs.bits_as(I32).lane(step).splat(self.lanes).bits_as(self.operand)

    def shift(self, source: DType, zero_point: int) -> int:
        """What to subtract from an input so that it fits the operand type."""
        if self.operand.itemsize > source.itemsize:
            return zero_point
        return 0 if self.operand == source else 128 if source == U8 else -128

    def pack(self, weights: Array, vectors: int) -> Array:
        """`[..., K, N]` to panels `[N / panel, ..., K / depth, panel, depth]`, zero-padded."""
        *outer, length, columns = weights.shape
        panel = vectors * self.lanes
        padding = round_up(length, self.depth) - length, round_up(columns, panel) - columns
        if any(padding):
            weights = np.pad(weights, [(0, 0)] * len(outer) + [(0, each) for each in padding])
        split = weights.reshape(*outer, -1, self.depth, ceil_div(columns, panel), panel)
        return np.ascontiguousarray(np.moveaxis(split, -2, 0).swapaxes(-1, -2), self.weight)


def _multiply_add(total: Val, inputs: Val, weights: Val) -> Val:
    return fma(inputs.to(total.dtype), weights.to(total.dtype), total)


def multiply_pairs(left: Val, right: Val) -> Val:
    """`vpmaddwd`: each int32 lane is the sum of two products of int16."""
    lanes = left.lanes // 2
    return intrinsic(f"llvm.x86.{_PMADDWD[lanes]}", I32, lanes, left, right)


def _pmaddwd(total: Val, inputs: Val, weights: Val) -> Val:
    return total + multiply_pairs(inputs, weights)


def _vpdpwssd(total: Val, inputs: Val, weights: Val) -> Val:
    name = f"llvm.x86.avx512.vpdpwssd.{32 * total.lanes}"
    return intrinsic(name, I32, total.lanes, total, inputs, weights)


def _vpdpbusd(total: Val, inputs: Val, weights: Val) -> Val:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
    return intrinsic(name, I32, total.lanes, total, inputs, weights)


def _sdot(total: Val, inputs: Val, weights: Val) -> Val:
    return intrinsic("llvm.aarch64.neon.sdot", I32, total.lanes, total, weights, inputs)


def _float_dot(target: CpuTarget) -> Dot:
    unfused = target.arch == "x86_64" and not target.has_fma
    return Dot(target, F32, F32, F32, 1, _multiply_add, temporaries=2 * unfused)


def _wide_dot(target: CpuTarget) -> Dot:
    """For 16-bit operands. `vpmaddubsw` would be quicker on 8 bits, but it saturates."""
    if target.arch != "x86_64":
        return Dot(target, I16, I16, I32, 1, _multiply_add)
    if target.integer_dot == "vnni":
        return Dot(target, I16, I16, I32, 2, _vpdpwssd)
    return Dot(target, I16, I16, I32, 2, _pmaddwd, temporaries=2)


def exact_zero_dot(workload: Workload, target: CpuTarget) -> Dot:
    """One whose inputs are wide enough to have their zero point subtracted."""
    return _wide_dot(target) if workload.is_integer else _float_dot(target)


def dot_for(workload: Workload, target: CpuTarget) -> Dot:
    if not workload.is_integer:
        return _float_dot(target)
    if workload.input_dtype.itemsize == 1 and workload.weight_dtype == I8:
        if target.integer_dot == "vnni":
            return Dot(target, U8, I8, I32, 4, _vpdpbusd)
        if target.integer_dot == "sdot":
            return Dot(target, I8, I8, I32, 4, _sdot)
    if workload.accumulator == "i16" and workload.sum_bits <= 16 and workload.input_dtype != I16:
        return Dot(target, I16, I16, I16, 1, _multiply_add, int(target.arch == "x86_64"))
    return _wide_dot(target)
