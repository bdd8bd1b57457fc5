from convoy.plugin import Expr, elementwise, graph_pass, ops, pattern, rewrite


@graph_pass("leak")
def leak(graph, slope: float = 0.1, only_named: bool = False):
    """Make each ReLU leaky."""

    @pattern(ops.Elementwise)
    def make_leaky(op):
        if op.expr == Expr.parse("relu(x0)") and (op.name or not only_named):
            return elementwise(f"leaky_relu(x0, {slope})", *op.inputs)
        return None

    rewrite(graph, [make_leaky])


@pattern(ops.Elementwise)
def faulty(op):
    return {}["no such key"]
