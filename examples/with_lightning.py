"""A sparse autoencoder in Lightning, for every strength of its penalty. The five numbered lines are all that changed.

Run it with python, or with `torchrun --nproc-per-node 2`.
"""

import os

import lightning
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader

from gmooar.integrations.lightning import ConditionedMixin  # 1


class Autoencoder(ConditionedMixin, lightning.LightningModule):  # 2
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 48), nn.ReLU())
        self.decoder = nn.Linear(48, 64)
        self.condition({"error": 1, "activity": (0.003, 0.3)})  # 3

    def forward(self, images: Tensor) -> Tensor:
        return self.decoder(self.encoder(images))

    def training_step(self, images: Tensor) -> Tensor:
        code = self.encoder(images)
        error = (self.decoder(code) - images).square().mean()
        activity = (code * self.decoder.weight.norm(dim=0)).mean()
        return self.scalarize({"error": error, "activity": activity})  # 4: it was error + 0.03 * activity

    def validation_step(self, images: Tensor) -> None:
        self.log("active units", (self.encoder(images) > 0).sum(dim=1).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.005)


if __name__ == "__main__":
    lightning.seed_everything(0)
    digits = torch.tensor(load_digits().data).float() / 16
    train, validation = DataLoader(digits[:1500], 50, shuffle=True), DataLoader(digits[1500:], 512)
    autoencoder = Autoencoder()
    trainer = lightning.Trainer(max_epochs=20, devices=int(os.environ.get("WORLD_SIZE", 1)), log_every_n_steps=10)
    trainer.fit(autoencoder, train, validation)
    if trainer.is_global_zero:
        model = autoencoder.to_model(validation)  # 5
        print(model)
        model.save("autoencoder")
