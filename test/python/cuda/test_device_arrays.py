"""`Model.run` on arrays that are on the GPU, in a process that has the stand-in driver."""

import sys
from pathlib import Path

import onnx.parser
import pytest

import convoy
from convoy.simulator.driver import Driver
from convoy.simulator.serving import run_program

HEAD = '<ir_version: 9, opset_import: ["" : 17]>'
RELU = HEAD + "g (float[3, 4] x) => (float[3, 4] y) { y = Relu(x) }"
NMS = (
    HEAD
    + """g (float[1, 3, 4] boxes, float[1, 1, 3] scores) => (int64[N, 3] kept)
    <int64[1] most = {3}, float[1] overlap = {0.5}>
    { kept = NonMaxSuppression(boxes, scores, most, overlap) }"""
)


@pytest.fixture
def scenario(tmp_path):
    def run(name, text=RELU, **options):
        model = convoy.compile(onnx.parser.parse_model(text), target="cuda:sm_80", **options)
        model.save(tmp_path / "net.so")
        script, driver = Path(__file__).with_name("python_application.py"), Driver(80)
        process = run_program([sys.executable, script, name, tmp_path / "net.so"], driver)
        assert (process.returncode, process.stdout) == (0, "")
        return driver

    return run


@pytest.mark.parametrize(("protocol", "uploads"), [("interface", 1), ("dlpack", 2)])
def test_arrays_stay_where_they_are(scenario, protocol, uploads):
    driver = scenario(protocol)
    assert driver.calls.count("cuMemcpyHtoDAsync_v2") == uploads, "only the application's own"
    assert "cuMemcpyDtoDAsync_v2" not in driver.calls
    assert driver.device.memory.bytes_in_use == 48 * uploads and not driver.handles


def test_detections_are_trimmed_on_the_device(scenario):
    assert scenario("detections", NMS).launches


def test_arrays_have_the_actual_shape_and_outputs_share_their_memory(scenario):
    driver = scenario(
        "varying", RELU.replace("[3, 4]", "[N, 4]"), input_shapes={"x": (range(1, 41), 4)}
    )
    inputs, contexts = 42, 2
    assert driver.calls.count("cuMemAlloc_v2") - inputs - 3 * contexts <= 2 * 7, "2 for each size"


def test_a_misfit_is_refused_before_anything_runs(scenario):
    assert not scenario("misfits").launches


def test_pinned_inputs_are_not_staged(scenario):
    driver = scenario("pinned")
    assert driver.calls.count("cuEventRecord") == 1, "for the output alone"
    assert not driver.pinned.sizes


def test_a_cpu_model_has_no_pinned_inputs():
    with pytest.raises(convoy.ConvoyError, match="pinned memory is for CUDA"):
        convoy.compile(onnx.parser.parse_model(RELU)).pinned_inputs()
