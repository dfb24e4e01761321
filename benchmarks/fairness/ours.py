"""Our runs on a draw, and their decisions on the rows that were not uploaded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.common import train
from benchmarks.fairness.populations import Draw
from gmooar.core.model import Model
from gmooar.schema.results import Point


def fitted(draw: Draw, criterion: str = "demographic_parity", **spec: Any) -> Model:
    problem = draw.population.spec(criterion)
    return train({"problem": problem, "seed": draw.seed, **spec}, draw.table)[0]


def selected(model: Model, points: Sequence[Point], draw: Draw) -> np.ndarray:
    """Shape (points, other rows). `predict` would read the rows anew for each point."""
    family, table = model.conditioned, model.problem
    rows = table.encode(draw.population.inputs.iloc[draw.others])
    outputs = table.outputs(family.network, family.vectors([point.preference for point in points]), rows)
    return (table.tasks[0].decisions(outputs) == 1).numpy()
