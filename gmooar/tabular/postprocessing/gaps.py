"""States one task's gaps and volume as bounds on rates, and solves for the multipliers at any tightness."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.rules import RegressionRule, Rule
from gmooar.tabular.postprocessing.scorer import Gap
from gmooar.tabular.postprocessing.shares import find_quantile_cuts, find_share_costs
from gmooar.tabular.postprocessing.solver import FIXED, Rates, solve_multipliers

_UNBOUNDED = 1e6
_RATE_DEVIATION = 0.5  # the most that a decision can have
_MARGINS_AT_ONCE = 500_000
_REGRESSION_RIDGE = 1e-6
_MATCHED_ERRORS = 0.25  # how near a rate is matched, in standard errors
_VOLUME_STEP = 0.005


class Overshoot(NamedTuple):
    """How far a gap is reversed at the fair end, since the population's may not close where the rows' does.

    It is the least of these.

    Attributes:
        errors: In standard errors.
        most: As a difference of rates, or in the standard deviations of a regression's labels.
        share: As a share of the gap at the accurate end.
    """

    errors: float
    most: float
    share: float


class Volume(NamedTuple):
    """The share of the rows that each option must get, and how far a single option's may stray either way."""

    shares: list[float]
    slack: float


class GapCloser:
    """The solver for one task's multipliers on some rows.

    Args:
        rule: The task's decision rule.
        outputs: The scorer's outputs, shape (rows, outputs).
        groups: The estimates of the groups of the task's gaps, shape (rows, 2, groups).
        gaps: Those gaps, each with its target.
        volume: A classification's volume, if that is held or bounded.

    Attributes:
        start: The multipliers of the accurate end, shape (1, 2, groups, options).
    """

    def __init__(
        self,
        rule: Rule,
        outputs: Tensor,
        groups: Tensor,
        gaps: Sequence[tuple[Gap, Target]],
        volume: Volume | None,
    ) -> None:
        self._rule, self._outputs, self._groups, self._volume = rule, outputs, groups, volume
        self._is_regression = isinstance(rule, RegressionRule)
        labels = gaps[0][1].tasks[rule.task.name]
        self._weights = None if labels.all_weights is None else labels.all_weights.numpy()
        # One gap's groups have probabilities that sum to 1, so a cost for all of them is a cost for everyone.
        self._everyone = torch.zeros(2, groups.shape[2], 1)
        self._everyone[: 1 if self._is_regression else 2, : len(gaps[0][0].objective.groups)] = 1
        no_cost = torch.zeros(1, 2, groups.shape[2], rule.options)
        self.start = no_cost if volume and volume.slack else self.hold_shares(no_cost)
        self._benefits = rule.compute_margins(outputs, groups, self.start).numpy()
        self._state_rates(gaps, labels)
        responses = rule.response.respond(self._benefits)
        self._first_rates = self._rates.measure(responses)[0]
        deviation = responses.std() if self._is_regression else _RATE_DEVIATION
        self._noise = deviation * np.sqrt((self._rates.members**2).sum(axis=1), dtype=float)
        self._slack = self._allow_for_noise()
        if volume:
            self._slack[:, -1] = volume.slack

    def _state_rates(self, gaps: Sequence[tuple[Gap, Target]], labels: Target) -> None:
        """List the rates. Each has its rows, its gap, and the cells' multipliers that its own stands for."""
        rule, rows = self._rule, len(labels.values)
        weights = labels.all_rows.apply_weights(torch.ones(rows))
        weights = weights / weights.sum()
        hits = (labels.values == torch.tensor(rule.classes or [0])[:, None]).float()  # a regression needs none
        members, cells, blocks, gap_of_rate = [], [], [], []
        first_group = 0
        for index, (gap, target) in enumerate(gaps):
            objective, count = gap.objective, len(gap.objective.groups)
            in_group = (objective.find_groups(target)[:, None] == torch.arange(count)) * (weights * target.mask)[
                :, None
            ]
            for counted in objective.counted_labels:
                among = torch.ones_like(hits) if all(counted) else (hits if counted[1] else 1 - hits) * labels.mask
                own = among[..., None] * in_group
                sizes = own.sum(dim=1, keepdim=True)
                inverse_sizes = torch.where(sizes > 0, 1 / sizes, 0)
                members.append(own * inverse_sizes)
                own_cells = torch.zeros(rule.options, count, 2, self._groups.shape[2])
                inverse_shares = torch.diag_embed(inverse_sizes[:, 0] * in_group.sum())[:, :, None]
                own_cells[..., first_group : first_group + count] = inverse_shares * torch.tensor(counted)[:, None]
                cells.append(own_cells)
                blocks += [len(cells)] * count
                gap_of_rate += [index] * count
            first_group += count
        if self._volume or self._is_regression:  # which keeps its mean
            members.append(weights.expand(rule.options, -1)[..., None])
            cells.append(self._everyone[..., 0].expand(rule.options, 1, -1, -1))
            blocks.append(FIXED)
            gap_of_rate.append(FIXED)

        all_members, self._cells = torch.cat(members, dim=2), torch.cat(cells, dim=1).flatten(2)
        _, factors = rule.weigh(self._outputs)
        features = (factors.permute(1, 2, 0)[..., None] * self._groups).flatten(2)
        if self._is_regression:
            self._cells[0, :-1] = self._regress(all_members[0, :, :-1], features[0], weights)
        expected = features @ self._cells.mT
        self._rates = Rates(all_members.numpy(), expected.numpy(), np.array(blocks), weights.numpy())
        self._gap_of_rate, self._gap_count = np.array(gap_of_rate), len(gaps)

    def _regress(self, members: Tensor, features: Tensor, weights: Tensor) -> Tensor:
        """Regress the true groups on their estimates and on the prediction, and return the coefficients by cell.

        Closing a gap is then an orthogonal projection, which never does worse than a constant prediction, however poor
        the estimates are.
        """
        count = self._groups.shape[2]
        basis = torch.block_diag(torch.eye(count), self._everyone[0]).double()
        regressors = features.double() @ basis
        gram = regressors.T * weights @ regressors + _REGRESSION_RIDGE * torch.eye(count + 1)
        return (basis @ torch.linalg.solve(gram, regressors.T @ members.double())).T.float()

    def _list_blocks(self) -> list[tuple[int, np.ndarray]]:
        """List each block of compared rates: the index of its gap, and those of its rates."""
        blocks = self._rates.blocks
        indices = [np.flatnonzero(blocks == block) for block in np.unique(blocks[blocks != FIXED])]
        return [(self._gap_of_rate[own[0]], own) for own in indices]

    def _allow_for_noise(self) -> np.ndarray:
        """Return how far each rate may stray, shape (options, rates). The two largest groups of a block may not.

        Chasing a small group's chance gap would cost accuracy and gain nothing. A regression has no slack, since it
        can also shrink its predictions, and with them every group's sampling error.
        """
        slack, is_empty = np.zeros_like(self._noise), ~self._rates.members.any(axis=1)
        for _, own in [] if self._is_regression else self._list_blocks():
            second = np.sort(np.where(is_empty, _UNBOUNDED, self._noise)[:, own], axis=1)[:, 1:2]
            slack[:, own] = 2 * (self._noise[:, own] - 2 * second).clip(min=0)
        return np.where(is_empty, _UNBOUNDED, slack)

    def _measure_gaps(self, rates: np.ndarray) -> np.ndarray:
        """Turn `rates`, shape (solutions, options, rates), into the gaps left after the slack, (solutions, gaps)."""
        gaps = np.zeros((len(rates), self._gap_count))
        for gap, own in self._list_blocks():
            widths = (rates - self._slack)[..., own].max(axis=2) - (rates + self._slack)[..., own].min(axis=2)
            gaps[:, gap] = np.maximum(gaps[:, gap], widths.max(axis=1))
        return gaps

    def _find_reversal(self, overshoot: Overshoot) -> tuple[np.ndarray, np.ndarray]:
        """Return each gap's overshoot, and each rate's lead at the accurate end over that end's gap."""
        first_gaps = self._measure_gaps(self._first_rates[None])[0]
        leads, errors = np.zeros_like(self._first_rates), np.zeros(self._gap_count)
        for gap, own in self._list_blocks():
            rates, noise, slack = self._first_rates[:, own], self._noise[:, own], self._slack[:, own]
            centre = np.average(rates, axis=1, weights=1 / (noise**2 + slack + 1e-12), keepdims=True)
            lead = np.sign(rates - centre) * (np.abs(rates - centre) - slack).clip(min=0)
            leads[:, own] = lead / max(first_gaps[gap], np.ptp(lead, axis=1).max(), 1e-12)
            widest = np.ptp(lead, axis=1).argmax()
            ends = [lead[widest].argmin(), lead[widest].argmax()]
            errors[gap] = max(errors[gap], np.hypot(*noise[widest, ends]))
        return np.minimum(np.minimum(overshoot.errors * errors, overshoot.share * first_gaps), overshoot.most), leads

    def _solve_for_gaps(self, gaps: np.ndarray, leads: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Aim at `gaps`, shape (solutions, gaps), where a negative one is reversed. Return the multipliers and gaps."""
        is_fixed = self._rates.blocks == FIXED
        by_rate = np.where(is_fixed, 0, gaps[:, self._gap_of_rate])[:, None]
        volume = np.array(self._volume.shares)[:, None] if self._volume else self._first_rates
        targets = np.where(is_fixed, volume, by_rate.clip(max=0) * leads)
        radii = by_rate.clip(min=0) / 2 + self._slack
        response = self._rule.response
        multipliers = solve_multipliers(response, self._benefits, self._rates, targets, radii, steps)
        at_once = max(_MARGINS_AT_ONCE // self._benefits.size, 1)
        rates = [
            self._rates.measure(response.respond(self._benefits - self._rates.compute_costs(some)))
            for some in np.split(multipliers, range(at_once, len(multipliers), at_once))
        ]
        return multipliers, self._measure_gaps(np.concatenate(rates) - targets) + gaps.clip(max=0)

    def solve(self, tightness: np.ndarray, overshoot: Overshoot, steps: int) -> tuple[Tensor, np.ndarray]:
        """Solve for the multipliers.

        A gap's bound falls linearly with its tightness. It starts at the widest that the gap gets, at the accurate end
        or when the other gaps are closed, and ends past 0.

        Args:
            tightness: For each solution and gap, from 0 to 1.
            overshoot: How far the gaps are reversed at a tightness of 1.
            steps: The solver's steps.

        Returns:
            The multipliers, shape (solutions, 2, groups, options), and the gaps that they leave, shape
            (solutions, gaps). A reversed gap is negative, and a regression's is in its labels' standard deviations.
        """
        past, leads = self._find_reversal(overshoot)
        first_gaps = widest = self._measure_gaps(self._first_rates[None])[0]
        if self._gap_count > 1:
            one_free = _UNBOUNDED * np.eye(self._gap_count)
            widest = np.maximum(widest, self._solve_for_gaps(one_free, leads, steps)[1].diagonal())
        multipliers, gaps = self._solve_for_gaps(widest - tightness * (widest + past), leads, steps)
        is_accurate = ~tightness.any(axis=1)
        multipliers[is_accurate], gaps[is_accurate] = 0, first_gaps
        return self.start + self._spread_over_cells(multipliers), gaps

    def _spread_over_cells(self, by_rate: np.ndarray) -> Tensor:
        return torch.einsum("sor,orc->sco", torch.from_numpy(by_rate).float(), self._cells).unflatten(1, (2, -1))

    def carry_volume(self, members: Sequence[tuple[Tensor, Tensor]]) -> Volume | None:
        """Return the volume that the members' mean must have on these rows, for new rows to get this one.

        A scorer is surer of the rows that it learned from, so one threshold selects another share of those.

        Args:
            members: The outputs and groups of the members that learned from each row. This scorer's did not.
        """
        if not self._volume:
            return None
        change = (self._measure_members(members, self.start)[0] - self._first_rates)[:, -1]
        shares = self._volume.shares + change * len(members) / (len(members) + 1)
        return self._volume._replace(shares=shares.clip(0, 1).tolist())

    def _measure_members(self, members: Sequence[tuple[Tensor, Tensor]], multipliers: Tensor) -> np.ndarray:
        """Return the rates that other scorers have on average, shape (solutions, options, rates)."""
        margins = (self._rule.compute_margins(*each, multipliers).numpy() for each in members)
        return self._rates.measure(np.mean([self._rule.response.respond(each) for each in margins], axis=0))

    def match(self, multipliers: Tensor, members: Sequence[tuple[Tensor, Tensor]], steps: int) -> Tensor:
        """Change some multipliers so that this scorer has the rates that others have with them, on average.

        Args:
            multipliers: Shape (solutions, 2, groups, options). The first solution is the accurate end.
            members: The other scorers' outputs and groups, on the same rows.
            steps: The solver's steps.
        """
        rule, rates, parts = self._rule, self._rates, [self.start]
        is_fixed = rates.blocks == FIXED
        for some in multipliers[1:].split(max(_MARGINS_AT_ONCE // self._benefits.size, 1)):
            targets = self._measure_members(members, some)
            if self._volume and not self._volume.slack:  # a bounded volume is matched like any other rate
                targets[..., -1] = self._volume.shares
            radii = np.broadcast_to(np.where(is_fixed, 0, _MATCHED_ERRORS * self._noise + self._slack), targets.shape)
            margins = rule.compute_margins(self._outputs, self._groups, some).numpy()
            changes = solve_multipliers(rule.response, margins, rates, targets, radii, steps)
            parts.append(some + self._spread_over_cells(changes))
        return torch.cat(parts)

    @property
    def has_exact_cut(self) -> bool:
        """Whether a single option must get one exact share of the rows."""
        return self._volume is not None and not self._volume.slack and self._rule.options == 1

    def measure_cuts(self, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        """Measure what holds the volume at some `multipliers`, for a task that `has_exact_cut`.

        Returns:
            Each solution's cost for everyone, and the change in that cost that moves the volume by one point.
        """
        assert self._volume is not None
        shares = self._volume.shares[0] + np.array([_VOLUME_STEP, 0, -_VOLUME_STEP])
        parts = []
        for some in multipliers.split(max(_MARGINS_AT_ONCE // len(self._outputs), 1)):
            margins = self._rule.compute_margins(self._outputs, self._groups, some)[:, 0]
            parts.append(find_quantile_cuts(margins.numpy(), shares, self._weights))
        low, cuts, high = torch.from_numpy(np.concatenate(parts)).double().T
        widths = high - low
        return cuts, widths.clamp(min=0.1 * widths.median() + 1e-9)  # tied margins have no width

    def hold_shares(self, multipliers: Tensor) -> Tensor:
        """Add to `multipliers`, shape (solutions, 2, groups, options), the cost for everyone that holds the volume."""
        if not self._volume:
            return multipliers
        shares, slack = self._volume
        at_once = max(_MARGINS_AT_ONCE // (len(self._outputs) * self._rule.options), 1)
        costs = [
            find_share_costs(
                self._rule.compute_margins(self._outputs, self._groups, some).numpy(), shares, self._weights, slack
            )
            for some in multipliers.split(at_once)
        ]
        return multipliers + self._everyone * torch.from_numpy(np.concatenate(costs)).float()[:, None, None]
