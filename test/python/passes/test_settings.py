"""Per-layer settings, from mappings and from files."""

import numpy as np
import pytest

from convoy import ConvoyError
from convoy.dialect.ops import Conv, SeparableConv, constant, elementwise
from support.passes import graph_of, ops_of, optimized


def network(x):
    def ones(*shape):
        return constant(np.ones(shape, np.float32))

    y = elementwise("relu(x0)", Conv(x, ones(2, 2, 1, 1), name="stem[0]").build(), name="act")
    return SeparableConv(y, ones(2, 1, 3, 3), ones(4, 2), name="layer1.sep").build()


def schedules(config):
    graph = optimized(graph_of(network, x=np.zeros((1, 2, 4, 4), np.float32)), config=config)
    return [dict(op.schedule) for op in ops_of(graph, Conv)]


def test_precedence():
    config = {
        "*/depthwise": {"a": 4},
        "layer1.sep": {"a": 3, "b": 3},
        "*": {"a": 1, "b": 1, "c": 1},
        "layer*": {"c": 2},
    }
    assert schedules(config) == [
        {"a": 1, "b": 1, "c": 1},
        {"a": 4, "b": 3, "c": 2},
        {"a": 3, "b": 3, "c": 2},
    ]


def test_name_with_brackets_matches_itself():
    assert schedules({"stem[0]": {"a": np.int64(2)}}) == [{"a": 2}, {}, {}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_of_version_1(tmp_path, encoding):
    text = 'version = 1\r\n[layer1.sep]\r\na = 1\r\n["layer1.sep/pointwise"]\r\nalgorithm = "x"\r\n'
    (tmp_path / "net.toml").write_bytes(text.encode(encoding))
    assert schedules(tmp_path / "net.toml") == [{}, {"a": 1}, {"a": 1, "algorithm": "x"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[layer1.sap]", "'layer1.sap' matches no layer; did you mean 'layer1.sep'"),
        ('["head*"]\n["tail*"]', r"(?s)'head\*' matches no layer.*'tail\*' matches no layer"),
        ('["stem[0]/depthwise"]', "matches no layer"),
        ("[act]", "not a convolution or a matmul"),
        ("version = 2", "version 2 is not supported"),
        ("tile = 4", "'tile' must be a layer's name"),
        ('["*"]\ntile = 4.5', "tile must be an integer or a string, not 4.5"),
        ('["*"]\ntile = true', "tile must be an integer or a string"),
        ('["*"]\nalgorithm = ""', "algorithm is empty"),
        ('["*"]\nalgorithm = 3', "algorithm must be a string"),
        ('["*"]\nalgorithm = winograd', "not valid TOML.*line 2"),
    ],
)
def test_refusal_names_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "net.toml").write_text(text)
    with pytest.raises(ConvoyError, match=message) as refusal:
        schedules(tmp_path / "net.toml")
    assert "net.toml" in str(refusal.value)


def test_missing_file(tmp_path):
    with pytest.raises(ConvoyError, match=r"absent\.toml: cannot read"):
        schedules(tmp_path / "absent.toml")


def test_float_layer_takes_no_accumulator():
    with pytest.raises(ConvoyError, match=r"'stem\[0\]'.*takes no accumulator"):
        schedules({"stem*": {"accumulator": "i32"}})
