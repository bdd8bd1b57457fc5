"""Compiles graphs for a GPU and runs them on the PTX simulator."""

import numpy as np

from convoy.api import signature_of
from convoy.cuda.link import link_cuda
from convoy.dialect.function import Port
from convoy.dialect.interpreter import interpret
from convoy.lowering.gpu.lower import lower_to_cuda
from convoy.lowering.target import resolve_target
from convoy.model import Model
from convoy.simulator import simulate
from support.layers import Builder

# Of the largest output. Both f16 and tf32 keep 11 bits of each factor.
TOLERANCES = {"f32": 3e-5, "tf32": 2e-3, "f16": 2e-3}


class Run:
    """The `program` of a graph, and the `outputs` and `steps` of its simulation."""

    def __init__(self, graph, inputs, sm=80, precision="f32"):
        target = resolve_target(f"cuda:sm_{sm}")
        self.program = lower_to_cuda(graph, target, precision)
        signature = signature_of(graph, target, self.program.arena_bytes)
        simulation = simulate(Model(link_cuda(self.program, signature, target), 1), inputs)
        self.outputs, self.steps = simulation.outputs, simulation.steps

    def main_step(self, layer):
        """The one that multiplies."""
        (step,) = (step for step in self.steps if layer in step.layers and step.flops)
        return step

    def assert_equals(self, expected, tolerance):
        """Integers must be exact."""
        for name, array in expected.items():
            limit = tolerance * np.abs(array).max() if array.dtype.kind == "f" else 0
            np.testing.assert_allclose(self.outputs[name], array, rtol=0, atol=limit, err_msg=name)


def simulated(graph, inputs, sm=80):
    return Run(graph, inputs, sm).outputs


def conv_graph(cases):
    """A graph with the layers `layer0`, `layer1`, ... side by side, and its inputs."""
    builder = Builder()
    with builder.graph:
        with builder.graph.main.at_end():
            results = [builder.conv(case, name=f"layer{n}") for n, case in enumerate(cases)]
        builder.graph.main.set_outputs([Port(f"y{n}", value) for n, value in enumerate(results)])
    return builder.graph, builder.arrays


def check_convs(cases, sm=80, precision="f32"):
    """Compare with the interpreter, and see that each layer ran as its schedule says."""
    graph, inputs = conv_graph(cases)
    run = Run(graph, inputs, sm, precision)
    run.assert_equals(interpret(graph, inputs), TOLERANCES[precision])
    for number, case in enumerate(cases):
        for key, value in case.schedule.items():
            taken = run.main_step(f"layer{number}").algorithm.split()
            assert (value if key == "algorithm" else f"{key}={value}") in taken
    return run
