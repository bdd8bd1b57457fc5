import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import convoy
from convoy import ConvoyError, Pipeline
from convoy.api import optimized_graph
from convoy.dialect.interpreter import interpret
from convoy.options import Options
from convoy.plugin import elementwise, graph_pass, ops, pattern
from convoy.tools import import_model, opt

EXAMPLE = Path(__file__).parents[3] / "examples" / "my_pass.py"
PLUGIN = """
from convoy.plugin import graph_pass

@graph_pass("{name}")
def greet(graph, times=1):
    print("hello " * times)

def plain_function(graph):
    print("plain")
"""


def nothing(graph):
    pass


def test_edits_return_new_pipelines():
    start = Pipeline.parse("convoy-fold-weights,cse,convoy-fold-weights")
    assert start.insert_before("cse", nothing).names[1:3] == ["nothing", "cse"]
    assert start.insert_after("convoy-fold-weights", nothing).names[:3] == [
        "fold-weights",
        "nothing",
        "cse",
    ]
    assert start.replace("cse", "canonicalize", nothing).names[1:3] == ["canonicalize", "nothing"]
    assert start.remove("fold-weights").names == ["cse"]
    assert start.names == ["fold-weights", "cse", "fold-weights"]


@pytest.mark.parametrize(
    "pipeline",
    [
        Pipeline.default(target="aarch64"),
        Pipeline.parse("any(func.func(cse), convoy-convert-layout{weight-layout=OHWI})"),
        Pipeline.parse("canonicalize{top-down=false},convoy-schedule{tuning='a b,{c}.jsonl'}"),
        Pipeline(),
    ],
)
def test_text_round_trips(pipeline):
    again = Pipeline.parse(str(pipeline))
    assert list(again) == list(pipeline)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pipeline.default().remove("absent"), "has no pass 'absent'; it has: "),
        (lambda: Pipeline([3]), "3 is not a pass"),
        (lambda: Pipeline([graph_pass("a b")(nothing)]), "needs a name like"),
        (lambda: Pipeline.parse("builtin.module(cse"), "do not pair up"),
        (lambda: Pipeline.parse("cse{x=1}"), "pass cse: no such option x"),
        (lambda: Pipeline.parse("no-such-pass"), "there is no pass no-such-pass"),
        (lambda: Pipeline.parse("convoy-convert-layout{layout}"), "layout needs a value"),
        (lambda: Pipeline.default(target="z80"), "unknown target"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ConvoyError, match=message):
        make()


def test_options_fill_only_the_unbound_parameters(net):
    seen = []

    @graph_pass("spy")
    def spy(graph, target, layout="unset", io_layout="unset", optimize=None):
        seen.append((target, layout, io_layout, optimize))

    pipeline = Pipeline([spy.with_options(optimize="bound")])
    optimized_graph(net.proto, Options(target="armv7", layout="NCHW4c", pipeline=pipeline))
    assert seen == [("armv7", "NCHW4c", "unset", "bound")]


def test_a_pipeline_for_another_target_is_refused(net):
    with pytest.raises(ConvoyError, match="is for the target 'armv7'"):
        convoy.compile(net.proto, pipeline=Pipeline.default(target="armv7"))


def test_only_what_its_text_describes_may_be_cached():
    default = Pipeline.default(target="host")
    assert default.is_builtin
    assert default.remove("fold-batchnorm").is_builtin
    assert not default.replace("fold-weights", graph_pass("fold-weights")(nothing)).is_builtin
    assert not default.replace("schedule", "convoy-schedule{tuning=log.jsonl}").is_builtin


@pattern(ops.Conv)
def raises(op):
    raise ValueError("oops")


@pattern(ops.Conv)
def wrong_type(op):
    return op.input


@pattern(ops.Elementwise)
def endless(op):
    return elementwise(op.expr, *op.inputs)


def crashes(graph):
    return 1 / 0


def breaks_the_graph(graph):
    conv = next(op for op in graph.main.ops() if isinstance(op, ops.Conv))
    conv.operation.operands[1] = conv.input


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (raises, r"node 'first': pattern raises raised ValueError.*oops \(in pass raises\)"),
        (wrong_type, r"node 'first'.*needs values of type.*\(in pass wrong-type\)"),
        (endless, "rewritten without end"),
        (crashes, "pass crashes raised ZeroDivisionError"),
        (breaks_the_graph, r"node 'first'.*\(after pass breaks-the-graph\)"),
    ],
)
def test_a_faulty_pass_is_named_and_the_process_lives(net, faulty, message):
    with pytest.raises(ConvoyError, match=message):
        convoy.compile(
            net.proto,
            pipeline=Pipeline.default()
            .insert_before("schedule", faulty)
            .remove("fuse-elementwise")
            .remove("convert-layout"),
        )
    assert convoy.compile(net.proto).run(net.feeds)


def test_the_example_changes_the_model_and_its_text_runs_in_convoy_opt(
    command, net, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", ["my_pass.py", "net.onnx"])
    pipeline = runpy.run_path(str(EXAMPLE), run_name="__main__")["pipeline"]
    text = capsys.readouterr().out.splitlines()[0]
    changed = convoy.compile(net.proto, pipeline=pipeline).run(net.feeds)["third_0"]
    assert not np.allclose(changed, convoy.compile(net.proto).run(net.feeds)["third_0"], atol=1e-3)

    command("net.onnx", "-o", "net.mlir", main=import_model.main)
    flags = f"--load-pass-plugin={EXAMPLE}", f"--pass-pipeline={text}"
    assert "hard_sigmoid(" in command("net.mlir", *flags, main=opt.main).out


def test_an_installed_package_registers_through_its_entry_point(command, tmp_path, monkeypatch):
    Path("greeter.py").write_text(PLUGIN.format(name="greet"))
    (metadata := Path("greeter-1.0.dist-info")).mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[convoy.passes]\nbad = absent\ngood = greeter\n")
    Path("empty.mlir").touch()
    monkeypatch.syspath_prepend(tmp_path)
    flags = "--convoy-greet=times=2", "--convoy-plain-function"
    assert command("empty.mlir", *flags, main=opt.main).out.startswith("hello hello \nplain\n")
    assert "the plugin absent did not load" in command("--help", main=opt.main).out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def (", "SyntaxError"),
        ("x = 1", "it defines no pass"),
        (PLUGIN.format(name="fold-weights"), "there is already a pass convoy-fold-weights"),
    ],
)
def test_a_bad_plugin_file_is_refused(command, source, message):
    Path("plugin.py").write_text(source)
    outcome = command("--load-pass-plugin=plugin.py", main=opt.main)
    assert outcome.status == 1
    assert f"cannot load the plugin plugin.py: {message}" in outcome.err


def test_a_failed_convoy_opt_leaves_its_output_alone(command):
    Path("out.mlir").write_text("earlier")
    Path("bad.mlir").write_text("nonsense")
    assert command("bad.mlir", "-o", "out.mlir", main=opt.main).status == 1
    assert Path("out.mlir").read_text() == "earlier"


def test_the_code_in_the_manual_runs(command, net):
    page = (EXAMPLE.parents[1] / "docs" / "writing-passes.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    pipeline = Pipeline([names["prune"].with_options(below=100.0)])
    graph = optimized_graph(net.proto, Options(pipeline=pipeline))
    assert not interpret(graph, net.feeds)["third_0"].any()
