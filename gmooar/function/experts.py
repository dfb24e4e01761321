"""Several small networks side by side, because one smooth network cannot jump between the pieces of a front."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmooar.conditioners.film import Film, FilmConfig
from gmooar.core.conditioner import ConditionerConfig, NetworkFactory
from gmooar.core.layers import Layer
from gmooar.function.latin_hypercube import sample_latin_hypercube_logits
from gmooar.function.settings import ExpertsConditionerSettings
from gmooar.pareto.normalizer import Normalizer
from gmooar.pareto.scalarization import smooth_tchebycheff


class ExpertsConfig(ExpertsConditionerSettings, ConditionerConfig):
    """The experts' settings, with the scales by which their designs are ranked."""

    loss_scales: list[float]


class _BatchedLinear(nn.Module):
    """A linear layer for each expert. Row `i` of the input goes to expert `i % experts`."""

    def __init__(self, experts: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(experts, inputs, outputs).uniform_(-1, 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.empty(experts, 1, outputs).uniform_(-1, 1) / inputs**0.5)

    def forward(self, rows: Tensor) -> Tensor:
        by_expert = rows.unflatten(0, (-1, len(self.weight))).transpose(0, 1)
        return torch.baddbmm(self.bias, by_expert, self.weight).transpose(0, 1).flatten(0, 1)


class _BatchedMlp(nn.Module):
    """An MLP for each expert, whose output bias starts at that expert's row of `starts`, shape (experts, variables)."""

    def __init__(self, starts: Tensor, width: int) -> None:
        super().__init__()
        experts, variables = starts.shape
        self.first, self.second = _BatchedLinear(experts, 1, width), _BatchedLinear(experts, width, width)
        self.head = _BatchedLinear(experts, width, variables)
        self.head.bias.data = starts[:, None].clone()

    def forward(self, ones: Tensor) -> Tensor:
        features = functional.silu(self.second(functional.silu(self.first(ones))))
        width = features.shape[-1]
        # Features free to grow would carry every variable to a bound together, within a few steps.
        return self.head(functional.layer_norm(features, [width]) / width**0.5)


class Experts(Film):
    """A FiLM conditioner over several small MLPs, whose output has a row of logits for each expert.

    Args:
        network: Makes the problem's base model, of which only the number of outputs is used.
        config: The experts' number and size, and how they are ranked.

    Attributes:
        expert_count: The number of experts, and so of input and output rows for each vector.
        normalizer: Scales the losses by which the experts are ranked.
    """

    Config = ExpertsConfig

    def __init__(self, network: NetworkFactory, config: ExpertsConfig) -> None:
        with torch.random.fork_rng([]):
            outputs = [layer for layer in network().modules() if isinstance(layer, nn.Linear)][-1].out_features
        starts = sample_latin_hypercube_logits(config.count, outputs, seed=int(torch.randint(2**31, ())))
        film = FilmConfig(
            layers=[Layer(name=name, channels=config.width) for name in ("first", "second")],
            starts_as_plain=False,
            **config.model_dump(include={"objectives", "generator_width", "input_scale"}),
        )
        super().__init__(lambda: _BatchedMlp(starts, config.width), film)
        self.expert_count, self.ranking = config.count, dict(config.ranking)
        self.normalizer = Normalizer(config.loss_scales, [False] * config.objectives)

    def select_best(self, vectors: Tensor, losses: Tensor) -> tuple[Tensor, Tensor]:
        """Select for each vector the expert with the lowest smooth Tchebycheff value.

        Args:
            vectors: The preferences, shape (vectors, objectives).
            losses: Every expert's losses at them, shape (vectors, experts, objectives).

        Returns:
            An index into the first two axes of `losses`: the vectors' positions, and their best experts.
        """
        points = self.normalizer(losses.detach())
        values = smooth_tchebycheff(points.mT, vectors.detach()[..., None], **self.ranking)
        return torch.arange(len(vectors), device=vectors.device), values.argmin(dim=1)

    @torch.no_grad()
    def restart(self, experts: Tensor, generator: torch.Generator) -> None:
        """Move the experts with the indices `experts` to places in the box that are drawn from `generator`."""
        head = self.base_model.get_submodule("head")
        assert isinstance(head, _BatchedLinear)
        head.weight[experts] = 0
        designs = torch.rand(head.bias[experts].shape, generator=generator, device=experts.device)
        head.bias[experts] = designs.logit(0.01)
