"""The kernels for microcontrollers, under qemu, against the interpreter."""

from dataclasses import replace

import pytest

from convoy.dialect.types import F32, I8, I16, U8
from support import op_cases
from support.emulation import simulated
from support.layers import ConvCase, check_layers
from support.op_batch import Batch

CORES = ["cortex-m4", "cortex-m55"]
BYTES = ConvCase(size=(4, 7), inputs=16, outputs=8, dtype=I8, zero_point=-7)
UNPADDED = {"kernel": (1, 1), "pads": (0,) * 4}


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize("fill", op_cases.CASES)
def test_ops_match_the_interpreter(fill, target):
    with Batch() as batch:
        fill(batch)
    batch.check(lambda graph, inputs: simulated(graph, inputs, target))


def with_algorithm(name, *changes):
    return [replace(BYTES, schedule={"algorithm": name}, **each) for each in changes]


@pytest.mark.parametrize("target", CORES)
def test_patches_of_every_type_and_length(target):
    cases = with_algorithm(
        "im2col",
        {"inputs": 3, "outputs": 7, "strides": (2, 2), "batch": 2},
        {"inputs": 31, "outputs": 5, **UNPADDED},
        {"inputs": 5, "outputs": 3, "groups": 2, "dilations": (2, 1), "residual": True},
        {"inputs": 6, "dtype": U8, "zero_point": 200, "weight_dtype": I16, "layout": "NCHW"},
        {"inputs": 7, "dtype": U8, "zero_point": 3, "extreme_weight": -128},
        {"inputs": 4, "dtype": I16, "zero_point": 0, "kernel": (1, 3)},
        {"inputs": 2, "dtype": F32, "zero_point": 0, "outputs": 5},
    )
    check_layers(cases, target)


@pytest.mark.parametrize("target", CORES)
def test_depthwise_windows(target):
    single = {"inputs": 1, "outputs": 1, "groups": 6}
    cases = with_algorithm(
        "windows",
        {**single, "extreme_weight": -128, "batch": 2},
        {**single, "kernel": (2, 3), "strides": (3, 2), "dtype": U8, "zero_point": 9},
        {**single, "outputs": 2, "groups": 3, "dilations": (2, 1), "weight_dtype": I16},
    )
    check_layers(cases, target)


@pytest.mark.parametrize("target", CORES)
def test_layers_without_patches(target):
    cases = with_algorithm("direct", {"inputs": 5, "outputs": 10, "dtype": F32, "zero_point": 0})
    if target == "cortex-m55":
        cases += with_algorithm(
            "direct", {"outputs": 6}, {"inputs": 9, "dtype": U8, "zero_point": 9, **UNPADDED}
        )
    single = {"inputs": 1, "outputs": 1, "groups": 10}
    cases += with_algorithm(
        "depthwise",
        {
            **single,
            "kernel": (5, 4),
            "strides": (2, 2),
            "dtype": U8,
            "weight_dtype": I16,
            "zero_point": 130,
        },
        {**single, "outputs": 2, "groups": 3, "dilations": (1, 2)},
        {**single, "dtype": F32, "zero_point": 0},
    )
    check_layers(cases, target)
