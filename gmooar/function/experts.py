"""Several small networks side by side, because one smooth network cannot jump between the pieces of a front."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmooar.conditioners.film import Film, FilmConfig
from gmooar.core.conditioner import ConditionerConfig, NewNetwork
from gmooar.core.layers import Layer
from gmooar.function.latin_hypercube import spread_logits
from gmooar.function.settings import ExpertsConditionerSettings
from gmooar.pareto.normalizer import Normalizer
from gmooar.pareto.scalarization import smooth_tchebycheff


class ExpertsConfig(ExpertsConditionerSettings, ConditionerConfig):
    """The experts' settings, with the scales by which their designs are ranked."""

    loss_scales: list[float]


class _Layer(nn.Module):
    """A linear layer for each expert. Rows take the experts in turn."""

    def __init__(self, experts: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(experts, inputs, outputs).uniform_(-1, 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.empty(experts, 1, outputs).uniform_(-1, 1) / inputs**0.5)

    def forward(self, rows: Tensor) -> Tensor:
        by_expert = rows.unflatten(0, (-1, len(self.weight))).transpose(0, 1)
        return torch.baddbmm(self.bias, by_expert, self.weight).transpose(0, 1).flatten(0, 1)


class _Stack(nn.Module):
    def __init__(self, starts: Tensor, width: int) -> None:
        super().__init__()
        experts, variables = starts.shape
        self.first, self.second = _Layer(experts, 1, width), _Layer(experts, width, width)
        self.head = _Layer(experts, width, variables)
        self.head.bias.data = starts[:, None].clone()

    def forward(self, ones: Tensor) -> Tensor:
        features = functional.silu(self.second(functional.silu(self.first(ones))))
        width = features.shape[-1]
        # Features free to grow would carry every variable to a bound together, within a few steps.
        return self.head(functional.layer_norm(features, [width]) / width**0.5)


class Experts(Film):
    """Gives each expert's logits as a row. Of the plain network, it takes only the number of outputs."""

    Config = ExpertsConfig

    def __init__(self, network: NewNetwork, config: ExpertsConfig) -> None:
        with torch.random.fork_rng([]):
            outputs = [layer for layer in network().modules() if isinstance(layer, nn.Linear)][-1].out_features
        starts = spread_logits(config.count, outputs, seed=int(torch.randint(2**31, ())))
        film = FilmConfig(
            layers=[Layer(name=name, channels=config.width) for name in ("first", "second")],
            starts_as_plain=False,
            **config.model_dump(include={"objectives", "generator_width", "input_scale"}),
        )
        super().__init__(lambda: _Stack(starts, config.width), film)
        self.rows_a_vector, self.ranking = config.count, dict(config.ranking)
        self.normalizer = Normalizer(config.loss_scales, [False] * config.objectives)

    def best(self, vectors: Tensor, losses: Tensor) -> tuple[Tensor, Tensor]:
        """The index of the expert that answers each vector, into `losses` of shape (vectors, experts, objectives)."""
        ranks = smooth_tchebycheff(self.normalizer(losses.detach()).mT, vectors.detach()[..., None], **self.ranking)
        return torch.arange(len(vectors), device=vectors.device), ranks.argmin(dim=1)

    @torch.no_grad()
    def restart(self, experts: Tensor, generator: torch.Generator) -> None:
        """Sends some experts to random places in the box."""
        head = self.base_model.get_submodule("head")
        assert isinstance(head, _Layer)
        head.weight[experts] = 0
        head.bias[experts] = torch.rand(head.bias[experts].shape, generator=generator, device=experts.device).logit(
            0.01
        )
