"""A cell as text or as a chat's messages, and a row as a prompt with its answers."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from gmooar.formatting import SURROGATE

Chat = list[dict[str, str]]

_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']""")
_ROLES = {"human": "user", "gpt": "assistant"}  # ShareGPT's


class UnfitCellError(Exception):
    pass


class Example(NamedTuple):
    prompt: str | Chat
    """Empty if there is none."""
    answers: tuple[str, ...]
    """One, or the chosen and the rejected."""


def _read(cell: str) -> str | Chat:
    if not _CHAT.match(cell):
        return cell
    try:
        turns = [
            (each.get("role", each.get("from")), each.get("content", each.get("value"))) for each in json.loads(cell)
        ]
    except (ValueError, RecursionError, AttributeError):
        raise UnfitCellError("looks like a chat, but is no JSON list of messages: save the table as JSONL") from None
    if not all(isinstance(part, str) for turn in turns for part in turn):
        raise UnfitCellError("has a message whose `role` or `content` is no text, as with a tool's call or an image")
    if any(SURROGATE.search(part) for turn in turns for part in turn):
        raise UnfitCellError("holds half of a character: was a text cut short?")
    return [{"role": _ROLES.get(role.lower(), role.lower()), "content": content} for role, content in turns]


def as_chat(prompt: str | Chat) -> Chat:
    return prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}] * bool(prompt)


def example_of(prompt_cell: str, cells: Sequence[str]) -> Example:
    """Of a chat, the last message is the answer. Those before it follow the prompt, or repeat it."""
    prompt = _read(prompt_cell) if prompt_cell.strip() else ""
    prompts, answers = [], []
    for answer in map(_read, cells):
        if isinstance(answer, str):
            prompts.append(prompt)
            answers.append(answer)
            continue
        *before, last = answer
        if last["role"] != "assistant":
            raise UnfitCellError(f"ends with a message of the {last['role'][:40]}, and not the assistant's answer")
        prompts.append(before if before and before[0]["role"] != "assistant" else as_chat(prompt) + before)
        answers.append(last["content"])
        if not prompts[-1]:
            raise UnfitCellError("is an answer with no message before it: name the `prompt` column")
    if as_chat(prompts[0]) != as_chat(prompts[-1]):
        raise UnfitCellError("has chats that differ before their last message, so they answer different prompts")
    return Example(prompts[0], tuple(answers))
