"""A table's scorer, decision layer and volume as ONNX nodes. Each function mirrors a part of `postprocessing/`."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.mlp import Mlp
from gmooar.tabular.export.onnx_known_groups import add_known_groups
from gmooar.tabular.postprocessing.calibration import Calibration
from gmooar.tabular.postprocessing.knots import Knots
from gmooar.tabular.postprocessing.multipliers import Multipliers
from gmooar.tabular.postprocessing.rules import (
    EPSILON,
    MARGIN_UNIT,
    MOST_FLATTENING,
    UNDAMPED_SHIFT,
    BinaryRule,
    MulticlassRule,
    Rule,
)
from gmooar.tabular.postprocessing.scorer import Gap, Scorer
from gmooar.tabular.postprocessing.trees import MISSING, TreeLayer
from gmooar.tabular.postprocessing.volume import VolumeOffsets
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.settings import MOST_LEAVES

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph

Preference = Sequence[float] | str
"""Fixed weights that sum to 1, or the name of a float32 tensor of shape (objectives,) that holds such weights."""


class Inputs(NamedTuple):
    """What the graph already offers.

    Attributes:
        numbers: The names of the encoded number columns.
        codes: The names of the category columns' codes.
        add_mlp: Adds a plain MLP on the row's features, and returns the name of its outputs.
        add_solution: Likewise adds a penalized network's solution at a preference.
    """

    numbers: Sequence[str]
    codes: Sequence[str]
    add_mlp: Callable[[Mlp], str]
    add_solution: Callable[[Preference], str]


def add_table_outputs(
    graph: "Graph", problem: TabularProblem, network: Conditioner, preference: Preference, inputs: Inputs
) -> str:
    """Add the nodes that mirror `TabularProblem.outputs`, and return the name of the result, shape (N, outputs).

    Args:
        graph: The graph to add to.
        problem: The table's encoding and tasks.
        network: The conditioned network.
        preference: The solution to compute.
        inputs: The row's cells, and the ways to add a network.
    """
    if isinstance(network, Multipliers):
        return _add_decision_layer(graph, network, preference, inputs)
    fitted, outputs = problem.fitted, inputs.add_solution(preference)
    if fitted.volume_offsets is not None:
        outputs = graph.add("Add", outputs, _add_offsets(graph, fitted.volume_offsets, preference))
    if fitted.accurate_preference is not None:
        outputs = graph.add("Concat", outputs, inputs.add_solution(fitted.accurate_preference), axis=1)
    return outputs


def _add_offsets(graph: "Graph", volume: VolumeOffsets, preference: Preference) -> str | Tensor:
    if not isinstance(preference, str):
        return volume.at(torch.tensor([preference], dtype=torch.float64))[0]
    if not volume.continuous:
        distances = graph.add("ReduceL2", graph.add("Sub", preference, volume.preferences), [1], keepdims=0)
        return graph.add("Gather", volume.offsets, graph.add("ArgMin", distances, keepdims=0))
    place = graph.add("Gather", preference, np.arange(1, len(volume.preferences[0])))
    return _add_interpolation(graph, volume.knots, torch.tensor(volume.offsets, dtype=torch.float64), place)


def _add_interpolation(graph: "Graph", knots: Knots, values: Tensor, place: str) -> str:
    """Mirror `Knots.interpolate` for one `place`. The result is flat."""
    add, coefficients = graph.add, knots.compute_coefficients(values)
    place = add("Cast", place, to=TensorProto.DOUBLE)
    offsets = add("Sub", place, graph.add_constant(knots.points.numpy()))
    squares = add("ReduceSum", add("Mul", offsets, offsets), [1], keepdims=0)
    distances = add("Pow", squares, graph.add_constant(np.array(knots.power / 2)))
    at_first_knot = graph.add_constant(knots.compute_basis(knots.points[:1])[0, :-1].numpy())
    basis = add("Unsqueeze", add("Sub", add("Concat", distances, place, axis=0), at_first_knot), [0])
    change = add("Squeeze", add("MatMul", basis, graph.add_constant(coefficients[:-1].numpy())), [0])
    return add("Add", add("Cast", change, to=TensorProto.FLOAT), values[0].flatten())


def _add_multipliers(graph: "Graph", network: Multipliers, preference: Preference) -> str | Tensor:
    """Mirror `Multipliers.interpolate` on its path. The result is flat."""
    if not isinstance(preference, str):
        return network.interpolate(network.path, network.path.new_tensor([preference])).flatten()
    weights = graph.add("Gather", preference, network.positions)
    factor = graph.add("Div", graph.add("ReduceSum", weights), graph.add("Max", graph.add("ReduceMax", weights), 1e-12))
    return _add_interpolation(graph, network.knots, network.path, graph.add("Mul", weights, factor))


def _add_decision_layer(graph: "Graph", network: Multipliers, preference: Preference, inputs: Inputs) -> str:
    """Mirror `Multipliers.forward`."""
    scorer, add = network.base_model, graph.add
    mlp_outputs = add("Mean", *map(inputs.add_mlp, scorer.mlps))
    own = [_add_prediction(graph, scorer, index, mlp_outputs, inputs) for index in range(len(scorer.tasks))]
    groups = [_add_groups(graph, scorer, gap, mlp_outputs, inputs) for gap in scorer.gaps]
    multipliers = add("Identity", _add_multipliers(graph, network, preference))
    places = network.split_by_task(torch.arange(network.path[0].numel()).view(2, -1))
    starts = network.split_by_task(network.path[0])
    adjusted = []
    for task, outputs in zip(scorer.tasks, own, strict=True):
        rule = scorer.rules.get(task.name)
        if rule is not None:
            costs = []
            for label in (0, 1):
                joined = add("Concat", *(groups[index][label] for index in network.list_gaps_of(task.name)), axis=1)
                costs.append(add("MatMul", joined, add("Gather", multipliers, places[task.name][label])))
            outputs = _add_rule(graph, rule, outputs, costs[0], costs[1], starts[task.name])
        adjusted.append(outputs)
    return add("Concat", *adjusted, *own, axis=1)


def _add_prediction(graph: "Graph", scorer: Scorer, index: int, mlp_outputs: str, inputs: Inputs) -> str:
    """Add the scorer's outputs for the task with this `index`, shape (N, its outputs)."""
    task, add = scorer.tasks[index], graph.add
    if task.name in scorer.calibrations:
        return add("Mul", _add_calibration(graph, scorer.calibrations[task.name], inputs), task.favourable_direction)
    outputs = add("Gather", mlp_outputs, task.start + np.arange(len(task.constant_outputs)), axis=1)
    if not scorer.get_trees(index, 0):
        return outputs
    rows, members = add("Gather", outputs, 0, axis=1), []
    for member in range(len(scorer.mlps)):
        forests = [_add_trees(graph, layer, inputs, rows) for layer in scorer.get_trees(index, member)]
        values = add("Concat", *(add("Unsqueeze", forest, [1]) for forest in forests), axis=1)
        if len(forests) > 1:
            values = _subtract_first_class(graph, add("Neg", add("Softplus", add("Neg", values))), len(forests))
        members.append(values)
    share = float(scorer.trees_shares[task.name])
    return add("Add", add("Mul", outputs, 1 - share), add("Mul", add("Mean", *members), share))


def _subtract_first_class(graph: "Graph", logits: str, classes: int) -> str:
    others, first = (graph.add("Gather", logits, columns, axis=1) for columns in (np.arange(1, classes), [0]))
    return graph.add("Sub", others, first)


def _add_calibration(graph: "Graph", calibration: Calibration, inputs: Inputs) -> str:
    """Mirror `Calibration.apply`, giving shape (N, 1)."""
    add, knots, cell = graph.add, np.array(calibration.knots), inputs.numbers[calibration.cell]
    scores = add("Unsqueeze", cell, [1])
    positions = add("Div", add("Sub", scores, knots[:-1]), np.diff(knots))
    below = add("Max", add("Sub", 1.0, add("Gather", positions, [0], axis=1)), 1.0)
    above = add("Max", add("Gather", positions, [len(knots) - 2], axis=1), 1.0)
    ramps = add("Concat", add("Neg", add("Log", below)), add("Clip", positions, 0.0, 1.0), add("Log", above), axis=1)
    return add("Add", add("ReduceSum", add("Mul", ramps, calibration.rises), [1]), calibration.start)


def _add_trees(graph: "Graph", layer: TreeLayer, inputs: Inputs, rows: str) -> str:
    """Mirror `TreeLayer.forward`. `rows` names any tensor of shape (N,), from which the batch size is read."""
    numbers, codes = inputs.numbers, inputs.codes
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


def _add_groups(graph: "Graph", scorer: Scorer, gap: Gap, mlp_outputs: str, inputs: Inputs) -> list[str]:
    """Add a gap's groups given a miss and given a hit, both of shape (N, groups)."""
    add = graph.add
    if gap.known is not None:
        marks = add_known_groups(graph, gap.known, inputs.numbers, inputs.codes)
        unmarked = add("Sub", 1.0, add("ReduceSum", marks, [1]))
        return [add("Add", marks, add("Mul", unmarked, scorer.group_shares[gap.objective.name]))] * 2
    columns = np.arange(gap.logits.start, gap.logits.stop).reshape(2 if gap.by_label else 1, -1)
    estimates = [add("Softmax", add("Gather", mlp_outputs, own, axis=1)) for own in columns]
    return [estimates[0], estimates[-1]]


def _add_rule(graph: "Graph", rule: Rule, outputs: str, miss: str, hit: str, start: Tensor) -> str:
    """Mirror `Rule.adjust`, given the costs of a `miss` and of a `hit`, both of shape (N, options)."""
    add = graph.add
    if rule.monotone:
        is_classification = isinstance(rule, BinaryRule | MulticlassRule)
        hit = add("Min", hit, add("Add", miss, MOST_FLATTENING) if is_classification else MOST_FLATTENING)
    if isinstance(rule, BinaryRule):
        costs = add("Concat", miss, hit, axis=1)
        return _add_binary_rule(graph, rule, outputs, costs, rule.find_cut_off(start).logit().item())
    if not isinstance(rule, MulticlassRule):
        return add("Sub", add("Mul", outputs, add("Sub", 1.0, hit)), miss)
    probabilities = add("Softmax", add("Pad", outputs, [0, 1, 0, 0]))
    margins = add("Sub", add("Mul", probabilities, add("Sub", add("Add", miss, 1.0), hit)), miss)
    summing_to_one = add("Add", add("Sub", margins, add("ReduceMean", margins, [1])), 1 / rule.options)
    return _subtract_first_class(graph, add("Asinh", add("Div", summing_to_one, MARGIN_UNIT)), rule.options)


def _add_binary_rule(graph: "Graph", rule: BinaryRule, outputs: str, costs: str, cut_off_logit: float) -> str:
    add, threshold = graph.add, rule.threshold
    logit = add("Mul", outputs, rule.sign)
    # Softmax, since a runtime's sigmoid is rough in its tails.
    probabilities = add("Softmax", add("Pad", logit, [0, 1, 0, 0]))
    # The columns are the loss, negated, and the gain.
    payoffs = add("Mul", probabilities, add("Sub", [-threshold, 1 - threshold], costs))
    log_gain, log_loss = (
        add("Log", add("Add", add("ReduceSum", add("Relu", side), [1]), EPSILON))
        for side in (payoffs, add("Neg", payoffs))
    )
    margin = add("Sub", log_gain, log_loss)
    unshifted = add("Sub", logit, cut_off_logit)
    lowest = add("Sub", add("Min", unshifted, 0.0), UNDAMPED_SHIFT)
    highest = add("Add", add("Max", unshifted, 0.0), UNDAMPED_SHIFT)
    undamped = add("Min", add("Max", margin, lowest), highest)
    damped = add("Add", undamped, add("Softsign", add("Sub", margin, undamped)))
    return add("Mul", add("Add", damped, cut_off_logit), rule.sign)
