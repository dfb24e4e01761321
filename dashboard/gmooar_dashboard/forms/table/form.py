"""Puts a table's form together, and converts between its blocks and a spec's objectives."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gmooar.io.datasets import Dataset
from gmooar.tabular.objective_specs.fairness import CRITERIA, REGRESSION_CRITERIA
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers, Path, make_key
from gmooar_dashboard.forms.base import DatasetForm, Objectives
from gmooar_dashboard.forms.errors import FieldErrors
from gmooar_dashboard.forms.fields import Schema
from gmooar_dashboard.forms.table import classes, encoders, inputs, rules, split
from gmooar_dashboard.forms.table.blocks import BLOCKS, QUESTION_KEY, QUESTIONS, build_blocks

_CLASSIFICATION_FIELDS = ("favourable", "threshold", "selection_rate", "costs")
_REGRESSION_FIELDS = ("loss", "tweedie_power")


class TableForm(DatasetForm):
    """Asks for a table's objectives, its inputs and their encoders, and its split."""

    kind = "table"
    blocks_key = BLOCKS

    def build(
        self, schema: Schema, dataset: Dataset, models: list[str], answers: Answers, is_new_dataset: bool
    ) -> list[Node]:
        """Build the objectives' blocks, and the fields for the inputs, the encoders and the split."""
        return [
            *build_blocks(dataset, answers),
            rules.build_group_use(answers),
            *inputs.layout(dataset, answers, is_new_dataset),
            rules.build_monotone(dataset, answers),
            *encoders.layout(dataset, models, answers),
            split.layout(schema, dataset, answers),
        ]

    def to_objectives(self, blocks: Mapping[str, dict[str, Any]]) -> Objectives:
        """Convert blocks to tasks, fairness objectives and class objectives, filling in default names and tasks."""
        objectives = {number: dict(block) for number, block in blocks.items() if QUESTIONS.keys() & block}
        for task in objectives.values():
            if "column" not in task:
                continue
            task.setdefault("name", task["column"])
            for field in _CLASSIFICATION_FIELDS if task.get("type") == "regression" else _REGRESSION_FIELDS:
                task.pop(field, None)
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

    def validate(self, objectives: Objectives, paths: Sequence[Path]) -> FieldErrors:
        """Check that there is a task and a second objective, that names differ, and that each suits its task."""
        task_blocks = {objective["name"]: number for number, objective in objectives.items() if "column" in objective}
        if len(objectives) < 2 or not task_blocks:
            blank = [path for path in paths if QUESTION_KEY.fullmatch(make_key(*path)) and path[1] not in objectives]
            message = (
                "A trade-off needs two objectives: something to predict, and fairness, a class or another prediction."
            )
            return dict.fromkeys(blank or [()], message)
        errors: FieldErrors = {}
        names = set()
        for number, objective in objectives.items():
            if objective["name"] in names:
                errors[BLOCKS, number, "name"] = f"Another is named {objective['name']!r} too: type another name."
            names.add(objective["name"])
            if "of" not in objective:
                continue
            if objective["of"] in task_blocks:
                errors |= _validate_against_task(objectives, number, task_blocks[objective["of"]])
            else:
                errors[BLOCKS, number, "of"] = f"Type {' or '.join(task_blocks)}, or leave this empty."
        return errors


def _name_fairness(count: int) -> str:
    return "fairness" if count == 1 else f"fairness {count}"


def _find_default_task(objectives: Iterable[Mapping[str, Any]]) -> str | None:
    """Name the task that a fairness or class objective is of by default: the first classification, if there is one."""
    tasks = [objective for objective in objectives if "column" in objective]
    classifications = [task for task in tasks if task.get("type") == "classification"]
    return next((task["name"] for task in classifications or tasks), None)


def _validate_against_task(objectives: Objectives, number: str, task_number: str) -> FieldErrors:
    """Check that the fairness or class objective of one block suits the task of another."""
    objective = objectives[number]
    task = objectives[task_number]
    is_regression = task.get("type") == "regression"
    criterion = objective.get("criterion", "demographic_parity")
    errors: FieldErrors = {}
    if "groups" not in objective:
        if is_regression:
            errors[BLOCKS, number, "favour"] = "A number has no classes: predict a class, or leave this empty."
    elif is_regression:
        if criterion not in REGRESSION_CRITERIA:
            errors[BLOCKS, number, "criterion"] = "For a number, choose demographic parity or error parity."
        for field in objective.keys() & {"reference", "min_group_size"}:
            errors[BLOCKS, number, field] = "A number has no ratio: leave this empty."
    elif "favourable" not in task:
        errors[BLOCKS, task_number, "favourable"] = "Choose the good outcome: fairness compares who gets it."
    elif criterion not in CRITERIA:
        errors[BLOCKS, number, "criterion"] = "Error parity is for a number: choose another."
    return errors
