"""A variational autoencoder: reconstruction against code length (the KL term), both in nats an image."""

from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader

import gmooar


class Coded(NamedTuple):
    logits: Tensor
    mean: Tensor
    log_variance: Tensor


class Autoencoder(nn.Module):
    def __init__(self, pixels: int = 64, hidden: int = 256, code: int = 32) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(pixels, hidden), nn.ReLU(), nn.Linear(hidden, 2 * code))
        self.decoder = nn.Sequential(nn.Linear(code, hidden), nn.ReLU(), nn.Linear(hidden, pixels))

    def forward(self, images: Tensor) -> Coded:
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        return Coded(self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp()), mean, log_variance)


def reconstruction(coded: Coded, images: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(coded.logits, images, reduction="sum") / len(images)


def code_length(coded: Coded, images: Tensor) -> Tensor:
    return (coded.mean**2 + coded.log_variance.exp() - coded.log_variance - 1).sum() / (2 * len(images))


OBJECTIVES = {"reconstruction": reconstruction, "code length": code_length}

if __name__ == "__main__":
    digits = torch.tensor(load_digits().data).float() / 16
    train, validation = DataLoader(digits[:1500], 64, shuffle=True), DataLoader(digits[1500:], 512)
    model = gmooar.fit(gmooar.Problem(Autoencoder, OBJECTIVES, train, validation), "gmooar-hv", epochs=40)
    for point in sorted(model.front().points, key=lambda point: point.objectives):
        print("reconstruction {:5.1f}   code length {:5.1f}".format(*point.objectives))
    model.plot().write_html("autoencoder.html")
