"""Holds a penalized network's volume, by offsets to its outputs."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import cast

import torch
from pydantic import BaseModel
from torch import Tensor

from gmooar.tabular.objectives.base import TableObjective, Task
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.knots import Knots
from gmooar.tabular.postprocessing.rules import clamp_cut_off
from gmooar.tabular.postprocessing.shares import find_share_costs

_TEMPERATURE = 0.25
_SINKHORN_STEPS = 12
# This share of a batch, nearest to a decision's boundary, is to lie this far from it on average, in logits.
_NEAR_SHARE, _NEAR_MARGIN = 0.3, 0.12
_SQUEEZE_WEIGHT = 0.2


def list_held_tasks(pairs: Sequence[tuple[TableObjective, Target]]) -> list[tuple[ClassificationObjective, Target]]:
    """Pick the classifications whose volume is held or bounded from `pairs` of an objective and its target."""
    held = [(head, target) for head, target in pairs if isinstance(head, Task) and head.held_shares]
    return cast(list[tuple[ClassificationObjective, Target]], held)


def describe_held_shares(task: ClassificationObjective) -> str:
    """Return the note that a `task` holds its labels' shares, though its spec did not ask for that."""
    assert task.favourable is not None
    return (
        f"At the usual threshold, nearly every row would get the same answer to {task.name!r}. So every model gives "
        f"{task.classes[task.favourable]!r} to {task.shares[task.favourable]:.1%} of rows, as the labels do. "
        "Give `selection_rate` to choose another share."
    )


def find_offsets(task: ClassificationObjective, outputs: Tensor, target: Target) -> Tensor:
    """Find what to add to a task's outputs so that its decisions have their `held_shares`.

    Args:
        task: A classification whose volume is held.
        outputs: Shape (vectors, rows, outputs).
        target: The task's target for those rows.

    Returns:
        Shape (vectors, the task's outputs).
    """
    assert task.held_shares is not None and task.favourable is not None
    is_binary = len(task.classes) == 2
    margins = task.margin(outputs, task.favourable)[:, None] if is_binary else task.logits(outputs).mT
    weights = None if target.all_weights is None else target.all_weights.cpu().numpy()
    costs = torch.from_numpy(find_share_costs(margins.cpu().numpy(), task.held_shares, weights, task.share_slack))
    offsets = (1 - 2 * task.favourable) * costs if is_binary else costs[:, :1] - costs[:, 1:]
    return offsets.to(outputs.dtype).to(outputs.device)


def compute_held_losses(pairs: Sequence[tuple[TableObjective, Target]], outputs: Tensor) -> Tensor:
    """Compute a penalized network's losses. All but the tasks' own are taken at the volumes that are held.

    Args:
        pairs: Each objective with its target for a batch.
        outputs: Shape (vectors, rows, outputs).

    Returns:
        Shape (vectors, objectives).
    """
    held, squeezing = outputs, outputs.new_zeros(len(outputs))
    for task, target in list_held_tasks(pairs):
        held = hold_volume_in_batch(task, held, target)
        squeezing = squeezing + penalize_squeezing(task, held)
    losses = [
        objective.loss(outputs, target) if isinstance(objective, Task) else objective.loss(held, target) + squeezing
        for objective, target in pairs
    ]
    return torch.stack(losses, dim=1)


def hold_volume_in_batch(task: ClassificationObjective, outputs: Tensor, target: Target) -> Tensor:
    """Shift a task's outputs so that a batch's decisions have about their `held_shares`, differentiably.

    A penalty on the shifted outputs gains nothing by moving all rows alike.

    Args:
        task: A classification whose volume is held.
        outputs: Shape (vectors, rows, outputs).
        target: The task's target for those rows.
    """
    assert task.held_shares is not None and task.favourable is not None
    rows = target.all_rows
    if len(task.classes) == 2:
        margins = task.margin(outputs, task.favourable)
        ranked, order = margins.detach().sort(dim=1, descending=True)
        weights = rows.apply_weights(torch.ones_like(margins[0]))
        chosen = rows.mean((margins > 0).to(margins.dtype))[:, None]
        allowed = chosen.clamp(task.held_shares[0] - task.share_slack, task.held_shares[0] + task.share_slack)
        selected = (weights[order].cumsum(dim=1) < allowed * weights.sum()).sum(dim=1, keepdim=True)
        cut = ranked.gather(1, selected.clamp(max=ranked.shape[1] - 1))
        # A quantile moves with the rows that lie near it.
        nearness = (weights.log() - (margins.detach() - cut).abs() / _TEMPERATURE).softmax(dim=1)
        near_mean = (nearness * margins).sum(dim=1, keepdim=True)
        centred = margins - (cut + near_mean - near_mean.detach())
        if task.share_slack:
            centred = margins.where(chosen == allowed, centred)
        changes = (2 * task.favourable - 1) * (centred - margins)[..., None]
    else:
        logits, log_shares = task.logits(outputs).mT / _TEMPERATURE, outputs.new_tensor(task.held_shares).log()
        scaling = -logits.mean(dim=2)
        for _ in range(_SINKHORN_STEPS):
            shares = rows.mean((logits + scaling[..., None]).softmax(dim=1))
            scaling = scaling + log_shares - (shares + 1e-9).log()
        changes = _TEMPERATURE * (scaling[:, 1:] - scaling[:, :1])[:, None]
    after = outputs.shape[2] - task.start - changes.shape[2]
    return outputs + torch.nn.functional.pad(changes, (task.start, after))


def penalize_squeezing(task: ClassificationObjective, held: Tensor) -> Tensor:
    """Return a term of value 0, shape (vectors,), whose gradient keeps a task's `held` outputs apart at the threshold.

    Squeezing them together narrows a soft gap, and would leave the volume at the mercy of the least error in an offset.
    """
    assert task.favourable is not None
    distances = task.margin(held, task.favourable).abs()
    nearest = distances.topk(math.ceil(_NEAR_SHARE * distances.shape[1]), dim=1, largest=False).values
    penalty = _SQUEEZE_WEIGHT * (1 - nearest.mean(dim=1) / _NEAR_MARGIN).relu()
    return penalty - penalty.detach()


class VolumeOffsets(BaseModel):
    """What is added to a penalized network's outputs, so that its volume is the same at every preference.

    Attributes:
        preferences: The knots.
        offsets: At each knot, an offset for each output.
        continuous: Whether the offsets are interpolated. If not, a preference gets those of the nearest knot.
    """

    preferences: list[list[float]]
    offsets: list[list[float]]
    continuous: bool

    @cached_property
    def knots(self) -> Knots:
        """The interpolator. It leaves out a preference's first weight, which the others determine."""
        return Knots(torch.tensor(self.preferences, dtype=torch.float64)[:, 1:])

    def at(self, vectors: Tensor) -> Tensor:
        """Return the offsets of `vectors`, shape (vectors, outputs)."""
        offsets = vectors.new_tensor(self.offsets)
        if self.continuous:
            return self.knots.interpolate(offsets, vectors[:, 1:])
        return offsets[(vectors[:, None] - vectors.new_tensor(self.preferences)).square().sum(dim=2).argmin(dim=1)]


def move_offsets_to_cut_offs(
    tasks: Sequence[ClassificationObjective], offsets: Tensor, usual: Tensor
) -> tuple[Tensor, Mapping[str, float]]:
    """Move the two-class tasks' thresholds so that the usual offsets are not needed, and a score stays a probability.

    Args:
        tasks: The classifications whose volume is held.
        offsets: Shape (vectors, outputs).
        usual: The offsets to take out, shape (outputs,).

    Returns:
        The offsets that are left, and the new thresholds by task.
    """
    offsets, cut_offs = offsets.clone(), {}
    for task in tasks:
        if len(task.classes) == 2 and not task.share_slack:
            sign, old_logit = (1 if task.favourable == 1 else -1), math.log(task.threshold / (1 - task.threshold))
            cut_off = clamp_cut_off((old_logit - sign * usual[task.start].cpu().double()).sigmoid())
            offsets[:, task.start] += sign * (cut_off.logit().item() - old_logit)
            cut_offs[task.name] = cut_off.item()
    return offsets, cut_offs
