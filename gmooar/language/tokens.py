"""Prompts and answers as a model's tokens."""

from itertools import takewhile
from typing import Any, NamedTuple

import jinja2
import numpy as np

from gmooar.language.chats import Chat, Example, UnfitCellError, as_chat
from gmooar.runtime.long_texts import shorten

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if loop.last and message.role == 'assistant' else '\\n\\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
"""For chats, where a model has no template of its own."""


class Tokens(NamedTuple):
    """An example's."""

    texts: list[np.ndarray]
    """The prompt with each answer."""
    start: int
    """How many of each are given, and not predicted."""


class Format(NamedTuple):
    tokenizer: Any
    chat: bool
    """Whether a prompt that is text is a user's message."""

    def _of_chat(self, messages: Chat, asking: bool) -> list[int]:
        template = None if self.tokenizer.chat_template else PLAIN_TEMPLATE
        try:
            text = self.tokenizer.apply_chat_template(
                messages, chat_template=template, add_generation_prompt=asking, tokenize=False
            )
        except jinja2.TemplateError as error:
            raise UnfitCellError(f"does not fit the model's chat template: {str(error)[:200]}") from None
        return self.tokenizer.encode(text, add_special_tokens=template is not None, verbose=False)

    def _is_chat(self, prompt: str | Chat) -> bool:
        return bool(prompt) and (self.chat or isinstance(prompt, list))

    def prompt(self, prompt: str | Chat) -> list[int]:
        if self._is_chat(prompt):
            return self._of_chat(as_chat(prompt), asking=True)
        return self.tokenizer.encode(prompt, verbose=False)

    def _whole(self, prompt: str | Chat, answer: str) -> list[int]:
        if self._is_chat(prompt):
            return self._of_chat([*as_chat(prompt), {"role": "assistant", "content": answer}], asking=False)
        assert isinstance(prompt, str)
        # A CSV file cannot be trusted to keep the space between the two.
        space = " " * bool(prompt and not prompt[-1].isspace() and not answer[0].isspace())
        tokens, end = self.tokenizer.encode(prompt + space + answer, verbose=False), self.tokenizer.eos_token_id
        return tokens + [end] * (tokens[-1] != end)

    def _count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _shorten_chat(self, chat: Chat, most: int) -> Chat:
        """Keep the end of each message, and leave out the turns that lie before the last `most` tokens."""
        kept: Chat = []
        tokens = 0
        for message in reversed(chat):
            content = shorten(message["content"], most, self._count_tokens, keep_end=True)
            kept.append({**message, "content": content})
            tokens += self._count_tokens(content)
            if tokens > 2 * most and message["role"] == "user":  # templates want a chat to start with the user
                break
        return kept[::-1]

    def _shorten(self, example: Example, most: int) -> Example:
        """Drop text that `example` would cut anyway, so that a huge cell is not tokenised whole."""
        if isinstance(example.prompt, str):
            prompt: str | Chat = shorten(example.prompt, most, self._count_tokens, keep_end=True)
        else:
            prompt = self._shorten_chat(example.prompt, most)
        shared = ""
        if not prompt and len(example.answers) > 1:  # such a pair has its prompt in what its texts share
            letters = takewhile(lambda pair: pair[0] == pair[1], zip(*example.answers, strict=False))
            shared = example.answers[0][: sum(1 for _ in letters)]
        start = shorten(shared, most, self._count_tokens, keep_end=True)
        answers = (start + shorten(answer[len(shared) :], most, self._count_tokens) for answer in example.answers)
        return Example(prompt, tuple(answers))

    def example(self, example: Example, most: int) -> tuple[Tokens, bool]:
        """And whether it was cut. A long prompt loses its start, down to half of `most`, and then an answer its end."""
        example = self._shorten(example, most)
        texts = [self._whole(example.prompt, answer) for answer in example.answers]
        # Tokens can merge across the prompt's end. A pair with no prompt has it in what its texts share.
        given = [self.prompt(example.prompt)] if example.prompt or len(texts) == 1 else []
        shared = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*given, *texts, strict=False))
        start = max(min(len(list(shared)), min(map(len, texts)) - 1), 1)
        over = max(map(len, texts)) - most
        dropped = max(min(over, start - most // 2), 0)
        opening = texts[0][:1] * (dropped > 0 and texts[0][0] == self.tokenizer.bos_token_id)
        kept = [np.array((opening + text[dropped + len(opening) :])[:most], np.int32) for text in texts]
        return Tokens(kept, start - dropped), over > 0
