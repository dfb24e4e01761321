"""The part of a long text that a model reads, found without tokenising the rest."""

from collections.abc import Callable

_SPARE_TOKENS = 256  # the cut changes the tokens next to it, so it is made well past those that are read
_FIRST_CHARACTERS_PER_TOKEN = 8
_MOST_CHARACTERS_PER_TOKEN = 256


def shorten(text: str, tokens: int, count_tokens: Callable[[str], int], keep_end: bool = False) -> str:
    """Cut a text to a part that has the same first tokens, at a cost that does not grow with the text.

    Args:
        text: A text of any length.
        tokens: How many tokens are read.
        count_tokens: Counts the tokens of a part.
        keep_end: Whether the last tokens are read, and not the first.

    Returns:
        The text, or a part with more than `tokens` tokens. The search gives up at 256 characters a token, which only a
        long run of spaces or one endless word reaches.
    """
    wanted = tokens + _SPARE_TOKENS
    length = wanted * _FIRST_CHARACTERS_PER_TOKEN
    while length < len(text):
        part = text[-length:] if keep_end else text[:length]
        if length >= wanted * _MOST_CHARACTERS_PER_TOKEN or count_tokens(part) >= wanted:
            return part
        length *= 2
    return text
