"""The three losses, from one pass over examples of any objectives."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from gmooar.language.language_model import LanguageModel
from gmooar.language.spec import ImitateSpec, LanguageObjective, PreferSpec, StaySpec
from gmooar.language.tokens import Tokens

if TYPE_CHECKING:
    from gmooar.language.adapters import Adapters

_LOGITS_AT_ONCE = 2**22


class Sums(NamedTuple):
    """Each of shape (examples, objectives). Over examples, they are divided by the sum of the counts."""

    losses: Tensor
    hits: Tensor
    margins: Tensor


def _by_token(logits: Tensor, next_tokens: Tensor, base_logits: Tensor | None) -> Tensor:
    """Its log-likelihood and whether it was the likeliest; the base's log-likelihood, and the KL divergence from it."""
    own = logits.float().log_softmax(dim=1)
    found = [own.gather(1, next_tokens[:, None])[:, 0], (logits.argmax(dim=1) == next_tokens).float()]
    if base_logits is None:
        return functional.pad(torch.stack(found, dim=1), (0, 2))
    base = base_logits.float().log_softmax(dim=1)
    found += [base.gather(1, next_tokens[:, None])[:, 0], (own.exp() * (own - base)).sum(dim=1)]
    return torch.stack(found, dim=1)


class Texts:
    """A batch. Each example is one objective's, and also serves any `stay` that has no texts of its own."""

    def __init__(
        self, base: LanguageModel, objectives: Sequence[LanguageObjective], examples: Sequence[tuple[int, Tokens]]
    ) -> None:
        self._base, self._objectives, self._examples = base, objectives, examples
        texts = [(row, text, own.start) for row, (_, own) in enumerate(examples) for text in own.texts]
        tokens = pad_sequence([torch.from_numpy(text).long() for _, text, _ in texts], batch_first=True)
        rows, lengths, starts = torch.tensor([(row, len(text), start) for row, text, start in texts]).T
        places = torch.arange(1, tokens.shape[1])
        wanted = (starts[:, None] <= places) & (places < lengths[:, None])
        first = torch.from_numpy(np.diff(rows.numpy(), prepend=-1) > 0)
        self._inputs, self._next, self._wanted, self._rows, self._signs = (
            each.to(base.device) for each in (tokens[:, :-1], tokens[:, 1:][wanted], wanted, rows, 2.0 * first - 1)
        )
        self._of_example = functional.one_hot(rows).T.float().to(base.device)

        owners = functional.one_hot(torch.tensor([place for place, _ in examples]), len(objectives)).bool()
        serves = owners | torch.tensor([isinstance(each, StaySpec) and not each.column for each in objectives])
        by_token = torch.tensor([not isinstance(each, PreferSpec) for each in objectives])
        predicted = torch.zeros(len(examples)).index_add(0, rows, wanted.sum(dim=1).float())
        self.counts = (serves * torch.where(by_token, predicted[:, None], 1)).to(base.device)
        """The tokens or the pair that each example has for each objective."""
        self._shares: dict[range, Texts] = {}

    def take(self, rows: slice) -> "Texts":
        """It is kept, with its base model's logits."""
        if (taken := range(len(self._examples))[rows]) == range(len(self._examples)):
            return self
        if taken not in self._shares:
            self._shares[taken] = Texts(self._base, self._objectives, self._examples[rows])
        return self._shares[taken]

    def one_of_each(self) -> "Texts":
        return Texts(self._base, self._objectives, list(dict(self._examples).items()))

    @cached_property
    @torch.no_grad()
    def _base_logits(self) -> Tensor:
        """Kept, as several vectors may be scored on one batch."""
        return self._base.run(self._inputs, {}, self._wanted).logits[0]

    def sums(self, adapters: "Adapters", vectors: Tensor) -> Sums:
        """With a vector for each example, or one for all."""
        only_imitates = all(isinstance(objective, ImitateSpec) for objective in self._objectives)
        base_logits = None if only_imitates else self._base_logits
        if not torch.is_grad_enabled() and adapters.is_base(vectors):
            logits = self._base_logits
        else:
            updates = adapters.by_row(vectors[self._rows] if len(vectors) > 1 else vectors)
            logits = self._base.run(self._inputs, updates, self._wanted).logits[0]
        # In pieces that are worked out again for the gradient, so that little more than the logits is held.
        size = max(_LOGITS_AT_ONCE // logits.shape[1], 1)
        pieces = logits.split(size)
        bases = [None] * len(pieces) if base_logits is None else base_logits.split(size)
        parts = zip(pieces, self._next.split(size), bases, strict=True)
        by_token = torch.cat([checkpoint(_by_token, *part, use_reentrant=False) for part in parts])
        by_place = by_token.new_zeros(*self._wanted.shape, 4).masked_scatter(self._wanted[..., None], by_token)
        likelihood, guessed, base_likelihood, divergence = by_place.sum(dim=1).T
        gained = self._signs * (likelihood - base_likelihood)
        likelihood, guessed, divergence, gained = (
            torch.stack([likelihood, guessed, divergence, gained]) @ self._of_example.T
        )
        none, columns = torch.zeros_like(gained), []
        for objective in self._objectives:
            if isinstance(objective, PreferSpec):
                margin = objective.beta * gained
                columns.append([-functional.logsigmoid(margin), (margin.sign() + 1) / 2, margin])
            else:
                columns.append(
                    [-likelihood, guessed, none] if isinstance(objective, ImitateSpec) else [divergence, none, none]
                )
        return Sums(*(torch.stack(own, dim=1) * (self.counts > 0) for own in zip(*columns, strict=True)))
