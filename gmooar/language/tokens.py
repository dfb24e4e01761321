"""Turns prompts and answers into a model's tokens."""

import datetime
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gmooar.language.chat_template import ChatTemplate, count_common_prefix, find_reasoning
from gmooar.language.chats import Chat, Example, InvalidCellError, as_chat
from gmooar.language.cutting import Span, Tokens, cut_chat, cut_texts, find_spans, shorten_example

_REASONING_SAMPLE = 40
"""So many characters of an answer's reasoning are looked for in the tokens that are learned."""


class Encoded(NamedTuple):
    """One row's tokens for one objective.

    Attributes:
        windows: What the model learns from. A long chat has several, and a pair whose tokens are equal has none.
        is_cut: Whether the row is too long for one window.
        lacks_reasoning: Whether the chat template keeps some reasoning from being learned.
    """

    windows: list[Tokens]
    is_cut: bool
    lacks_reasoning: bool = False


@dataclass(frozen=True)
class Format:
    """The way in which a problem's texts become tokens.

    Attributes:
        tokenizer: The base model's tokenizer.
        chat: Whether a prompt that is text is formatted as a user's message.
        date: The day that the chat template prints as today. The default is the real one.
        dropped_prefill: Text that the chat template ends a prompt with, but that the training examples lacked.
        end_token: The token that ends the assistant's turn in training. By default, it is the template's own.
        opens_prompts: Whether a prompt that is text follows the start token, as the training examples did.
        first_design: Whether to learn a chat's last message alone, as the model's own template writes it, to cut a pair
            wherever it differs, and to add no start token. A run that began under those rules keeps them.
    """

    tokenizer: Any
    chat: bool
    date: datetime.date | None = None
    dropped_prefill: str = ""
    end_token: int | None = None
    opens_prompts: bool = False
    first_design: bool = False

    @property
    def start_token(self) -> int:
        """The token that stands for an empty prompt: BOS, or else the end-of-text token, which separates texts."""
        return self.tokenizer.eos_token_id if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id

    @cached_property
    def _prompt_template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer, self.date)

    @cached_property
    def training_template(self) -> ChatTemplate:
        """The chat template that writes the examples."""
        return ChatTemplate(self.tokenizer, self.date, for_training=True)

    def _is_chat(self, prompt: str | Chat) -> bool:
        return bool(prompt) and (self.chat or isinstance(prompt, list))

    def find_end_tokens(self) -> set[int]:
        """Return the token that ends the assistant's turn, if there is one. It need not be the model's end of text."""
        token = self._prompt_template.find_end_token() if self.end_token is None else self.end_token
        return set() if token is None else {token}

    def encode_prompt(self, prompt: str | Chat) -> list[int]:
        """Return the token ids of `prompt`, up to where the answer starts. An empty prompt is the start token.

        Raises:
            InvalidCellError: If the model's chat template refuses the messages.
        """
        tokens = self._tokenize_prompt(prompt)
        if (self.opens_prompts and not self._is_chat(prompt)) or not tokens:
            return self._add_start_token(tokens)
        return tokens

    def _add_start_token(self, tokens: list[int]) -> list[int]:
        return tokens if tokens[:1] == [self.start_token] else [self.start_token, *tokens]

    def _tokenize_prompt(self, prompt: str | Chat) -> list[int]:
        if self._is_chat(prompt):
            return self._prompt_template.encode(as_chat(prompt), as_prompt=True, without_suffix=self.dropped_prefill)
        return self.tokenizer.encode(prompt, verbose=False)

    def encode_example(self, example: Example, max_tokens: int) -> Encoded:
        """Tokenize an example, and cut it if it is too long.

        A long prompt first loses its start, down to half of `max_tokens`, but a chat keeps its system message. Then an
        answer loses its end. What a pair's answers have in common is cut as a prompt is.

        Args:
            example: A prompt with its answers.
            max_tokens: The most tokens for the prompt and one answer together.

        Raises:
            InvalidCellError: If the model's chat template refuses the messages, or there is no token to predict.
        """
        example = shorten_example(example, max_tokens, self._count_tokens)
        if self._is_chat(example.prompt) and not self.first_design:
            return self._encode_chats(example, max_tokens)
        if self._is_chat(example.prompt):
            texts = [self._prompt_template.encode(chat) for chat in example.to_chats()]
        else:
            texts = [self._encode_text(str(example.prompt), answer) for answer in example.answers]
        # Tokens can merge across the prompt's end, so only those that the texts still start with count as given.
        # For a pair with no prompt, the given tokens are the common prefix of its texts.
        prompts = [self._tokenize_prompt(example.prompt)] if example.prompt or len(texts) == 1 else []
        given = count_common_prefix([*prompts, *texts])
        if not given and not self.first_design:  # or else nothing would predict the first token
            texts, given = [self._add_start_token(text) for text in texts], 1
        head = int(texts[0][0] == self.tokenizer.bos_token_id)
        return self._cut([np.array(text) for text in texts], given, head, max_tokens)

    def _count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _encode_text(self, prompt: str, answer: str) -> list[int]:
        # A CSV file cannot be trusted to keep the space between the two.
        needs_space = prompt and not prompt[-1].isspace() and not answer[0].isspace()
        text = f"{prompt} {answer}" if needs_space else prompt + answer
        tokens, end = self.tokenizer.encode(text, verbose=False), self.tokenizer.eos_token_id
        return tokens if tokens[-1] == end else [*tokens, end]

    def _cut(self, texts: list[np.ndarray], given: int, head: int, max_tokens: int) -> Encoded:
        """Cut one answer or a pair, of which all is learned after the `given` tokens."""
        shortest, is_cut = min(map(len, texts)), max(map(len, texts)) > max_tokens
        if shortest < 2:
            raise InvalidCellError("has no token to predict")
        anchor = start = max(min(given, shortest - 1), 1)
        if len(texts) > 1 and not self.first_design:
            if np.array_equal(texts[0], texts[1]):
                return Encoded([], is_cut=False)
            anchor = max(min(count_common_prefix(texts), shortest - 1), start)
        return Encoded([cut_texts(texts, start, anchor, head, max_tokens)], is_cut)

    def _encode_chats(self, example: Example, max_tokens: int) -> Encoded:
        template, chats = self.training_template, example.to_chats()
        texts, masks = zip(*map(template.encode_with_mask, chats), strict=True)
        learned = [_select_turns(find_spans(mask), chats[0], example.learned_turns) for mask in masks]
        is_cut = max(map(len, texts)) > max_tokens
        head = min(template.count_opening_tokens(chats[0], texts[0]), max_tokens // 4) if is_cut else 0
        if len(texts) == 1:
            encoded = Encoded(cut_chat(texts[0], learned[0], head, max_tokens), is_cut)
        else:
            given = min(count_common_prefix(texts), *(turns[0][0] for turns in learned))
            ended = [text[: turns[0][1]] for text, turns in zip(texts, learned, strict=True)]
            encoded = self._cut(ended, given, head, max_tokens)
        lacks_reasoning = any(
            self._lacks_reasoning([chat[index] for index in (*example.learned_turns, -1)], text, turns)
            for chat, text, turns in zip(chats, texts, learned, strict=True)
        )
        return encoded._replace(lacks_reasoning=lacks_reasoning)

    def _lacks_reasoning(self, answers: Chat, text: np.ndarray, turns: list[Span]) -> bool:
        samples = [sample for sample in (find_reasoning(answer)[:_REASONING_SAMPLE] for answer in answers) if sample]
        if not samples:
            return False
        tokens = [token for start, end in turns for token in text[start:end].tolist()]
        learned = self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return not all(sample in learned for sample in samples)


def _select_turns(turns: list[Span], chat: Chat, learned_turns: tuple[int, ...]) -> list[Span]:
    """Return those of the assistant's `turns` that are learned: the last one, and those of `learned_turns`."""
    earlier = [index for index, message in enumerate(chat[:-1]) if message["role"] == "assistant"]
    if not learned_turns:
        turns = turns[-1:]
    elif len(learned_turns) < len(earlier):
        if len(turns) != len(earlier) + 1:
            raise InvalidCellError("has turns to leave out, which the model's chat template does not tell apart")
        turns = [*(turn for turn, index in zip(turns, earlier, strict=False) if index in learned_turns), turns[-1]]
    turns = [(max(start, 1), end) for start, end in turns if end > 1]  # nothing predicts the first token
    if not turns:
        raise InvalidCellError("has no token to predict")
    return turns
