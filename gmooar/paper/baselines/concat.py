"""COSMOS's conditioner (Ruchte and Grabocka, 2021): the reference vector joins the input."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmooar.conditioners.hooked import Hooked, along
from gmooar.core.conditioner import ConditionerConfig, NewNetwork, Solution
from gmooar.core.weights import has_frozen_weight
from gmooar.errors import InputError
from gmooar.paper.baselines.settings import ConcatSettings


class ConcatConfig(ConcatSettings, ConditionerConfig):
    """The settings, with the number of objectives."""


class Concat(Hooked):
    """A row gains m numbers, and an image m channels that two transposed convolutions make from the vector.

    The first layer is linear, so its weights for what is appended can stand in a layer of their own, whose output is
    added. That is the same function with the same parameters, and it runs once a vector and not once a row.
    """

    Config = ConcatConfig

    def __init__(self, network: NewNetwork, config: ConcatConfig) -> None:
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
        bound = (first.weight[0].numel() + self.appended.weight[0].numel()) ** -0.5  # as in the joined layer
        nn.init.uniform_(self.appended.weight, -bound, bound)

    def conditions(self, vectors: Tensor) -> Tensor:
        return self.upsampler(vectors)

    def terms(self, index: int, conditions: Tensor, inputs: tuple[Tensor, ...], output: Tensor) -> tuple[None, Tensor]:
        if isinstance(self.appended, nn.Linear):
            return None, along(self.appended(conditions), -1, output.ndim)
        return None, self.appended(functional.interpolate(conditions, inputs[0].shape[-2:]))[:, None]

    def solution(self, vector: Tensor) -> Solution:
        """Where it can be, the vector is put into the bias, so that a loss on the weights is the frozen network's."""
        first = self.base_model.get_submodule(self.first_name)
        if not isinstance(first, nn.Linear) or first.bias is None:
            return super().solution(vector)
        bias = {f"{self.first_name}.bias".lstrip("."): first.bias + self.appended(vector).to(first.bias.dtype)}
        return self._solution(torch.zeros_like(vector[None]), bias)

    @torch.no_grad()
    def frozen(self, vector: Tensor) -> nn.Module:
        base_model = self.unhooked()
        first = base_model.get_submodule(self.first_name)
        if not isinstance(first, nn.Linear) or first.bias is None:
            raise InputError("freeze", "COSMOS's vector can be folded only into a first `Linear` layer with a bias")
        first.bias.add_(self.appended(vector))
        return base_model
