"""onnx-mlir's text gives what its ONNX twin gives."""

import random
import re

import numpy as np
import pytest

from convoy import ConvoyError
from convoy.dialect.interpreter import interpret
from convoy.importers import import_model
from support.onnx_models import Net, assert_close, run_compiled, run_onnxruntime

CNN = """
module attributes {llvm.data_layout = "e-m:e", "onnx-mlir.symbol-postfix" = "cnn"} {
  func.func @main_graph(%arg0: tensor<?x3x8x8xf32> {onnx.dim_params = "0:n", onnx.name = "x"})
      -> (tensor<?x4xf32> {onnx.name = "probabilities"}) {
    %0 = onnx.Constant dense<"0xWEIGHT"> : tensor<4x3x3x3xf32>
    %1 = onnx.Constant dense<[0.5, 1.0, 1.5, 2.0]> : tensor<4xf32>
    %2 = "onnx.NoValue"() <{value}> : () -> none
    %3 = "onnx.Conv"(%arg0, %0, %2) <{auto_pad = "NOTSET", group = 1 : si64, kernel_shape = [3, 3],
      pads = [1, 1, 1, 1]}> {onnx_node_name = "stem {onnx.Return}"}
      : (tensor<?x3x8x8xf32>, tensor<4x3x3x3xf32>, none) -> tensor<?x4x8x8xf32>
    %4 = "onnx.BatchNormalizationInferenceMode"(%3, %1, %1, %1, %1)
      {epsilon = 9.99999974E-6 : f32, momentum = 0.899999976 : f32}
      : (tensor<?x4x8x8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
      -> tensor<?x4x8x8xf32>
    %5 = "onnx.Relu"(%4) : (tensor<?x4x8x8xf32>) -> tensor<*xf32>
    %6 = "onnx.MaxPoolSingleOut"(%5) {auto_pad = "NOTSET", ceil_mode = 0 : si64,
      kernel_shape = [2, 2], storage_order = 0 : si64, strides = [2, 2]}
      : (tensor<*xf32>) -> tensor<?x4x4x4xf32>
    %7 = "onnx.ReduceMeanV13"(%6) {axes = [2, 3], keepdims = 0 : si64}
      : (tensor<?x4x4x4xf32>) -> tensor<?x4xf32>
    %8 = "onnx.Softmax"(%7) {axis = -1 : si64} : (tensor<?x4xf32>) -> tensor<?x4xf32>
    onnx.Return %8 : tensor<?x4xf32>
  }
  "onnx.EntryPoint"() <{func = @main_graph}> : () -> ()
}
"""
X = np.arange(-6, 6, dtype=np.float32).reshape(1, 1, 3, 4)
IMAGE = "tensor<1x1x3x4xf32>"


def write(tmp_path, text):
    (path := tmp_path / "net.onnx.mlir").write_text(text)
    return path


def function(body, result="tensor<*xf32>"):
    return (
        f'func.func @main_graph(%x: {IMAGE}) -> {result} attributes {{input_names = ["x"], '
        f'output_names = ["y"]}} {{\n{body}\nreturn %y : {result}\n}}'
    )


def unary(op, attributes=""):
    return f'%y = "onnx.{op}"(%x) {{{attributes}}} : ({IMAGE}) -> tensor<*xf32>'


def test_a_cnn_matches_its_onnx_twin(tmp_path):
    net = Net(opset=13)
    weight, vector = net.random(4, 3, 3, 3), [0.5, 1.0, 1.5, 2.0]
    y = net.Conv(net.input("x", (1, 3, 8, 8)), weight, pads=[1, 1, 1, 1])
    y = net.Relu(net.BatchNormalization(y, vector, vector, vector, vector))
    y = net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    twin = net.model(net.Softmax(net.ReduceMean(y, axes=[2, 3], keepdims=0)))
    path = write(tmp_path, CNN.replace("WEIGHT", weight.tobytes().hex().upper()))

    graph = import_model(path)
    assert [port.name for port in graph.outputs] == ["probabilities"]
    assert "stem {onnx.Return}" in {op.name for op in graph.main.ops()}
    assert_close(run_compiled(path, net.feeds), run_onnxruntime(twin, net.feeds))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (unary("ClipV6", "max = 2.0 : f32"), np.minimum(X, 2)),
        (unary("SqueezeV11", "axes = [0]"), X[0]),
        (unary("UnsqueezeV11", "axes = [0]"), X[None]),
        (unary("ReduceSumV11", "axes = [3], keepdims = 0 : si64"), X.sum(3)),
        (unary("SoftmaxV11", "axis = 2 : si64"), np.exp(X) / np.exp(X).sum()),
        (
            unary("PadV2", "pads = [0, 0, 0, 1, 0, 0, 0, 0], value = 7.0 : f32"),
            np.pad(X, [(0, 0), (0, 0), (0, 0), (1, 0)], constant_values=7),
        ),
        (
            unary("UpsampleV7", "scales = [1.0 : f32, 1.0 : f32, 2.0 : f32, 1.0 : f32]"),
            X.repeat(2, 2),
        ),
        (
            f'%n = "onnx.NoValue"() {{value}} : () -> none\n%a, %y = "onnx.SplitV13"(%x, %n) '
            f"{{axis = 3 : si64}} : ({IMAGE}, none) -> (tensor<*xf32>, tensor<*xf32>)",
            X[..., 2:],
        ),
        (
            f'%d = "onnx.Dim"(%x) {{axis = 2 : si64}} : ({IMAGE}) -> tensor<1xi64>\n'
            "%f = onnx.ConstantOfShape(%d) {value = dense<5> : tensor<1xi32>}"
            " : (tensor<1xi64>) -> tensor<3xi32>\n"
            '%y = "onnx.Cast"(%f) {saturate = 1 : si64, to = f32}'
            " : (tensor<3xi32>) -> tensor<*xf32>",
            np.full(3, 5),
        ),
        (
            "%s = onnx.Constant {value_ints = [2, 6]} : tensor<2xi64>\n"
            f'%y = "onnx.Reshape"(%x, %s) : ({IMAGE}, tensor<2xi64>) -> tensor<*xf32>',
            X.reshape(2, 6),
        ),
        (
            '%c = onnx.Constant dense<false> : tensor<i1>\n%y = "onnx.If"(%c) ({\n'
            f"onnx.Yield %x : {IMAGE}\n}}, {{\n"
            f'%n = "onnx.Neg"(%x) : ({IMAGE}) -> {IMAGE}\nonnx.Yield %n : {IMAGE}\n'
            "}) : (tensor<i1>) -> tensor<*xf32>",
            -X,
        ),
    ],
)
def test_older_forms_and_custom_syntax(tmp_path, body, expected):
    found = interpret(import_model(write(tmp_path, function(body))), {"x": X})["y"]
    np.testing.assert_allclose(found, expected.astype(np.float32), rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CNN.replace('dense<"0xWEIGHT">', "dense_resource<__elided__>"), "weights are elided"),
        (CNN[:400], r"net\.onnx\.mlir:\d+:\d+: "),
        (function(unary("Det", 'onnx_node_name = "odd"')), "Det.*odd|odd.*Det"),
        (
            function(
                unary("Relu").replace('"onnx.Relu"', '"krnl.x"')
                + "\n"
                + unary("Abs").replace("%y", "%z")
            ),
            "not of the ONNX dialect",
        ),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(ConvoyError, match=message):
        import_model(write(tmp_path, text))


def test_mutated_text_gives_a_graph_or_a_refusal(tmp_path):
    words = re.split(r"(\W)", CNN.replace('"0xWEIGHT"', "0.5"))
    places = [at for at, word in enumerate(words) if word.strip()]
    generator, refusals = random.Random(0), 0
    for _ in range(80):
        mutant = list(words)
        junk = ["", "0", "-1", "99999999999", "none", "i1", "[]", words[generator.choice(places)]]
        mutant[generator.choice(places)] = generator.choice(junk)
        try:
            import_model(write(tmp_path, "".join(mutant))).verify()
        except ConvoyError:
            refusals += 1
    assert 0 < refusals < 80
