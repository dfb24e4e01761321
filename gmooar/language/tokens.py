"""Turns prompts and answers into a model's tokens."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import jinja2
import numpy as np

from gmooar.language.chats import Chat, Example, InvalidCellError, as_chat
from gmooar.runtime.long_texts import shorten

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if loop.last and message.role == 'assistant' else '\\n\\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
"""The chat template for a model that has none of its own."""


class Tokens(NamedTuple):
    """One tokenized example.

    Attributes:
        texts: For each answer, the token ids of the prompt followed by that answer.
        start: How many tokens at the start of each text are given, and not predicted.
    """

    texts: list[np.ndarray]
    start: int

    @property
    def longest(self) -> int:
        """The number of tokens in the longest text."""
        return max(len(text) for text in self.texts)


def _count_common_prefix(sequences: Sequence[Sequence[Any]]) -> int:
    """Count the items that all the sequences start with."""
    common = takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))
    return sum(1 for _ in common)


class Format(NamedTuple):
    """The way in which a problem's texts become tokens.

    Attributes:
        tokenizer: The base model's tokenizer.
        chat: Whether a prompt that is text is formatted as a user's message.
    """

    tokenizer: Any
    chat: bool

    def _encode_chat(self, messages: Chat, add_generation_prompt: bool) -> list[int]:
        template = None if self.tokenizer.chat_template else PLAIN_TEMPLATE
        try:
            text = self.tokenizer.apply_chat_template(
                messages, chat_template=template, add_generation_prompt=add_generation_prompt, tokenize=False
            )
        except jinja2.TemplateError as error:
            raise InvalidCellError(f"does not fit the model's chat template: {str(error)[:200]}") from None
        return self.tokenizer.encode(text, add_special_tokens=template is not None, verbose=False)

    def _is_chat(self, prompt: str | Chat) -> bool:
        return bool(prompt) and (self.chat or isinstance(prompt, list))

    def encode_prompt(self, prompt: str | Chat) -> list[int]:
        """Return the token ids of `prompt`, up to where the answer starts.

        Raises:
            InvalidCellError: If the model's chat template refuses the messages.
        """
        if self._is_chat(prompt):
            return self._encode_chat(as_chat(prompt), add_generation_prompt=True)
        return self.tokenizer.encode(prompt, verbose=False)

    def _encode_with_answer(self, prompt: str | Chat, answer: str) -> list[int]:
        if self._is_chat(prompt):
            return self._encode_chat(
                [*as_chat(prompt), {"role": "assistant", "content": answer}], add_generation_prompt=False
            )
        assert isinstance(prompt, str)
        # A CSV file cannot be trusted to keep the space between the two.
        needs_space = prompt and not prompt[-1].isspace() and not answer[0].isspace()
        text = f"{prompt} {answer}" if needs_space else prompt + answer
        tokens, end = self.tokenizer.encode(text, verbose=False), self.tokenizer.eos_token_id
        return tokens if tokens[-1] == end else [*tokens, end]

    def _count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _shorten_chat(self, chat: Chat, max_tokens: int) -> Chat:
        """Keep the end of each message, and leave out the turns that lie well before the last `max_tokens` tokens."""
        kept: Chat = []
        tokens = 0
        for message in reversed(chat):
            content = shorten(message["content"], max_tokens, self._count_tokens, keep_end=True)
            kept.append({**message, "content": content})
            tokens += self._count_tokens(content)
            if tokens > 2 * max_tokens and message["role"] == "user":  # templates want a chat to start with the user
                break
        return kept[::-1]

    def _shorten(self, example: Example, max_tokens: int) -> Example:
        """Drop text that would be truncated anyway, so that a huge cell is not tokenized whole."""
        if isinstance(example.prompt, str):
            prompt: str | Chat = shorten(example.prompt, max_tokens, self._count_tokens, keep_end=True)
        else:
            prompt = self._shorten_chat(example.prompt, max_tokens)
        prefix = ""
        if not prompt and len(example.answers) > 1:  # such a pair's prompt is the common prefix of its texts
            prefix = example.answers[0][: _count_common_prefix(example.answers)]
        short_prefix = shorten(prefix, max_tokens, self._count_tokens, keep_end=True)
        endings = [shorten(answer[len(prefix) :], max_tokens, self._count_tokens) for answer in example.answers]
        return Example(prompt, tuple(short_prefix + ending for ending in endings))

    def encode_example(self, example: Example, max_tokens: int) -> tuple[Tokens, bool]:
        """Tokenize an example, and truncate it if it is too long.

        A long prompt first loses its start, down to half of `max_tokens`. Then an answer loses its end.

        Args:
            example: A prompt with its answers.
            max_tokens: The most tokens for the prompt and one answer together.

        Returns:
            The tokens, and whether they were truncated.

        Raises:
            InvalidCellError: If the model's chat template refuses the messages.
        """
        example = self._shorten(example, max_tokens)
        texts = [self._encode_with_answer(example.prompt, answer) for answer in example.answers]
        # Tokens can merge across the prompt's end, so only those that the texts still start with count as given.
        # For a pair with no prompt, the given tokens are the common prefix of its texts.
        if example.prompt or len(texts) == 1:
            given = _count_common_prefix([self.encode_prompt(example.prompt), *texts])
        else:
            given = _count_common_prefix(texts)
        lengths = [len(text) for text in texts]
        start = max(min(given, min(lengths) - 1), 1)
        excess = max(lengths) - max_tokens
        dropped = max(min(excess, start - max_tokens // 2), 0)
        if dropped > 0 and texts[0][0] == self.tokenizer.bos_token_id:  # it replaces the first token that is kept
            kept = [[texts[0][0], *text[dropped + 1 :]] for text in texts]
        else:
            kept = [text[dropped:] for text in texts]
        return Tokens([np.array(text[:max_tokens], np.int32) for text in kept], start - dropped), excess > 0
