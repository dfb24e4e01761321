"""COSMOS's conditioner (Ruchte and Grabocka, 2021): the reference vector joins the input."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmooar.conditioners.hooked import HookedConditioner, reshape_for_axis
from gmooar.core.conditioner import ConditionerConfig, NetworkFactory, Solution
from gmooar.core.weights import has_frozen_weight
from gmooar.errors import InputError
from gmooar.paper.baselines.settings import ConcatSettings


class ConcatConfig(ConcatSettings, ConditionerConfig):
    """The settings, with the number of objectives."""


class Concat(HookedConditioner):
    """A conditioner that appends the vector to the network's input.

    With m objectives, a row gains m numbers. An image gains m channels, which two transposed convolutions make from the
    vector. The first layer is linear, so its weights for the appended inputs can form a separate layer, whose output is
    added to the first layer's. That is the same function with the same parameters, but it runs once for each vector and
    not once for each row.

    Args:
        network: Makes the base model.
        config: The settings, with the number of objectives.

    Raises:
        InputError: If the base model has no `Linear` or `Conv2d` layer to append to.
    """

    Config = ConcatConfig

    def __init__(self, network: NetworkFactory, config: ConcatConfig) -> None:
        base_model, objectives = network(), config.objectives
        layers = (
            (name, layer) for name, layer in base_model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)
        )
        if config.skips_frozen:
            layers = ((name, layer) for name, layer in layers if not has_frozen_weight(layer))
        name, first = next(layers, ("", None))
        if first is None:
            raise InputError(
                "method", "COSMOS needs a `Linear` or `Conv2d` layer that trains, and the network has none"
            )
        super().__init__(base_model, [name])
        self.first_name = name
        self.upsampler = nn.Sequential()
        self.appended: nn.Linear | nn.Conv2d
        if isinstance(first, nn.Linear):
            self.appended = nn.Linear(objectives, first.out_features, bias=False)
        else:
            shape = {key: getattr(first, key) for key in ("kernel_size", "stride", "padding", "dilation")}
            self.appended = nn.Conv2d(objectives, first.out_channels, bias=False, **shape)
            self.upsampler = nn.Sequential(
                nn.Unflatten(1, (objectives, 1, 1)),
                nn.ConvTranspose2d(objectives, objectives, 4, bias=False),
                nn.ReLU(),
                nn.ConvTranspose2d(objectives, objectives, 6, stride=2, padding=1, bias=False),
                nn.ReLU(),
            )
        fan_in = first.weight[0].numel() + self.appended.weight[0].numel()  # as if they were one layer
        bound = fan_in**-0.5
        nn.init.uniform_(self.appended.weight, -bound, bound)

    def compute_conditions(self, vectors: Tensor) -> Tensor:
        """Return what is appended: the vectors themselves, or for a convolution the images made from them."""
        return self.upsampler(vectors)

    def compute_scale_and_shift(
        self, index: int, conditions: Tensor, inputs: tuple[Tensor, ...], output: Tensor
    ) -> tuple[None, Tensor]:
        """Return no scale, and the appended inputs' contribution to the first layer's output as the shift."""
        if isinstance(self.appended, nn.Linear):
            return None, reshape_for_axis(self.appended(conditions), -1, output.ndim)
        return None, self.appended(functional.interpolate(conditions, inputs[0].shape[-2:]))[:, None]

    def solution(self, vector: Tensor) -> Solution:
        """Fold the vector into the first layer's bias if possible, so that a loss on the weights matches `frozen`."""
        first = self.base_model.get_submodule(self.first_name)
        if not isinstance(first, nn.Linear) or first.bias is None:
            return super().solution(vector)
        bias = {f"{self.first_name}.bias".lstrip("."): first.bias + self.appended(vector).to(first.bias.dtype)}
        return self._solution(torch.zeros_like(vector[None]), bias)

    @torch.no_grad()
    def frozen(self, vector: Tensor) -> nn.Module:
        """Copy the base model, with the vector folded into its first layer's bias.

        Raises:
            InputError: If the first layer is not a `Linear` with a bias.
        """
        base_model = self.copy_without_hooks()
        first = base_model.get_submodule(self.first_name)
        if not isinstance(first, nn.Linear) or first.bias is None:
            raise InputError("freeze", "COSMOS's vector can be folded only into a first `Linear` layer with a bias")
        first.bias.add_(self.appended(vector))
        return base_model
