"""A caller's losses under several processes. They are always those that one process would have.

A batch is shared only if its losses are means over rows. Otherwise every process runs the whole of it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gmooar.core.weights import copied
from gmooar.errors import TrainingError
from gmooar.formatting import listed
from gmooar.network.distributed.shared_batch_norm import SharedBatchNorm
from gmooar.network.distributed.sharing_trial import Sample, compare, disturb, rounding_tolerance, take_samples
from gmooar.network.feeds import Feed
from gmooar.network.measuring import Measurer
from gmooar.network.recomputing import running
from gmooar.runtime.devices import eval_mode, seeded
from gmooar.runtime.processes import Processes

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner, Solution

_DISTURBED_ROUNDING = 10  # times the usual, since random weights amplify it
_PASSES_A_CHECK = 25
_TOLERANCE_IN_TRAINING = 0.02  # loose, since a false alarm would end the run
_NEGLIGIBLE = 1e-3  # of a loss's size before training


class SharedFeeds:
    """Decides which feeds the processes share, and then takes the whole batch's losses. All must make the same calls.

    Args:
        feeds: The problem's, with whole batches.
        processes: At least two.
        measurer: The problem's.
        needs_gradients: Whether the losses need them even to be scored.
    """

    def __init__(self, feeds: Sequence[Feed], processes: Processes, measurer: Measurer, needs_gradients: bool) -> None:
        self._feeds, self._processes, self._measurer = feeds, processes, measurer
        self._needs_gradients = needs_gradients
        self._shared: list[tuple[Feed, list[Sample]]] = []
        self._first_scales: dict[str, float] = {}
        self._passes = 0

    def decide(self, plain: nn.Module, device: torch.device) -> tuple[list[Feed], list[str]]:
        """Gives the feeds that this process trains on, and a note for each that is not shared."""
        feeds, notes = [], []
        for feed in self._feeds:
            samples, own_obstacle = self._try_sharing(feed, plain, device)
            if obstacle := next(filter(None, self._processes.gathered(own_obstacle)), None):
                whose = f" for {listed(feed.objectives, 5)}" if len(self._feeds) > 1 else ""
                notes.append(f"Every process runs the whole of each batch{whose}, which gains no speed: {obstacle}.")
                feeds.append(feed)
            else:
                self._shared.append((feed, samples))
                train = feed.loaders["train"].shared_by(self._processes)
                feeds.append(feed._replace(loaders=feed.loaders | {"train": train}))
        return feeds, notes

    def _try_sharing(self, feed: Feed, plain: nn.Module, device: torch.device) -> tuple[list[Sample], str | None]:
        """Gives the samples that it tried, and why the feed cannot be shared, if it cannot."""
        train, tolerance = feed.loaders["train"], rounding_tolerance(plain, device)
        with running(nullcontext), eval_mode(plain), torch.set_grad_enabled(self._needs_gradients):
            try:
                samples = take_samples(train, self._processes.count)
                found = [each for sample in samples for each in compare(self._measurer, plain, feed, sample, device)]
            except Exception:  # the caller's code, given what it was not written for
                return [], "its code fails on part of a batch"
            changed = {each.objective for each in found if each.differs(tolerance)}
            self._first_scales |= {each.objective: each.scale for each in found}
            with suppress(Exception), seeded(0, device):  # a loss need not be defined for random weights
                disturbed = disturb(copied(plain))
                for sample in samples:
                    found = compare(self._measurer, disturbed, feed, sample, device)
                    changed |= {each.objective for each in found if each.differs(_DISTURBED_ROUNDING * tolerance)}
        if samples and not changed:
            return samples, None
        if not samples and train.is_indexed:
            return [], "its batches have too few rows"
        if not samples:
            return [], "it cannot tell what a row is. Give it a DataLoader over a dataset with an index"
        cause = f"the loss of {listed([name for name in feed.objectives if name in changed], 5)} is no mean over rows"
        # Only a DataLoader says what a row is. Elsewhere, a loss that changes may mean that the first axis is time.
        return [], cause if train.is_indexed else f"{cause}, or it cannot tell what a row is"

    def losses_at(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        """Gives the whole batch's losses, of shape (vectors, objectives), from this process's part of it."""
        values = []
        if self._shared:
            self._passes += 1
            if self._passes % _PASSES_A_CHECK == 0:
                self._require_means(network, vectors[0].detach())
        norms = [layer for layer in network.base_model.modules() if isinstance(layer, _BatchNorm)]
        norms = [norm for norm in norms if norm.training and norm.track_running_stats]
        statistics = SharedBatchNorm(norms, self._processes) if norms and self._shared else None
        # Where all run the same rows, they also draw the random numbers that one process would.
        with self._processes.own_noise() if self._shared else nullcontext():
            for vector in vectors:
                solution = partial(_with_statistics, network.solution(vector), statistics)
                values.append(self._measurer.losses_at(network.base_model, solution, batch, vectors.device))
        if statistics is not None:
            statistics.end_pass()
        own = torch.stack(values)
        rows = self._measurer.rows_behind(batch).to(own, non_blocking=True)
        totals = self._processes.total(torch.cat([own * rows, rows[None]]))
        return totals[:-1] / totals[-1].detach()

    def _require_means(self, network: "Conditioner", vector: Tensor) -> None:
        """Ends the run if a loss has stopped being a mean over rows, as a penalty does that starts out inactive."""
        changed = []
        with torch.set_grad_enabled(self._needs_gradients), eval_mode(network), running(network.solution(vector)):
            for feed, samples in self._shared:
                sample = samples[self._passes // _PASSES_A_CHECK % len(samples)]
                for each in compare(self._measurer, network.base_model, feed, sample, vector.device):
                    floor = _NEGLIGIBLE * self._first_scales[each.objective]
                    if each._replace(scale=max(each.scale, floor)).differs(_TOLERANCE_IN_TRAINING):
                        changed.append(each.objective)
        if changed := next(filter(None, self._processes.gathered(changed)), []):
            raise TrainingError(
                f"The loss of {listed(changed, 5)} turned out to be no mean over rows, so sharing its batches would "
                "change it. Train with `processes=1`."
            )


@contextmanager
def _with_statistics(solution: "Solution", statistics: SharedBatchNorm | None) -> Iterator[None]:
    with solution(), statistics or nullcontext():
        yield
