"""The table of forms. A kind that is not in it gets fields from its JSON Schema."""

from gmooar.client import ApiError
from gmooar.schema.catalog import Entry
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, collapsible
from gmooar_dashboard.forms.answers import Answers
from gmooar_dashboard.forms.base import DatasetForm
from gmooar_dashboard.forms.fields import build_from_schema
from gmooar_dashboard.forms.language import LanguageForm
from gmooar_dashboard.forms.table import split
from gmooar_dashboard.forms.table.form import TableForm

FORMS: dict[str, DatasetForm] = {form.kind: form for form in (TableForm(), LanguageForm())}
"""By kind of problem."""

_DEFAULT_KIND = TableForm.kind


def guess_kind(dataset_id: str, chosen: str) -> str:
    """Guesse the kind of problem for an upload that has just been given.

    Args:
        dataset_id: The upload.
        chosen: The kind that is selected. It stays if it has a form and is not merely the default.
    """
    if chosen in FORMS and chosen != _DEFAULT_KIND:
        return chosen
    try:
        dataset = get_client().dataset(dataset_id)
    except ApiError:  # the preview says that the upload is gone
        return _DEFAULT_KIND
    return next((form.kind for form in FORMS.values() if form.recognizes(dataset)), _DEFAULT_KIND)


def build_generic_form(entry: Entry, answers: Answers) -> Node:
    """Build a collapsed card with a field for each of a kind's settings, or return None if it has none."""
    properties = entry.json_schema["properties"]
    skip = split.COLUMN_FIELDS if "split" in properties else ()  # there is no upload whose columns they could name
    fields = build_from_schema(entry.json_schema, ("problem",), answers, skip=skip)
    if not fields.children:
        return None
    answered = answers.has_any(("problem",), properties.keys() - {"kind"})
    return card(None, collapsible(f"Settings of {entry.title}", fields, open=answered))
