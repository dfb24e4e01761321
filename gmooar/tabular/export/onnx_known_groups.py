"""The lookup of a row's group from its cells, as ONNX nodes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import TensorProto

from gmooar.tabular.preprocessing.known_groups import KnownGroups

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph


def add_known_groups(graph: "Graph", known: KnownGroups, numbers: Sequence[str], codes: Sequence[str]) -> str:
    """Add the nodes that mirror `KnownGroups.find`.

    Args:
        graph: The graph to add to.
        known: One objective's groups.
        numbers: The names of the encoded number columns.
        codes: The names of the category columns' codes.

    Returns:
        The name of the marks, shape (N, groups).
    """
    names = [*numbers, *codes]
    columns = [
        graph.add("Cast", graph.add("Unsqueeze", names[cell], [1, 2]), to=TensorProto.FLOAT) for cell in known.cells
    ]
    cells = graph.add("Concat", *columns, axis=2)
    inside = graph.add("And", graph.add("GreaterOrEqual", cells, known.lows), graph.add("Less", cells, known.highs))
    return graph.add("ReduceMin", graph.add("Cast", inside, to=TensorProto.FLOAT), [2], keepdims=0)
