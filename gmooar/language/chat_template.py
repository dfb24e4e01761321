"""Applies a model's chat template, and finds which tokens the assistant writes.

A model's own template is made for prompting. Many drop the reasoning from an answer, and few mark the assistant's
text. TRL keeps corrected and marked copies of the usual ones, so training uses those. For any other template, the
assistant's text is found by rendering made-up messages.
"""

import datetime
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jinja2
import numpy as np

from gmooar.errors import InputError
from gmooar.language.chats import REASONING_FIELDS, Chat, InvalidCellError, Message

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if loop.last and message.role == 'assistant' else '\\n\\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
"""The chat template for a model that has none of its own."""

REASONING_END = "</think>"

_MARKER = re.compile(r"\{%-?\s*generation\s*-?%\}")
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TAG_OR_CHARACTER = re.compile(r"<[^<>\s]*>|\[[^\[\]\s]*\]|.", re.DOTALL)
_QUESTION: Message = {"role": "user", "content": "Zq7Question4kXv"}
_ANSWER: Message = {"role": "assistant", "content": "Zq7Answer4kXv"}
_INSTRUCTION: Message = {"role": "system", "content": "Zq7Instruction4kXv"}


class _Layout(NamedTuple):
    """The text that a template writes around an answer.

    Attributes:
        header: All that comes before an answer to `_QUESTION`, whether that is the last message or not.
        prefill: What a prompt adds to the header, such as `<think>`.
        opening: What stands between the header and the last message's content.
        earlier_opening: The same for an earlier message.
        tail: All that follows the last message's content.
        closing: The part of the tail that ends the turn.
        earlier_closing: The part of that which follows an earlier message too.
    """

    header: str
    prefill: str
    opening: str
    earlier_opening: str
    tail: str
    closing: str
    earlier_closing: str


def count_common_prefix(sequences: Sequence[Sequence[Any] | np.ndarray]) -> int:
    """Count the items that all the `sequences` start with."""
    differences = (index for index, items in enumerate(zip(*sequences, strict=False)) if len(set(items)) > 1)
    return next(differences, min(map(len, sequences)))


def _find_common_start(one: str, other: str) -> str:
    """Return the text that both start with, which never ends inside a tag."""
    units = _TAG_OR_CHARACTER.findall(one)
    return "".join(units[: count_common_prefix([units, _TAG_OR_CHARACTER.findall(other)])])


def find_reasoning(message: Message) -> str:
    """Return the reasoning of an answer, whether a field of the `message` holds it or its content. It may be empty."""
    before, end, _ = message["content"].partition(REASONING_END)
    fields = (message[key] for key in REASONING_FIELDS if key in message)
    return next(fields, before.rpartition("<think>")[2] if end else "").strip()


def _find_training_copy(tokenizer: Any) -> str | None:
    """Return TRL's training copy of a tokenizer's chat template, or None if it needs none or TRL has none.

    Raises:
        InputError: If TRL is missing or too old. Without its copies, other tokens would be learned.
    """
    try:
        from trl.chat_template_utils import get_training_chat_template

        copy: str | None = get_training_chat_template(tokenizer, require_prefix_preservation=False)
    except (ImportError, TypeError) as error:  # an old release lacks the function or its argument
        cause = 'training with a model\'s chat template needs a recent TRL: run `pip install "gmooar[trl]"`'
        raise InputError(("problem", "model"), cause) from error
    except ValueError:  # TRL does not know the template
        return None
    return copy


class ChatTemplate:
    """A tokenizer's chat template, or `PLAIN_TEMPLATE` if it has none.

    Args:
        tokenizer: The base model's tokenizer.
        date: The day that a template prints as today. The default is the real one.
        for_training: Whether to take TRL's training copy of the template, if it has one.

    Raises:
        InputError: If the tokenizer's own template is wanted for training, and TRL is not installed.
    """

    def __init__(self, tokenizer: Any, date: datetime.date | None = None, for_training: bool = False) -> None:
        self._tokenizer = tokenizer
        source = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
        if for_training and tokenizer.chat_template:
            source = _find_training_copy(tokenizer) or source
        if date is not None:
            source = _TODAY.sub(lambda call: f"{call[1]}{date.strftime(call[2])}{call[1]}", source)
        self._source = source

    def _apply(self, chat: Chat, **options: Any) -> Any:
        try:
            return self._tokenizer.apply_chat_template(chat, chat_template=self._source, **options)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise InvalidCellError(f"does not fit the model's chat template: {str(error)[:200]}") from None

    def _render(self, chat: Chat, as_prompt: bool = False) -> str:
        return self._apply(chat, add_generation_prompt=as_prompt, tokenize=False)

    def _tokenize(self, text: str, **options: Any) -> Any:
        # A model's own template writes the special tokens itself.
        return self._tokenizer(text, add_special_tokens=self._source == PLAIN_TEMPLATE, verbose=False, **options)

    def encode(self, chat: Chat, as_prompt: bool = False, without_suffix: str = "") -> list[int]:
        """Return the token ids of a chat.

        Args:
            chat: The messages.
            as_prompt: Whether to add the cue after which the assistant writes.
            without_suffix: Text to take off the end, if it is there.

        Raises:
            InvalidCellError: If the template refuses the messages.
        """
        return self._tokenize(self._render(chat, as_prompt).removesuffix(without_suffix))["input_ids"]

    def encode_with_mask(self, chat: Chat) -> tuple[np.ndarray, np.ndarray]:
        """Return the token ids of a `chat` that ends with an answer, and a mask of those that the assistant writes.

        Raises:
            InvalidCellError: If the template refuses the messages, or leaves one out.
        """
        if not self._writes_text:
            raise InvalidCellError("does not fit the model's chat template, which leaves out a message's text")
        if chat[0]["role"] == "system" and not self._writes_system:
            raise InvalidCellError(
                "has a system message, which the model's chat template leaves out of an answered chat"
            )
        if _MARKER.search(self._source) and self._tokenizer.is_fast:
            quiet = {"verbose": False}
            encoded = self._apply(chat, return_dict=True, return_assistant_tokens_mask=True, tokenizer_kwargs=quiet)
            return np.array(encoded["input_ids"], np.int32), np.array(encoded["assistant_masks"], bool)
        return self._encode_pieces(self._split_turns(chat))

    def _writes(self, chat: Chat) -> bool:
        text = self._render(chat)
        return all(message["content"] in text for message in chat)

    @cached_property
    def _writes_text(self) -> bool:
        return self._writes([_QUESTION, _ANSWER])

    @cached_property
    def _writes_system(self) -> bool:
        return self._writes([_INSTRUCTION, _QUESTION, _ANSWER])

    @cached_property
    def _layout(self) -> _Layout:
        prompt = self._render([_QUESTION], as_prompt=True)
        before, _, tail = self._render([_QUESTION, _ANSWER]).partition(_ANSWER["content"])
        earlier_before, _, following = self._render([_QUESTION, _ANSWER, _QUESTION]).partition(_ANSWER["content"])
        header = _find_common_start(_find_common_start(prompt, before), earlier_before)
        always_prompts = tail == prompt.partition(_QUESTION["content"])[2] and self._render([_QUESTION]) == prompt
        closing = "".join(_TAG_OR_CHARACTER.findall(tail)[:1]) if always_prompts else tail
        return _Layout(
            header=header,
            prefill=prompt[len(header) :],
            opening=before[len(header) :],
            earlier_opening=earlier_before[len(header) :],
            tail=tail,
            closing=closing,
            earlier_closing=_find_common_start(closing, following),
        )

    def _render_answer(self, message: Message) -> str:
        """Return an answer from its header to its closing, as the template writes a last one, with its reasoning."""
        layout = self._layout
        text = self._render([_QUESTION, message])[len(layout.header) :].removesuffix(layout.tail)
        is_kept = REASONING_END in text and find_reasoning(message) in text
        is_dropped = REASONING_END in message["content"] and not is_kept
        return layout.opening + message["content"] if is_dropped else text

    def _split_turns(self, chat: Chat) -> list[str]:
        """Render a chat as pieces that take turns: text that is given, and then text that the assistant writes."""
        layout, answers = self._layout, [message for message in chat if message["role"] == "assistant"]
        outline = self._render([_ANSWER if message["role"] == "assistant" else message for message in chat])
        given, *followings = outline.split(_ANSWER["content"])
        if len(followings) != len(answers):
            raise InvalidCellError("does not fit the model's chat template, which leaves out a message's text")
        pieces = []
        for number, (answer, following) in enumerate(zip(answers, followings, strict=True), 1):
            is_last = number == len(answers)
            given = given.removesuffix(layout.opening if is_last else layout.earlier_opening)
            text = self._render_answer(answer)
            prefill = layout.prefill if text.startswith(layout.prefill) else ""
            closing = _find_common_start(layout.closing if is_last else layout.earlier_closing, following)
            pieces += [given + prefill, text[len(prefill) :] + closing]
            given = following[len(closing) :]
        return [*pieces, given]

    def _encode_pieces(self, pieces: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Tokenize the pieces as one text, and mark each token that overlaps a piece of the assistant's."""
        if not self._tokenizer.is_fast:  # it gives no offsets
            parts = [self._tokenize(pieces[0])["input_ids"]]
            parts += [self._tokenizer.encode(piece, add_special_tokens=False, verbose=False) for piece in pieces[1:]]
            is_written = np.repeat(np.arange(len(parts)) % 2 == 1, [len(part) for part in parts])
            return np.concatenate(parts).astype(np.int32), is_written
        encoded = self._tokenize("".join(pieces), return_offsets_mapping=True)
        starts, ends = np.array(encoded["offset_mapping"]).T
        is_written = np.zeros(len(starts), bool)
        for start, end in np.cumsum([len(piece) for piece in pieces[:-1]]).reshape(-1, 2):
            is_written |= (starts < end) & (ends > start)
        return np.array(encoded["input_ids"], np.int32), is_written

    def count_opening_tokens(self, chat: Chat, tokens: np.ndarray) -> int:
        """Count those of a chat's `tokens` that come before the user's first words, such as its system message."""
        opening = [message for message in chat[:1] if message["role"] == "system"]
        return count_common_prefix([self.encode([*opening, _QUESTION]), tokens])

    def find_end_token(self) -> int | None:
        """Return the special token that ends the assistant's turn, or None if there is none."""
        try:
            tokens, is_written = self.encode_with_mask([_QUESTION, _ANSWER])
        except InvalidCellError:
            return None
        visible = [token for token in tokens[is_written].tolist() if self._tokenizer.decode([token]).strip()]
        return visible[-1] if visible and visible[-1] in self._tokenizer.get_added_vocab().values() else None

    def find_prefill(self) -> list[int]:
        """Return the tokens at a prompt's end that a plain answer does not follow, such as `<think>`.

        If there are any, the token before them comes first.
        """
        prompt = self.encode([_QUESTION], as_prompt=True)
        shown = count_common_prefix([prompt, self.encode([_QUESTION, _ANSWER])])
        return prompt[shown - 1 :] if shown < len(prompt) else []
