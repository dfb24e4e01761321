"""A shifted classifier's trees and multipliers as ONNX nodes. Each function mirrors a layer in `postprocessing/`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from gmooar.tabular.postprocessing.shifted import EPSILON, UNDAMPED_SHIFT, FixedShift
from gmooar.tabular.postprocessing.trees import MISSING, TreeLayer
from gmooar.tabular.settings import MOST_LEAVES

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph


def _add_trees(graph: "Graph", layer: TreeLayer, numbers: Sequence[str], codes: Sequence[str], rows: str) -> str:
    """Mirror `TreeLayer.forward`. `rows` names any tensor of shape (N,), from which the batch size is read."""
    trees, ranks = len(layer.leaves), layer.ranks.tensor_split(layer.rank_offsets[1:].tolist())
    shape = graph.add("Concat", graph.add("Shape", rows), [trees], axis=0)
    remaining = graph.add("Expand", np.full(trees, -1), shape)
    for position, column in enumerate(layer.columns.tolist()):
        if column < len(numbers):
            values = graph.add("Where", graph.add("IsNaN", numbers[column]), MISSING, numbers[column])
        else:
            values = graph.add("Gather", ranks[column - len(numbers)], codes[column - len(numbers)])
        cuts, start = layer.cuts_per_column[position], int(layer.starts[position])
        above = graph.add("Greater", graph.add("Unsqueeze", values, [1]), layer.thresholds[position, :cuts])
        interval = graph.add("ReduceSum", graph.add("Cast", above, to=TensorProto.INT64), [1], keepdims=0)
        reachable = graph.add("Gather", layer.reachable[start : start + cuts + 1], interval)
        remaining = graph.add("BitwiseAnd", remaining, reachable)
    lowest_bit = graph.add("BitwiseAnd", remaining, graph.add("Neg", remaining))
    log_of_bit = graph.add("Log", graph.add("Cast", lowest_bit, to=TensorProto.FLOAT))
    first_leaf = graph.add("Round", graph.add("Div", log_of_bit, math.log(2)))
    leaf = graph.add("Add", graph.add("Cast", first_leaf, to=TensorProto.INT64), MOST_LEAVES * np.arange(trees))
    total = graph.add("ReduceSum", graph.add("Gather", layer.leaves.flatten(), leaf), [1], keepdims=0)
    return graph.add("Add", total, layer.start)


def add_shifted_logit(
    graph: "Graph", solution: FixedShift, outputs: str, numbers: Sequence[str], codes: Sequence[str]
) -> str:
    """Add the nodes that mirror `FixedShift.forward` after its MLP.

    Args:
        graph: The graph to add to.
        solution: The classifier with its multipliers.
        outputs: The name of the MLP's outputs.
        numbers: The names of the encoded number columns.
        codes: The names of the category columns' codes.

    Returns:
        The name of the second class's shifted logit, shape (N, 1).
    """
    classifier, add = solution.classifier, graph.add
    share, sign, threshold = classifier.trees_share, classifier.sign, classifier.threshold
    mlp_logit = trees_logit = add("Gather", outputs, 0, axis=1)
    if classifier.trees is not None:
        trees_logit = _add_trees(graph, classifier.trees, numbers, codes, mlp_logit)
    averaged = add("Add", add("Mul", mlp_logit, sign * (1 - share)), add("Mul", trees_logit, sign * share))
    logit = add("Unsqueeze", averaged, [1])

    group_logits = add("Gather", outputs, 1 + np.arange(solution.multipliers.numel()).reshape(2, -1), axis=1)
    costs = add("ReduceSum", add("Mul", add("Softmax", group_logits), solution.multipliers), [2], keepdims=0)
    # Softmax, since a runtime's sigmoid is rough in its tails.
    probabilities = add("Softmax", add("Pad", logit, [0, 1, 0, 0]))
    # The columns are the loss, negated, and the gain.
    payoffs = add("Mul", probabilities, add("Sub", [-threshold, 1 - threshold], costs))
    log_gain, log_loss = (
        add("Log", add("Add", add("ReduceSum", add("Relu", side), [1]), EPSILON))
        for side in (payoffs, add("Neg", payoffs))
    )
    margin = add("Sub", log_gain, log_loss)
    unshifted = add("Sub", logit, classifier.threshold_logit)
    lowest = add("Sub", add("Min", unshifted, 0.0), UNDAMPED_SHIFT)
    highest = add("Add", add("Max", unshifted, 0.0), UNDAMPED_SHIFT)
    undamped = add("Min", add("Max", margin, lowest), highest)
    damped = add("Add", undamped, add("Softsign", add("Sub", margin, undamped)))
    return add("Mul", add("Add", damped, classifier.threshold_logit), sign)
