"""A table while its encoders learn. A row holds its cells and its number, and its embeddings are worked out anew."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from gmooar.core.capabilities import TunesPretrainedModels
from gmooar.core.problem import Scores
from gmooar.core.tensor_problem import Batch
from gmooar.core.weights import copied
from gmooar.tabular.encoders.column_encoder import Cells, ColumnEncoder
from gmooar.tabular.plain_training import iterate_plain_batches, train_plain_network
from gmooar.tabular.problem import TabularProblem

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.tabular.encoders.tuned import Tuned


class FineTuning(TabularProblem, TunesPretrainedModels):
    def __init__(self, frozen: TabularProblem, encoders: Mapping[str, tuple[ColumnEncoder, Cells]]) -> None:
        """`encoders` have each column's cells, for the training rows and then the held-out ones."""
        self._frozen, self._encoders = frozen, encoders
        self.description, self.fitted = frozen.description, frozen.fitted
        self._train = self._numbered(frozen.train, 0)
        self.held = replace(frozen.held, batch=self._numbered(frozen.held.batch, self.rows["train"]))
        self._start = frozen.build_network()
        if warm := frozen.settings.warm_start:
            train_plain_network(warm, frozen, self._start, iterate_plain_batches(warm, frozen.train), warm.weight_decay)

    def build_network(self) -> nn.Module:
        return copied(self._start)

    def _numbered(self, rows: Batch, start: int) -> Batch:
        numbers = torch.arange(start, start + len(rows.inputs))[:, None]
        return Batch(torch.cat([rows.inputs[:, : self.fitted.encoding.cells], numbers], dim=1), rows.targets)

    def describe_tunable_weights(self) -> dict[str, Any]:
        def matrices(network: nn.Module) -> dict[str, tuple[int, int]]:
            layers = ((n, layer) for n, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d))
            return {f"{name}.weight": (len(layer.weight), layer.weight[0].numel()) for name, layer in layers}

        found = {name: matrices(encoder.network) for name, (encoder, _) in self._encoders.items()}
        return {"cells": self.fitted.encoding.cells, "matrices": found}

    def _columns(self, inputs: Tensor, device: torch.device) -> list[tuple[str, ColumnEncoder, Cells]]:
        rows = inputs[:, -1].long().tolist()
        for encoder, _ in self._encoders.values():
            if encoder.device != device:
                encoder.network.to(device)
        return [(name, encoder, cells.take(rows)) for name, (encoder, cells) in self._encoders.items()]

    @torch.no_grad()
    def _at_knots(self, network: "Conditioner", inputs: Tensor, vectors: Tensor | None = None) -> Tensor:
        """The rows as a trained model has them. With `vectors`, only at the knots that those need."""
        tuned = cast("Tuned", network)
        knots = tuned.knots_of(vectors)
        parts = [
            encoder.embedded(cells, [tuned.updated(name, encoder.network, knot) for knot in knots])
            for name, encoder, cells in self._columns(inputs, tuned.knots.device)
        ]
        embeddings = torch.zeros(len(inputs), len(tuned.knots), sum(part.shape[2] for part in parts))
        embeddings[:, knots] = torch.cat(parts, dim=2)
        return torch.cat([inputs[:, :-1], embeddings.flatten(1).to(inputs.device)], dim=1)

    def scores_on(self, network: "Conditioner", vectors: Tensor, rows: Batch, scores: Any = None) -> Scores:
        embedded = Batch(self._at_knots(network, rows.inputs, vectors), rows.targets)
        return super().scores_on(network, vectors, embedded, scores)

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Batch) -> Tensor:
        """At the cost of one pass: all vectors see one knot's embeddings, and only its own vectors change them."""
        tuned = cast("Tuned", network)
        knots = tuned.knots_of(vectors)
        knot = knots[int(torch.randint(len(knots), ()))]

        def outputs(share: slice) -> Tensor:
            inputs = batch.inputs[share]
            embeddings = [
                tuned.learning(encoder.network, tuned.updated(name, encoder.network, knot), encoder.prepared(cells))
                for name, encoder, cells in self._columns(inputs, vectors.device)
            ]
            rows = torch.cat([inputs[:, :-1], *embeddings], dim=1).to(vectors.dtype)
            own = (tuned.nearest(vectors) == knot)[:, None, None]
            return tuned.alike(rows, vectors).where(own, tuned.alike(rows.detach(), vectors))

        return self.losses(self.processes.by_rows(len(batch.inputs), outputs, 1), batch.targets)

    def finalize(self, network: "Conditioner") -> TabularProblem:
        """The challengers keep the frozen embeddings, and so show what fine-tuning gained."""
        inputs, targets = self.held.batch
        batch = Batch(self._at_knots(network, inputs), targets)
        held = replace(self.held, batch=batch, challengers=self._frozen._challengers)
        problem = TabularProblem(self.fitted.spec, self.fitted, held).configure(dict(self.settings))
        return problem.finalize(network)
