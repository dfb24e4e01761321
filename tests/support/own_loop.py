"""A ridge regression in a user's own loop. Its solution at every weight is known in closed form."""

import torch
from torch import nn

import gmooar

_generator = torch.Generator().manual_seed(0)
X = torch.randn(256, 4, generator=_generator)
Y = X @ torch.tensor([2.0, -1.0, 0.5, 0.0]) + 0.3 * torch.randn(256, generator=_generator)
BATCHES = list(zip(X.split(64), Y.split(64), strict=True))
WEIGHTS = {"error": 1, "size": (0.1, 10)}


class Ridge(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 1, bias=False)

    def forward(self, x):
        return self.linear(x)[:, 0]

    def measure_size(self):
        return self.linear.weight.square().sum()


def compute_losses(module, batch):
    x, y = batch
    return {"error": (module(x) - y).square().mean(), "size": module.measure_size()}


def evaluate(module):
    return compute_losses(module, (X, Y)) | {"worst": (module(X) - Y).abs().max().item()}


def solve(size_weight):
    """Return the least value of `error + size_weight * size`."""
    best = torch.linalg.solve(X.T @ X / len(X) + size_weight * torch.eye(4), X.T @ Y / len(X))
    return float((X @ best - Y).square().mean() + size_weight * best.square().sum())


def make_net():
    torch.manual_seed(0)
    return gmooar.condition(Ridge(), WEIGHTS, solutions=5)


def train(net, steps):
    optimizer = torch.optim.Adam(net.parameters(), 0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        net.sample_preference()
        loss = net.scalarize(compute_losses(net, BATCHES[step % len(BATCHES)]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return net
