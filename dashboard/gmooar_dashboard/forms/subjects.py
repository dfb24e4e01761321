"""Ties answers to what they are about, so that none outlasts it.

The good outcome is about the predicted column, and the kind of problem is about the file. Each part of the form notes
its subject beside its fields, and assets/forms.js keeps the note with the answers. A part that is rebuilt for another
subject starts without them.
"""

import zlib

from dash import dcc

from gmooar_dashboard.forms.answers import Answers, Path, make_key


def tie(answers: Answers, subject: object, *scopes: Path) -> tuple[Answers, list[dcc.Store]]:
    """Tie some answers to a subject.

    Args:
        answers: The answers so far.
        subject: What they are about now, such as a column's name and kind. It is compared by its `repr`.
        *scopes: The paths of the fields, or of their parents.

    Returns:
        The answers without those that were given for another subject, and the notes to put beside the fields. Answers
        that come with no note, as a clone's do, are kept.
    """
    digest = f"{zlib.crc32(repr(subject).encode()):x}"
    keys = [make_key(*scope) for scope in scopes]
    stale = tuple(f"{key}/" for key in keys if answers.get(f"for/{key}", digest) != digest)
    kept = Answers({key: text for key, text in answers.items() if not f"{key}/".removeprefix("for/").startswith(stale)})
    return kept, [dcc.Store(id={"subject-of": key}, data=digest) for key in keys]
