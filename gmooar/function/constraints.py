"""Keeps a function's designs within its constraints.

Here a design has each variable scaled from its bounds to [0, 1], so that a distance means the same in every variable.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.function.latin_hypercube import sample_latin_hypercube_logits

_SURVEY_POINTS = 1_024
_MARGIN = 2e-6  # of the box, so that a design stays feasible when it is checked in another precision
_NEWTON_STEPS = 24
_DAMPING = 1e-6
# Where a boundary bends, one step falls short of it, and the objectives there are better than any feasible ones.
_REMAINING_VIOLATION_WEIGHT = 10


def _clamp_distances(distances: Tensor) -> Tensor:
    """Clamp distances to the width of the box.

    The gradient is kept, or a design would never leave a place where a constraint is nearly flat.
    """
    return distances.detach().clamp(-1, 1) + (distances - distances.detach()).nan_to_num(0)


class Constraints:
    """A user's inequality constraints, with Newton steps that move designs into the feasible set.

    Args:
        function: Maps variables, shape (rows, variables), to values, shape (rows, constraints), that must be at most 0.
        bounds: The variables' lower and upper bounds, shape (2, variables).
        edge: How far a step keeps designs from 0 and 1.

    Attributes:
        anchors: Feasible designs from all over the box, shape (anchors, variables).

    Raises:
        InputError: If `function` gives the wrong shape or no gradient, or no feasible design is found.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], bounds: Tensor, edge: float) -> None:
        self._function, self._bounds, self._edge = function, bounds, edge
        designs = sample_latin_hypercube_logits(_SURVEY_POINTS, bounds.shape[1], seed=0).sigmoid().requires_grad_()
        values = function(self._to_variables(designs))
        if (
            not isinstance(values, Tensor)
            or values.ndim not in (1, 2)
            or len(values) != _SURVEY_POINTS
            or not values.numel()
        ):
            given = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise InputError("constraints", f"for n rows it must give a tensor of [n, constraints], not {given}")
        if not (values.is_floating_point() and values.requires_grad):
            cause = "it has no gradient: give by how much each is overstepped, computed by torch's operations"
            raise InputError("constraints", cause)
        self._count = values[0].numel()
        designs, feasible = self._project(designs.detach())
        if not feasible.any():
            cause = f"no feasible design was found from {_SURVEY_POINTS:,} starts. Each column must be at most 0"
            raise InputError("constraints", f"{cause}, and an equality needs a tolerance: `h.abs() - 1e-3`")
        self.anchors = designs[feasible]

    def _to_variables(self, designs: Tensor) -> Tensor:
        lower, upper = self._bounds.to(designs)
        return lower.lerp(upper, designs)

    def _evaluate(self, designs: Tensor) -> Tensor:
        """Return the constraints' values, shape (rows, constraints). One that is NaN counts as violated."""
        values = self._function(self._to_variables(designs))
        return values.to(designs.dtype).reshape(len(designs), -1).nan_to_num(1e30)

    def _compute_jacobian(self, designs: Tensor) -> Tensor:
        """Return the constraints' gradients, shape (rows, constraints, variables).

        Each design is repeated for each constraint, so that one backward pass gives them all.
        """
        with torch.enable_grad():
            copies = designs.detach().repeat_interleave(self._count, dim=0).requires_grad_()
            one_per_copy = self._evaluate(copies).unflatten(0, (-1, self._count)).diagonal(dim1=1, dim2=2)
            (gradients,) = torch.autograd.grad(one_per_copy.sum(), copies)
        return gradients.nan_to_num(0, 0, 0).unflatten(0, (-1, self._count))

    def _linearize(self, designs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the first-order distances past each boundary, the boundaries' unit normals, and the gradient norms."""
        jacobian = self._compute_jacobian(designs)
        gradient_norms = jacobian.norm(dim=2).clamp(min=1e-20)
        distances = _clamp_distances(self._evaluate(designs) / gradient_norms)
        return distances, jacobian / gradient_norms[..., None], gradient_norms

    def _take_newton_step(self, designs: Tensor, distances: Tensor, normals: Tensor, active: Tensor) -> Tensor:
        """Return the designs after the shortest step that closes the `active` distances.

        The step is solved twice. The second time, variables that the first solution took out of the box are held at
        their bounds, and the others make up for them.
        """
        normals, distances = normals * active[..., None], (distances * active)[..., None]
        damping = _DAMPING * torch.eye(self._count, device=designs.device)
        stepped = designs
        for _ in range(2):
            clamped = stepped.clamp(self._edge, 1 - self._edge)
            is_free = clamped == stepped
            free_normals = normals * is_free[:, None]
            start = torch.where(is_free, designs, clamped)
            remaining = distances + normals @ (start - designs)[..., None]
            step = free_normals.mT @ torch.linalg.solve_ex(free_normals @ free_normals.mT + damping, remaining).result
            stepped = start - step[..., 0].nan_to_num(0)
        return stepped.clamp(self._edge, 1 - self._edge)

    def step_toward_feasible(self, designs: Tensor) -> tuple[Tensor, Tensor]:
        """Take one differentiable Newton step toward the feasible set, for training.

        Through the step, an objective's gradient runs along the boundary, whatever its scale.

        Args:
            designs: Shape (rows, variables).

        Returns:
            The designs after the step, and their violations, shape (rows,). A violation is how far outside the design
            was, plus a multiple of how far outside it still is.
        """
        distances, normals, gradient_norms = self._linearize(designs)
        stepped = self._take_newton_step(designs, distances, normals, distances > 0)
        remaining = _clamp_distances(self._evaluate(stepped) / gradient_norms)
        return stepped, (distances.relu() + _REMAINING_VIOLATION_WEIGHT * remaining.relu()).sum(dim=1)

    @torch.no_grad()
    def _project(self, designs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the designs after Newton steps toward the feasible set, and whether each has reached it."""
        active = torch.zeros(len(designs), self._count, dtype=torch.bool, device=designs.device)
        for step in range(_NEWTON_STEPS):
            distances, normals, _ = self._linearize(designs)
            near = (distances > 0) | ((distances > -_MARGIN / 2) & normals.any(dim=2))
            if not near.any():
                break
            # A constraint stays active for a few steps, or a design would bounce between the two sides of a wedge.
            active = near | (active & (step % 4 > 0))
            stepped = self._take_newton_step(designs, distances + _MARGIN, normals, active)
            designs = torch.where(near.any(dim=1)[:, None], stepped, designs)
        return designs, (self._evaluate(designs) <= 0).all(dim=1)

    def repair(self, designs: Tensor) -> Tensor:
        """Return a feasible design near each row of `designs`, or the nearest anchor where Newton steps find none."""
        designs, feasible = self._project(designs)
        anchors = self.anchors.to(designs)
        return torch.where(feasible[:, None], designs, anchors[torch.cdist(designs, anchors).argmin(dim=1)])
