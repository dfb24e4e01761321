"""The problems that need no upload: the one choice that lists them, and the settings of the chosen one."""

import dash_mantine_components as dmc

from gmooar.registry import EXAMPLES, PROBLEMS
from gmooar.schema.catalog import Catalog, ProblemEntry
from gmooar_dashboard.components import Node, card, collapsible, hint
from gmooar_dashboard.forms.answers import Answers
from gmooar_dashboard.forms.fields import build_from_schema
from gmooar_dashboard.forms.table import split


def _name_group(entry: ProblemEntry) -> str:
    if entry.kind not in PROBLEMS.built_in:
        return "From plug-ins"
    if any(entry.kind == example["problem"]["kind"] for example in EXAMPLES):
        return "Quick examples"
    return "The paper's other problems"


def build_choice(catalog: Catalog, kind: str | None) -> dmc.Select:
    """Build the select `new-example`, set to `kind` if that is among the problems."""
    entries = [entry for entry in catalog.problems if not entry.needs_dataset]
    groups: dict[str, list[dict[str, str]]] = {}
    for entry in entries:
        groups.setdefault(_name_group(entry), []).append({"value": entry.kind, "label": entry.title})
    return dmc.Select(
        id="new-example",
        label="No file at hand? Try an example",
        placeholder="Choose one",
        data=[{"group": group, "items": items} for group, items in groups.items()],
        value=kind if any(entry.kind == kind for entry in entries) else None,
        allowDeselect=False,
        maxDropdownHeight=320,
        renderOption={"function": "withSummary", "options": {entry.kind: entry.summary for entry in entries}},
    )


def build_card(entry: ProblemEntry, answers: Answers) -> Node:
    """Build the card that describes a problem, with a collapsed field for each of its settings."""
    properties = entry.json_schema["properties"]
    skip = split.COLUMN_FIELDS if "split" in properties else ()  # there is no upload whose columns they could name
    fields = build_from_schema(entry.json_schema, ("problem",), answers, skip=skip, wording=split.WORDING)
    answered = answers.has_any(("problem",), properties.keys() - {"kind"})
    settings = collapsible(f"Settings of {entry.title}", fields, open=answered) if fields.children else None
    download = hint("Its data is downloaded the first time that it trains.") if entry.downloads else None
    return card(entry.title, dmc.Text(entry.summary, size="sm"), download, settings)
