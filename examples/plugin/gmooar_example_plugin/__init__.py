"""A problem and a method for any server and worker that has this package: `pip install examples/plugin`."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, TensorDataset

import gmooar


def noisy_digits(
    code: Annotated[int, Field(ge=1, le=64, description="Numbers that both jobs share.")] = 4,
) -> gmooar.Problem:
    """Name a noisy digit and clean it up, through one narrow code."""
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    clean = pixels.float() / 16
    noisy = clean + 0.2 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    data = TensorDataset(noisy, clean, labels)
    return gmooar.Problem(
        model=lambda: nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, code), nn.Linear(code, 10 + 64)),
        objectives={
            "naming": lambda out, batch: cross_entropy(out[:, :10], batch[2]),
            "cleaning": lambda out, batch: mse_loss(out[:, 10:], batch[1]),
        },
        train=DataLoader(TensorDataset(*data[:1500]), 32, shuffle=True),
        validation=[data[1500:]],
    )


class RandomWeights(gmooar.Method):
    @staticmethod
    def build_network(problem: Any, spec: Any) -> Any:
        return problem.film()

    def step(self, batch: Any, step: int) -> Tensor:
        vector = self.dirichlet([self.spec.method.concentration] * self.problem.objectives, step)
        return self.descend((vector * self.losses(batch, vector)).sum(), step)


class RandomWeightsSpec(gmooar.MethodSpec):
    """Trains on the weighted sum of a fresh random vector in each step."""

    implementations = dict.fromkeys(["default", "paper"], "gmooar_example_plugin:RandomWeights")
    title = "Random weights"
    kind: Literal["random-weights"] = "random-weights"
    concentration: float = Field(1.0, gt=0, description="Lower draws more vectors near the corners.")
