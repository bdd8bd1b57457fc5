"""Give each half of a separable convolution its own settings.

    python examples/separable.py
    convoy explain examples/separable.mlir --config examples/separable.toml

A Keras model's SeparableConv layers are addressed in the same way, by their names.
"""

from pathlib import Path

import numpy as np

import convoy

MODEL = Path(__file__).with_suffix(".mlir")
SETTINGS = {
    "block*": {"pixels": 4},
    "block1/pointwise": {"algorithm": "direct", "pixels": 2},
}

if __name__ == "__main__":
    inputs = {"image": np.ones((1, 8, 12, 12), np.float32)}
    for config in (SETTINGS, MODEL.with_suffix(".toml")):
        print(
            "each feature:",
            *np.unique(convoy.compile(MODEL, config=config).run(inputs)["features"]),
        )
    try:
        convoy.compile(MODEL, config={"block2/depthwise": {"pixels": 4}})
    except convoy.ConvoyError as error:
        print("refused:", error)
