"""What the problems on images share. Inputs are pixels of shape (rows, height, width, channels)."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from gmooar import limits
from gmooar.core.problem import Scores
from gmooar.core.tensor_problem import Batch, TensorProblem
from gmooar.errors import InputError
from gmooar.io.images.decoding import data_url, saved
from gmooar.paper.datasets.convolutional import EfficientNet, LeNet
from gmooar.paper.datasets.image_inputs import opened
from gmooar.paper.datasets.image_specs import Picture
from gmooar.runtime.devices import precise, with_float64
from gmooar.schema.results import Prediction, Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner


class ImageProblem(TensorProblem):
    classes: list[list[str]]
    """Each task's labels. All tasks have as many; with two, the network gives only the second one's logit."""
    gallery_candidates: int
    updates_buffers = True

    @abstractmethod
    def build_network(self) -> LeNet | EfficientNet: ...

    @abstractmethod
    def fitted(self, image: Image.Image) -> Image.Image:
        """A caller's RGBA image, made like those of the training set."""

    def compute_reference_point(self) -> list[float]:
        return [2.0] * self.objectives

    def _logits(self, outputs: Tensor) -> Tensor:
        """Shape (..., tasks, classes)."""
        logits = outputs.unflatten(-1, (self.objectives, -1))
        return functional.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """`targets` has shape (rows, tasks), or (vectors, rows, tasks) if each vector has rows of its own."""
        logs = self._logits(outputs).log_softmax(dim=-1)
        return -logs.gather(-1, targets.long().expand(logs.shape[:-1])[..., None])[..., 0].mean(dim=1)

    def compute_row_losses(self, network: "Conditioner", vectors: Tensor, batch: Batch) -> Tensor:
        with self.processes.own_noise():
            outputs = self.processes.by_rows(
                len(vectors), lambda own: network.row_by_row(batch.inputs[own], vectors[own])
            )
        return self.losses(outputs, batch.targets[:, None])

    def scores(self, outputs: Tensor, targets: Tensor) -> Scores:
        outputs, targets = precise(outputs), targets.to(with_float64(targets.device))
        right = (self._logits(outputs).argmax(dim=-1) == targets).double()
        metrics: dict[str, Tensor] = {}
        for task, name in enumerate(self.description.objective_names):
            labels = targets[:, task].long()
            sizes, accuracy = labels.bincount().double(), right[..., task].mean(dim=1)
            balanced = right[..., task] @ (1 / sizes[labels]) / sizes.count_nonzero()
            own = {"accuracy": accuracy, "error_rate": 1 - accuracy, "balanced_accuracy": balanced}
            metrics |= {f"{name}.{key}": value for key, value in own.items()}
        return Scores(self.losses(outputs, targets), metrics, torch.zeros(len(outputs), dtype=torch.bool))

    def encode(self, inputs: Any) -> Tensor:
        if not inputs:
            raise InputError("inputs", 'give at least one image, as {"image": its file in base64}')
        if len(inputs) > limits.IMAGES:
            raise InputError("inputs", f"{len(inputs):,} images are over the limit of {limits.IMAGES} at once")
        images = [self.fitted(opened(row, ("inputs", index))) for index, row in enumerate(inputs)]
        return torch.from_numpy(np.stack([np.atleast_3d(np.asarray(image)) for image in images]))

    def decode(self, outputs: Tensor) -> list[Prediction]:
        tasks = list(zip(self.description.objective_names, self.classes, strict=True))
        return [
            {
                name: {"label": labels[np.argmax(shares)], "probabilities": dict(zip(labels, shares, strict=True))}
                for (name, labels), shares in zip(tasks, row, strict=True)
            }
            for row in self._logits(outputs).double().softmax(dim=-1).tolist()
        ]

    def most_swayed(self, network: "Conditioner", ends: Tensor, split: Split) -> Batch:
        """A sample of a split, first the images whose probabilities differ most between two vectors."""
        inputs, targets = self.held_out(split).take(slice(self.gallery_candidates))
        pixels = torch.cat(list(self.loaded(inputs)))
        first, last = self._logits(self.outputs(network, ends, pixels)).softmax(dim=-1)
        return Batch(pixels, targets).take((first - last).abs().sum(dim=(1, 2)).argsort(descending=True, stable=True))

    def gallery(self, network: "Conditioner", vector: Tensor, shown: Batch) -> list[Picture]:
        predictions = self.decode(self.outputs(network, vector[None], shown.inputs)[0])
        tasks = list(zip(self.description.objective_names, self.classes, strict=True))
        return [
            Picture(
                image=data_url(saved(Image.fromarray(pixels.numpy().squeeze()), "PNG"), "png"),
                labels={name: labels[label] for (name, labels), label in zip(tasks, truth, strict=True)},
                prediction=prediction,
            )
            for pixels, truth, prediction in zip(shown.inputs, shown.targets.tolist(), predictions, strict=True)
        ]
