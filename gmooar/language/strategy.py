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

_LEAST_CHANCE = 1e-9


class PerTextStrategy(StepStrategy):
    """Gives each text a reference vector or a corner, by importance sampling, and trains on a raw weighted sum.

    A text gets a vector as often as it can teach that solution: by the vector's weight on the text's objectives, and
    by its weight away from those that the base model is the best at. The reference vectors move a few times,
    normalized among themselves, since texts differ far more than solutions do.
    """

    Settings = PerTextSettings
    settings: PerTextSettings
    problem: LanguageProblem

    def __init__(self, settings: PerTextSettings, context: StepContext) -> None:
        super().__init__(settings, context)
        self.normalizer = build_normalizer(settings.per_objective, self.device)
        self._prober = Prober(self.problem, self.network, self.references)

    def moves_vectors(self, step: int) -> bool:
        return self.settings.moves.is_due(step, self.steps, len(self.references.vectors))

    def probe_coverage_gradient(self, batch: Texts, step: int) -> Tensor:
        texts = batch.one_of_each()
        losses = self._prober.measure_solutions(texts, step)
        self.normalizer.observe(losses, weight=1)
        return self._prober.compute_coverage_gradient(texts, step, losses, self.normalizer, self.get_reference_point())

    def _build_pool(self) -> Tensor:
        corners = [self.references.corners] * self.settings.corner_repeats
        return torch.cat([self.references.vectors.detach(), *corners])

    def _compute_chances(self, batch: Texts, vectors: Tensor) -> Tensor:
        """Computes how likely each text is to get each vector, shape (texts, vectors), at no particular scale."""
        learns = vectors @ (~self.normalizer.reaches_zero).to(vectors)
        return (batch.counts > 0).to(vectors) @ self.compute_weights(vectors).T * learns + _LEAST_CHANCE

    def draw_vectors(self, batch: Texts, step: int) -> Tensor:
        pool = self._build_pool()
        chosen = torch.multinomial(self._compute_chances(batch, pool), 1, generator=self.references.generator)
        return pool[chosen[:, 0]]

    def compute_text_losses(self, batch: Texts, vectors: Tensor) -> Tensor:
        """Computes each text's losses, divided by how much likelier its vector was than by chance.

        That keeps their mean unbiased. The shape is (texts, objectives).
        """
        usual_chances = self._compute_chances(batch, self._build_pool()).mean(dim=1)
        likelier = self._compute_chances(batch, vectors).diagonal() / usual_chances
        return self.problem.compute_row_losses(self.network, vectors, batch) / likelier[:, None]

    def compute_loss(self, batch: Texts, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        points = self.normalizer(self.compute_text_losses(batch, vectors))
        return weighted_sum(points, self.compute_weights(vectors) * self.normalizer.range).mean(), points

    def get_reference_point(self) -> Tensor:
        return torch.full_like(self.references.reference_point, self.settings.reference_at)

    def compute_rays(self, weights: Tensor) -> Rays:
        ranges = self.normalizer.range
        return compute_rays_in_units(weights, ranges, torch.ones_like(ranges))

    def named_state(self) -> State:
        return {"normalizer": self.normalizer}
