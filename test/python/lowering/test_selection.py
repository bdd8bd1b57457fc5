"""NMS and top-k on the CPU, around the sizes at which the tournament gains a level."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convoy.api import compile_graph
from convoy.dialect import ops
from convoy.dialect.interpreter import interpret
from convoy.dialect.types import F32
from convoy.options import Options
from support.op_batch import Batch

SIZES = [1, 8, 31, 32, 33, 1024, 1025]
ODD_SCORES = [np.nan, np.inf, -np.inf, 0.0, -0.0]


@pytest.fixture(scope="module")
def selections():
    """Compiled once: every threshold and limit is an input."""
    with Batch() as batch:
        iou, threshold = batch.input(np.float32(0)), batch.input(np.float32(0))
        limit = batch.input(np.int64(0))
        for number, size in enumerate(SIZES):
            boxes, scores = batch.random((2, size, 4)), batch.random((2, 3, size))
            options = {"score_threshold": threshold} if number % 2 else {"max_detections": 25}
            batch.expect(ops.Nms(boxes, scores, iou, 20, limit=limit, **options))
            batch.expect(ops.TopK(scores, min(size, 40), 2, largest=number % 2 == 0))
    return batch, compile_graph(batch.graph, Options(threads=2))


@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**32),
    iou=st.sampled_from([0, 0.25, 0.5, 1]),
    threshold=st.sampled_from([-np.inf, 0, 0.5, 0.99, np.inf, np.nan]),
    limit=st.integers(-1, 25),
    distinct_scores=st.sampled_from([1, 4, 10_000]),
    odd_share=st.sampled_from([0, 0.1, 1]),
)
def test_runs_of_one_library_match_the_interpreter(
    selections, seed, iou, threshold, limit, distinct_scores, odd_share
):
    (batch, model), rng = selections, np.random.default_rng(seed)
    inputs = {"x0": np.float32(iou), "x1": np.float32(threshold), "x2": np.int64(limit)}
    for number, (name, like) in enumerate(list(batch.inputs.items())[3:]):
        if number % 2 == 0:
            inputs[name] = rng.integers(-6, 6, like.shape).astype(F32)
        else:
            scores = (rng.integers(0, distinct_scores, like.shape) + 1) / distinct_scores
            is_odd = rng.random(like.shape) < odd_share
            inputs[name] = np.where(is_odd, rng.choice(ODD_SCORES, like.shape), scores).astype(F32)
    np.testing.assert_equal(model.run(inputs), interpret(batch.graph, inputs))


def test_classes_are_units_of_work():
    with Batch() as batch:
        operands = batch.random((2, 50, 4)), batch.random((2, 7, 50)), batch.random(())
        batch.expect(ops.Nms(*operands, 10))
    steps = [(step.algorithm, step.units) for step in batch.steps()]
    assert steps == [("nms_suppress", 14), ("nms_scan", 1), ("nms_pack", 1)]
