"""Parses a cell as text or as a chat's messages, and a row as a prompt with its answers."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gmooar.formatting import SURROGATE
from gmooar.io.formats.json_lines import ROLE_KEYS

Message = dict[str, Any]
"""A `role` and its `content`, with any of `name`, a field of reasoning, and a `weight` of 0."""
Chat = list[Message]

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
"""The keys under which templates look for an answer's reasoning, if it is not part of the content."""

_CONTENT_KEYS = ("content", "value", "text", "parts")
_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= dict.fromkeys(["assistant", "gpt", "model", "bot", "chatbot", "ai"], "assistant")
_TEXT_PARTS = ("text", "input_text", "output_text")
_JSON_START = re.compile(r"""\s*(\[\s*)?\{\s*["']""")
_NAMES_ROLE = re.compile(rf"""["']({"|".join(ROLE_KEYS)})["']\s*:\s*["']({"|".join(_ROLES)})["']""", re.IGNORECASE)
_FIRST_DESIGN_START = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']""")
_NOT_JSON = "looks like a chat, but is no JSON list of messages: save the table as JSONL"
_NOT_TEXT = "has a message whose `role` or `content` is no text, as with a tool's call or an image"


class InvalidCellError(Exception):
    """A cell that cannot be used. The message has no subject, so that the caller can put "row 3" before it."""


class Example(NamedTuple):
    """One row's texts for one objective.

    Attributes:
        prompt: Text or a chat, which is empty if there is no prompt.
        answers: One answer, or the chosen and the rejected one.
        learned_turns: The indices of the prompt's messages that are learned too, which are the assistant's.
        fields: Each answer's further fields, such as its reasoning. It is empty if none has any.
    """

    prompt: str | Chat
    answers: tuple[str, ...]
    learned_turns: tuple[int, ...] = ()
    fields: tuple[Message, ...] = ()

    def to_chats(self) -> list[Chat]:
        """Return the whole chat for each answer."""
        fields: Sequence[Message] = self.fields or [{}] * len(self.answers)
        return [
            [*as_chat(self.prompt), {"role": "assistant", "content": answer, **further}]
            for answer, further in zip(self.answers, fields, strict=True)
        ]


def _get_first(item: Message, keys: Sequence[str]) -> Any:
    return next((item[key] for key in keys if key in item), None)


def _join_parts(content: Any) -> str:
    """Return a message's content as text. It may be a list of parts, all of which must be text."""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        is_text_part = isinstance(part, dict) and (part.get("type") or "text") in _TEXT_PARTS
        texts.append(part.get("text") if is_text_part else part)
    if not all(isinstance(text, str) for text in texts):
        raise InvalidCellError(_NOT_TEXT)
    return "".join(texts)


def _parse_message(item: Message) -> Message:
    role = _get_first(item, ROLE_KEYS)
    if not isinstance(role, str) or item.get("tool_calls") or item.get("function_call"):
        raise InvalidCellError(_NOT_TEXT)
    if role.strip().lower() not in _ROLES:
        raise InvalidCellError(f"has a message of {role[:40]!r}: a role must be `system`, `user` or `assistant`")
    message: Message = {"role": _ROLES[role.strip().lower()], "content": _join_parts(_get_first(item, _CONTENT_KEYS))}
    message |= {key: item[key] for key in ("name", *REASONING_FIELDS) if isinstance(item.get(key), str) and item[key]}
    if any(SURROGATE.search(text) for text in message.values()):
        raise InvalidCellError("holds half of a character: was a text cut short?")
    return message | {"weight": 0} if item.get("weight") == 0 else message


def _is_message(item: Message) -> bool:
    """Tell a message from any other JSON object, such as an answer that lists people with their roles."""
    has_known_role = str(_get_first(item, ROLE_KEYS)).strip().lower() in _ROLES
    has_content = any(key in item for key in (*_CONTENT_KEYS, "tool_calls"))
    return (has_known_role and has_content) or item.keys() in ({"role", "content"}, {"from", "value"})


def _parse_cell(cell: str) -> str | Chat:
    """Return the messages of a cell that holds a chat or one message as JSON, and any other cell as it is."""
    if not _JSON_START.match(cell):
        return cell
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        if _NAMES_ROLE.search(cell):
            raise InvalidCellError(_NOT_JSON) from None
        return cell
    if isinstance(value, dict):
        value = _get_first(value, ("messages", "conversations")) or value
    items = value if isinstance(value, list) else [value]
    # Parquet gives every message every key, with null for those that it lacks.
    objects = [
        {key.lower(): each for key, each in item.items() if each is not None}
        for item in items
        if isinstance(item, dict)
    ]
    if not any(map(_is_message, objects)):
        return cell
    if len(objects) < len(items):
        raise InvalidCellError(_NOT_JSON)
    return [_parse_message(item) for item in objects]


def _parse_cell_of_first_design(cell: str) -> str | Chat:
    """Parse a cell as a run of the first design did: a chat was known by its first key, and any role would do."""
    if not _FIRST_DESIGN_START.match(cell):
        return cell
    try:
        turns = [(_get_first(each, ("role", "from")), _get_first(each, _CONTENT_KEYS)) for each in json.loads(cell)]
        return [{"role": _ROLES.get(role.lower(), role.lower()), "content": _join_parts(text)} for role, text in turns]
    except (ValueError, RecursionError, AttributeError, TypeError):
        raise InvalidCellError(_NOT_JSON) from None


def is_chat(cell: str) -> bool:
    """Tell whether a `cell` is meant as a chat, though it may be a malformed one."""
    try:
        return isinstance(_parse_cell(cell), list)
    except InvalidCellError:
        return True


def as_chat(prompt: str | Chat) -> Chat:
    """Return `prompt` as a list of messages. Text becomes one message of the user, and empty text none."""
    if isinstance(prompt, list):
        return prompt
    return [{"role": "user", "content": prompt}] if prompt else []


def _holds(chat: Chat, text: str) -> bool:
    """Tell whether a message of `chat` holds `text`, whatever its spaces."""
    wanted = " ".join(text.split())
    return any(wanted in " ".join(message["content"].split()) for message in chat)


def _add_system(chat: Chat, text: str) -> Chat:
    """Return `chat` with `text` as its system message, or at the start of the one that it has."""
    if not chat or chat[0]["role"] != "system":
        return [{"role": "system", "content": text}, *chat]
    if _holds(chat[:1], text):
        return chat
    return [{**chat[0], "content": f"{text}\n\n{chat[0]['content']}"}, *chat[1:]]


def _join_prompt(prompt: str | Chat, earlier: Chat) -> Chat:
    """Join a row's prompt with the `earlier` messages of its answer's cell, so that it is there once."""
    if not earlier or earlier[0]["role"] == "assistant":
        return as_chat(prompt) + earlier
    if all(_holds(earlier, message["content"]) for message in as_chat(prompt) if message["role"] != "system"):
        instructions = [message["content"] for message in as_chat(prompt) if message["role"] == "system"]
        return _add_system(earlier, "\n\n".join(instructions)) if instructions else earlier
    return _add_system(earlier, prompt) if isinstance(prompt, str) else prompt + earlier


def _join_prompt_of_first_design(prompt: str | Chat, earlier: Chat) -> Chat:
    return earlier if earlier and earlier[0]["role"] != "assistant" else as_chat(prompt) + earlier


def _is_learned(message: Message) -> bool:
    return message["role"] == "assistant" and "weight" not in message


def _drop_unanswered(chat: Chat) -> Chat:
    """Drop the messages that follow the last answer, since nothing is learned from them."""
    answers = [index for index, message in enumerate(chat) if index and _is_learned(message)]
    return chat[: answers[-1] + 1] if answers else chat


def parse_example(prompt_cell: str, cells: Sequence[str], system: str = "", first_design: bool = False) -> Example:
    """Parse a row's cells into an example.

    Where an answer's cell is a chat, its last message is the answer, and the others continue the prompt. The
    assistant's messages among them are learned too, unless the row is a pair. A prompt that the chat repeats counts
    once. Any other text before a chat that opens by itself is its system message.

    Args:
        prompt_cell: The prompt's cell, which may be blank.
        cells: The answer's cell, or those of the chosen and the rejected answer.
        system: The row's system message, which may be blank.
        first_design: Whether to parse as the first design did, for a run that began under it.

    Raises:
        InvalidCellError: If a chat is malformed, has no answer of the assistant or nothing before it, or if two answers
            have different prompts.
    """
    parse: Callable[[str], str | Chat] = _parse_cell_of_first_design if first_design else _parse_cell
    join = _join_prompt_of_first_design if first_design else _join_prompt
    learns_turns = len(cells) == 1 and not first_design
    prompt = parse(prompt_cell) if prompt_cell.strip() else ""
    prompts, answers, fields, own_messages = list[str | Chat](), list[str](), list[Message](), 0
    for answer in map(parse, cells):
        if isinstance(answer, str):
            prompts.append(prompt)
            answers.append(answer)
            fields.append({})
            continue
        *earlier, last = _drop_unanswered(answer) if learns_turns else answer
        if last["role"] != "assistant":
            raise InvalidCellError(f"ends with a message of the {last['role'][:40]}, and not the assistant's answer")
        prompts.append(join(prompt, earlier))
        answers.append(last["content"] if _is_learned(last) else "")
        fields.append({key: value for key, value in last.items() if key not in ("role", "content")})
        own_messages = len(earlier)
        if not prompts[-1] and not system.strip():
            raise InvalidCellError("is an answer with no message before it: name the `prompt` column")
    if as_chat(prompts[0]) != as_chat(prompts[-1]):
        raise InvalidCellError("has chats that differ before their last message, so they answer different prompts")
    prompt = _add_system(as_chat(prompts[0]), system) if system.strip() else prompts[0]
    chat = as_chat(prompt)
    own = range(max(len(chat) - own_messages, 0), len(chat)) if learns_turns else range(0)
    learned_turns = tuple(index for index in own if _is_learned(chat[index]))
    return Example(prompt, tuple(answers), learned_turns, tuple(fields) if any(fields) else ())
