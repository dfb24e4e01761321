"""Computes a user's losses under several processes, with the values that one process would get.

A batch is sharded only if its losses are means over rows. Otherwise every process runs the whole of it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gmooar.core.weights import copy_modules
from gmooar.errors import TrainingError
from gmooar.formatting import format_list
from gmooar.network.distributed.shared_batch_norm import SharedBatchNorm
from gmooar.network.distributed.sharing_trial import (
    Sample,
    compare_losses,
    compute_rounding_tolerance,
    perturb_weights,
    take_samples,
)
from gmooar.network.feeds import Feed
from gmooar.network.measuring import Measurer
from gmooar.network.recomputing import use_solution
from gmooar.runtime.devices import eval_mode, fork_seeded_rng
from gmooar.runtime.processes import Processes

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner, Solution

_PERTURBED_TOLERANCE_FACTOR = 10  # times the usual, since random weights amplify it
_PASSES_PER_CHECK = 25
_TOLERANCE_IN_TRAINING = 0.02  # loose, since a false alarm would end the run
_NEGLIGIBLE_SHARE = 1e-3  # of a loss's size before training: the least scale that a difference is compared with


class SharedFeeds:
    """A problem's feeds under several processes, all of which must make the same calls here.

    Args:
        feeds: The problem's feeds, with whole batches.
        processes: The run's processes, at least two.
        measurer: Runs the network and the losses.
        needs_gradients: Whether the losses need gradients even to be scored.
    """

    def __init__(self, feeds: Sequence[Feed], processes: Processes, measurer: Measurer, needs_gradients: bool) -> None:
        self._feeds, self._processes, self._measurer = feeds, processes, measurer
        self._needs_gradients = needs_gradients
        self._shared: list[tuple[Feed, list[Sample]]] = []
        self._first_scales: dict[str, float] = {}
        self._passes = 0

    def shard_feeds(self, base_model: nn.Module, device: torch.device) -> tuple[list[Feed], list[str]]:
        """Shard each feed's training batches, unless a trial in any process shows that this changes a loss.

        Args:
            base_model: A copy of the base model to run the trial on.
            device: Where it is.

        Returns:
            The feeds that this process trains on, and a warning for each that is not sharded.
        """
        feeds, warnings = [], []
        for feed in self._feeds:
            samples, own_obstacle = self._try_sharing(feed, base_model, device)
            obstacle = next(filter(None, self._processes.all_gather(own_obstacle)), None)
            if obstacle:
                whose = f" for {format_list(feed.objectives, 5)}" if len(self._feeds) > 1 else ""
                warnings.append(f"Every process runs the whole of each batch{whose}, which gains no speed: {obstacle}.")
                feeds.append(feed)
            else:
                self._shared.append((feed, samples))
                train = feed.loaders["train"].shard(self._processes)
                feeds.append(feed._replace(loaders=feed.loaders | {"train": train}))
        return feeds, warnings

    def _try_sharing(self, feed: Feed, base_model: nn.Module, device: torch.device) -> tuple[list[Sample], str | None]:
        """Return the samples on which a feed passed the trial and None, or no samples and why it cannot be sharded."""
        train, tolerance = feed.loaders["train"], compute_rounding_tolerance(base_model, device)
        with use_solution(nullcontext), eval_mode(base_model), torch.set_grad_enabled(self._needs_gradients):
            try:
                samples = take_samples(train, self._processes.count)
                found = []
                for sample in samples:
                    found += compare_losses(self._measurer, base_model, feed, sample, device)
            except Exception:  # the user's code, given what it was not written for
                return [], "its code fails on part of a batch"
            changed = {each.objective for each in found if each.differs(tolerance)}
            self._first_scales |= {each.objective: each.scale for each in found}
            with suppress(Exception), fork_seeded_rng(0, device):  # a loss need not be defined for random weights
                perturbed = perturb_weights(copy_modules(base_model))
                for sample in samples:
                    found = compare_losses(self._measurer, perturbed, feed, sample, device)
                    changed |= {
                        each.objective for each in found if each.differs(_PERTURBED_TOLERANCE_FACTOR * tolerance)
                    }
        if samples and not changed:
            return samples, None
        if not samples and train.is_indexed:
            return [], "its batches have too few rows"
        if not samples:
            return [], "it cannot tell what a row is. Give it a DataLoader over a dataset with an index"
        changed_names = [name for name in feed.objectives if name in changed]
        cause = f"the loss of {format_list(changed_names, 5)} is no mean over rows"
        # Only a DataLoader says what a row is. Elsewhere, a loss that changes may mean that the first axis is time.
        return [], cause if train.is_indexed else f"{cause}, or it cannot tell what a row is"

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        """Compute the whole batch's losses from this process's shard of it.

        Args:
            network: The conditioned network.
            vectors: The vectors to train, shape (vectors, objectives).
            batch: This process's training batch, from the feeds that `shard_feeds` returned.

        Returns:
            The losses with the user's signs, shape (vectors, objectives).

        Raises:
            TrainingError: If a loss turns out to be no mean over rows, or the processes reach different batch norms.
        """
        values = []
        if self._shared:
            self._passes += 1
            if self._passes % _PASSES_PER_CHECK == 0:
                self._require_means(network, vectors[0].detach())
        norms = [layer for layer in network.base_model.modules() if isinstance(layer, _BatchNorm)]
        norms = [norm for norm in norms if norm.training and norm.track_running_stats]
        statistics = SharedBatchNorm(norms, self._processes) if norms and self._shared else None
        # Where all run the same rows, they also draw the random numbers that one process would.
        with self._processes.fork_rng_per_rank() if self._shared else nullcontext():
            for vector in vectors:
                solution = partial(_with_statistics, network.solution(vector), statistics)
                values.append(self._measurer.compute_losses(network.base_model, solution, batch, vectors.device))
        if statistics is not None:
            statistics.end_pass()
        shard_losses = torch.stack(values)
        rows = self._measurer.count_rows_per_loss(batch).to(shard_losses, non_blocking=True)
        # One exchange adds up the weighted losses and, in the last row, their weights.
        totals = self._processes.all_reduce(torch.cat([shard_losses * rows, rows[None]]))
        return totals[:-1] / totals[-1].detach()

    def _require_means(self, network: "Conditioner", vector: Tensor) -> None:
        """End the run if a loss has stopped being a mean over rows, as a penalty does that starts out inactive."""
        changed = []
        with torch.set_grad_enabled(self._needs_gradients), eval_mode(network), use_solution(network.solution(vector)):
            for feed, samples in self._shared:
                sample = samples[self._passes // _PASSES_PER_CHECK % len(samples)]
                for each in compare_losses(self._measurer, network.base_model, feed, sample, vector.device):
                    floor = _NEGLIGIBLE_SHARE * self._first_scales[each.objective]
                    if each._replace(scale=max(each.scale, floor)).differs(_TOLERANCE_IN_TRAINING):
                        changed.append(each.objective)
        changed = next(filter(None, self._processes.all_gather(changed)), [])  # the first process's that found any
        if changed:
            raise TrainingError(
                f"The loss of {format_list(changed, 5)} turned out to be no mean over rows, so sharing its batches "
                "would change it. Train with `processes=1`."
            )


@contextmanager
def _with_statistics(solution: "Solution", statistics: SharedBatchNorm | None) -> Iterator[None]:
    with solution(), statistics or nullcontext():
        yield
