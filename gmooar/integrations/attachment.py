"""Conditions a module that another library's trainer must see as the user wrote it.

`gmooar.condition` wraps a module. A trainer, though, looks at its module's class, signature and hooks. So here the
module stays outermost, and holds the offsets as one more child. They then move between devices, take part in
`DistributedDataParallel` and enter the `state_dict` with the rest.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from gmooar.network.conditioned import ConditionedModule
from gmooar.network.conditioning import condition
from gmooar.network.live_weights import ATTACHMENT
from gmooar.schema.loss_weights import Weight

_SAME_WEIGHTS = 0.01
"""Two validations compare if no loss weight has changed by more than this share between them."""


class Attachment(nn.Module):
    """The child of a user's module that holds all that conditioning adds to it. `attach` makes one.

    Args:
        net: The conditioned module around the user's.

    Attributes:
        net: The same. It is no child, since it holds the module that holds this.
    """

    net: ConditionedModule

    def __init__(self, net: ConditionedModule) -> None:
        super().__init__()
        vars(self)["net"] = net
        for name, child in net.named_children():
            if child is not net.module:
                self.add_module(name, child)
        self._was_trainable = [weight.requires_grad for weight, _ in self._pair_weights()]
        self._validated_weights: dict[str, float] | None = None
        self.register_load_state_dict_pre_hook(Attachment._accept_plain_weights)
        self.register_load_state_dict_post_hook(Attachment._resume)

    def _pair_weights(self) -> list[tuple[Tensor, nn.Module]]:
        """Return each weight that the preference changes, with its offsets."""
        conditioner: Any = self.net._conditioner
        return [(weight, offsets) for offsets, _, weight in conditioner.iterate_targets()]

    def _accept_plain_weights(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        """Let an untrained module load an unconditioned checkpoint, which every solution then starts as."""
        if self.net.steps_taken == 0 and not any(key.startswith(prefix) for key in state_dict):
            state_dict.update(self.state_dict(prefix=prefix))

    def _resume(self, _keys: object) -> None:
        self.move_to_middle()
        self._validated_weights = self.net.loss_weights

    def follow_weights(self, optimizers: Sequence[Optimizer] = ()) -> None:
        """Freeze the offsets of weights that are frozen now, and put the others in their weights' parameter groups.

        Users make optimizers from parts of their module, such as `self.encoder.parameters()`, which hold no offsets.

        Args:
            optimizers: They are changed in place. The offsets of weights that `layers` unfroze join the first group.
        """
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        held = [set(group["params"]) for group in groups]
        optimized = set().union(*held)
        names = {weight: name for name, weight in self.named_parameters(prefix=ATTACHMENT)}
        for (weight, offsets), was_trainable in zip(self._pair_weights(), self._was_trainable, strict=True):
            if was_trainable:
                offsets.requires_grad_(weight.requires_grad)
                homes = [group for group, members in zip(groups, held, strict=True) if weight in members]
            else:
                homes = groups[:1]
            missing = [each for each in offsets.parameters() if each not in optimized]
            for group in homes:
                group["params"].extend(missing)
                if "param_names" in group:
                    group["param_names"].extend(names[each] for each in missing)

    def begin_step(self, *inputs: Any) -> None:
        """Sample a training step's preference, and keep its `inputs` if batch norm must be measured on them later."""
        self.net.sample_preference()
        if inputs and self.net._recent_calls is not None:
            self.net._recent_calls.note_call(inputs, {})

    def move_to_middle(self) -> None:
        """Make the module the solution in the middle of the slider."""
        self.net.set_preference([1] * len(self.net.objective_names))

    def begin_validation(self) -> bool:
        """Move to the middle of the slider, so that a trainer's validations all score the same solution.

        Returns:
            Whether that solution's loss weights have moved, as they do while a range is being found. Earlier scores are
            then those of another loss, and a trainer that keeps its best one must forget it.
        """
        self.move_to_middle()
        earlier, weights = self._validated_weights, self.net.loss_weights
        if earlier is not None and all(
            math.isclose(weights[name], earlier[name], rel_tol=_SAME_WEIGHTS) for name in weights
        ):
            return False
        self._validated_weights = weights
        return earlier is not None


def attach(module: nn.Module, objectives: Mapping[str, Weight] | Sequence[str], **options: Any) -> Attachment:
    """Condition `module` in place, and add its offsets to it as a child. The arguments are `gmooar.condition`'s."""
    attachment = Attachment(condition(module, objectives, **options))
    module.add_module(ATTACHMENT, attachment)
    return attachment


def restart_plateaus(schedulers: Iterable[object]) -> None:
    """Make each `ReduceLROnPlateau` among `schedulers` forget its best score."""
    for scheduler in schedulers:
        if isinstance(scheduler, ReduceLROnPlateau):
            scheduler.best, scheduler.num_bad_epochs = scheduler.mode_worse, 0
