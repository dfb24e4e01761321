"""The parts of a caller's network that stay in eval mode while the rest trains, such as a teacher."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from gmooar.core.weights import frozen_norms
from gmooar.network.measures import WithLosses


def _put_in_eval_mode(module: nn.Module) -> Iterator[nn.Module]:
    """Yields the outermost modules that are in eval mode inside one that is not."""
    for child in module.children() if module.training else []:
        yield from _put_in_eval_mode(child) if child.training else [child]


def find_fixed_modules(plain: nn.Module, compute_losses: Callable[[], list[Tensor]]) -> list[str]:
    """Names the frozen norms, and the modules that the caller put in eval mode on purpose.

    `from_pretrained` also gives a module in eval mode. So one that has layers and learns trains with its dropout on, as
    it would after `train()`.

    Args:
        plain: A copy of the network, in the modes that it was made in.
        compute_losses: Runs `plain` on a batch, to show which of its weights learn.
    """
    roots = [plain.network, *plain.losses] if isinstance(plain, WithLosses) else [plain]
    fixed = {module for root in roots for module in _put_in_eval_mode(root)}
    containers = [module for module in fixed if next(module.children(), None) is not None]
    weights = list({weight for module in containers for weight in module.parameters() if weight.requires_grad})
    if weights:
        with torch.enable_grad():
            losses = [loss.sum() for loss in compute_losses() if loss.requires_grad]
        gradients = torch.autograd.grad(losses, weights, allow_unused=True) if losses else []
        learning = {weight for weight, gradient in zip(weights, gradients, strict=False) if gradient is not None}
        fixed -= {module for module in containers if not learning.isdisjoint(module.parameters())}
    fixed.update(frozen_norms(plain))
    return [name for name, module in plain.named_modules() if module in fixed]


def keep_in_eval_mode(plain: nn.Module, names: Iterable[str]) -> None:
    """Undoes `train()` for some modules. It lasts, since gradient checkpointing runs them again later."""
    for module in map(plain.get_submodule, names):
        if module.training:
            module.eval()
            for layer in module.modules():
                if isinstance(layer, nn.RNNBase):  # cuDNN refuses a backward pass through one in eval mode
                    layer.training, layer.dropout = True, 0.0
