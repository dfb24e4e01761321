"""Finds all of a form's mistakes at once, although the server stops at the first rule that a spec breaks."""

from typing import NamedTuple

from gmooar.client import ApiError, Client
from gmooar.schema.service import Checked
from gmooar_dashboard.forms.answers import Path
from gmooar_dashboard.forms.mistakes import Mistake
from gmooar_dashboard.forms.run_form import RunForm

_MOST_ROUNDS = 20


class Verdict(NamedTuple):
    """What a check of the form found.

    Attributes:
        mistakes: In the order of their fields on the page.
        runs: The runs that Train would queue. There are none if there is a mistake.
    """

    mistakes: list[Mistake]
    runs: list[Checked]


def check_form(form: RunForm, client: Client) -> Verdict:
    """Check a form, set aside the answers at fault, and check again until nothing new turns up.

    A mistake that involves an answer that was set aside may be no more than a consequence, and is not reported.
    """
    found: list[Mistake] = []
    set_aside: set[Path] = set()
    for _ in range(_MOST_ROUNDS):
        changed = _set_aside(form, form.mistakes)
        mistakes = form.mistakes
        runs: list[Checked] = []
        if changed is None:  # the form itself has nothing more to find
            refusals, runs = _ask_server(form, client)
            mistakes = mistakes + refusals
            changed = _set_aside(form, refusals)
        for mistake in mistakes:
            if set_aside.isdisjoint(mistake.replacements) and mistake not in found:
                found.append(mistake)
                set_aside.update(mistake.replacements)
        if changed is None:
            break
        form = changed
    order = form.list_in_page_order()
    found.sort(key=lambda mistake: min(map(order.index, mistake.paths), default=-1))
    return Verdict(found, [] if found else runs)


def _set_aside(form: RunForm, mistakes: list[Mistake]) -> RunForm | None:
    """Return the form without the answers at fault, or None if that changes nothing."""
    values = {path: value for mistake in mistakes for path, value in mistake.replacements.items()}
    differs = any((field.value or None) != values[path] for path, field in form.fields.items() if path in values)
    return form.with_values(values) if differs else None


def _ask_server(form: RunForm, client: Client) -> tuple[list[Mistake], list[Checked]]:
    try:
        return [], client.check_sweep(form.sweep) if form.sweep else [client.check(form.spec)]
    except ApiError as error:
        if error.status != 422:
            raise
        mistakes = form.locate(error)
    if form.mistakes:  # the spec is incomplete, so only what is said about a given answer counts
        return [each for each in mistakes if each.is_omission or any(map(form.is_filled, each.paths))], []
    return mistakes, []
