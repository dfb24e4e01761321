"""Keeps small likelihoods exact in an ONNX graph."""

import onnx
from onnx import helper


def expand_sigmoids(model: onnx.ModelProto) -> None:
    """Write each sigmoid as `1 / (1 + exp(-x))`, as torch computes it, if the graph takes any logarithm.

    ONNX Runtime's own sigmoid is off by up to 1e-7 however small its value, so the logarithm of a small one is wrong.

    Args:
        model: It is changed in place.
    """
    graph = model.graph
    if not {"Log", "Sigmoid"} <= {node.op_type for node in graph.node}:
        return
    nodes = []
    for node in graph.node:
        if node.op_type != "Sigmoid":
            nodes.append(node)
            continue
        (source,), (result,) = node.input, node.output
        constant, one, negated, power, total = (f"{result}.{part}" for part in ("float", "one", "neg", "exp", "sum"))
        nodes += [
            helper.make_node("Constant", [], [constant], value_float=1.0),
            helper.make_node("CastLike", [constant, source], [one]),
            helper.make_node("Neg", [source], [negated]),
            helper.make_node("Exp", [negated], [power]),
            helper.make_node("Add", [power, one], [total]),
            helper.make_node("Div", [one, total], [result]),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
