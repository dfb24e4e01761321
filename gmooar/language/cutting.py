"""Cuts an example that is too long for the model's window, so that what it teaches is kept."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gmooar.language.chat_template import REASONING_END, count_common_prefix
from gmooar.language.chats import REASONING_FIELDS, Example, Message
from gmooar.runtime.long_texts import shorten

_MOST_MESSAGES = 200
"""Of a longer chat, only the system message and about so many last messages are read."""

Span = tuple[int, int]


class Tokens(NamedTuple):
    """One tokenized example.

    Attributes:
        texts: For each answer, the token ids of the prompt followed by that answer.
        start: How many tokens at the start of each text are given, and not predicted.
        gaps: The later ranges of tokens that are given too, such as the user's further messages.
        group: A number that examples share if they are not independent, as those of one prompt are not.
    """

    texts: list[np.ndarray]
    start: int
    gaps: Sequence[Span] = ()
    group: int | None = None

    @property
    def longest(self) -> int:
        """The number of tokens in the longest text."""
        return max(len(text) for text in self.texts)


def find_spans(mask: np.ndarray) -> list[Span]:
    """Return the start and the end of each run of true values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _take_window(text: np.ndarray, head: int, dropped: int, max_tokens: int) -> np.ndarray:
    return np.concatenate([text[:head], text[head + dropped : max_tokens + dropped]]).astype(np.int32)


def _count_dropped(length: int, anchor: int, max_tokens: int) -> int:
    """Count the tokens to drop from before `anchor`, so that a text fits or half of the window lies after it."""
    return max(min(length - max_tokens, anchor - max_tokens // 2), 0)


def cut_texts(texts: Sequence[np.ndarray], start: int, anchor: int, head: int, max_tokens: int) -> Tokens:
    """Cut texts that have one prompt: first what lies well before an anchor, and then their ends.

    Args:
        texts: The token ids of the prompt with each answer.
        start: Where the answers start.
        anchor: The position that must be kept, with half of the window before it.
        head: How many tokens at the very start are kept too. It must be under half of the window.
        max_tokens: The size of the window.
    """
    dropped = _count_dropped(max(map(len, texts)), anchor, max_tokens)
    kept = [_take_window(text, head, dropped, max_tokens) for text in texts]
    return Tokens(kept, max(start - dropped, min(head + 1, start)))


def cut_chat(text: np.ndarray, turns: Sequence[Span], head: int, max_tokens: int) -> list[Tokens]:
    """Divide a chat among as many windows as it takes to learn each turn once. Only a long turn loses its end.

    Args:
        text: The chat's token ids.
        turns: The ranges of tokens to learn, in order.
        head: How many tokens at the very start each window keeps. It must be under half of the window.
        max_tokens: The size of a window.
    """
    windows = []
    while turns:
        start, end = turns[0]
        dropped = 0 if end <= max_tokens else _count_dropped(turns[-1][1], start, max_tokens)
        fitting = max(sum(stop <= max_tokens + dropped for _, stop in turns), 1)
        taken, turns = turns[:fitting], turns[fitting:]
        gaps = [(one[1] - dropped, other[0] - dropped) for one, other in itertools.pairwise(taken)]
        if not turns and taken[-1][1] < len(text) <= max_tokens + dropped:  # the template's last words
            gaps.append((taken[-1][1] - dropped, len(text) - dropped))
            length = max_tokens
        else:
            length = min(taken[-1][1] - dropped, max_tokens)
        windows.append(Tokens([_take_window(text, head, dropped, length)], start - dropped, gaps))
    return windows


def shorten_example(example: Example, max_tokens: int, count_tokens: Callable[[str], int]) -> Example:
    """Drop text that no window would hold, so that a huge cell is not tokenized whole.

    Args:
        example: A prompt with its answers.
        max_tokens: The size of a window.
        count_tokens: Counts the tokens of a text.
    """

    def keep_ends(text: str) -> str:
        parts = []
        for part in text.split(REASONING_END, 1):  # a template looks for this tag
            start, end = (shorten(part, max_tokens, count_tokens, keep_end) for keep_end in (False, True))
            parts.append(start + end if len(start) + len(end) < len(part) else part)
        return REASONING_END.join(parts)

    def shorten_message(message: Message) -> Message:
        return message | {key: keep_ends(message[key]) for key in ("content", *REASONING_FIELDS) if key in message}

    common = example.answers[0][: count_common_prefix(example.answers)] if len(example.answers) > 1 else ""
    answers = tuple(keep_ends(common) + keep_ends(answer[len(common) :]) for answer in example.answers)
    fields = tuple(map(shorten_message, example.fields))
    if isinstance(example.prompt, str):
        return Example(keep_ends(example.prompt), answers, (), fields)
    chat = example.prompt
    questions = (index for index in range(len(chat) - _MOST_MESSAGES, len(chat)) if chat[index]["role"] == "user")
    first = next(questions, 0) if len(chat) > _MOST_MESSAGES else 0  # templates want a chat to start with the user
    kept = [index for index in range(len(chat)) if index >= first or (index == 0 and chat[0]["role"] == "system")]
    learned = set(example.learned_turns)
    learned_turns = tuple(place for place, index in enumerate(kept) if index in learned)
    return Example([shorten_message(chat[index]) for index in kept], answers, learned_turns, fields)
