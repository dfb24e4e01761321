"""The server's refusals, as words beside the fields at fault."""

import re
from collections.abc import Collection, Mapping

from gmooar.client import ApiError
from gmooar_dashboard.forms.answers import Path

Mistakes = dict[Path, str]
"""What to do, by field. The empty path stands for the whole form."""

_PYDANTICS_WORDS = {
    r"Input should be greater than or equal to (.+)": r"Type a number of at least \1",
    r"Input should be less than or equal to (.+)": r"Type a number of at most \1",
    r"Input should be greater than (.+)": r"Type a number above \1",
    r"Input should be less than (.+)": r"Type a number below \1",
    r"Input should be a valid integer.*": "Type a whole number",
    r"Input should be a (valid|finite) number.*": "Type a number",
    r"Input should be a valid boolean.*": "Type true or false",
    r"Input should be (.+)": r"Type \1",
    r"String should have (.+)": r"Type \1",
    r"\w+ should have (.+?) after validation.*": r"Give \1",
    r"Field required": "Fill this in",
    r"Extra inputs are not permitted": "This does not apply here: leave it out",
    r"Value error, (.+)": r"\1",
}


def in_plain_words(cause: str) -> str:
    for pattern, words in _PYDANTICS_WORDS.items():
        if match := re.fullmatch(pattern, cause):
            cause = match.expand(words)
            break
    cause = cause.replace("`", "")
    return cause[:1].upper() + cause[1:] + "." * (not cause.endswith((".", "?")))


def _fields_at(fault: str, cause: str, feeds: Mapping[Path, str], filled: Collection[Path]) -> list[Path]:
    if own := [path for path, fed in feeds.items() if f"{fault}.".startswith(f"{fed}.")]:
        return own
    # The fault lies between fields: those that the message names, or else those that were filled in.
    below = [path for path, fed in feeds.items() if fed.startswith(f"{fault}.")]
    named = [path for path in below if re.search(rf"\b{re.escape(feeds[path].rpartition('.')[2])}\b", cause)]
    return named or [path for path in below if path in filled] or below


def placed(faults: Mapping[str, str], feeds: Mapping[Path, str], filled: Collection[Path]) -> Mistakes:
    """`feeds` has the dotted place in the request that each field fills."""
    mistakes: Mistakes = {}
    for fault, cause in faults.items():
        paths, words = _fields_at(fault, cause, feeds, filled), in_plain_words(cause)
        for path in paths:  # as its label spells it
            words = words.replace(path[-1], path[-1].replace("_", " ")) if path[-2:-1] != ("bands",) else words
        for path in paths or [()]:
            mistakes[path] = f"{mistakes[path]} {words}" if mistakes.get(path, words) != words else words
    return mistakes


def causes(error: ApiError) -> str:
    """A refusal, for a place where it is plain which field it is about."""
    return " ".join(map(in_plain_words, error.faults.values()))
