"""What a table's ONNX graph needs to take the preference as an input, and the check of such a graph."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime
import pandas as pd
import torch
from torch import nn

from gmooar.conditioners.film import Film
from gmooar.core.conditioner import Conditioner
from gmooar.errors import InputError
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.problem import TabularProblem

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph

PREFERENCE = "preference"
_CHECKED_ROWS = 64
_TOLERANCE = 1e-4


def add_preference(graph: "Graph") -> str:
    """Add the nodes that scale the input `preference` to a sum of 1, and return the name of the result."""
    return graph.add("Div", PREFERENCE, graph.add("ReduceSum", PREFERENCE))


def add_film_conditions(graph: "Graph", film: Film, preference: str, objectives: int) -> dict[str, tuple[str, str]]:
    """Add the nodes that mirror `Film.compute_conditions`.

    Args:
        graph: The graph to add to.
        film: The conditioner.
        preference: The name of the preference, shape (objectives,), which sums to 1.
        objectives: The number of objectives.

    Returns:
        By layer, the names of its scale and of its shift, each of shape (channels,).
    """
    generated = graph.add("Mul", graph.add("Sub", preference, 1 / objectives), film.input_scale * objectives**0.5)
    for module in film.generator:
        if isinstance(module, nn.Linear):
            generated = graph.add("Add", graph.add("MatMul", generated, module.weight.T), module.bias)
        else:
            generated = graph.add("Mul", generated, graph.add("Sigmoid", generated))
    generated = graph.add("Mul", generated, float(film.gain))
    conditions, start = {}, 0
    for layer in film.layers:
        scale, shift = (
            graph.add("Slice", generated, [first], [first + layer.channels])
            for first in (start, start + layer.channels)
        )
        conditions[layer.name] = graph.add("Add", scale, 1.0), graph.add("Mul", shift, float(layer.shifts))
        start += 2 * layer.channels
    return conditions


def _make_up_rows(encoding: Encoding, never_blank: Collection[str], generator: np.random.Generator) -> pd.DataFrame:
    """Make up parsed rows from what the encoding stores, with some blanks, since a saved model holds no real ones."""
    columns: dict[str, object] = {}
    for index, number in enumerate(encoding.numbers):
        known = [each for each in encoding.known_groups.values() if index in each.cells]
        of_groups = [lows[each.cells.index(index)] for each in known for lows in each.lows]
        values = generator.choice(of_groups or number.knots or number.edges or [number.fill], _CHECKED_ROWS)
        blank_share = 0 if number.name in never_blank else 0.05
        columns[number.name] = np.where(generator.random(_CHECKED_ROWS) < blank_share, np.nan, values)
    for category in encoding.categories:
        columns[category.name] = pd.Categorical(generator.choice(category.keys, _CHECKED_ROWS))
    return pd.DataFrame(columns, index=range(_CHECKED_ROWS))


def check_slider(
    content: bytes, problem: TabularProblem, network: Conditioner, preferences: Sequence[Sequence[float]]
) -> None:
    """Run a graph on made-up rows, and compare it with the network that `predict` runs.

    Args:
        content: The graph. For a column of images or texts it takes embeddings, as an encoder has its own check.
        problem: The table's encoding and tasks.
        network: The conditioned network.
        preferences: Where to compare them.

    Raises:
        InputError: If a score differs by over 1e-4. A regression's may differ by that share of its largest size.
    """
    encoding, generator = problem.fitted.encoding, np.random.default_rng(0)
    rows = _make_up_rows(encoding, problem.fitted.spec.score_columns, generator)
    feed = {each.name: rows[each.name].to_numpy(float if each.knots else np.float32) for each in encoding.numbers}
    feed |= {each.name: rows[each.name].to_numpy(object) for each in encoding.categories}
    for each in encoding.embedded:
        noise = generator.normal(size=(_CHECKED_ROWS, len(each.means))) / each.scale / len(each.means) ** 0.5
        feed[each.name] = (each.means + noise).astype(np.float32)
    embeddings = [torch.from_numpy(feed[each.name]) for each in encoding.embedded]
    inputs = torch.cat([encoding.encode_cells(rows), *embeddings], dim=1)

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    by_preference = problem.outputs(network, torch.tensor(preferences, dtype=torch.float64), inputs)
    tasks = problem.tasks
    for preference, outputs in zip(preferences, by_preference, strict=True):
        found = session.run([task.name for task in tasks], feed | {PREFERENCE: np.array(preference, np.float32)})
        for task, values in zip(tasks, found, strict=True):
            wanted = task.compute_exported(outputs).numpy()
            error = np.abs(values - wanted).max()
            if not error <= _TOLERANCE * max(np.abs(wanted).max(), 1):
                cause = f"at the preference {list(preference)}, the graph's {task.name!r} is off by {error:.2g}"
                raise InputError("slider", f"{cause}: export one preference at a time")
