"""A file's rows with their predictions, as CSV that a spreadsheet opens safely."""

from collections.abc import Sequence

import pandas as pd
from torch import Tensor

from gmooar.family import Family
from gmooar.problems.table.heads import ClassificationHead, TaskHead
from gmooar.problems.table.problem import EncodedTable
from gmooar.spec.datasets import ReadOptions, ScoredFile
from gmooar.tables.cells import as_text, spelt
from gmooar.tables.layout import read_grid
from gmooar.tables.writing import safe_csv


def scored_file(
    problem: EncodedTable, family: Family, data: bytes, preference: Sequence[float], options: ReadOptions
) -> ScoredFile:
    encoding, learned_from = problem.fitted.encoding, problem.held_rows.profile
    grid = read_grid(data, options.with_defaults(header=learned_from.options.header))
    rows = problem.parse(grid, options, "file")
    outputs = problem.outputs(family.network, family.vectors([preference]), encoding.tensor(rows))[0]

    # Numbers and dates that the model read are written as it read them, since the file's own marks may differ.
    columns = {name: grid.frame[name].astype(object).map(as_text).to_numpy() for name in grid.frame}
    for number in encoding.numbers:
        source = next(name for name in grid.frame if name.casefold() == number.name.casefold())
        columns[source] = [as_text(cell) for cell in spelt(rows[number.name], number.kind)]
    added = {name: values for head in problem.tasks for name, values in _predicted(head, outputs).items()}
    unseen = pd.DataFrame({c.name: (c.codes(rows[c.name]) == 0) & rows[c.name].notna() for c in encoding.categories})
    if unseen.any(axis=None):
        added["unseen categories in"] = unseen.dot(unseen.columns + "; ").str.removesuffix("; ").to_numpy()

    return ScoredFile(safe_csv(pd.concat([pd.DataFrame(columns), pd.DataFrame(added)], axis=1)), grid.warnings)


def _predicted(head: TaskHead, outputs: Tensor) -> dict[str, object]:
    if not isinstance(head, ClassificationHead):
        return {f"predicted {head.name}": [prediction["value"] for prediction in head.decode(outputs)]}
    probabilities = head.logits(outputs).softmax(dim=-1).numpy()
    return {
        f"predicted {head.name}": [head.classes[decision] for decision in head.decisions(outputs).tolist()],
        **{f"P({head.name}: {label})": probabilities[:, index] for index, label in enumerate(head.classes)},
    }
