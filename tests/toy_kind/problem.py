"""The toy kind's data, network and losses."""

import itertools

import torch
from torch import nn

from gmooar.core.mlp import Mlp
from gmooar.core.problem import BaseProblem, Scores

HELD_OUT_SEEDS = {"validation": 1, "test": 2}
HELD_OUT_DAYS = 2000


class PortfolioProblem(BaseProblem):
    def __init__(self, spec):
        self.description = spec.describe()
        self.means = torch.linspace(0, 1, spec.assets)

    @classmethod
    def from_spec(cls, spec, table):
        return cls(spec)

    def build_network(self):
        return Mlp(nn.Identity(), [1, 16, len(self.means)], nn.SiLU)

    def draw_returns(self, days, seed):
        """An asset's standard deviation equals its mean, and the assets are independent."""
        noise = torch.randn(days, len(self.means), generator=torch.Generator().manual_seed(seed))
        return self.means * (1 + noise)

    def iterate_batches(self, batch_size, seed, device, start):
        for step in itertools.count(start):
            yield self.draw_returns(batch_size, hash((seed, step)) % 2**32).to(device)

    def compute_shares(self, network, vectors):
        return network(vectors.new_ones(1, 1), vectors)[:, 0].softmax(dim=1)

    def compute_losses(self, network, vectors, batch):
        returns = self.compute_shares(network, vectors) @ batch.T
        return torch.stack([1 - returns.mean(dim=1), returns.var(dim=1)], dim=1)

    @torch.no_grad()
    def evaluate(self, network, vectors, split, rows=None):
        returns = self.draw_returns(HELD_OUT_DAYS, HELD_OUT_SEEDS[split]).to(vectors.device)
        losses = self.compute_losses(network, vectors, returns)
        return Scores(losses, {}, torch.zeros_like(losses[:, 0], dtype=torch.bool))

    @torch.no_grad()
    def predict(self, network, vector, inputs):
        return [{"shares": {"value": self.compute_shares(network, vector[None])[0].tolist()}}]
