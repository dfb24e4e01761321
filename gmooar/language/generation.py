"""Generates a language model's text, token by token."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.language.chats import InvalidCellError
from gmooar.language.language_model import LanguageModel, Updates
from gmooar.language.messages import Request, Written
from gmooar.language.tokens import Format

_TOP_K = 50
"""How many of the likeliest tokens a draw is among, as in transformers."""


def generate_pieces(base: LanguageModel, text_format: Format, updates: Updates, request: Request) -> Iterator[Written]:
    """Check a request at once, and return an iterator that generates its text.

    Args:
        base: The base model.
        text_format: Turns the prompt into tokens.
        updates: One solution's updates of the base model's layers.
        request: The prompt and the sampling options.

    Returns:
        A piece of text for each token. A piece may be empty, and the last one says why the text ended.

    Raises:
        InputError: If the prompt does not fit the model's context or its chat template.
    """
    try:
        prompt = text_format.encode_prompt(request.model_dump()["prompt"])
    except InvalidCellError as error:
        raise InputError("prompt", f"it {error}") from None
    if len(prompt) >= base.context:
        raise InputError("prompt", f"it has {len(prompt):,} tokens, and the model reads fewer than {base.context:,}")
    return _generate(base, updates, request, prompt, base.end_tokens | text_format.find_end_tokens())


def _sample_token(logits: Tensor, temperature: float, generator: torch.Generator) -> int:
    """Sample a token from the likeliest ones, by the Gumbel-max trick.

    Each token has its own noise, so that under one seed, nearly equal distributions give the same token.
    """
    noise = -torch.empty_like(logits).exponential_(generator=generator).log()
    likeliest = logits.topk(min(_TOP_K, len(logits))).indices
    scores = logits + temperature * noise
    return int(likeliest[scores[likeliest].argmax()])


def _generate(
    base: LanguageModel, updates: Updates, request: Request, prompt: list[int], end_tokens: set[int]
) -> Iterator[Written]:
    def decode(tokens: list[int]) -> str:
        return base.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    generator = torch.Generator().manual_seed(request.seed)
    cache, uncached = None, prompt
    # The text is decoded after the prompt's end, since some tokenizers drop the space that a text starts with.
    tokens = prompt[-4:]
    sent_length = len(decode(tokens))
    max_tokens = min(request.max_tokens, base.context - len(prompt))
    for count in range(1, max_tokens + 1):
        is_last = torch.arange(len(uncached), device=base.device)[None] == len(uncached) - 1
        with torch.no_grad():  # not around the loop, since each piece may be asked for by another thread
            output = base.run(torch.tensor([uncached]), updates, is_last, cache=cache, use_cache=True)
        logits = output.logits[0, -1].float().cpu()
        if count == 1:  # no training text was empty, but a prompt can look like a whole one
            logits[list(end_tokens)] = -torch.inf
        token = _sample_token(logits, request.temperature, generator)
        is_finished = token in end_tokens
        if not is_finished:
            tokens.append(token)
        cache = getattr(output, "cache", None)
        uncached = [*uncached, token] if cache is None else [token]
        if is_finished or count == max_tokens:
            yield Written(text=decode(tokens)[sent_length:], ended="finished" if is_finished else "at the limit")
            return
        text = decode(tokens).rstrip("\ufffd")  # a character may take several tokens
        yield Written(text=text[sent_length:], ended=None)
        sent_length = max(sent_length, len(text))
