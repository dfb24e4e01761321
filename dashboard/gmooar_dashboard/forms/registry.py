"""The table of forms for uploads. A kind that is not in it gets fields from its JSON Schema."""

from gmooar.io.datasets import Dataset
from gmooar_dashboard.forms.base import DatasetForm
from gmooar_dashboard.forms.language import LanguageForm
from gmooar_dashboard.forms.table.form import TableForm

FORMS: dict[str, DatasetForm] = {form.kind: form for form in (TableForm(), LanguageForm())}
"""By kind of problem."""


def guess_kind(dataset: Dataset) -> str:
    """Guess the kind of problem that an upload is meant for."""
    return next((form.kind for form in FORMS.values() if form.recognizes(dataset)), TableForm.kind)
