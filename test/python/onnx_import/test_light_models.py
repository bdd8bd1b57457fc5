"""The classic networks inside the onnx package. CONVOY_LIGHT_MODELS='*' runs all of them."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from convoy.backend import input_names
from support.onnx_models import assert_close, run_compiled, run_onnxruntime

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
PATHS = sorted(FOLDER.glob(f"light_{os.environ.get('CONVOY_LIGHT_MODELS', 'squeezenet')}.onnx"))


def random_weight(rng, shape, is_factor):
    """Sized so that the signal neither dies nor explodes on its way through."""
    uniform = rng.random(shape, np.float32) - 0.5
    if is_factor:
        return 1 + uniform / 2
    fan_in = math.prod([extent for extent in shape if extent != 1][1:])
    return uniform * np.float32(math.sqrt(20 / fan_in) if fan_in > 1 else 0.1)


def with_random_weights(model, rng):
    """The files hold only their smallest weights: a ConstantOfShape stands in for the others."""
    graph = model.graph
    shapes = {each.name: each for each in graph.initializer}
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Unsqueeze"}
    factors = {sources.get(node.input[1]) for node in graph.node if node.op_type == "Mul"}
    for node in graph.node:
        if node.op_type == "BatchNormalization":
            factors |= {node.input[1], node.input[4]}
    for small in (each for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT):
        weight = random_weight(rng, list(small.dims), small.name in factors)
        small.CopyFrom(numpy_helper.from_array(weight, small.name))
    for node in [each for each in graph.node if each.op_type == "ConstantOfShape"]:
        name, shape = node.output[0], numpy_helper.to_array(shapes[node.input[0]]).tolist()
        weight = random_weight(rng, shape, name in factors)
        graph.initializer.append(numpy_helper.from_array(weight, name))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":  # It can flatten every difference to 0 or 1.
        graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(graph.node[-1].input[0]))
    model.ir_version = 4  # Before this, every initializer had to be an input too.
    return model


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_light_model_matches_onnxruntime(path):
    rng = np.random.default_rng(0)
    model = with_random_weights(onnx.load(path), rng)
    (name,) = input_names(model)
    image = rng.standard_normal((1, 3, 224, 224), np.float32)
    (expected,), (dark,) = (run_onnxruntime(model, {name: x}) for x in (image, 0 * image))
    assert np.abs(expected - dark).max() > 0.01 * np.abs(expected).max()
    assert_close(run_compiled(model, {name: image}), [expected])
