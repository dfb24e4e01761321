"""Computes the `imitate`, `prefer` and `stay` losses, in one pass over examples of any objectives."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from gmooar.language.cutting import Tokens
from gmooar.language.language_model import LanguageModel
from gmooar.language.precision import InFloat32
from gmooar.language.spec import ImitateSpec, LanguageObjective, PreferSpec, StaySpec

if TYPE_CHECKING:
    from gmooar.language.adapters import Adapters

_LOGITS_AT_ONCE = 2**22


class Sums(NamedTuple):
    """Each example's sums for each objective, all of shape (examples, objectives).

    Added up over the examples and divided by the sum of `Texts.counts`, they become means over tokens or pairs.

    Attributes:
        losses: The negative log-likelihood, the DPO loss or the KL divergence.
        hits: The tokens that were guessed, or the pairs that were won. A tied pair counts half.
        margins: The DPO margin, which is 0 for other objectives.
    """

    losses: Tensor
    hits: Tensor
    margins: Tensor


def _score_tokens(logits: Tensor, next_tokens: Tensor, base_logits: Tensor | None) -> Tensor:
    """Score each predicted token, shape (tokens, 4).

    The columns are its log-likelihood, whether it was the likeliest, its log-likelihood under the base model, and the
    KL divergence from the base model. Without `base_logits`, the last two are 0.
    """
    log_probs = logits.float().log_softmax(dim=1)
    columns = [log_probs.gather(1, next_tokens[:, None])[:, 0], (logits.argmax(dim=1) == next_tokens).float()]
    if base_logits is None:
        return functional.pad(torch.stack(columns, dim=1), (0, 2))
    base_log_probs = base_logits.float().log_softmax(dim=1)
    columns.append(base_log_probs.gather(1, next_tokens[:, None])[:, 0])
    columns.append((log_probs.exp() * (log_probs - base_log_probs)).sum(dim=1))
    return torch.stack(columns, dim=1)


class Texts:
    """A padded batch of examples. Each belongs to one objective, and also serves any `stay` with no texts of its own.

    Args:
        base: The base model, on whose device the batch lies.
        objectives: The problem's objectives.
        examples: Pairs of an objective's index and one of its examples.
        in_float32: What a model in bfloat16 computes in float32. By default that is the logits, if an objective
            compares them with the base model's.

    Attributes:
        counts: What each example counts for each objective, shape (examples, objectives): its predicted tokens, or 1
            for a `prefer` objective, or 0 if it does not serve the objective.
    """

    def __init__(
        self,
        base: LanguageModel,
        objectives: Sequence[LanguageObjective],
        examples: Sequence[tuple[int, Tokens]],
        in_float32: InFloat32 | None = None,
    ) -> None:
        self._only_imitates = all(isinstance(objective, ImitateSpec) for objective in objectives)
        self._in_float32: InFloat32 = in_float32 or ("nothing" if self._only_imitates else "logits")
        self._base, self._objectives, self._examples = base, objectives, examples
        # The model gets a row for each text, so a pair takes two.
        texts = [
            (number, text, example.start) for number, (_, example) in enumerate(examples) for text in example.texts
        ]
        tokens = pad_sequence([torch.from_numpy(text).long() for _, text, _ in texts], batch_first=True)
        example_of_text, lengths, starts = torch.tensor([(number, len(text), start) for number, text, start in texts]).T
        positions = torch.arange(1, tokens.shape[1])
        is_predicted = (starts[:, None] <= positions) & (positions < lengths[:, None])
        for row, number in enumerate(example_of_text.tolist()):
            for start, end in examples[number][1].gaps:
                is_predicted[row, start - 1 : end - 1] = False
        is_first_text = torch.from_numpy(np.diff(example_of_text.numpy(), prepend=-1) > 0)
        self._inputs = tokens[:, :-1].to(base.device)
        self._next_tokens = tokens[:, 1:][is_predicted].to(base.device)
        self._logits_mask = is_predicted.to(base.device)
        self._example_of_text = example_of_text.to(base.device)
        self._signs = (2.0 * is_first_text - 1).to(base.device)  # -1 for a rejected text, and otherwise 1
        self._texts_of_example = functional.one_hot(example_of_text).T.float().to(base.device)

        is_owner = functional.one_hot(torch.tensor([index for index, _ in examples]), len(objectives)).bool()
        uses_all_texts = torch.tensor([isinstance(each, StaySpec) and not each.column for each in objectives])
        counts_tokens = torch.tensor([not isinstance(each, PreferSpec) for each in objectives])
        predicted = torch.zeros(len(examples)).index_add(0, example_of_text, is_predicted.sum(dim=1).float())
        self.counts = ((is_owner | uses_all_texts) * torch.where(counts_tokens, predicted[:, None], 1)).to(base.device)
        self._slices: dict[range, Texts] = {}

    def take(self, rows: slice) -> "Texts":
        """Return the batch of the examples in `rows`. It is cached, so that its base logits are computed only once."""
        everything = range(len(self._examples))
        taken = everything[rows]
        if taken == everything:
            return self
        if taken not in self._slices:
            self._slices[taken] = Texts(self._base, self._objectives, self._examples[rows], self._in_float32)
        return self._slices[taken]

    def take_one_per_objective(self) -> "Texts":
        """Return a batch of each objective's last example."""
        return Texts(self._base, self._objectives, list(dict(self._examples).items()), self._in_float32)

    @cached_property
    @torch.no_grad()
    def _base_logits(self) -> Tensor:
        """The base model's logits at the predicted tokens. They are cached, as many vectors may share one batch."""
        return self._base.run(self._inputs, {}, self._logits_mask, self._in_float32).logits[0]

    def compute_sums(self, adapters: "Adapters", vectors: Tensor) -> Sums:
        """Run the adapted model on the batch, and compute each example's sums for every objective that it serves.

        Args:
            adapters: The updates of the base model.
            vectors: A vector for each example, shape (examples, objectives), or one for all, shape (1, objectives).
        """
        likelihood, guessed, base_likelihood, divergence = self._score_texts(adapters, vectors).T
        # Summed over a pair, this is the chosen text's gain over the base model minus the rejected text's.
        gained = self._signs * (likelihood - base_likelihood)
        by_example = torch.stack([likelihood, guessed, divergence, gained]) @ self._texts_of_example.T
        likelihood, guessed, divergence, gained = by_example
        zeros = torch.zeros_like(gained)
        columns = []
        for objective in self._objectives:
            if isinstance(objective, PreferSpec):
                margin = objective.beta * gained
                columns.append(Sums(-functional.logsigmoid(margin), hits=(margin.sign() + 1) / 2, margins=margin))
            elif isinstance(objective, ImitateSpec):
                columns.append(Sums(-likelihood, hits=guessed, margins=zeros))
            else:
                columns.append(Sums(divergence, hits=zeros, margins=zeros))
        serves = self.counts > 0
        losses, hits, margins = (torch.stack(field, dim=1) * serves for field in zip(*columns, strict=True))
        return Sums(losses, hits, margins)

    def _score_texts(self, adapters: "Adapters", vectors: Tensor) -> Tensor:
        """Return the columns of `_score_tokens` summed over each text, shape (texts, 4)."""
        base_logits = None if self._only_imitates else self._base_logits
        if not torch.is_grad_enabled() and adapters.is_base(vectors):
            logits = self._base_logits
        else:
            updates = adapters.by_row(vectors[self._example_of_text] if len(vectors) > 1 else vectors)
            logits = self._base.run(self._inputs, updates, self._logits_mask, self._in_float32).logits[0]
        # The tokens are scored in checkpointed chunks, so that little more than the logits is held in memory.
        size = max(_LOGITS_AT_ONCE // logits.shape[1], 1)
        logit_chunks = logits.split(size)
        base_chunks = [None] * len(logit_chunks) if base_logits is None else base_logits.split(size)
        chunks = zip(logit_chunks, self._next_tokens.split(size), base_chunks, strict=True)
        by_token = torch.cat([checkpoint(_score_tokens, *chunk, use_reentrant=False) for chunk in chunks])
        by_position = by_token.new_zeros(*self._logits_mask.shape, 4)
        return by_position.masked_scatter(self._logits_mask[..., None], by_token).sum(dim=1)
