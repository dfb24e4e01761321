"""Refuses the mistakes in a user's loop that would train without an error, and give a wrong front.

Updates are found by comparing values, since a fused optimizer leaves a parameter's `_version` as it is. A loop that
calls `sample_preference` and `scalarize` in turn compares none.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.conditioners.offsets import Offsets
from gmooar.errors import FitWarning, InputError, warn_caller

_MOST_UPDATES = 24
"""This leaves room for a step of L-BFGS, whose closure runs up to 25 times by default."""
_MOST_BATCHES_WITHOUT_GRADIENT = 50
_NOT_SCALARIZED = (
    "the network has trained without `scalarize`, so its loss did not follow the preference. Call "
    "`net.sample_preference()` before each forward pass, and `backward` on `net.scalarize(losses)` in place of your sum"
)
_OFFSETS_NOT_TRAINED = (
    "it does not hold the offsets, so they never trained and all solutions are the same. Make it after "
    "`net = gmooar.condition(...)`, from `net.parameters()`"
)


@torch.no_grad()
def _measure(weights: Iterable[Any]) -> Tensor:
    """Return one number that changes with `weights`. Of a sharded weight, it reads this process's part."""
    parts = [weight.to_local() if hasattr(weight, "to_local") else weight for weight in weights]
    norms = [torch.linalg.vector_norm(part, dtype=torch.promote_types(part.dtype, torch.float32)) for part in parts]
    return torch.stack([norm.to(norms[0].device) for norm in norms]).sum()


def _refuse_detached(name: str) -> InputError:
    cause = "it has never had a gradient, so its weight changes nothing. Compute it from the network, without "
    return InputError(
        ("losses", name), cause + "`detach()`, `item()` or `no_grad`. To leave it out for a while, give 0"
    )


class _UpdateCount:
    """The number of calls between which some offsets changed."""

    def __init__(self, conditioner: Offsets) -> None:
        self._ends = conditioner.targets[0][0], conditioner.targets[-1][0]
        self.reset()

    def reset(self) -> None:
        self._sizes: list[Tensor] = []

    def is_too_many(self) -> bool:
        """Look at the offsets again. The device is waited for only once there are enough looks to be too many."""
        self._sizes.append(_measure(weight for offsets in self._ends for weight in offsets.parameters()))
        if len(self._sizes) <= _MOST_UPDATES + 1:
            return False
        sizes = torch.stack([size.to(self._sizes[-1].device) for size in self._sizes])
        self._sizes = list(sizes.nan_to_num().cpu().unique_consecutive())
        return len(self._sizes) > _MOST_UPDATES + 1


class LoopGuard:
    """What a loop has done with one conditioned module. None of it is saved, so a resumed loop is judged anew.

    Args:
        conditioner: Holds the module and its offsets.
        names: The objectives' names.
    """

    def __init__(self, conditioner: Offsets, names: Sequence[str]) -> None:
        self._conditioner = conditioner
        self._updates = _UpdateCount(conditioner)
        self._draws = 0
        self._has_scalarized = self._is_draw_scalarized = self._has_used_set_preference = False
        self._first_size: float | None = None
        # For each loss that has had no gradient yet, the batches on which it was not 0.
        self._without_gradient = dict.fromkeys(names, 0)

    def _measure_shared_weights(self) -> float:
        weights = [weight for _, weight in nn.Module.named_parameters(self._conditioner.base_model)]
        trained = [weight for weight in weights if weight.requires_grad]
        return float(_measure(trained)) if trained else 0

    def check_draw(self) -> None:
        """Note a call of `sample_preference`.

        Raises:
            InputError: If the loop keeps updating the weights, and has never called `scalarize`.
        """
        if self._first_size is None:
            self._first_size = self._measure_shared_weights()
        elif self._has_scalarized:
            self._updates.reset()
        elif self._updates.is_too_many():
            raise InputError("loss", _NOT_SCALARIZED)
        self._draws += 1
        self._is_draw_scalarized = False

    def note_set_preference(self) -> None:
        """Note a call of `scalarize`, with gradients, at a preference that the user set."""
        self._has_used_set_preference = True

    def check_losses(self, losses: Mapping[str, Tensor]) -> None:
        """Note a call of `scalarize` on some `losses`, with gradients, at a sampled preference.

        Raises:
            InputError: If a loss keeps coming without a gradient, or one preference has served many updates.
        """
        if not self._has_scalarized:
            self._updates.reset()
        if self._is_draw_scalarized and self._updates.is_too_many():
            cause = f"the weights have been updated over {_MOST_UPDATES} times at one preference"
            raise InputError("sample_preference", f"{cause}. Call it in every step, before the forward pass")
        self._has_scalarized = self._is_draw_scalarized = True
        for name in tuple(self._without_gradient):
            if losses[name].requires_grad:
                del self._without_gradient[name]
            elif losses[name].item() != 0:
                self._without_gradient[name] += 1
                if self._without_gradient[name] > _MOST_BATCHES_WITHOUT_GRADIENT:
                    raise _refuse_detached(name)

    def check_run(self, steps: int) -> None:
        """Judge a run of so many `steps`, of which a `state_dict` may have brought some.

        Raises:
            InputError: If the offsets have not trained with the rest, the loop never called `scalarize`, or a loss was
                always detached.

        Warns:
            FitWarning: If a loss has always been a constant 0.
        """
        # Every offset starts at 0, except the second of two low-rank factors.
        offsets = [weight for name, weight in self._conditioner.offsets.named_parameters() if "lora_A" not in name]
        if not any(weight.any() for weight in offsets):
            if steps and self._first_size != self._measure_shared_weights():
                raise InputError("optimizer", _OFFSETS_NOT_TRAINED)
            return
        if steps != self._draws:
            return
        if not self._has_scalarized:
            if steps or not self._has_used_set_preference:
                raise InputError("loss", _NOT_SCALARIZED)
            return
        for name, batches in self._without_gradient.items():
            if batches:
                raise _refuse_detached(name)
            warn_caller(f"The loss {name!r} has been a constant 0 so far, so its weight changes nothing.", FitWarning)
