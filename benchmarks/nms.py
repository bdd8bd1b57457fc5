"""NMS alone against onnxruntime: `python -m benchmarks.nms [--threads N]`."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import convoy
from benchmarks import peers

CLASSES, BOXES = 80, 8400
SECONDS_PER_CASE = 0.6


class Case(NamedTuple):
    scores: str
    score_threshold: float | None
    max_per_class: int
    is_transposed: bool = False


CASES = [
    Case("detector", 0.25, 100),
    Case("detector", 0.25, 100, is_transposed=True),
    Case("detector", 0.001, 300),
    Case("uniform", 0.5, 100),
    Case("detector", None, 100),
    Case("uniform", None, 100),
    Case("uniform", None, 5),
]


def _model(case: Case) -> onnx.ModelProto:
    constants = {"limit": np.array([case.max_per_class]), "iou": np.array([0.45], np.float32)}
    if case.score_threshold is not None:
        constants["threshold"] = np.array([case.score_threshold], np.float32)
    order = (0, 2, 1) if case.is_transposed else (0, 1, 2)
    shapes = {"boxes": (1, BOXES, 4), "scores": [(1, CLASSES, BOXES)[axis] for axis in order]}
    nodes = [
        helper.make_node("Transpose", ["scores"], ["by_class"], perm=order),
        helper.make_node("NonMaxSuppression", ["boxes", "by_class", *constants], ["rows"]),
    ]
    graph = helper.make_graph(
        nodes,
        "nms",
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes.items()],
        [helper.make_tensor_value_info("rows", onnx.TensorProto.INT64, ("count", 3))],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _inputs(case: Case) -> peers.Inputs:
    """Boxes crowd around 200 objects. Of a detector's scores, about one in 400 is above 0.25."""
    rng = np.random.default_rng(0)
    objects = rng.integers(0, 200, BOXES)
    centres = rng.uniform(0, 640, (200, 2))[objects] + rng.normal(0, 6, (BOXES, 2))
    halves = rng.uniform(10, 80, (200, 2))[objects] * rng.uniform(0.8, 1.2, (BOXES, 2))
    if case.scores == "uniform":
        scores = rng.random((CLASSES, BOXES))
    else:
        scores = 1 / (1 + np.exp(-rng.normal(-8, 2.5, (CLASSES, BOXES))))
    arrays = {
        "boxes": np.hstack([centres - halves, centres + halves]),
        "scores": scores.T if case.is_transposed else scores,
    }
    return {name: np.ascontiguousarray(array[None], np.float32) for name, array in arrays.items()}


def _timings(run: peers.Run) -> Iterator[float]:
    deadline = time.perf_counter() + SECONDS_PER_CASE / 2
    while (start := time.perf_counter()) < deadline:
        run()
        yield time.perf_counter() - start


def _race(case: Case, path: Path, threads: int) -> str:
    onnx.save(_model(case), path)
    inputs, model = _inputs(case), convoy.compile(path, threads=threads)
    runs = lambda: [model.run(inputs)["rows"]], peers.onnxruntime(path, inputs, threads)
    rows, expected = (run()[0] for run in runs)
    if not np.array_equal(rows, expected):
        raise SystemExit(f"the rows differ from onnxruntime's for {case}")
    ours, theirs = (1000 * statistics.median(_timings(run)) for run in runs)
    scores = case.scores + (", transposed" if case.is_transposed else "")
    cells = (scores, case.score_threshold or "none", case.max_per_class, len(rows))
    return f"| {' | '.join(map(str, cells))} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    print("| Scores | Threshold | Limit a class | Rows | convoy, ms | onnxruntime, ms | Speed-up |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            print(_race(case, Path(folder, "nms.onnx"), threads), flush=True)


if __name__ == "__main__":
    main()
