"""Parses a cell as text or as a chat's messages, and a row as a prompt with its answers."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from gmooar.formatting import SURROGATE

Chat = list[dict[str, str]]

_CHAT_START = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']""")
_ROLES = {"human": "user", "gpt": "assistant"}  # ShareGPT's


class InvalidCellError(Exception):
    """A cell that cannot be used. The message has no subject, so that the caller can put "row 3" before it."""


class Example(NamedTuple):
    """One row's texts for one objective.

    Attributes:
        prompt: Text or a chat, which is empty if there is no prompt.
        answers: One answer, or the chosen and the rejected one.
    """

    prompt: str | Chat
    answers: tuple[str, ...]


def _parse_cell(cell: str) -> str | Chat:
    """Return the messages of a cell that holds a chat as JSON, and any other cell as it is."""
    if not _CHAT_START.match(cell):
        return cell
    try:
        turns = [
            (each.get("role", each.get("from")), each.get("content", each.get("value"))) for each in json.loads(cell)
        ]
    except (ValueError, RecursionError, AttributeError):
        raise InvalidCellError("looks like a chat, but is no JSON list of messages: save the table as JSONL") from None
    if not all(isinstance(part, str) for turn in turns for part in turn):
        raise InvalidCellError("has a message whose `role` or `content` is no text, as with a tool's call or an image")
    if any(SURROGATE.search(part) for turn in turns for part in turn):
        raise InvalidCellError("holds half of a character: was a text cut short?")
    return [{"role": _ROLES.get(role.lower(), role.lower()), "content": content} for role, content in turns]


def as_chat(prompt: str | Chat) -> Chat:
    """Return `prompt` as a list of messages. Text becomes one message of the user, and empty text none."""
    if isinstance(prompt, list):
        return prompt
    return [{"role": "user", "content": prompt}] if prompt else []


def parse_example(prompt_cell: str, cells: Sequence[str]) -> Example:
    """Parse a row's cells into an example.

    Where an answer's cell is a chat, its last message is the answer. The messages before that continue the prompt if
    they start with the assistant's turn, and otherwise replace it.

    Args:
        prompt_cell: The prompt's cell, which may be blank.
        cells: The answer's cell, or those of the chosen and the rejected answer.

    Raises:
        InvalidCellError: If a chat is malformed, does not end with the assistant's answer or has nothing before it, or
            if two answers have different prompts.
    """
    prompt = _parse_cell(prompt_cell) if prompt_cell.strip() else ""
    prompts, answers = [], []
    for answer in map(_parse_cell, cells):
        if isinstance(answer, str):
            prompts.append(prompt)
            answers.append(answer)
            continue
        *before, last = answer
        if last["role"] != "assistant":
            raise InvalidCellError(f"ends with a message of the {last['role'][:40]}, and not the assistant's answer")
        has_own_prompt = before and before[0]["role"] != "assistant"
        prompts.append(before if has_own_prompt else as_chat(prompt) + before)
        answers.append(last["content"])
        if not prompts[-1]:
            raise InvalidCellError("is an answer with no message before it: name the `prompt` column")
    if as_chat(prompts[0]) != as_chat(prompts[-1]):
        raise InvalidCellError("has chats that differ before their last message, so they answer different prompts")
    return Example(prompts[0], tuple(answers))
