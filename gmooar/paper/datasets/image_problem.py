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
from gmooar.io.images.decoding import encode_image, to_data_url
from gmooar.paper.datasets.convolutional import EfficientNet, LeNet
from gmooar.paper.datasets.image_inputs import decode_row_image
from gmooar.paper.datasets.image_specs import Picture
from gmooar.runtime.devices import get_float64_device, to_float64
from gmooar.schema.results import Prediction, Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner


class ImageProblem(TensorProblem):
    """Several classification tasks on one image, with a cross-entropy objective for each."""

    classes: list[list[str]]
    """Each task's labels. All tasks have as many; with two, the network gives only the second one's logit."""
    gallery_candidates: int
    """How many held-out images the gallery chooses from."""
    updates_buffers = True

    @abstractmethod
    def build_network(self) -> LeNet | EfficientNet:
        """Build the untrained base model, which has every task's logits in one output."""

    @abstractmethod
    def preprocess(self, image: Image.Image) -> Image.Image:
        """Convert a caller's RGBA `image` to the size and colours of the training images."""

    def compute_reference_point(self) -> list[float]:
        """Return 2 for each objective."""
        return [2.0] * self.objectives

    def _split_logits(self, outputs: Tensor) -> Tensor:
        """Reshape outputs to (..., tasks, classes). A binary task gets 0 as its first class's logit."""
        logits = outputs.unflatten(-1, (self.objectives, -1))
        return functional.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute each task's mean cross-entropy.

        Args:
            outputs: The logits, shape (vectors, rows, outputs).
            targets: Class indices, shape (rows, tasks), or (vectors, rows, tasks) if each vector has rows of its own.

        Returns:
            The losses, shape (vectors, tasks).
        """
        log_probabilities = self._split_logits(outputs).log_softmax(dim=-1)
        labels = targets.long().expand(log_probabilities.shape[:-1])
        return -log_probabilities.gather(-1, labels[..., None])[..., 0].mean(dim=1)

    def compute_row_losses(self, network: "Conditioner", vectors: Tensor, batch: Batch) -> Tensor:
        """Compute the losses of each row under its own vector, shape (rows, tasks)."""
        with self.processes.fork_rng_per_rank():
            outputs = self.processes.by_rows(
                len(vectors), lambda rows: network.forward_per_row(batch.inputs[rows], vectors[rows])
            )
        return self.losses(outputs, batch.targets[:, None])

    def scores(self, outputs: Tensor, targets: Tensor) -> Scores:
        """Compute each task's cross-entropy, accuracy, error rate and balanced accuracy, in float64."""
        outputs, targets = to_float64(outputs), targets.to(get_float64_device(targets.device))
        correct = (self._split_logits(outputs).argmax(dim=-1) == targets).double()
        metrics: dict[str, Tensor] = {}
        for task, name in enumerate(self.description.objective_names):
            labels = targets[:, task].long()
            class_sizes = labels.bincount().double()
            accuracy = correct[..., task].mean(dim=1)
            balanced = correct[..., task] @ (1 / class_sizes[labels]) / class_sizes.count_nonzero()
            task_metrics = {"accuracy": accuracy, "error_rate": 1 - accuracy, "balanced_accuracy": balanced}
            metrics |= {f"{name}.{key}": value for key, value in task_metrics.items()}
        return Scores(self.losses(outputs, targets), metrics, torch.zeros(len(outputs), dtype=torch.bool))

    def encode(self, inputs: Any) -> Tensor:
        """Convert `inputs`, a list of `{"image": ...}`, to pixels.

        Raises:
            InputError: If there are no images or too many, or one cannot be decoded.
        """
        if not inputs:
            raise InputError("inputs", 'give at least one image, as {"image": its file in base64}')
        if len(inputs) > limits.IMAGES:
            raise InputError("inputs", f"{len(inputs):,} images are over the limit of {limits.IMAGES} at once")
        images = [self.preprocess(decode_row_image(row, ("inputs", index))) for index, row in enumerate(inputs)]
        return torch.from_numpy(np.stack([np.atleast_3d(np.asarray(image)) for image in images]))

    def decode(self, outputs: Tensor) -> list[Prediction]:
        """Convert one solution's logits to each task's label and probabilities, for each row."""
        tasks = list(zip(self.description.objective_names, self.classes, strict=True))
        predictions = []
        for row in self._split_logits(outputs).double().softmax(dim=-1).tolist():
            prediction: Prediction = {}
            for (name, labels), probabilities in zip(tasks, row, strict=True):
                prediction[name] = {
                    "label": labels[np.argmax(probabilities)],
                    "probabilities": dict(zip(labels, probabilities, strict=True)),
                }
            predictions.append(prediction)
        return predictions

    def sort_by_sensitivity(self, network: "Conditioner", ends: Tensor, split: Split) -> Batch:
        """Sort a sample of a split by how much its predicted probabilities differ between two vectors.

        Args:
            network: The trained conditioner.
            ends: The two vectors, shape (2, objectives).
            split: The split to take `gallery_candidates` images from.

        Returns:
            The images' pixels and labels, with the largest difference first.
        """
        inputs, targets = self.held_out(split).take(slice(self.gallery_candidates))
        pixels = torch.cat(list(self.load_inputs(inputs)))
        first, last = self._split_logits(self.outputs(network, ends, pixels)).softmax(dim=-1)
        differences = (first - last).abs().sum(dim=(1, 2))
        return Batch(pixels, targets).take(differences.argsort(descending=True, stable=True))

    def build_gallery(self, network: "Conditioner", vector: Tensor, shown: Batch) -> list[Picture]:
        """Return images as PNGs, each with its true labels and one solution's prediction.

        Args:
            network: The trained conditioner.
            vector: The solution's vector, shape (objectives,).
            shown: The images' pixels and labels.
        """
        predictions = self.decode(self.outputs(network, vector[None], shown.inputs)[0])
        tasks = list(zip(self.description.objective_names, self.classes, strict=True))
        return [
            Picture(
                image=to_data_url(encode_image(Image.fromarray(pixels.numpy().squeeze()), "PNG"), "png"),
                labels={name: labels[label] for (name, labels), label in zip(tasks, truth, strict=True)},
                prediction=prediction,
            )
            for pixels, truth, prediction in zip(shown.inputs, shown.targets.tolist(), predictions, strict=True)
        ]
