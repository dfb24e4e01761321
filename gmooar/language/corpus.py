"""Reads each objective's examples from a table, and splits them into training, validation and test rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.reading import find_column, name_key
from gmooar.io.table import Table
from gmooar.language.chats import Example, InvalidCellError, as_chat, is_chat, parse_example
from gmooar.language.spec import LanguageModelSpec, LanguageObjective, PreferSpec, StaySpec

_DEFAULT_COLUMNS = ("completion", "messages", "text", "conversations")
_SYSTEM_COLUMNS = ("system", "system_prompt")
_HELD_OUT_SHARE, _HELD_OUT_ROWS, _MAX_HELD_OUT_SHARE = 0.04, (100, 256), 0.2
_FEWEST_HELD_OUT, _FEWEST_HELD_OUT_OF_FIRST_DESIGN = 5, 4
_MAX_GROUP_SHARE = 0.1
"""A prompt that over this share of the rows have is an instruction, and no reason to keep them in one split."""

Examples = dict[int, dict[int, Example]]
"""Examples by the objective's index, and then by row. A `stay` that uses the other objectives' texts has no entry."""


@dataclass(frozen=True)
class Corpus:
    """A table's examples, split but not tokenized.

    Attributes:
        spec: The problem's spec, with its columns filled in as the table spells them.
        splits: The examples of each split, in random order.
        notes: Warnings about the rows that are left out or have no prompt.
        groups: By row, a number that rows share if they had to stay in one split. The first design has none.
    """

    spec: LanguageModelSpec
    splits: dict[str, Examples]
    notes: list[str]
    groups: dict[int, int]


def build_corpus(spec: LanguageModelSpec, table: Table) -> Corpus:
    """Read the examples that the objectives of `spec` name in `table`, and split them.

    Raises:
        InputError: If a column is missing, a cell cannot be used, or there are too many or too few rows.
    """
    columns = list(table.frame)
    objectives = [_resolve_columns(objective, index, columns) for index, objective in enumerate(spec.objectives)]
    notes: list[str] = []
    with_texts = {index: objective for index, objective in enumerate(objectives) if _get_answer_columns(objective)}
    if len(with_texts) * len(table.frame) > limits.TEXTS:
        raise InputError(("problem", "dataset"), f"the limit is {limits.TEXTS:,} rows times objectives: use a sample")
    system = _resolve_system(spec, list(with_texts.values()), table.frame)
    spec = spec.model_copy(update={"objectives": objectives, "system": system})
    examples = {index: _read_examples(spec, index, table.frame, notes) for index in with_texts}
    groups = _group_rows(examples, spec.has_first_design)
    numbers = {} if spec.has_first_design else {row: number for number, rows in enumerate(groups) for row in rows}
    return Corpus(spec, _split(spec, examples, groups), notes, numbers)


class TextSample(NamedTuple):
    """A sample of one objective's texts.

    Attributes:
        prompts: The prompt of each entry of `answers`, as plain text.
        answers: Every answer of the sampled rows.
        texts_per_row: The number of answers in a row: 2 for a pair, and otherwise 1.
        training_rows: An estimate of the objective's training rows in the whole table.
    """

    prompts: list[str]
    answers: list[str]
    texts_per_row: int
    training_rows: int


def sample_texts(spec: LanguageModelSpec, table: Table, rows: int) -> list[TextSample]:
    """Sample about `rows` rows from all over `table`, for each objective of the checked `spec` that has texts."""
    frame = table.frame.iloc[:: max(len(table.frame) // rows, 1)]
    samples = []
    for objective in spec.objectives:
        columns = list(_get_answer_columns(objective).values())
        if not columns:
            continue
        examples = []
        for _, system, prompt, cells in _iterate_rows(spec, objective, frame):
            with suppress(InvalidCellError):
                if all(_is_filled(cell) for cell in cells):
                    examples.append(parse_example(prompt, cells, system, spec.has_first_design))
        usable = len(table.frame) * len(examples) // len(frame)
        held_out = 2 * _count_held_out(spec, usable)
        prompts, answers = list[str](), list[str]()
        for example in examples:
            prompt = "\n".join(message["content"] for message in as_chat(example.prompt))
            prompts += [prompt] * len(columns)
            answers += example.answers
        samples.append(TextSample(prompts, answers, len(columns), max(usable - held_out, 1)))
    return samples


def _iterate_rows(
    spec: LanguageModelSpec, objective: LanguageObjective, frame: pd.DataFrame
) -> Iterator[tuple[int, str, str, list[str]]]:
    """Yield each row's number, its system and prompt cells, which are empty without a column, and its answer cells."""
    blanks = [""] * len(frame)
    systems = frame[spec.system] if spec.system and spec.system != objective.prompt else blanks
    prompts = frame[objective.prompt] if objective.prompt else blanks
    answer_columns = [frame[name] for name in _get_answer_columns(objective).values()]
    for row, system, prompt, *cells in zip(frame.index, systems, prompts, *answer_columns, strict=True):
        yield row, system, prompt, cells


def _is_filled(cell: str) -> bool:
    return cell.strip() not in ("", "[]")


def _count_held_out(spec: LanguageModelSpec, rows: int) -> int:
    """Return how many of an objective's `rows` go to validation, and as many to test."""
    enough, most = _HELD_OUT_ROWS
    fewest = max(min(enough, round(_MAX_HELD_OUT_SHARE * rows)), _FEWEST_HELD_OUT)
    if spec.has_first_design:
        fewest = _FEWEST_HELD_OUT_OF_FIRST_DESIGN
    return spec.held_out_rows or min(max(round(_HELD_OUT_SHARE * rows), fewest), most)


def _resolve_system(
    spec: LanguageModelSpec, objectives: list[LanguageObjective], frame: pd.DataFrame
) -> str | bool | None:
    """Return the spec's `system` as the table spells it. By default it is so named, if there are prompts or chats."""
    answer_columns = [name for objective in objectives for name in _get_answer_columns(objective).values()]
    if spec.system:
        name = find_column(spec.system, frame.columns, ("problem", "system"))
        if name in answer_columns:
            raise InputError(("problem", "system"), "an objective learns this column: choose another")
        return name
    candidates = [name for name in frame if name_key(name) in _SYSTEM_COLUMNS and name not in answer_columns]
    if spec.system is False or spec.has_first_design or not candidates:
        return spec.system
    first_cells = (next(filter(_is_filled, frame[name]), "") for name in answer_columns)
    has_prompts = any(objective.prompt for objective in objectives) or any(map(is_chat, first_cells))
    return candidates[0] if has_prompts else None


def _get_answer_columns(objective: LanguageObjective) -> dict[str, str]:
    """Return the columns that hold an objective's answers, by the field of its spec that names them."""
    if isinstance(objective, PreferSpec):
        return {"chosen": objective.chosen, "rejected": objective.rejected}
    return {"column": objective.column} if objective.column else {}


def _resolve_columns(objective: LanguageObjective, index: int, names: list[str]) -> LanguageObjective:
    """Return the objective with its default columns filled in, and all spelt as in `names`."""
    loc = ("problem", "objectives", index)
    names_by_key = {name_key(name): name for name in names}
    requested = _get_answer_columns(objective)
    if not requested:
        if isinstance(objective, StaySpec):
            if objective.prompt:
                raise InputError((*loc, "prompt"), "with no `column`, it goes by the other objectives' prompts")
            return objective
        requested = {"column": next((name for name in _DEFAULT_COLUMNS if name in names_by_key), _DEFAULT_COLUMNS[0])}
    if objective.prompt:
        requested["prompt"] = objective.prompt
    found = {field: find_column(name, names, (*loc, field)) for field, name in requested.items()}
    if len(set(found.values())) < len(found):
        raise InputError((*loc, list(found)[-1]), "the objective names this column twice: choose another")
    default_prompt = names_by_key.get("prompt")
    uses_default = objective.prompt is None and default_prompt is not None and default_prompt not in found.values()
    return objective.model_copy(update={"prompt": default_prompt if uses_default else False} | found)


def _read_examples(spec: LanguageModelSpec, index: int, frame: pd.DataFrame, notes: list[str]) -> dict[int, Example]:
    """Return the usable examples of the objective at `index` by row, and add warnings about the others to `notes`."""
    objective = spec.objectives[index]
    first_field = next(iter(_get_answer_columns(objective)))
    loc = ("problem", "objectives", index, first_field)
    examples, unprompted = {}, 0
    left_out: Counter[str] = Counter()
    for row, system, prompt, cells in _iterate_rows(spec, objective, frame):
        try:
            example = (
                parse_example(prompt, cells, system, spec.has_first_design) if all(map(_is_filled, cells)) else None
            )
        except InvalidCellError as error:
            raise InputError(loc, f"row {row} {error}") from None
        if example is None or not all(answer.strip() for answer in example.answers):
            left_out["have no text for it, or half a pair"] += 1
        elif len(set(example.answers)) < len(cells) and example.fields[:1] == example.fields[1:]:
            left_out["have the same text twice"] += 1
        else:
            examples[row] = example
            if not example.prompt:
                unprompted += 1
    notes += [f"{objective.name}: {count:,} rows {why}, and are left out." for why, count in left_out.items()]
    if objective.prompt and unprompted:
        notes.append(f"{objective.name}: {unprompted:,} rows have no prompt, and are learned without one.")
    if len(examples) < limits.FEWEST_TEXTS:
        cause = f"only {len(examples)} rows can be used, and an objective needs at least {limits.FEWEST_TEXTS}"
        raise InputError(loc, cause)
    return examples


def _list_prompt_keys(example: Example, first_design: bool) -> set[tuple[str, ...]]:
    """List the texts by which rows are related: the whole prompt, and the user's first message."""
    chat = as_chat(example.prompt)
    questions = [] if first_design else [message for message in chat if message["role"] == "user"]
    return {tuple(message["content"].strip() for message in messages) for messages in (chat, questions[:1])}


def _group_rows(examples: Examples, first_design: bool) -> list[list[int]]:
    """Group the rows that must stay in one split, since they share a prompt or its opening, or else an answer."""
    from scipy.sparse import coo_array, csgraph

    rows = sorted({row for by_row in examples.values() for row in by_row})
    max_group = _MAX_GROUP_SHARE * len(rows)
    rows_by_prompt: dict[object, set[int]] = defaultdict(set)
    for by_row in examples.values():
        for row, example in by_row.items():
            for key in _list_prompt_keys(example, first_design):
                rows_by_prompt[key].add(row)
    rows_by_text = {prompt: group for prompt, group in rows_by_prompt.items() if prompt and len(group) <= max_group}
    # A row with no prompt, or with a common one, is grouped by its first answer instead.
    grouped_by_prompt = set().union(*rows_by_text.values())
    for by_row in examples.values():
        for row in by_row.keys() - grouped_by_prompt:
            rows_by_text.setdefault(by_row[row].answers[0].strip(), set()).add(row)

    # A row may be in several of these sets, so the groups are the connected components of a graph of the rows.
    edges = []
    for group in rows_by_text.values():
        if len(group) <= max_group:
            first = min(group)
            edges += [(first, row) for row in group]
    sources, targets = np.array(edges).reshape(-1, 2).T.astype(int)
    nodes = rows[-1] + 1
    graph = coo_array((np.ones(len(edges)), (sources, targets)), shape=(nodes, nodes))
    _, labels = csgraph.connected_components(graph, directed=False)
    groups = defaultdict(list)
    for row in rows:
        groups[labels[row]].append(row)
    return list(groups.values())


def _split(spec: LanguageModelSpec, examples: Examples, groups: list[list[int]]) -> dict[str, Examples]:
    """Deal out whole groups in random order: to test and validation until every objective has its rows, then train."""
    wanted = {index: _count_held_out(spec, len(by_row)) for index, by_row in examples.items()}
    splits: dict[str, Examples] = {name: {index: {} for index in examples} for name in ("train", "validation", "test")}

    def choose_split(group: Examples) -> str:
        for name in ("test", "validation"):
            if any(group[index] and len(splits[name][index]) < wanted[index] for index in group):
                return name
        return "train"

    for number in np.random.default_rng(spec.split_seed).permutation(len(groups)):
        group: Examples = {}
        for index, by_row in examples.items():
            group[index] = {row: by_row[row] for row in groups[number] if row in by_row}
        name = choose_split(group)
        for index, by_row in group.items():
            splits[name][index] |= by_row
    for index, by_row in examples.items():
        count = len(splits["train"][index])
        if count < len(by_row) / 4 or not splits["validation"][index]:
            cause = f"it leaves {spec.objectives[index].name!r} {count:,} of its {len(by_row):,} rows to learn from"
            raise InputError(("problem", "held_out_rows"), f"{cause}. Rows that share a prompt or a text stay together")
    return splits
