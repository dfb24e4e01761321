"""A language model's text, token by token."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.language.chats import UnfitCellError
from gmooar.language.language_model import LanguageModel, Updates
from gmooar.language.messages import Request, Written
from gmooar.language.tokens import Format

_LIKELIEST = 50
"""The tokens that a draw is among, as in transformers."""


def written(base: LanguageModel, form: Format, updates: Updates, request: Request) -> Iterator[Written]:
    """A piece for each token, which may be empty. An unfit request is refused before the first is asked for."""
    try:
        prompt = form.prompt(request.model_dump()["prompt"])
    except UnfitCellError as error:
        raise InputError("prompt", f"it {error}") from None
    if len(prompt) >= base.context:
        raise InputError("prompt", f"it has {len(prompt):,} tokens, and the model reads fewer than {base.context:,}")
    opening = base.tokenizer.eos_token_id if base.tokenizer.bos_token_id is None else base.tokenizer.bos_token_id
    return _pieces(base, updates, request, prompt or [opening])


def _drawn(logits: Tensor, temperature: float, generator: torch.Generator) -> int:
    """Each token has its own noise, so that under one seed, nearly equal distributions give the same token."""
    noise = -torch.empty_like(logits).exponential_(generator=generator).log()
    likeliest = logits.topk(min(_LIKELIEST, len(logits))).indices
    return int(likeliest[(logits + temperature * noise)[likeliest].argmax()])


def _pieces(base: LanguageModel, updates: Updates, request: Request, prompt: list[int]) -> Iterator[Written]:
    def decoded(tokens: list[int]) -> str:
        return base.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    generator, cache, unseen = torch.Generator().manual_seed(request.seed), None, prompt
    # With the prompt's end, since some tokenizers drop the space that a text starts with.
    tokens = prompt[-4:]
    shown, most = len(decoded(tokens)), min(request.max_tokens, base.context - len(prompt))
    for count in range(1, most + 1):
        last = torch.arange(len(unseen), device=base.device)[None] == len(unseen) - 1
        with torch.no_grad():  # not around the loop, since each piece may be asked for by another thread
            output = base.run(torch.tensor([unseen]), updates, last, cache=cache, use_cache=True)
        logits = output.logits[0, -1].float().cpu()
        if count == 1:  # no text that it learned was empty, but a prompt can look like a whole one
            logits[list(base.ends)] = -torch.inf
        token = _drawn(logits, request.temperature, generator)
        tokens += [token] * (token not in base.ends)
        cache = getattr(output, "cache", None)
        unseen = [*unseen, token] if cache is None else [token]
        if token in base.ends or count == most:
            yield Written(text=decoded(tokens)[shown:], ended="finished" if token in base.ends else "at the limit")
            return
        whole = decoded(tokens).rstrip("\ufffd")  # a character may take several tokens
        yield Written(text=whole[shown:], ended=None)
        shown = max(shown, len(whole))
