"""A file's rows with their predictions, as CSV that a spreadsheet opens safely."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pandas as pd
from torch import Tensor

from gmooar.io.appending import later_grid
from gmooar.io.cells import TEXT, as_text, spelt
from gmooar.io.datasets import ScoredFile
from gmooar.io.inputs import Inputs, find_rows_with_images
from gmooar.io.layout import Grid
from gmooar.io.parsing import Parser
from gmooar.io.table import TableFile
from gmooar.io.writing import safe_csv
from gmooar.tabular.problem import TabularProblem

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel

_TO_POINTS = str.maketrans(",", ".", ".")


def scored_file(
    problem: TabularProblem,
    family: "ConditionedModel",
    file: TableFile,
    preference: Sequence[float],
    keep_format: bool,
    reasons: Callable[[Tensor], dict[str, object]] | None,
) -> ScoredFile:
    """`reasons` gives further columns for the encoded rows."""
    encoding, learned_from = problem.fitted.encoding, problem.held_rows.profile
    grid, options = later_grid(file, learned_from)
    usable = find_rows_with_images(grid, encoding.kinds, learned_from.conventions, "file")
    scorable = grid.take(usable) if usable.any() and not usable.all() else grid
    inputs = problem.reader.parse(scorable, options, "file")
    # A text is taken as it stands, since parsing gives it the spelling of others that differ only in letter case.
    texts = {name: scorable.frame[inputs.sources[name]] for name, kind in encoding.kinds.items() if kind == "text"}
    rows, vectors = pd.DataFrame({**inputs.rows, **texts}), family.vectors([preference])
    encoded, warnings = problem.reader.of_file(rows, grid.images or {}, vectors[0])
    outputs = problem.outputs(family.network, vectors, encoded)[0]

    unread = dict.fromkeys(grid.frame.columns.difference(list(inputs.sources.values())))
    others = Parser(grid, unread, options.with_defaults(decimal=inputs.conventions.decimal), learned_from.conventions)
    if keep_format and grid.delimiter:
        table, delimiter, mark = grid.frame, grid.delimiter, others.mark
    else:
        table, delimiter, mark = _with_points(problem, grid, inputs, others), ",", "."
    added: dict[str, object] = {}
    for task, spec in zip(problem.tasks, problem.fitted.spec.tasks, strict=True):
        numbered = problem.held_rows.columns[spec.column].kind == "number"
        added |= task.columns(outputs, mark if numbered else ".")
    added |= reasons(encoded) if reasons else {}
    unseen = pd.DataFrame({c.name: (c.codes(rows[c.name]) == 0) & rows[c.name].notna() for c in encoding.categories})
    if unseen.any(axis=None):
        added["unseen categories in"] = unseen.dot(unseen.columns + "; ").str.removesuffix("; ").to_numpy()

    if skipped := len(grid.frame) - len(scorable.frame):
        first = grid.frame.index[~usable][0]
        warnings.append(f"{skipped:,} rows, first row {first}, have no readable image, and so no prediction.")

    scored = safe_csv(pd.concat([table, pd.DataFrame(added, scorable.frame.index)], axis=1), delimiter, mark)
    return ScoredFile(scored, grid.warnings + inputs.warnings + warnings + problem.unusual.warnings(encoded))


def _with_points(problem: TabularProblem, grid: Grid, inputs: Inputs, others: Parser) -> pd.DataFrame:
    """Numbers and dates that the model read, as it read them. Other numbers keep every digit, and change their mark."""
    read = {inputs.sources[number.name]: number for number in problem.fitted.encoding.numbers}
    columns = {}
    for name, cells in grid.frame.items():
        texts = pd.Series([as_text(cell) for cell in cells.tolist()], cells.index, TEXT)
        if name in read:
            values = spelt(inputs.rows[read[name].name], read[name].kind)
            texts.loc[inputs.rows.index] = [as_text(value) for value in values]
        commas = others.written_with_commas(name)
        columns[name] = texts if commas is None else texts.mask(commas, texts.str.translate(_TO_POINTS))
    return pd.DataFrame(columns)
