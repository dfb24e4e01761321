"""Finds the parts of a user's network that stay in eval mode while the rest trains, such as a teacher."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from gmooar.core.weights import find_frozen_norms
from gmooar.network.measures import NetworkWithLosses


def _find_eval_mode_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the outermost modules that are in eval mode inside one that is not."""
    if not module.training:
        return
    for child in module.children():
        if child.training:
            yield from _find_eval_mode_modules(child)
        else:
            yield child


def find_fixed_modules(base_model: nn.Module, compute_losses: Callable[[], list[Tensor]]) -> list[str]:
    """Return the names of the frozen norms, and of the modules that the user put in eval mode on purpose.

    `from_pretrained` also returns a module in eval mode. So a module that has children and gets gradients does not
    count as fixed: it trains with its dropout on, as it would after `train()`.

    Args:
        base_model: A copy of the base model, in the modes that it was made in.
        compute_losses: Runs `base_model` on a batch, to show which of its weights get gradients.
    """
    roots = [base_model.network, *base_model.losses] if isinstance(base_model, NetworkWithLosses) else [base_model]
    fixed = {module for root in roots for module in _find_eval_mode_modules(root)}
    containers = [module for module in fixed if next(module.children(), None) is not None]
    weights = list({weight for module in containers for weight in module.parameters() if weight.requires_grad})
    if weights:
        with torch.enable_grad():
            losses = [loss.sum() for loss in compute_losses() if loss.requires_grad]
        gradients = torch.autograd.grad(losses, weights, allow_unused=True) if losses else []
        reached = {weight for weight, gradient in zip(weights, gradients, strict=False) if gradient is not None}
        fixed -= {module for module in containers if not reached.isdisjoint(module.parameters())}
    fixed.update(find_frozen_norms(base_model))
    return [name for name, module in base_model.named_modules() if module in fixed]


def keep_in_eval_mode(base_model: nn.Module, names: Iterable[str]) -> None:
    """Put the modules of `base_model` with the given `names` back in eval mode after `train()`.

    This is not undone after the forward pass, since gradient checkpointing runs the modules again later.
    """
    for module in map(base_model.get_submodule, names):
        if module.training:
            module.eval()
            for layer in module.modules():
                if isinstance(layer, nn.RNNBase):  # cuDNN refuses a backward pass through one in eval mode
                    layer.training, layer.dropout = True, 0.0
