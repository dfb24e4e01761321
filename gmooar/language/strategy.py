"""GMOOAR's step strategy for a language model."""

import torch
from torch import Tensor

from gmooar.core.method import State
from gmooar.language.losses import Texts
from gmooar.language.problem import LanguageProblem
from gmooar.language.strategy_settings import PerTextSettings
from gmooar.methods.probing import Prober
from gmooar.methods.ranges import build_normalizer
from gmooar.methods.scalarizing import compute_rays_in_units
from gmooar.methods.strategy import StepContext, StepStrategy
from gmooar.pareto.scalarization import weighted_sum
from gmooar.schema.results import Rays

_MIN_CHANCE = 1e-9


class PerTextStrategy(StepStrategy):
    """A strategy that gives each text a reference vector or a corner by importance sampling, with a raw weighted sum.

    A text gets a vector in proportion to how much it can teach that solution: the vector's weight on the text's
    objectives, times its weight on the objectives that the base model is not already the best at. The reference vectors
    move a few times. Their losses are then normalized among themselves, since texts differ far more than solutions do.

    Args:
        settings: The strategy's settings.
        context: The run.
    """

    Settings = PerTextSettings
    settings: PerTextSettings
    problem: LanguageProblem

    def __init__(self, settings: PerTextSettings, context: StepContext) -> None:
        super().__init__(settings, context)
        self.normalizer = build_normalizer(settings.per_objective, self.device)
        self._prober = Prober(self.problem, self.network, self.references)
        self._last_losses = torch.empty(0)

    def moves_vectors(self, step: int) -> bool:
        """Return whether `step` is one of the few at which the reference vectors move."""
        return self.settings.moves.is_due(step, self.steps, len(self.references.vectors))

    def probe_coverage_gradient(self, batch: Texts, step: int) -> Tensor:
        """Compute the reference vectors' gradient on one text for each objective, normalized by those losses alone."""
        texts = batch.take_one_per_objective()
        losses = self._prober.measure_solutions(texts, step)
        self.normalizer.observe(losses, weight=1)
        return self._prober.compute_coverage_gradient(texts, step, losses, self.normalizer, self.get_reference_point())

    def _build_pool(self) -> Tensor:
        corners = [self.references.corners] * self.settings.corner_repeats
        return torch.cat([self.references.vectors.detach(), *corners])

    def _compute_chances(self, batch: Texts, vectors: Tensor) -> Tensor:
        """Compute how likely each text is to get each vector, shape (texts, vectors), at no particular scale."""
        weight_off_base = vectors @ (~self.normalizer.reaches_zero).to(vectors)
        weight_on_text = (batch.counts > 0).to(vectors) @ self.compute_weights(vectors).T
        return weight_on_text * weight_off_base + _MIN_CHANCE

    def draw_vectors(self, batch: Texts, step: int) -> Tensor:
        """Draw a reference vector or a corner for each text, shape (texts, objectives)."""
        pool = self._build_pool()
        chosen = torch.multinomial(self._compute_chances(batch, pool), 1, generator=self.references.generator)
        return pool[chosen[:, 0]]

    def compute_text_losses(self, batch: Texts, vectors: Tensor) -> Tensor:
        """Compute each text's losses, divided by how much likelier its vector was than under uniform sampling.

        That keeps their mean unbiased.

        Args:
            batch: The texts.
            vectors: The vector that was drawn for each text, shape (texts, objectives).

        Returns:
            The weighted losses, shape (texts, objectives).
        """
        mean_chances = self._compute_chances(batch, self._build_pool()).mean(dim=1)
        ratios = self._compute_chances(batch, vectors).diagonal() / mean_chances
        losses = self.problem.compute_row_losses(self.network, vectors, batch)
        self._last_losses = losses.detach()
        return losses / ratios[:, None]

    def compute_loss(self, batch: Texts, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Return the mean of the texts' weighted sums, in the losses' own units, and the texts' points."""
        losses = self.compute_text_losses(batch, vectors)
        return weighted_sum(losses, self.compute_weights(vectors)).mean(), self.normalizer(losses)

    def to_losses(self, points: Tensor) -> Tensor:
        """Return the losses of the last batch, whose `points` also hold the weights of importance sampling."""
        return self._last_losses

    def get_reference_point(self) -> Tensor:
        """Return the fixed normalized reference point of the settings."""
        return torch.full_like(self.references.reference_point, self.settings.reference_at)

    def compute_rays(self, weights: Tensor) -> Rays:
        """Compute the rays of a weighted sum in the losses' own units."""
        ranges = self.normalizer.range
        return compute_rays_in_units(weights, ranges, torch.ones_like(ranges))

    def named_state(self) -> State:
        """Return the normalizer, which is all the state that it keeps."""
        return {"normalizer": self.normalizer}
