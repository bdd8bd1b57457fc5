"""Compile an NCHW model for a device that holds its images as NHWC and converts nothing.

python examples/layouts.py OUTPUT_FOLDER
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import convoy

MODEL = """
<ir_version: 10, opset_import: ["" : 18]>
net (float[1, 3, 16, 16] image) => (float[1, 10] scores) {
    features = Conv <pads = [1, 1, 1, 1]> (image, filters)
    active = Relu (features)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
    flat = Flatten (pooled)
    scores = MatMul (flat, matrix)
}
"""


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(MODEL)
    for name, shape in {"filters": (12, 3, 3, 3), "matrix": (12 * 8 * 8, 10)}.items():
        weight = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    source, saved = folder / "net.onnx", folder / "net.mlir"
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, source)

    image = random.standard_normal((1, 3, 16, 16), np.float32)
    expected = convoy.compile(source).run({"image": image})["scores"]

    # The graph for the device: NHWC throughout, with its weights already in OHWI.
    flags = ["--io-layout", "NHWC", "--weight-layout", "OHWI", "--emit", "graph", "-o", saved]
    subprocess.run(
        [Path(sys.executable).with_name("convoy"), "compile", source, *flags], check=True
    )
    text = saved.read_text()
    print(
        "transposes left:", text.count("convoy.layout_transform") + text.count("convoy.transpose")
    )

    scores = convoy.compile(saved).run({"image": image.transpose(0, 2, 3, 1)})["scores"]
    print("same scores:", np.allclose(scores, expected, atol=1e-4 * np.abs(expected).max()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
