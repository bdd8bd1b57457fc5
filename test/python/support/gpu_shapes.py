"""Runs one context of a CUDA library at many shapes, on the simulator.

Each buffer is an allocation of exactly its actual size, so the simulator catches any overrun.
"""

import pickle
import sys
from pathlib import Path

import convoy
from convoy.common.files import scratch_directory
from convoy.run import buffers, cuda_driver


def run_at_shapes(model, requests, driver=None):
    """The outputs for each request's inputs."""
    from convoy.simulator.driver import Driver
    from convoy.simulator.serving import run_program

    driver = driver or Driver(int(model.signature.target.removeprefix("cuda:sm_")))
    with scratch_directory() as scratch:
        model.save(scratch / "net.so")
        (scratch / "arrays").write_bytes(pickle.dumps(requests))
        process = run_program([sys.executable, "-P", __file__, scratch], driver)
        assert (process.returncode, process.stdout) == (0, "")
        return pickle.loads((scratch / "arrays").read_bytes())


def _run(model, feeds):
    inputs = buffers.input_buffers(model.signature, feeds)
    outputs = buffers.output_buffers(model.signature, inputs)
    sources, targets = ([cuda_driver.allocate(a.nbytes) for a in e] for e in (inputs, outputs))
    for address, array in zip(sources, inputs, strict=True):
        cuda_driver.upload(address, array)
    model._native.run_on_device(0, sources, targets, [each.shape for each in inputs])
    for array, address in zip(outputs, targets, strict=True):
        cuda_driver.download(array, address)
    return buffers.named_outputs(model.signature, outputs)


if __name__ == "__main__":
    loaded, arrays = convoy.load(Path(sys.argv[1], "net.so")), Path(sys.argv[1], "arrays")
    with cuda_driver.on_device(0):
        results = [_run(loaded, feeds) for feeds in pickle.loads(arrays.read_bytes())]
    arrays.write_bytes(pickle.dumps(results))
