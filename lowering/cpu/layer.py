"""An op that runs as a stage, seen as images `[N, H, W, C]` whatever its layout and rank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convoy.dialect.op import Op
from convoy.dialect.ops import Convolution, Pool, constant_value
from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.ops.linear import Linear
from convoy.dialect.schedule import Schedule
from convoy.dialect.types import F32, I32, Shape
from convoy.lowering.cpu.algorithm import Algorithm, Parameters, algorithms
from convoy.lowering.cpu.module import CpuKernel
from convoy.lowering.cpu.pooling import PoolStage, pool_geometry
from convoy.lowering.cpu.scheduling import choose_schedule, knobs_of
from convoy.lowering.cpu.stage import Stage
from convoy.lowering.cpu.workload import plain_weights, workload_of
from convoy.lowering.emit.index import Index, unravel
from convoy.lowering.emit.memory import in_layout
from convoy.lowering.target import CpuTarget


@dataclass(frozen=True)
class Layer:
    op: Linear | Pool
    geometry: ConvGeometry

    @property
    def label(self) -> str:
        raise NotImplementedError

    @property
    def flops(self) -> int:
        return 0

    @property
    def weight_bytes(self) -> int:
        return 0

    @property
    def works_by_rows(self) -> bool:
        return True

    def stage(self, kernel: CpuKernel, *, by_rows: bool) -> Stage:
        raise NotImplementedError

    def coordinates(self, shape: Shape, image: Sequence[Index]) -> list[Index]:
        """Where the element `[n, y, x, c]` lies in the op's input or result of this shape."""
        if isinstance(self.op, Convolution):
            return in_layout(self.op.layout, "NHWC", image)
        if isinstance(self.op, Pool):
            return [*unravel(image[0], shape[:-3]), *image[1:]]
        return [*unravel(image[1], shape[:-1]), image[3]]


@dataclass(frozen=True)
class PoolLayer(Layer):
    op: Pool

    @property
    def label(self) -> str:
        return f"{self.op.kind}_pool"

    def stage(self, kernel: CpuKernel, *, by_rows: bool) -> Stage:
        return PoolStage(kernel, self.op, self.geometry)


@dataclass(frozen=True)
class LinearLayer(Layer):
    op: Linear
    algorithm: Algorithm
    schedule: Schedule

    @property
    def label(self) -> str:
        return str(self.schedule)

    @property
    def flops(self) -> int:
        return self.algorithm.workload.flops

    @property
    def weight_bytes(self) -> int:
        workload = self.algorithm.workload
        growth = self.algorithm.weight_growth(knobs_of(self.schedule))
        return int(workload.weight_count * growth * (2 if workload.is_integer else 4))

    @property
    def works_by_rows(self) -> bool:
        return self.algorithm.row_knobs is not None

    def stage(self, kernel: CpuKernel, *, by_rows: bool) -> Stage:
        bias = constant_value(self.op.bias)
        if bias is None:
            dtype = I32 if self.algorithm.workload.is_integer else F32
            bias = np.zeros(self.geometry.out_channels, dtype)
        parameters = Parameters(plain_weights(self.op), bias, self.op.zero_point)
        overrides = self.algorithm.row_knobs if by_rows else None
        return self.algorithm.stage(
            kernel, parameters, {**knobs_of(self.schedule), **(overrides or {})}
        )


def layer_of(op: Op, target: CpuTarget) -> Layer | None:
    """None for an op that is left to its formula."""
    if isinstance(op, Pool):
        geometry = pool_geometry(op)
        return PoolLayer(op, geometry) if geometry else None
    workload = workload_of(op)
    if workload is None or not isinstance(op, Linear):
        return None
    schedule = choose_schedule(workload, target, op.schedule)
    if schedule is None:
        return None
    algorithm = algorithms()[str(schedule.algorithm)](workload, target)
    return LinearLayer(op, workload.geometry, algorithm, schedule)
