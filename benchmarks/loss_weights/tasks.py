"""Three tasks of the form `first + weight * second`, from compression, sparse learning and finance."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from benchmarks.own_networks import read_fashion

Batch = tuple[Tensor, ...]


class Shuffled:
    """A loader that costs next to nothing, so that both sides' times are their own."""

    def __init__(self, columns: Batch, size: int) -> None:
        self.columns, self.size = columns, size

    def __len__(self) -> int:
        return -(-len(self.columns[0]) // self.size)

    def __iter__(self) -> Iterator[Batch]:
        for rows in torch.randperm(len(self.columns[0])).split(self.size):
            yield tuple(column[rows] for column in self.columns)


class Task(NamedTuple):
    """`steps` and `rate` are those of one separate run, and `weights` are the second loss's."""

    make: Callable[[], nn.Module]
    losses: dict[str, Callable[..., Tensor]]
    train: Shuffled
    validation: list[Batch]
    test: Batch
    weights: list[float]
    steps: int
    rate: float


class Codec(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 16, 4, 4), nn.GELU(), nn.Conv2d(16, 24, 3, 2, 1))
        self.decoder = nn.Sequential(nn.ConvTranspose2d(24, 16, 3, 2, 1), nn.GELU(), nn.ConvTranspose2d(16, 1, 4, 4))
        self.mean, self.log_scale = nn.Parameter(torch.zeros(24, 1, 1)), nn.Parameter(torch.zeros(24, 1, 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        code = self.encoder(images)
        code = code + torch.rand_like(code) - 0.5 if self.training else code.round()
        centred, scale = code - self.mean, self.log_scale.exp()
        chances = torch.sigmoid((centred + 0.5) / scale) - torch.sigmoid((centred - 0.5) / scale)
        return self.decoder(code), -chances.clamp(min=1e-9).log2().sum(dim=(1, 2, 3)) / images[0].numel()


def codec() -> Task:
    """Fashion-MNIST: bits per pixel against squared error."""
    images, test = (read_fashion(f"{part}-images", 16).view(-1, 1, 28, 28) / 255 for part in ("train", "t10k"))
    losses = {"rate": lambda out, batch: out[1].mean(), "mse": lambda out, batch: mse_loss(out[0], batch[0])}
    validation = [(part,) for part in images[-1000:].split(250)]
    weights = [10, 32, 100, 316, 1000]
    return Task(Codec, losses, Shuffled((images[:8000],), 32), validation, (test[:4000],), weights, 2000, 0.016)


def absolute_weights(out: Tensor, batch: Batch, network: nn.Module) -> Tensor:
    return network[0].weight.abs().sum() + network[2].weight.abs().sum()


def lasso() -> Task:
    """Scikit-learn's digits: cross-entropy against the sum of absolute weights."""
    digits = load_digits()
    order = torch.randperm(len(digits.target), generator=torch.Generator().manual_seed(0))
    pixels, labels = torch.tensor(digits.data).float()[order] / 16, torch.tensor(digits.target)[order]
    return Task(
        lambda: nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)),
        {"class": lambda out, batch: cross_entropy(out, batch[1]), "l1": absolute_weights},
        Shuffled((pixels[:1100], labels[:1100]), 32),
        [(pixels[1100:1350], labels[1100:1350])],
        (pixels[1350:], labels[1350:]),
        [3e-5, 1e-4, 3e-4, 1e-3, 3e-3],
        1000,
        0.032,
    )


DAYS, DAILY_VOLATILITY = 20, 0.02


class Hedger(nn.Module):
    """Gives each day's holding of the stock, from the day, the price and two moving averages of it."""

    def __init__(self) -> None:
        super().__init__()
        self.policy = nn.Sequential(nn.Linear(4, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), nn.Linear(48, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.policy(features)[..., 0]


def simulate_prices(paths: int, seed: int) -> Batch:
    """Return the policy's inputs, the daily changes of price and a call's payoff, in standard deviations at expiry."""
    returns = DAILY_VOLATILITY * torch.randn(paths, DAYS, generator=torch.Generator().manual_seed(seed))
    prices = torch.cat([torch.zeros(paths, 1), (returns - DAILY_VOLATILITY**2 / 2).cumsum(1)], dim=1).exp()
    prices = (prices - 1) / (DAILY_VOLATILITY * DAYS**0.5)
    days = torch.arange(DAYS)
    lags = days[:, None] - days
    averages = [prices[:, :-1] @ ((1 - decay) * decay**lags * (lags >= 0)).T for decay in (0.6, 0.85)]
    features = torch.stack([(2 * days / DAYS - 1).expand(paths, DAYS), prices[:, :-1], *averages], dim=2)
    return features, prices.diff(dim=1), prices[:, -1].relu()


def risk(holdings: Tensor, batch: Batch) -> Tensor:
    premium = 0.3988  # the expected payoff
    return (premium + (holdings * batch[1]).sum(dim=1) - batch[2]).square().mean()


def turnover(holdings: Tensor, batch: Batch) -> Tensor:
    return holdings.diff(dim=1).abs().sum(dim=1).mean()


def hedging() -> Task:
    """Hedging a call option: the variance of the profit against the volume traded."""
    train, validation, test = Shuffled(simulate_prices(6400, 0), 64), simulate_prices(1000, 1), simulate_prices(8000, 2)
    batches = list(zip(*(column.split(250) for column in validation), strict=True))
    weights = [0.003, 0.01, 0.03, 0.1, 0.3]
    return Task(Hedger, {"risk": risk, "turnover": turnover}, train, batches, test, weights, 1000, 0.016)


TASKS = {"codec": codec, "lasso": lasso, "hedging": hedging}
