"""A file's rows with their predictions, as CSV that a spreadsheet opens safely."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pandas as pd
from torch import Tensor

from gmooar.io.appending import read_later_grid
from gmooar.io.cells import TEXT, as_text, format_cells
from gmooar.io.datasets import ScoredFile
from gmooar.io.inputs import ParsedInputs, find_rows_with_images
from gmooar.io.layout import Grid
from gmooar.io.parsing import Parser
from gmooar.io.table import TableFile
from gmooar.io.writing import to_safe_csv
from gmooar.tabular.problem import TabularProblem

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel

_TO_POINTS = str.maketrans(",", ".", ".")


def score_file(
    problem: TabularProblem,
    conditioned: "ConditionedModel",
    file: TableFile,
    preference: Sequence[float],
    keep_format: bool,
    reasons: Callable[[Tensor], dict[str, object]] | None,
) -> ScoredFile:
    """Add one solution's predictions to a file's rows.

    Args:
        problem: The table's encoding and tasks.
        conditioned: The trained network.
        file: The file to score.
        preference: One weight for each objective, summing to 1.
        keep_format: Whether a text file's cells stay as they are, and its separator and decimal mark are used.
        reasons: Returns further columns, by name, for the encoded rows.
    """
    encoding, training_profile = problem.fitted.encoding, problem.held_rows.profile
    grid, options = read_later_grid(file, training_profile)
    usable = find_rows_with_images(grid, encoding.kinds, training_profile.conventions, "file")
    scorable = grid.take(usable) if usable.any() and not usable.all() else grid
    inputs = problem.reader.parse(scorable, options, "file")
    # A text is taken as it stands, since parsing gives it the spelling of others that differ only in letter case.
    texts = {name: scorable.frame[inputs.sources[name]] for name, kind in encoding.kinds.items() if kind == "text"}
    rows, vectors = pd.DataFrame({**inputs.rows, **texts}), conditioned.vectors([preference])
    encoded, warnings = problem.reader.encode_parsed(rows, grid.images or {}, vectors[0])
    outputs = problem.outputs(conditioned.network, vectors, encoded)[0]

    unread = dict.fromkeys(grid.frame.columns.difference(list(inputs.sources.values())))
    unread_options = options.with_defaults(decimal=inputs.conventions.decimal)
    unread_parser = Parser(grid, unread, unread_options, training_profile.conventions)
    if keep_format and grid.delimiter:
        table, delimiter, mark = grid.frame, grid.delimiter, unread_parser.decimal_mark
    else:
        table, delimiter, mark = _format_with_decimal_points(problem, grid, inputs, unread_parser), ",", "."
    added: dict[str, object] = {}
    for task, spec in zip(problem.tasks, problem.fitted.spec.tasks, strict=True):
        labels_are_numbers = problem.held_rows.columns[spec.column].kind == "number"
        added |= task.make_file_columns(outputs, mark if labels_are_numbers else ".")
    if reasons:
        added |= reasons(encoded)
    unseen = pd.DataFrame(
        {each.name: (each.encode(rows[each.name]) == 0) & rows[each.name].notna() for each in encoding.categories}
    )
    if unseen.any(axis=None):
        # A dot product of booleans with strings joins the names of each row's marked columns.
        added["unseen categories in"] = unseen.dot(unseen.columns + "; ").str.removesuffix("; ").to_numpy()

    skipped = len(grid.frame) - len(scorable.frame)
    if skipped:
        first = grid.frame.index[~usable][0]
        warnings.append(f"{skipped:,} rows, first row {first}, have no readable image, and so no prediction.")

    scored = to_safe_csv(pd.concat([table, pd.DataFrame(added, scorable.frame.index)], axis=1), delimiter, mark)
    return ScoredFile(
        scored, grid.warnings + inputs.warnings + warnings + problem.unusual_inputs.list_warnings(encoded)
    )


def _format_with_decimal_points(
    problem: TabularProblem, grid: Grid, inputs: ParsedInputs, unread_parser: Parser
) -> pd.DataFrame:
    """Return a file's cells as texts, with a point as the decimal mark.

    Numbers and dates that the model read appear as it read them. Other numbers keep every digit.
    """
    read = {inputs.sources[number.name]: number for number in problem.fitted.encoding.numbers}
    columns = {}
    for name, cells in grid.frame.items():
        texts = pd.Series([as_text(cell) for cell in cells.tolist()], cells.index, TEXT)
        if name in read:
            values = format_cells(inputs.rows[read[name].name], read[name].kind)
            texts.loc[inputs.rows.index] = [as_text(value) for value in values]
        commas = unread_parser.find_comma_decimals(name)
        columns[name] = texts if commas is None else texts.mask(commas, texts.str.translate(_TO_POINTS))
    return pd.DataFrame(columns)
