"""A shifted classifier's trees and multipliers as ONNX nodes. Each function mirrors a method in `networks/`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from gmooar.tabular.postprocessing.shifted import NEARLY_NONE, REACH, FixedShift
from gmooar.tabular.postprocessing.trees import MISSING, MOST_LEAVES, TreeLayer

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph


def _trees(graph: "Graph", layer: TreeLayer, numbers: Sequence[str], codes: Sequence[str], rows: str) -> str:
    """`rows` is any tensor of shape (N,)."""
    trees, ranks = len(layer.leaves), layer.ranks.tensor_split(layer.rank_offsets[1:].tolist())
    left = graph.add("Expand", np.full(trees, -1), graph.add("Concat", graph.add("Shape", rows), [trees], axis=0))
    for place, column in enumerate(layer.columns.tolist()):
        if column < len(numbers):
            values = graph.add("Where", graph.add("IsNaN", numbers[column]), MISSING, numbers[column])
        else:
            values = graph.add("Gather", ranks[column - len(numbers)], codes[column - len(numbers)])
        cuts, start = layer.cuts_a_column[place], int(layer.starts[place])
        above = graph.add("Greater", graph.add("Unsqueeze", values, [1]), layer.thresholds[place, :cuts])
        passed = graph.add("ReduceSum", graph.add("Cast", above, to=TensorProto.INT64), [1], keepdims=0)
        left = graph.add("BitwiseAnd", left, graph.add("Gather", layer.reachable[start : start + cuts + 1], passed))
    lowest = graph.add("Cast", graph.add("BitwiseAnd", left, graph.add("Neg", left)), to=TensorProto.FLOAT)
    first = graph.add("Round", graph.add("Div", graph.add("Log", lowest), math.log(2)))
    leaf = graph.add("Add", graph.add("Cast", first, to=TensorProto.INT64), MOST_LEAVES * np.arange(trees))
    total = graph.add("ReduceSum", graph.add("Gather", layer.leaves.flatten(), leaf), [1], keepdims=0)
    return graph.add("Add", total, layer.start)


def shifted_logit(
    graph: "Graph", solution: FixedShift, outputs: str, numbers: Sequence[str], codes: Sequence[str]
) -> str:
    """From the MLP's `outputs` to the second class's logit, shape (N, 1)."""
    classifier, add = solution.classifier, graph.add
    share, sign, threshold = classifier.trees_share, classifier.sign, classifier.threshold
    own = add("Gather", outputs, 0, axis=1)
    trees = own if classifier.trees is None else _trees(graph, classifier.trees, numbers, codes, own)
    logit = add("Unsqueeze", add("Add", add("Mul", own, sign * (1 - share)), add("Mul", trees, sign * share)), [1])

    group_logits = add("Gather", outputs, 1 + np.arange(solution.multipliers.numel()).reshape(2, -1), axis=1)
    costs = add("ReduceSum", add("Mul", add("Softmax", group_logits), solution.multipliers), [2], keepdims=0)
    # Softmax, since a runtime's sigmoid is rough in its tails. The columns are the loss, negated, and the gain.
    chances = add("Softmax", add("Pad", logit, [0, 1, 0, 0]))
    worth = add("Mul", chances, add("Sub", [-threshold, 1 - threshold], costs))
    gain, loss = (
        add("Log", add("Add", add("ReduceSum", add("Relu", side), [1]), NEARLY_NONE))
        for side in (worth, add("Neg", worth))
    )
    margin, before = add("Sub", gain, loss), add("Sub", logit, classifier.cut)
    lowest, highest = add("Sub", add("Min", before, 0.0), REACH), add("Add", add("Max", before, 0.0), REACH)
    near = add("Min", add("Max", margin, lowest), highest)
    return add("Mul", add("Add", add("Add", near, add("Softsign", add("Sub", margin, near))), classifier.cut), sign)
