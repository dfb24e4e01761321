"""A table problem during the fine-tuning of its encoders."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from gmooar.core.capabilities import TunesPretrainedModels
from gmooar.core.problem import Scores
from gmooar.core.tensor_problem import Batch
from gmooar.core.weights import copy_modules
from gmooar.tabular.base_training import iterate_base_batches, train_base_model
from gmooar.tabular.encoders.column_encoder import Cells, ColumnEncoder
from gmooar.tabular.postprocessing.settling import settle
from gmooar.tabular.problem import TabularProblem

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.tabular.encoders.tuned import Tuned

_VOLUME_ROWS = 4_096  # each is embedded once for each knot


def _list_matrix_shapes(network: nn.Module) -> dict[str, tuple[int, int]]:
    """Return the numbers of outputs and inputs of each linear or convolutional weight, by parameter name."""
    return {
        f"{name}.weight": (len(layer.weight), layer.weight[0].numel())
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    }


class FineTuning(TabularProblem, TunesPretrainedModels):
    """A table problem whose encoders are being fine-tuned.

    An input row holds its cells and then its row number, by which its images and texts are embedded anew at each use.

    Args:
        frozen: The same problem with frozen embeddings, on which the network may be warm-started.
        encoders: By column, its encoder and its cells: those of the training rows, and then the held-out ones.
    """

    def __init__(self, frozen: TabularProblem, encoders: Mapping[str, tuple[ColumnEncoder, Cells]]) -> None:
        self._frozen, self._encoders = frozen, encoders
        self.description, self.fitted = frozen.description, frozen.fitted
        self._train = self._number_rows(frozen.train, 0)
        self.held = replace(frozen.held, batch=self._number_rows(frozen.held.batch, self.rows["train"]))
        self._start = frozen.build_network()
        warm = frozen.settings.warm_start
        if warm:
            train_base_model(warm, frozen, self._start, iterate_base_batches(warm, frozen.train), warm.weight_decay)

    def build_network(self) -> nn.Module:
        """Return a copy of the starting network, which is warm-started if the settings ask for that."""
        return copy_modules(self._start)

    def _number_rows(self, rows: Batch, start: int) -> Batch:
        """Replace the rows' embeddings by their row numbers, which count from `start`."""
        numbers = torch.arange(start, start + len(rows.inputs))[:, None]
        return Batch(torch.cat([rows.inputs[:, : self.fitted.encoding.cell_count], numbers], dim=1), rows.targets)

    def describe_tunable_weights(self) -> dict[str, Any]:
        """Return the fields of `Tunable`: a row's number of cells, and the shapes of the encoders' weight matrices."""
        matrices = {name: _list_matrix_shapes(encoder.network) for name, (encoder, _) in self._encoders.items()}
        return {"cells": self.fitted.encoding.cell_count, "matrices": matrices}

    def _select_cells(self, inputs: Tensor, device: torch.device) -> list[tuple[str, ColumnEncoder, Cells]]:
        """Move the encoders to `device`, and return each column's name, encoder and cells for the rows in `inputs`."""
        rows = inputs[:, -1].long().tolist()
        for encoder, _ in self._encoders.values():
            if encoder.device != device:
                encoder.network.to(device)
        return [(name, encoder, cells.take(rows)) for name, (encoder, cells) in self._encoders.items()]

    @torch.no_grad()
    def _embed_at_knots(self, network: "Conditioner", inputs: Tensor, vectors: Tensor | None = None) -> Tensor:
        """Encode rows as a trained model takes them. With `vectors`, only the knots that those need are filled in."""
        tuned = cast("Tuned", network)
        knots = tuned.list_needed_knots(vectors)
        parts = [
            encoder.embed(cells, [tuned.merge_weights(name, encoder.network, knot) for knot in knots])
            for name, encoder, cells in self._select_cells(inputs, tuned.knots.device)
        ]
        embeddings = torch.zeros(len(inputs), len(tuned.knots), sum(part.shape[2] for part in parts))
        embeddings[:, knots] = torch.cat(parts, dim=2)
        return torch.cat([inputs[:, :-1], embeddings.flatten(1).to(inputs.device)], dim=1)

    def score_rows(self, network: "Conditioner", vectors: Tensor, rows: Batch, scores: Any = None) -> Scores:
        """Embed the rows with the encoders' current updates, and then score them."""
        embedded = Batch(self._embed_at_knots(network, rows.inputs, vectors), rows.targets)
        return super().score_rows(network, vectors, embedded, scores)

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Batch) -> Tensor:
        """Compute the losses of all reference vectors with one pass of the encoders, at a random one of their knots.

        All vectors see that knot's embeddings, but only those nearest to it send gradients to the encoders.
        """
        tuned = cast("Tuned", network)
        knots = tuned.list_needed_knots(vectors)
        knot = knots[int(torch.randint(len(knots), ()))]

        def compute_outputs(share: slice) -> Tensor:
            inputs = batch.inputs[share]
            embeddings = []
            for name, encoder, cells in self._select_cells(inputs, vectors.device):
                weights = tuned.merge_weights(name, encoder.network, knot)
                embeddings.append(tuned.learning(encoder.network, weights, encoder.prepare(cells)))
            rows = torch.cat([inputs[:, :-1], *embeddings], dim=1).to(vectors.dtype)
            at_knot = (tuned.find_nearest_knots(vectors) == knot)[:, None, None]
            attached = tuned.forward_one_knot(rows, vectors)
            detached = tuned.forward_one_knot(rows.detach(), vectors)
            return attached.where(at_knot, detached)

        outputs = self.processes.by_rows(len(batch.inputs), compute_outputs, 1)
        return self.losses(outputs, batch.targets)

    def finalize(self, network: "Conditioner") -> TabularProblem:
        """Return an ordinary table problem whose held-out rows have their embeddings at all knots.

        The challengers keep the frozen embeddings, and so show what fine-tuning gained.
        """
        inputs, targets = self.held.batch
        batch = Batch(self._embed_at_knots(network, inputs), targets)
        held = replace(self.held, batch=batch, challengers=self._frozen._challengers)
        problem = TabularProblem(self.fitted.spec, settle(self, network), held).configure(dict(self.settings))
        return problem.finalize(network)

    def take_volume_rows(self, network: "Conditioner") -> Batch:
        """Return fewer training rows, with their embeddings at all of the `network`'s knots."""
        inputs, targets = self.train.take(slice(_VOLUME_ROWS))
        return Batch(self._embed_at_knots(network, inputs), targets)
