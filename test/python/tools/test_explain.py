import re
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest

HOSTILE = "</td><script>alert(1)</script>\x1b[2J\"'"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.texts.append(data)


def test_each_layer_has_its_layout_fusions_and_algorithm(command, net):
    out = command("explain", "net.onnx", "--conv-algorithm", "direct").out
    assert re.search(r"^first +conv 3x3 +1x10x12x8 +float32 +NHWC +\d +direct", out, re.M)
    assert "epilogue: relu(x0)" in out
    assert "folded 'norm' into the weights" in out


def test_each_transform_left_has_a_reason(command, net):
    assert re.search(r"\(NHWC to NCHW\): .*output", command("explain", "net.onnx").out)
    assert "left at run time: none" in command("explain", "net.onnx", "--io-layout", "NHWC").out


@pytest.mark.parametrize("target", ["host", "cuda:sm_80"])
def test_the_page_stands_alone_and_keeps_names_as_text(command, net, target):
    net.proto.graph.node[0].name = HOSTILE
    onnx.save(net.proto, "net.onnx")
    assert command("explain", "net.onnx", "--target", target, "-o", "report.html").status == 0
    page = Page(Path("report.html").read_text())
    assert HOSTILE in page.texts
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert page.tags.count("svg") == 2
    assert page.tags.count("circle") >= 4
    assert "rect" in page.tags


def test_a_name_cannot_drive_the_terminal(command, net):
    net.proto.graph.node[0].name = HOSTILE
    onnx.save(net.proto, "net.onnx")
    out = command("explain", "net.onnx").out
    assert "\x1b" not in out
    assert "\\x1b[2J" in out
