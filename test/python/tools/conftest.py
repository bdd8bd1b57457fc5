from typing import NamedTuple

import numpy as np
import onnx
import pytest

from convoy.tools import cli
from support.onnx_models import Net


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in a temporary folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words, main=cli.main):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def net(tmp_path):
    """Writes net.onnx, of three convolutions, and its input x.npy."""
    net = Net()
    x = net.input("x", (1, 3, 10, 12), declared=("batch", 3, 10, 12))
    y = net.Conv(x, net.random(8, 3, 3, 3), pads=[1, 1, 1, 1], name="first")
    y = net.BatchNormalization(y, *(np.abs(net.random(8)) + 1 for _ in range(4)), name="norm")
    y = net.Conv(net.Relu(y, name="relu"), net.random(5, 8, 1, 1), name="second")
    y = net.Mul(y, net.Sigmoid(y), name="silu")
    net.proto = net.model(net.Conv(y, net.random(4, 5, 3, 3), name="third"))
    net.path = tmp_path / "net.onnx"
    onnx.save(net.proto, net.path)
    np.save(tmp_path / "x.npy", net.feeds["x"])
    return net
