"""GMOOAR's upper level for a loop that trains one preference on each batch, and shows it nothing but the losses.

Steps are grouped into windows. After each, the loss curves are refitted, the reference vectors descend the coverage
loss on those curves, and the ranges that the user left open move. So adapting needs no pass through the network.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gmooar.methods.coverage import compute_coverage_loss
from gmooar.methods.loss_curves import LossCurves
from gmooar.methods.range_search import History, centre_ranges, escape_collapse, find_spent_corners, move_ranges
from gmooar.methods.spec import GmooarSpec, GmooarUSpec
from gmooar.pareto.scalarization import smooth_tchebycheff
from gmooar.pareto.simplex import build_even_vectors, draw_random_vectors, project_to_region, project_to_simplex
from gmooar.pareto.slider import Slider
from gmooar.pareto.uniformity import space_evenly
from gmooar.schema.results import Rays

_WINDOW_PER_OBJECTIVE = 16
_LONGEST_WINDOW = 1_024
_WINDOWS_SO_FAR = 12
"""A window is at least the steps so far divided by this, so a long run adapts ever more rarely."""
_MEMORY = 0.6
"""The weight that the loss curves give the earlier windows."""
_OPENING_WINDOWS = 4
"""For these the front is still opening, so the curves forget faster, and no range narrows."""
_ESCAPE_WINDOWS = 6
_CORNER_SHARE = 0.35
_OPEN_CORNER_SHARE = 0.7
"""For the first window, in which the ends must draw apart, and for the ends of a searched range that can still gain."""
_REFERENCE_SHARE = 0.25
_LEAST_SIZE = 0.3
"""In scaling gradients, a loss counts as at least this share of its middle value, or a collapsed end would dominate."""
_MOST_IMBALANCE = 3
"""After scaling, a position's loss is at most this many times larger or smaller than the middle's."""
_CENTRING_BATCHES = 8
_STRIDE = 0.7
"""The furthest that an end of a range moves after one window, in log-weight space."""
_FULL_STRIDE_WINDOWS = 12
_SEARCH_UNTIL = 0.5
"""In a run of known length, the share after which the ranges stay, so that the network can settle on them."""
_VECTOR_STEPS = 2
_PATH_POINTS = 33
_GROWING_REFERENCE = 2.0
_UTOPIA = 0.1
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Draw(NamedTuple):
    """What one step trains. The tensors are in float32 on the CPU.

    Attributes:
        position: The position on the slider, shape (objectives,).
        weights: The loss weights, in the user's units.
        factor: What the weighted loss's gradient is multiplied by.
        scaled_weights: The weights times that factor, shape (objectives,).
        coefficients: What the sampler's `encode` made of the position.
    """

    position: Tensor
    weights: list[float]
    factor: float
    scaled_weights: Tensor
    coefficients: Tensor


class PreferenceSampler(nn.Module):
    """The reference vectors, and the choice of each step's position on the slider.

    Its draws depend on its seed and on the losses alone, so processes that show it the same losses draw alike. Its
    state is one float64 tensor in the `state_dict`, and is not affected when the network is cast or moved.

    Args:
        slider: The ranges of the loss weights. Those that it searches are changed in place.
        method: The coverage loss, the vectors' start and their region, with defaults filled in.
        solutions: The number of reference vectors.
        learning_rate: About how far a vector moves in one of its steps. With 0, the vectors stay.
        steps: The length of the run, if it is known.
        seed: Fixes the draws.
        reference_point: The hypervolume's reference point, if there is a given one.
        window_per_objective: The fewest draws between two adaptations, for each objective.
        corner_share: The share of the draws that are corners, under 0.75. By default it is highest at the start.

    Attributes:
        step: The number of draws so far.
        encode: If set, it turns a window's positions into a conditioner's coefficients, all at once.
    """

    def __init__(
        self,
        slider: Slider,
        method: GmooarSpec,
        *,
        solutions: int,
        learning_rate: float,
        steps: int | None,
        seed: int,
        reference_point: list[float] | None = None,
        window_per_objective: int = _WINDOW_PER_OBJECTIVE,
        corner_share: float | None = None,
    ) -> None:
        super().__init__()
        self._sliders = [slider]  # in a list, since it belongs to the conditioner's `state_dict`
        self._method, self._learning_rate, self._steps, self._seed = method, learning_rate, steps, seed
        self._reference_point, self._window_per_objective = reference_point, window_per_objective
        self._corner_share = corner_share
        objectives = len(slider.ranges)
        self._corners = torch.eye(objectives, dtype=torch.float64)
        self._curves = LossCurves(objectives, len(slider.varying))
        self._state = {
            "vectors": self._start_vectors(solutions),
            "momentum": torch.zeros(solutions, objectives, dtype=torch.float64),
            "largest": torch.zeros(objectives, dtype=torch.float64),
            "lowest": torch.full((objectives,), torch.inf, dtype=torch.float64),
            "highest": torch.full((objectives,), -torch.inf, dtype=torch.float64),
        }
        self.encode: Callable[[Tensor], Tensor] | None = None
        self.step = self._windows = self._window_start = 0
        self._seen_positions: list[Tensor] = []
        self._seen_losses: list[Tensor] = []
        self._plan: list[Draw] | None = None
        self._normalizers: tuple[Tensor, Tensor] | None = None

    @property
    def slider(self) -> Slider:
        """The ranges of the loss weights."""
        return self._sliders[0]

    @property
    def vectors(self) -> Tensor:
        """The reference vectors, shape (solutions, objectives)."""
        return self._state["vectors"]

    def _start_vectors(self, solutions: int) -> Tensor:
        objectives, region = len(self._corners), self._method.region
        if self._method.start == "even":
            vectors = build_even_vectors(solutions, objectives).double()
        else:
            vectors = draw_random_vectors(solutions, objectives, torch.Generator().manual_seed(self._seed)).double()
        if region is None:
            return vectors
        return project_to_region(vectors @ project_to_region(self._corners, *region.box), *region.box)

    def place_vectors(self, vectors: Tensor) -> None:
        """Set the reference vectors to the projections of `vectors` onto the simplex and the region of interest."""
        vectors, region = project_to_simplex(vectors.detach().cpu().double()), self._method.region
        self._state["vectors"] = vectors if region is None else project_to_region(vectors, *region.box)

    # Drawing

    @property
    def _window_length(self) -> int:
        shortest = self._window_per_objective * min(len(self._corners), 8)
        return min(max(shortest, self._window_start // _WINDOWS_SO_FAR), _LONGEST_WINDOW)

    def advance(self) -> Draw:
        """Begin the next step, after adapting if a window has ended, and return what it trains."""
        if self.step - self._window_start >= self._window_length:
            self._adapt()
            self._window_start, self._windows = self.step, self._windows + 1
            self._forget_plan()
        if self._plan is None:
            self._plan = self.plan(self._draw_positions())
        row = self.step - self._window_start
        self.step += 1
        return self._plan[row]

    def _forget_plan(self) -> None:
        self._plan = self._normalizers = None

    def _share_corners(self) -> Tensor:
        """Choose each corner's share of the next window's draws, shape (objectives,)."""
        shares = torch.full_like(self._corners[0], self._corner_share or _OPEN_CORNER_SHARE)
        if self._corner_share is None and self._windows > 0:
            losses = self.estimate_losses(self._corners)
            if losses is None or not self.slider.searched:
                shares[:] = _CORNER_SHARE
            else:
                shares[find_spent_corners(losses, self._state["lowest"])] = _CORNER_SHARE
        return shares / len(shares)

    def _draw_positions(self) -> Tensor:
        """Draw a window's positions: corners, reference vectors, and positions from all over the simplex."""
        count, objectives = self._window_length, len(self._corners)
        generator = torch.Generator().manual_seed(self._seed * 1_000_003 + self._windows)
        # Steps of the golden ratio leave no part out for long, and fall into no rhythm with the batches.
        turns = (self._window_start + torch.arange(count, dtype=torch.float64)) * _GOLDEN_RATIO % 1
        corner_limits = self._share_corners().cumsum(dim=0)
        corner_share = corner_limits[-1]
        along_vectors = (turns - corner_share) / _REFERENCE_SHARE
        along_rest = (turns - corner_share - _REFERENCE_SHARE) / (1 - corner_share - _REFERENCE_SHARE)

        def pick(rows: Tensor, along: Tensor) -> Tensor:
            return rows[(along * len(rows)).long().clamp(0, len(rows) - 1)]

        if objectives == 2:
            anywhere = torch.stack([1 - along_rest, along_rest], dim=1)
        else:
            anywhere = draw_random_vectors(count, objectives, generator).double()
        positions = torch.where(along_rest[:, None] < 0, pick(self.vectors, along_vectors), anywhere)
        corners = self._corners[torch.searchsorted(corner_limits, turns, right=True).clamp(max=objectives - 1)]
        return torch.where(along_vectors[:, None] < 0, corners, positions)

    def plan(self, positions: Tensor) -> list[Draw]:
        """Work out the loss weights and the gradient's factor for `positions`, of shape (steps, objectives).

        The weighted loss may be a thousand times larger at one end than at the other, and the large end would then set
        the optimizer's scale and drown the rest. The factor brings each position's loss towards the size of the
        middle's. It goes only part of the way, since a gradient often shrinks more slowly than its loss.
        """
        middle = torch.full_like(positions[:1], 1 / positions.shape[1])
        levels = self.slider.compute_levels(torch.cat([positions, middle]))
        weights = self.slider.weigh_levels(levels)
        if self._curves.is_fitted:
            estimates = self._curves.estimate(levels).abs()
            sizes = torch.maximum(estimates, torch.maximum(self._curves.knot_error, _LEAST_SIZE * estimates[-1]))
        else:
            sizes = self._state["largest"]
        totals = (weights * sizes).sum(dim=1)
        ratios = torch.where(totals[:-1] > 0, totals[-1] / totals[:-1], 1)
        factors = ratios / ratios.sqrt().clamp(1 / _MOST_IMBALANCE, _MOST_IMBALANCE)
        scaled, positions = (weights[:-1] * factors[:, None]).float(), positions.float()
        coefficients = self.encode(positions) if self.encode else positions
        columns = positions, weights[:-1].tolist(), factors.tolist(), scaled, coefficients
        return [Draw(*row) for row in zip(*columns, strict=True)]

    # Learning from the losses

    def observe(self, position: Tensor, losses: Tensor) -> bool:
        """Record the detached `losses` of one batch that trained `position`. Both have shape (objectives,).

        Returns:
            Whether the plan has changed, as it does in the first steps, while the losses' sizes are being learned.
        """
        self._seen_positions.append(position)
        self._seen_losses.append(losses)
        if len(self._seen_losses) > 4 * _LONGEST_WINDOW:  # the caller has stopped drawing
            del self._seen_positions[0], self._seen_losses[0]
        if self._curves.is_fitted or len(self._seen_losses) > _CENTRING_BATCHES:
            return False
        values = losses.cpu().double()
        if not values.isfinite().all():
            return False
        self._state["largest"] = torch.maximum(self._state["largest"], values.abs())
        self._extend_bounds(values[None])
        if self.slider.has_weights:
            # A loss that starts at exactly 0 has shown nothing of its scale, and would get an enormous weight.
            largest = self._state["largest"]
            centre_ranges(self.slider, torch.where(self._state["lowest"] == 0, largest.max(), largest))
        self._forget_plan()
        return True

    def _extend_bounds(self, losses: Tensor) -> None:
        self._state["lowest"] = torch.minimum(self._state["lowest"], losses.amin(dim=0))
        self._state["highest"] = torch.maximum(self._state["highest"], losses.amax(dim=0))

    def _stack_seen(self) -> tuple[Tensor, Tensor]:
        if not self._seen_losses:
            return self._corners[:0], self._corners[:0]
        device = self._seen_losses[-1].device
        # Those that were loaded from a `state_dict` are on the CPU.
        losses = torch.stack([each.to(device) for each in self._seen_losses])
        return torch.stack(self._seen_positions).double(), losses.cpu().double()

    def _adapt(self) -> None:
        positions, losses = self._stack_seen()
        self._seen_positions, self._seen_losses = [], []
        finite = losses.isfinite().all(dim=1)  # mixed precision skips a step that overflows, and goes on
        if finite.sum() < self._window_length / 2:
            return
        memory = _MEMORY * min(max(self._windows - 1, 0) / _OPENING_WINDOWS, 1)
        self._curves.add_window(self.slider.compute_levels(positions[finite]), losses[finite], memory)
        self._extend_bounds(losses[finite])
        if self._learning_rate > 0:
            self._move_vectors()
        is_settling = self._steps is not None and self.step > _SEARCH_UNTIL * self._steps
        if self.slider.has_weights and not is_settling:
            history = History(self._state["largest"], self._state["lowest"], self._state["highest"])
            if self._windows < _ESCAPE_WINDOWS:
                escape_collapse(self.slider, self._curves, history, self._windows)
            stride = _STRIDE * min(_FULL_STRIDE_WINDOWS / (self._windows + 1), 1)
            move_ranges(self.slider, self._curves, history, stride, self._windows >= _OPENING_WINDOWS)

    def estimate_losses(self, positions: Tensor) -> Tensor | None:
        """Estimate the training losses at `positions`, shape (..., objectives), or return None in the first window."""
        if not self._curves.is_fitted:
            return None
        return self._curves.estimate(self.slider.compute_levels(positions.cpu().double()))

    def estimate_bounds(self) -> tuple[Tensor, Tensor]:
        """Estimate each loss's best value on the front, and its extent there. Both have shape (objectives,)."""
        state, estimates = self._state, self.estimate_losses(self._corners)
        if estimates is None:
            return state["lowest"].nan_to_num(posinf=0), state["largest"].clamp(min=1e-30)
        best, worst = estimates.aminmax(dim=0)
        smallest = torch.maximum(2 * self._curves.knot_error, 1e-3 * (state["highest"] - state["lowest"]))
        return best, torch.maximum(worst - best, smallest).clamp(min=1e-30)

    def _move_vectors(self) -> None:
        """Take the paper's upper-level step, with the loss curves in place of the network."""
        ideal, extent = self.estimate_bounds()
        method = self._method
        is_uniform = isinstance(method, GmooarUSpec) and method.bandwidth is None
        if is_uniform and len(ideal) == 2 and method.region is None:
            # Along a curve, the most even spread has a closed form.
            shares = torch.linspace(0, 1, _PATH_POINTS, dtype=torch.float64)
            path = torch.stack([1 - shares, shares], dim=1)
            points = self._curves.estimate(self.slider.compute_levels(path)) / extent
            # The slider itself counts a little, so that the vectors stay apart where the losses do not differ.
            even = space_evenly(path, torch.cat([points, 0.1 * path], dim=1), len(self.vectors))
            ordered = self.vectors[self.vectors[:, 1].argsort()]
            self.place_vectors(ordered.lerp(even, min(10 * self._learning_rate, 1)))
            return
        for _ in range(_VECTOR_STEPS):
            self._descend_coverage(ideal, extent)

    @torch.enable_grad()
    def _descend_coverage(self, ideal: Tensor, extent: Tensor) -> None:
        if self._reference_point is None:
            reference = torch.full_like(ideal, _GROWING_REFERENCE)
        else:
            reference = (torch.tensor(self._reference_point, dtype=torch.float64) - ideal) / extent
        # The curves have a kink at each end, where the gradient would be 0.
        vectors = self.vectors.lerp(self._corners.mean(dim=0), 1e-6).requires_grad_()
        points = (self._curves.estimate(self.slider.compute_levels(vectors)) - ideal) / extent
        (gradient,) = torch.autograd.grad(compute_coverage_loss(self._method, points, reference, False), vectors)
        gradient = gradient - gradient.mean(dim=1, keepdim=True)
        direction = (gradient / gradient.norm(dim=1, keepdim=True)).nan_to_num(0, 0, 0)
        self._state["momentum"] = self._state["momentum"].lerp(direction, 0.5)
        rate = self._learning_rate * min(_FULL_STRIDE_WINDOWS / 2 / (self._windows + 1), 1)
        self.place_vectors(self.vectors - rate * self._state["momentum"])

    def _weigh_for_tchebycheff(self, positions: Tensor) -> Tensor:
        objectives = len(self._corners)
        return (positions + 0.02 / objectives) * max(objectives / 3, 1)

    def _estimate_normalizers(self) -> tuple[Tensor, Tensor]:
        """Return the ideal and the extent that normalize Tchebycheff's losses."""
        ideal, extent = self.estimate_bounds()
        # A front that has not opened has no extent, so it is at least a tenth of all that a loss has spanned.
        spanned = (self._state["highest"] - self._state["lowest"]).nan_to_num(neginf=0)
        return ideal, torch.maximum(extent, 0.1 * spanned)

    def compute_tchebycheff(self, position: Tensor, losses: Tensor) -> Tensor:
        """Scalarize `losses` at `position` by smooth Tchebycheff. Both have shape (objectives,)."""
        ideal, extent = (each.to(losses) for each in self._normalizers or self._estimate_normalizers())
        self._normalizers = ideal, extent  # they stay on the device until the window ends
        weights = self._weigh_for_tchebycheff(position[None]).to(losses, non_blocking=True)
        smoothing = 0.1 * 0.3 ** min(self.step / (self._steps or self.step or 1), 1)
        return smooth_tchebycheff((losses[None] - ideal) / extent, weights, smoothing, _UTOPIA, augmentation=0.01)[0]

    def compute_rays(self) -> Rays:
        """Compute the reference vectors' arrows under a weighted sum, or their rays under Tchebycheff."""
        if self.slider.has_weights:
            _, extent = self.estimate_bounds()
            pulls = self.slider.compute_weights(self.vectors) * extent
            return Rays(origin=None, directions=(-pulls / pulls.sum(dim=1, keepdim=True) * extent).tolist())
        weights, (ideal, extent) = self._weigh_for_tchebycheff(self.vectors), self._estimate_normalizers()
        directions = extent * nn.functional.normalize(1 / weights, dim=1)
        return Rays(origin=(ideal - _UTOPIA * extent).tolist(), directions=directions.tolist())

    # Resuming

    def get_extra_state(self) -> Tensor:
        """Return all that has been learned as one flat tensor.

        It begins with the vectors' shape, three counters and the vectors. The present window's batches come last.
        """
        counters = self.vectors.new_tensor([*self.vectors.shape, self.step, self._windows, self._window_start])
        learned = [*self._state.values(), *self._curves.state.values(), self.slider.get_extra_state()]
        return torch.cat([part.flatten() for part in (counters, *learned, torch.cat(self._stack_seen(), dim=1))])

    def set_extra_state(self, state: Tensor) -> None:
        """Take up the `state` that `get_extra_state` returned. If it ends after the vectors, the rest stays as it is.

        Raises:
            RuntimeError: If it is that of another number of objectives or solutions.
        """
        solutions, objectives, *counters = (int(value) for value in state[:5])
        if (solutions, objectives) != self.vectors.shape:
            raise RuntimeError(f"The state_dict has {solutions} solutions of {objectives} objectives.")
        self.step, self._windows, self._window_start = counters
        self._forget_plan()
        rest = state[5:].cpu().double().clone()
        for holder in (self._state, self._curves.state):
            for name, present in holder.items():
                if not len(rest):
                    return
                holder[name], rest = rest[: present.numel()].view(present.shape), rest[present.numel() :]
        ranges, *seen = rest.view(-1, 2 * objectives)
        self.slider.set_extra_state(ranges.view(objectives, 2))
        self._seen_positions = [row[:objectives].float() for row in seen]
        self._seen_losses = [row[objectives:].float() for row in seen]
