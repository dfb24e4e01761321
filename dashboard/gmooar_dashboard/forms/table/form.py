"""Puts a table's form together, and converts between its blocks and a spec's objectives."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gmooar.io.datasets import Dataset
from gmooar.tabular.objective_specs.fairness import CRITERIA, REGRESSION_CRITERIA
from gmooar_dashboard.components import Node, card, hint
from gmooar_dashboard.forms.answers import Answers, Path, make_key
from gmooar_dashboard.forms.base import DatasetForm, Objectives
from gmooar_dashboard.forms.fields import Schema
from gmooar_dashboard.forms.mistakes import Mistake
from gmooar_dashboard.forms.table import classes, encoders, fairness, inputs, split, tasks
from gmooar_dashboard.forms.table.blocks import BLOCKS, QUESTION_KEY, QUESTIONS, build_blocks


class TableForm(DatasetForm):
    """Asks for a table's objectives, its inputs and their encoders, and its split."""

    kind = "table"
    title = "Predicting a column"
    summary = "Such as who is approved or what a text is about, and how that trades against fairness or a class."
    blocks_key = BLOCKS

    def suits(self, dataset: Dataset) -> bool:
        """Tell whether the upload has a column that could be a label."""
        return len(dataset.columns) > 1 and bool(tasks.get_plain_columns(dataset))

    def build(self, schema: Schema, dataset: Dataset, models: list[str], answers: Answers) -> list[Node]:
        """Build one card for the objectives, and one for the inputs, their encoders and the split."""
        objectives = card(
            "What to balance",
            hint("Choose two or more objectives. Each becomes an end of the slider."),
            *build_blocks(dataset, answers),
            fairness.build_group_use(answers),
        )
        data = card(
            "What to learn from",
            inputs.build_ignore(dataset, answers),
            *encoders.layout(dataset, models, answers),
            inputs.build_monotone(dataset, answers),
            inputs.build_include(dataset, answers),
            split.layout(schema, dataset, answers),
        )
        return [objectives, data]

    def to_objectives(self, blocks: Mapping[str, dict[str, Any]]) -> Objectives:
        """Convert blocks to tasks, fairness objectives and class objectives, filling in default names and tasks."""
        objectives = {number: dict(block) for number, block in blocks.items() if QUESTIONS.keys() & block}
        for task in objectives.values():
            if "column" in task:
                task.setdefault("name", task["column"])
        default_task = _find_default_task(objectives.values())
        fairness_count = 0
        for number, block in objectives.items():
            if "groups" in block:
                fairness_count += 1
                defaults = {"type": "fairness", "name": _name_fairness(fairness_count), "of": default_task}
                objectives[number] = defaults | block
            elif "favour" in block:
                objectives[number] = classes.to_objective(block, default_task)
        return objectives

    def to_blocks(self, objectives: Sequence[Mapping[str, Any]]) -> dict[int, dict[str, Any]]:
        """Convert objectives to blocks. Default names are left out, or one would outlast a change of column."""
        default_task = _find_default_task(objectives)
        blocks = {}
        fairness_count = 0
        for number, objective in enumerate(objectives):
            if "column" in objective:
                name = objective["column"]
            elif "groups" in objective:
                fairness_count += 1
                name = _name_fairness(fairness_count)
            else:
                blocks[number] = classes.to_block(objective, default_task)
                continue
            defaults = {"name": name, "of": default_task, "loss": "squared_error", "tweedie_power": 1.5}
            blocks[number] = {field: value for field, value in objective.items() if defaults.get(field) != value}
        return blocks

    def validate(self, objectives: Objectives, paths: Sequence[Path], dataset: Dataset) -> list[Mistake]:
        """Check that there is a task and a second objective, that names differ, and that each suits its task."""
        mistakes = _find_missing_objectives(objectives, paths) + self.find_repeated_names(objectives)
        task_blocks = {objective["name"]: number for number, objective in objectives.items() if "column" in objective}
        for number, objective in objectives.items():
            if "of" not in objective or not task_blocks:
                continue
            if objective["of"] in task_blocks:
                mistakes += _validate_against_task(objectives, number, task_blocks[objective["of"]], dataset)
            else:
                message = f"Type {' or '.join(task_blocks)}, or leave this empty."
                mistakes.append(Mistake([(BLOCKS, number, "of")], message))
        return mistakes


def _find_missing_objectives(objectives: Objectives, paths: Sequence[Path]) -> list[Mistake]:
    blank = [path for path in paths if QUESTION_KEY.fullmatch(make_key(*path)) and path[1] not in objectives]
    mistakes = []
    count = len(objectives)
    if not any("column" in objective for objective in objectives.values()):
        first = [path for path in blank if path[-1] == "column"][:1]
        mistakes.append(Mistake(first, "Choose the column to predict.", is_omission=True))
        blank = [path for path in blank if path not in first]
        count += 1
    if count < 2:
        message = "A trade-off needs two objectives: answer this, or add another objective below."
        mistakes.append(Mistake(blank[:1], message, is_omission=True))
    return mistakes


def _name_fairness(count: int) -> str:
    return "fairness" if count == 1 else f"fairness {count}"


def _find_default_task(objectives: Iterable[Mapping[str, Any]]) -> str | None:
    """Name the task that a fairness or class objective is of by default: the first classification, if there is one."""
    predictions = [objective for objective in objectives if "column" in objective]
    classifications = [task for task in predictions if task.get("type") == "classification"]
    return next((task["name"] for task in classifications or predictions), None)


def _validate_against_task(objectives: Objectives, number: str, task_number: str, dataset: Dataset) -> list[Mistake]:
    """Check that the fairness or class objective of one block suits the task of another."""
    objective = objectives[number]
    task = objectives[task_number]
    is_regression = task.get("type") == "regression"
    if "groups" not in objective:
        message = "A number has no classes: predict a class, or leave this empty."
        return [Mistake([(BLOCKS, number, "favour")], message)] if is_regression else []
    mistakes = []
    if objective.get("criterion", "demographic_parity") not in (REGRESSION_CRITERIA if is_regression else CRITERIA):
        for_number = "For a number, choose demographic parity or error parity."
        message = for_number if is_regression else "Error parity is for a number: choose another."
        mistakes.append(Mistake([(BLOCKS, number, "criterion")], message))
    if is_regression:
        for field in objective.keys() & {"reference", "min_group_size"}:
            mistakes.append(Mistake([(BLOCKS, number, field)], "A number has no ratio: leave this empty."))
    elif "favourable" not in task:
        mistakes += _ask_for_good_outcome((BLOCKS, task_number), task["column"], dataset)
    return mistakes


def _ask_for_good_outcome(at: Path, name: str, dataset: Dataset) -> list[Mistake]:
    column = tasks.get_plain_columns(dataset).get(name)
    if column is None:  # the questions are about to be rebuilt for another file
        return []
    if not column.values:
        message = f"{name} has {column.distinct:,} different values, which are too many to be classes."
        return [Mistake([(*at, "column")], message)]
    # A score is checked against the outcome, so it has to wait for the real one.
    stand_ins = {(*at, "favourable"): column.values[0], (*at, "score_column"): None}
    message = "Choose the good outcome: fairness compares who gets it."
    return [Mistake([(*at, "favourable")], message, is_omission=True, stand_ins=stand_ins)]
