"""Runs PTX on the CPU, and checks it as it goes. docs/simulator.md describes the design."""

from convoy.simulator.counters import Counters
from convoy.simulator.errors import KernelFault, UnsupportedPtx
from convoy.simulator.launching import launch
from convoy.simulator.simulation import Simulation, simulate

__all__ = ["Counters", "KernelFault", "Simulation", "UnsupportedPtx", "launch", "simulate"]
