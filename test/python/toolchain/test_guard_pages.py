"""A library touches nothing outside the buffers it is given, and needs nothing in the arena."""

import ctypes

import pytest

import convoy
from support.guard_pages import run_guarded
from support.networks import classifier, kernels_at_the_boundary
from support.onnx_models import assert_close, run_onnxruntime
from support.processes import assert_succeeds_in_fork


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (classifier, {}),
        (kernels_at_the_boundary, {}),
        (kernels_at_the_boundary, {"io_layout": "NHWC"}),
        (kernels_at_the_boundary, {"io_layout": "NHWC", "conv_algorithm": "winograd"}),
    ],
)
def test_buffers_between_guard_pages(network, options, tmp_path):
    source, feeds = network()
    expected = run_onnxruntime(source, feeds)
    if "io_layout" in options:
        feeds = {name: channels_last(array) for name, array in feeds.items()}
        expected = [channels_last(array) for array in expected]
    model = convoy.compile(source, **options)
    model.save(tmp_path / "net.so")

    def in_child():
        library = ctypes.CDLL(tmp_path / "net.so")
        for at_end in (False, True):
            assert_close(run_guarded(library, model.signature, feeds, at_end), expected)

    assert_succeeds_in_fork(in_child)


def channels_last(array):
    return array.transpose(0, 2, 3, 1) if array.ndim == 4 else array
