"""GMOOAR on a user's network: the loop that a user would write around `ConditionedModule`."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.conditioners.offsets import Offsets
from gmooar.core.conditioner import Conditioner
from gmooar.core.method import BuiltInMethod, State
from gmooar.core.problem import BaseProblem
from gmooar.core.weights import find_unfrozen_batch_norms
from gmooar.methods.preference_sampler import PreferenceSampler
from gmooar.methods.spec import GmooarSpec
from gmooar.network.conditioned import ConditionedModule
from gmooar.network.norm_statistics import count_batches, recompute_statistics
from gmooar.network.one_solution import OneSolution
from gmooar.network.settings import LoopSettings
from gmooar.pareto.slider import Slider
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec

_FROZEN_NORMS_FROM = 0.7
_FROZEN_NORMS_RATE = 0.3


class NetworkMethod(BuiltInMethod):
    """A method that trains one preference on each batch, as `ConditionedModule` chooses it."""

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        assert isinstance(spec.method, GmooarSpec) and spec.solutions
        self._settings = LoopSettings.model_validate(self._recipe.method)
        slider: Any = getattr(self.network, "slider", None)
        if slider is None:
            slider = Slider([None] * problem.objectives, has_weights=spec.method.scalariser != "tchebycheff")
        self._sampler = PreferenceSampler(
            slider,
            spec.method,
            solutions=spec.solutions,
            learning_rate=spec.training.vector_learning_rate or 0,
            steps=steps * self._accumulator.batches,
            seed=spec.seed,
            reference_point=spec.reference_point,
        )
        self._names = problem.description.objective_names
        self._net = ConditionedModule(self.network, self._names, self._sampler)
        self._known_vectors = self._sampler.vectors
        self.vectors = self._known_vectors.float().to(self.device)
        # Offsets give each solution its own statistics. Any other conditioner's must learn to share them.
        shares_statistics = not isinstance(self.network, Offsets)
        self._shared_norms = find_unfrozen_batch_norms(self.network.base_model) if shares_statistics else []

    def step(self, batch: Any, step: int) -> Tensor:
        """Sample a preference, scalarize the batch's losses there, and descend."""
        net = self._net
        net.sample_preference()
        if self._freezes_norms(step):
            for norm in self._shared_norms:
                norm.eval()
        (losses,) = self.losses(batch, net.preference[None].to(self.device, non_blocking=True))
        loss = net.scalarize(dict(zip(self._names, losses.unbind(), strict=True)))
        if self._sampler.vectors is not self._known_vectors:
            self._known_vectors = self._sampler.vectors
            self.vectors.copy_(self._known_vectors)
        return self.descend(loss / self._settings.loss_unit, step)

    def _freezes_norms(self, step: int) -> bool:
        return bool(self._shared_norms) and step / self.steps >= _FROZEN_NORMS_FROM

    def _get_rate_factor(self, step: int) -> float:
        return _FROZEN_NORMS_RATE if self._freezes_norms(step) else 1  # a frozen norm does not absorb a large step

    def named_state(self) -> State:
        """Return the common state, and the sampler."""
        return super().named_state() | {"sampler": self._sampler}

    def measure_gain(self, objectives: Tensor, earlier: Tensor) -> float | None:
        """Return the mean fall of the weighted losses, if it trains on those.

        Hypervolume would mislead: a half-trained front can enclose more of it.
        """
        slider = self._sampler.slider
        if not slider.has_weights:
            return None
        weights = slider.compute_weights(self._sampler.vectors)
        now, then = ((weights @ points.cpu().double().T).amin(dim=1) for points in (objectives, earlier))
        return float((2 * (then - now) / (now.abs() + then.abs())).nan_to_num().mean())

    def finish_network(self, network: Conditioner, problem: BaseProblem, steps: int) -> None:
        """Measure anew the statistics of the batch norms that have trained."""
        if not isinstance(network, Offsets):
            return
        names = [name for name, statistics in network.norms.items() if statistics.mean.any()]

        @torch.no_grad()
        def run(solution: nn.Module) -> None:
            batches = problem.iterate_batches(None, self.spec.seed, self.device, 0)
            for batch in itertools.islice(batches, count_batches(steps)):
                problem.compute_losses(OneSolution(solution), self.vectors[:1], batch)

        recompute_statistics(network, names, run)

    def rays(self) -> Rays:
        """Compute the reference vectors' arrows under a weighted sum, or their rays under Tchebycheff."""
        return self._sampler.compute_rays()
