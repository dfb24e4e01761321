"""A language model's examples: each objective's rows of a table, and their split."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.reading import find_column, name_key
from gmooar.io.table import Table
from gmooar.language.chats import Example, UnfitCellError, as_chat, example_of
from gmooar.language.spec import LanguageModelSpec, LanguageObjective, PreferSpec, StaySpec

_USUAL_COLUMNS = ("completion", "messages", "text")
_HELD_OUT_SHARE, _HELD_OUT_ROWS = 0.04, (4, 256)
_COMMON = 0.1
"""A prompt that more of the rows share is an instruction, and no reason to keep them together."""

Examples = dict[int, dict[int, Example]]
"""By the objective's place, and then by row. One that goes by the others' texts has none."""


@dataclass(frozen=True)
class Corpus:
    spec: LanguageModelSpec
    """With its columns filled in, as the table spells them."""
    splits: dict[str, Examples]
    """In random order."""
    notes: list[str]


def corpus_of(spec: LanguageModelSpec, table: Table) -> Corpus:
    objectives = [_with_columns(each, place, list(table.frame)) for place, each in enumerate(spec.objectives)]
    notes: list[str] = []
    own = {place: each for place, each in enumerate(objectives) if _answer_columns(each)}
    if len(own) * len(table.frame) > limits.TEXTS:
        raise InputError(("problem", "dataset"), f"the limit is {limits.TEXTS:,} rows times objectives: use a sample")
    examples = {place: _examples(objective, place, table.frame, notes) for place, objective in own.items()}
    return Corpus(spec.model_copy(update={"objectives": objectives}), _split(spec, examples), notes)


class TextSample(NamedTuple):
    """Some of one objective's texts. A row gives an entry of `prompts` and of `answers` for each of its answers."""

    prompts: list[str]
    answers: list[str]
    texts_a_row: int
    training_rows: int
    """Roughly, in the whole table."""


def sample_texts(spec: LanguageModelSpec, table: Table, rows: int) -> list[TextSample]:
    """Takes about `rows` rows from all over the table, for each objective of a checked spec that has texts."""
    frame, samples = table.frame.iloc[:: max(len(table.frame) // rows, 1)], []
    for objective in spec.objectives:
        if not (columns := list(_answer_columns(objective).values())):
            continue
        prompts, examples = frame[objective.prompt] if objective.prompt else [""] * len(frame), []
        for prompt, *cells in zip(prompts, *(frame[name] for name in columns), strict=True):
            with suppress(UnfitCellError):
                if all(cell.strip() not in ("", "[]") for cell in cells):
                    examples.append(example_of(prompt, cells))
        usable = len(table.frame) * len(examples) // len(frame)
        held_out = 2 * (spec.held_out_rows or _usual_held_out(usable))
        asked = ["\n".join(message["content"] for message in as_chat(each.prompt)) for each in examples]
        answers = [answer for each in examples for answer in each.answers]
        repeated = [text for text in asked for _ in columns]
        samples.append(TextSample(repeated, answers, len(columns), max(usable - held_out, 1)))
    return samples


def _usual_held_out(rows: int) -> int:
    fewest, most = _HELD_OUT_ROWS
    return min(max(round(_HELD_OUT_SHARE * rows), fewest), most)


def _answer_columns(objective: LanguageObjective) -> dict[str, str]:
    """By field."""
    if isinstance(objective, PreferSpec):
        return {"chosen": objective.chosen, "rejected": objective.rejected}
    return {"column": objective.column} if objective.column else {}


def _with_columns(objective: LanguageObjective, place: int, names: list[str]) -> LanguageObjective:
    loc, there = ("problem", "objectives", place), {name_key(name): name for name in names}
    if not (named := _answer_columns(objective)):
        if isinstance(objective, StaySpec):
            if objective.prompt:
                raise InputError((*loc, "prompt"), "with no `column`, it goes by the other objectives' prompts")
            return objective
        named = {"column": next((name for name in _USUAL_COLUMNS if name in there), _USUAL_COLUMNS[0])}
    named |= {"prompt": objective.prompt} if objective.prompt else {}
    found = {field: find_column(name, names, (*loc, field)) for field, name in named.items()}
    if len(set(found.values())) < len(found):
        raise InputError((*loc, list(found)[-1]), "the objective names this column twice: choose another")
    usual = there.get("prompt", False) if objective.prompt is None else False
    return objective.model_copy(update={"prompt": usual not in found.values() and usual} | found)


def _examples(objective: LanguageObjective, place: int, frame: pd.DataFrame, notes: list[str]) -> dict[int, Example]:
    loc, columns = ("problem", "objectives", place), _answer_columns(objective)
    prompts = frame[objective.prompt] if objective.prompt else [""] * len(frame)
    examples, unprompted = {}, 0
    left_out: Counter[str] = Counter()
    for row, prompt, *cells in zip(frame.index, prompts, *(frame[name] for name in columns.values()), strict=True):
        filled = [cell for cell in cells if cell.strip() not in ("", "[]")]
        try:
            example = example_of(prompt, filled) if len(filled) == len(cells) else None
        except UnfitCellError as error:
            raise InputError((*loc, next(iter(columns))), f"row {row} {error}") from None
        if example is None or not all(answer.strip() for answer in example.answers):
            left_out["have no text for it, or half a pair"] += 1
        elif len(set(example.answers)) < len(cells):
            left_out["have the same text twice"] += 1
        else:
            examples[row], unprompted = example, unprompted + (not example.prompt)
    notes += [f"{objective.name}: {count:,} rows {why}, and are left out." for why, count in left_out.items()]
    if objective.prompt and unprompted:
        notes.append(f"{objective.name}: {unprompted:,} rows have no prompt, and are learned without one.")
    if len(examples) < limits.FEWEST_TEXTS:
        cause = f"only {len(examples)} rows can be used, and an objective needs at least {limits.FEWEST_TEXTS}"
        raise InputError((*loc, next(iter(columns))), cause)
    return examples


def _families(examples: Examples) -> list[list[int]]:
    """The rows that must stay in one split, since they share a prompt or else an answer."""
    from scipy.sparse import coo_array, csgraph

    rows = sorted({row for own in examples.values() for row in own})
    asking: dict[object, set[int]] = defaultdict(set)
    for own in examples.values():
        for row, example in own.items():
            asking[tuple(message["content"].strip() for message in as_chat(example.prompt))].add(row)
    sharing = {key: own for key, own in asking.items() if key and len(own) <= _COMMON * len(rows)}
    by_prompt = set().union(*sharing.values())
    for own in examples.values():
        for row in own.keys() - by_prompt:
            sharing.setdefault(own[row].answers[0].strip(), set()).add(row)
    links = np.array([(min(own), row) for own in sharing.values() if len(own) <= _COMMON * len(rows) for row in own])
    ends = links.reshape(-1, 2).T.astype(int)
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(rows[-1] + 1,) * 2)
    labels, families = csgraph.connected_components(graph, directed=False)[1], defaultdict(list)
    for row in rows:
        families[labels[row]].append(row)
    return list(families.values())


def _split(spec: LanguageModelSpec, examples: Examples) -> dict[str, Examples]:
    """Each held-out split takes whole families until every objective has its rows."""
    wanted = {place: spec.held_out_rows or _usual_held_out(len(own)) for place, own in examples.items()}
    splits: dict[str, Examples] = {name: {place: {} for place in examples} for name in ("train", "validation", "test")}
    families = _families(examples)
    for number in np.random.default_rng(spec.split_seed).permutation(len(families)):
        own = {place: {row: rows[row] for row in families[number] if row in rows} for place, rows in examples.items()}
        lacking = (n for n in ("test", "validation") if any(own[p] and len(splits[n][p]) < wanted[p] for p in own))
        name = next(lacking, "train")
        for place, rows in own.items():
            splits[name][place] |= rows
    for place, rows in examples.items():
        if (count := len(splits["train"][place])) < len(rows) / 4 or not splits["validation"][place]:
            cause = f"it leaves {spec.objectives[place].name!r} {count:,} of its {len(rows):,} rows to learn from"
            raise InputError(("problem", "held_out_rows"), f"{cause}. Rows that share a prompt or a text stay together")
    return splits
