"""A frozen ResNet-18 from Hugging Face with two heads. The preference steers it through low-rank updates.

It needs `pip install timm`. With `--offline` the backbone has random weights, and so is trained too.
"""

import sys

import timm
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, mse_loss
from torch.utils.data import DataLoader, StackDataset

import gmooar

OFFLINE = "--offline" in sys.argv
torch.manual_seed(0)  # `fit` seeds only what is made after it starts
backbone = timm.create_model("resnet18.a1_in1k", pretrained=not OFFLINE, num_classes=0)


class TwoHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(OFFLINE)
        self.digit, self.ink = nn.Linear(512, 10), nn.Linear(512, 1)

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.backbone(interpolate(image[:, None], 32, mode="bilinear").expand(-1, 3, -1, -1))
        return {"digit": self.digit(features), "ink": self.ink(features)[:, 0]}


def loader(rows: slice) -> DataLoader:
    images, digits = torch.tensor(load_digits().images[rows]).float() / 8 - 1, load_digits().target[rows]
    return DataLoader(StackDataset(image=images, digit=digits, ink=images.mean((1, 2))), 32, shuffle=True)


objectives = {
    "digit": lambda out, batch: cross_entropy(out["digit"], batch["digit"]),
    "ink": lambda out, batch: mse_loss(out["ink"], batch["ink"]),
}
steered = ["backbone", "digit", "ink"]  # a frozen part follows the preference only if it is named
problem = gmooar.Problem(TwoHeads, objectives, loader(slice(640)), loader(slice(640, 672)), layers=steered)
model = gmooar.fit(problem, solutions=4, epochs=5)
for point in model.front().points:
    print("cross-entropy {:.3f}   squared error {:.4f}".format(*point.objectives))
