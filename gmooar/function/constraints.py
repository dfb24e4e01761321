"""A function's constraints. Designs are shares of each variable's range, so that distances mean the same in all."""

from collections.abc import Callable

import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.function.latin_hypercube import spread_logits

_SURVEYED = 1_024
_MARGIN = 2e-6  # of the box, so that a design stays feasible when it is checked in another precision
_STEPS = 24
_DAMPING = 1e-6
_LEFT_OUTSIDE = 10  # where a boundary bends, a step falls short, and the objectives there are better than any true ones


def _capped(distances: Tensor) -> Tensor:
    """The box is no wider. The gradient stays, or a design where a constraint is nearly flat would never leave."""
    return distances.detach().clamp(-1, 1) + (distances - distances.detach()).nan_to_num(0)


class Constraints:
    def __init__(self, function: Callable[[Tensor], Tensor], bounds: Tensor, edge: float) -> None:
        """Raises InputError if `function` is unfit, or nothing is feasible. Shares stay `edge` away from 0 and 1."""
        self._function, self._bounds, self._edge = function, bounds, edge
        shares = spread_logits(_SURVEYED, bounds.shape[1], seed=0).sigmoid().requires_grad_()
        values = function(self._variables(shares))
        if (
            not isinstance(values, Tensor)
            or values.ndim not in (1, 2)
            or len(values) != _SURVEYED
            or not values.numel()
        ):
            given = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise InputError("constraints", f"for n rows it must give a tensor of [n, constraints], not {given}")
        if not (values.is_floating_point() and values.requires_grad):
            cause = "it has no gradient: give by how much each is overstepped, computed by torch's operations"
            raise InputError("constraints", cause)
        self._count = values[0].numel()
        shares, feasible = self._projected(shares.detach())
        if not feasible.any():
            cause = f"no feasible design was found from {_SURVEYED:,} starts. Each column must be at most 0"
            raise InputError("constraints", f"{cause}, and an equality needs a tolerance: `h.abs() - 1e-3`")
        self.anchors = shares[feasible]
        """Feasible designs from all over the box."""

    def _variables(self, shares: Tensor) -> Tensor:
        lower, upper = self._bounds.to(shares)
        return lower.lerp(upper, shares)

    def _values(self, shares: Tensor) -> Tensor:
        """One that is not defined is not met."""
        return self._function(self._variables(shares)).to(shares.dtype).reshape(len(shares), -1).nan_to_num(1e30)

    def _slopes(self, shares: Tensor) -> Tensor:
        """Shape (rows, constraints, variables), from one pass."""
        with torch.enable_grad():
            copies = shares.detach().repeat_interleave(self._count, dim=0).requires_grad_()
            own = self._values(copies).unflatten(0, (-1, self._count)).diagonal(dim1=1, dim2=2)
            (slopes,) = torch.autograd.grad(own.sum(), copies)
        return slopes.nan_to_num(0, 0, 0).unflatten(0, (-1, self._count))

    def _distances(self, shares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How far past each boundary the designs lie, to first order; the boundaries' normals; and their steepness."""
        slopes = self._slopes(shares)
        lengths = slopes.norm(dim=2).clamp(min=1e-20)
        return _capped(self._values(shares) / lengths), slopes / lengths[..., None], lengths

    def _stepped(self, shares: Tensor, distances: Tensor, normals: Tensor, active: Tensor) -> Tensor:
        """The shortest step that closes the active distances, with no help from a variable that is at its bound."""
        normals, distances = normals * active[..., None], (distances * active)[..., None]
        damping = _DAMPING * torch.eye(self._count, device=shares.device)
        moved = shares
        for _ in range(2):
            inside = moved.clamp(self._edge, 1 - self._edge)
            free, held = normals * (inside == moved)[:, None], torch.where(inside == moved, shares, inside)
            left = distances + normals @ (held - shares)[..., None]
            moved = held - (free.mT @ torch.linalg.solve_ex(free @ free.mT + damping, left).result)[..., 0].nan_to_num(
                0
            )
        return moved.clamp(self._edge, 1 - self._edge)

    def drawn_in(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """For training: the designs after one step to feasibility, and how far outside they were, and still are.

        Through the step, an objective's gradient runs along the boundary, whatever its scale.
        """
        distances, normals, lengths = self._distances(shares)
        stepped = self._stepped(shares, distances, normals, distances > 0)
        left = _capped(self._values(stepped) / lengths)
        return stepped, (distances.relu() + _LEFT_OUTSIDE * left.relu()).sum(dim=1)

    @torch.no_grad()
    def _projected(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """By Newton's steps, and whether each arrived."""
        active = torch.zeros(len(shares), self._count, dtype=torch.bool, device=shares.device)
        for step in range(_STEPS):
            distances, normals, _ = self._distances(shares)
            near = (distances > 0) | ((distances > -_MARGIN / 2) & normals.any(dim=2))
            if not near.any():
                break
            # A boundary is held on to for a few steps, or a design would bounce between the two sides of a wedge.
            active = near | (active & (step % 4 > 0))
            shares = torch.where(
                near.any(dim=1)[:, None], self._stepped(shares, distances + _MARGIN, normals, active), shares
            )
        return shares, (self._values(shares) <= 0).all(dim=1)

    def repaired(self, shares: Tensor) -> Tensor:
        """Feasible designs near these. Where steps find none, the nearest anchor stands in."""
        shares, feasible = self._projected(shares)
        anchors = self.anchors.to(shares)
        return torch.where(feasible[:, None], shares, anchors[torch.cdist(shares, anchors).argmin(dim=1)])
