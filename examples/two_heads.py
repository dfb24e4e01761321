"""One small network with two jobs: name a digit, and redraw it from the same four numbers."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, TensorDataset, random_split

import gmooar


class TwoHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
        self.label, self.image = nn.Linear(4, 10), nn.Linear(4, 64)

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.trunk(pixels)
        return {"label": self.label(features), "image": self.image(features)}


pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
pixels = pixels.float() / 16
parts = random_split(TensorDataset(pixels, labels), [0.8, 0.2], torch.Generator().manual_seed(0))
train, validation = DataLoader(parts[0], 64, shuffle=True), DataLoader(parts[1], 512)

if __name__ == "__main__":
    naming = gmooar.Objective(
        lambda out, batch: cross_entropy(out["label"], batch[1]),
        metrics={"accuracy": lambda out, batch: (out["label"].argmax(1) == batch[1]).float().mean()},
    )
    objectives = {"naming": naming, "drawing": lambda out, batch: mse_loss(out["image"], batch[0])}
    model = gmooar.fit(gmooar.Problem(TwoHeads, objectives, train, validation), epochs=60)
    choice = model.select(minimize="drawing", at_least={"naming.accuracy": 0.9})
    print(choice.rule, choice.point.objectives, choice.point.metrics)
    torch.save(model.freeze(choice.point.preference).state_dict(), "two_heads.pt")  # loads into a plain TwoHeads
