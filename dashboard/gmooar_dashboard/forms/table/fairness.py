"""The fields of a fairness objective, and the question of how a decision may use a person's group."""

import dash_mantine_components as dmc
from dash import html

from gmooar.io.datasets import Column, Dataset
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.blocks import FollowUp
from gmooar_dashboard.forms.fields import field_id, more_fields, multi_select, radio_cards, text_field
from gmooar_dashboard.forms.subjects import tie
from gmooar_dashboard.forms.table.tasks import get_plain_columns

_CRITERIA = {
    "demographic_parity": (
        "Demographic parity",
        "The same share of each group gets the good outcome, or the same mean.",
    ),
    "equal_opportunity": ("Equal opportunity", "Of those who truly deserve it, the same share of each group gets it."),
    "equalized_odds": ("Equalized odds", "Each group is wrongly refused as often, and wrongly given it as often."),
    "error_parity": ("Error parity", "A predicted number is as accurate for each group."),
}
_GROUP_USES = {
    "estimated": ("Only as an estimate", "It is not told the group, but may estimate it from the other columns."),
    "known": ("Yes", "It is told the group, and may set each group its own threshold."),
    "none": ("No", "It may neither be told the group nor estimate it."),
}


def build_fields(at: Path, dataset: Dataset, answers: Answers) -> list[Node]:
    """Build the choice of groups for the block at `at`, and the questions that follow from it."""
    groups = multi_select(
        answers,
        (*at, "groups"),
        list(get_plain_columns(dataset)),
        label="Fair to whom?",
        placeholder="Choose a column",
        description="Such as sex or age. With several columns, each mix of their values is a group.",
    )
    return [groups, _AFTER_GROUPS.build_slot(at, dataset, groups.value, answers)]


def build_group_use(answers: Answers) -> Node:
    """Build the question of how a decision may use a row's group. forms.css hides it until there are groups."""
    path = ("problem", "group_use")
    use = answers.get_choice(list(_GROUP_USES), *path, default="estimated")
    advice = "Check what your rules allow. The more it may use, the less accuracy fairness costs."
    question = radio_cards(path, _GROUP_USES, use, "May a decision use a person's group?", description=advice)
    return html.Div(question, className="group-use")


def _build_details(at: Path, dataset: Dataset, names: list[str], answers: Answers) -> list[Node]:
    by_name = get_plain_columns(dataset)
    columns = [by_name[name] for name in names if name in by_name]
    if not columns:
        return []
    answers, notes = tie(answers, names, (*at, "compare"), (*at, "reference"))
    criterion = answers.get_choice(list(_CRITERIA), *at, "criterion", default="demographic_parity")
    bands = [
        text_field(
            answers,
            *at,
            "bands",
            column.name,
            holds="numbers",
            label=f"Cut {column.name} into bands at",
            placeholder="such as 25, 60",
        )
        for column in columns
        if column.kind == "number"
    ]
    is_open = answers.has_any(at, ["name", "of", "compare", "reference", "min_group_size"])
    more = more_fields("Groups to compare, and name", _build_comparison(at, columns, answers), is_open)
    return [*bands, radio_cards((*at, "criterion"), _CRITERIA, criterion, "Fair means"), more, *notes]


def _build_comparison(at: Path, columns: list[Column], answers: Answers) -> list[Node]:
    path = (*at, "compare")
    props = {"label": "Compare only these groups", "placeholder": "all"}
    chosen = answers.get_list(*path) or []
    if len(columns) == 1 and columns[0].kind == "category" and columns[0].values:
        # A group that a new file lacks stays chosen, so that it is refused and not silently dropped.
        compare = multi_select(answers, path, list(dict.fromkeys(columns[0].values + chosen)), **props)
    else:  # bands and mixes are typed, and their names hold commas
        compare = dmc.TagsInput(id=field_id(*path), value=chosen, splitChars=[], **props)
    fewest = "Fewest rows of a group in the ratio"
    return [
        compare,
        text_field(answers, *at, "reference", label="The ratio compares with", placeholder="the highest group"),
        text_field(answers, *at, "min_group_size", holds="integer", label=fewest, placeholder="1"),
        *build_name_and_task(at, answers, "fairness"),
    ]


def build_name_and_task(at: Path, answers: Answers, default_name: str) -> list[Node]:
    """Build the fields for the name of the objective at `at`, and for the task whose decisions it judges."""
    return [
        text_field(answers, *at, "name", label="Name", placeholder=default_name),
        text_field(answers, *at, "of", label="Of the decisions named", placeholder="the first"),
    ]


_AFTER_GROUPS = FollowUp("groups", _build_details)
