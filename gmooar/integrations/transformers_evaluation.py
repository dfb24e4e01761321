"""Scores one solution with a transformers `Trainer`'s own loss and metrics, in this process alone.

`Trainer.evaluate` divides the rows among processes and waits for all of them. A model is scored again whenever it
selects, which may be in one process only.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from accelerate.data_loader import IterableDatasetShard
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import EvalPrediction
from transformers.trainer_pt_utils import EvalLoopContainer, find_batch_size

from gmooar.errors import InputError


class Evaluation:
    """The `evaluate` function of a `Trainer`'s model.

    Args:
        trainer: Gives the batches, `compute_loss` and `compute_metrics`.
        dataset: The rows to score on.
        names: The objectives' names.

    Raises:
        InputError: If `dataset` is not one data set.
    """

    def __init__(self, trainer: Any, dataset: Any, names: Sequence[str]) -> None:
        if dataset is None or isinstance(dataset, Mapping):
            raise InputError("eval_dataset", "the front is measured on one held-out data set: pass it to `to_model`")
        self._trainer, self._names = trainer, names
        # The trainer's own loader drops unused columns, but holds only this process's share of the rows.
        shared = trainer.get_test_dataloader(dataset)
        rows = shared.dataset.dataset if isinstance(shared.dataset, IterableDatasetShard) else shared.dataset
        self._loader = DataLoader(rows, trainer.args.per_device_eval_batch_size, collate_fn=shared.collate_fn)

    def _copy_trainer(self, module: nn.Module, recorded: list[Tensor]) -> Any:
        """Return a trainer whose `self.model` is `module`, and whose `scalarize` adds the losses to `recorded`."""

        def record(losses: Mapping[str, Tensor]) -> Tensor:
            recorded.append(torch.stack([losses[name].detach().float().reshape(()) for name in self._names]))
            return recorded[-1].sum()

        trainer = copy.copy(self._trainer)
        trainer.model = trainer.model_wrapped = module.to(trainer.args.device)
        trainer.scalarize = record
        trainer.args = copy.copy(trainer.args)
        trainer.args.average_tokens_across_devices = False
        return trainer

    def compute_losses(self, module: nn.Module, batch: Mapping[str, Any]) -> list[Tensor]:
        """Run `compute_loss` for a frozen `module` on one batch, and return the losses of each call of `scalarize`."""
        recorded: list[Tensor] = []
        trainer = self._copy_trainer(module, recorded)
        inputs = trainer._prepare_inputs(dict(batch))
        items = trainer._get_num_items_in_batch([inputs], trainer.args.device)
        trainer.compute_loss(module, inputs, num_items_in_batch=items)
        return recorded

    def __call__(self, module: nn.Module) -> dict[str, float]:
        """Return the mean losses of a frozen `module`, and what `compute_metrics` gives for it.

        Raises:
            InputError: If there are no rows, or `compute_loss` does not call `scalarize`.
        """
        recorded: list[Tensor] = []
        trainer = self._copy_trainer(module, recorded)
        metrics = _Metrics(trainer)
        totals, rows = torch.zeros(len(self._names), dtype=torch.float64), 0
        for batch in self._loader:
            recorded.clear()
            if metrics.is_wanted:
                metrics.add(batch, *trainer.prediction_step(module, dict(batch), prediction_loss_only=False))
            if not recorded:  # `prediction_step` computes no loss for a batch without labels
                recorded += self.compute_losses(module, batch)
            if not recorded:
                raise InputError("compute_loss", "it must pass its losses to `self.scalarize`, in evaluation too")
            size = find_batch_size(batch) or 1
            totals, rows = totals + size * torch.stack(recorded).mean(dim=0).cpu(), rows + size
        if not rows:
            raise InputError("eval_dataset", "it has no rows")
        return metrics.compute() | dict(zip(self._names, (totals / rows).tolist(), strict=True))


class _Metrics:
    """Collects what a `trainer`'s `compute_metrics` asks for, batch by batch."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._args = trainer, trainer.args
        self.is_wanted = trainer.compute_metrics is not None and not trainer.args.prediction_loss_only
        self._containers: dict[str, EvalLoopContainer] = {}
        self._last_batch: EvalPrediction | None = None

    def add(self, batch: Mapping[str, Any], loss: Tensor | None, logits: Any, labels: Any) -> None:
        """Take in one `batch`, with what `prediction_step` returned for it."""
        if logits is None or labels is None:
            return
        if self._trainer.preprocess_logits_for_metrics is not None:
            logits = self._trainer.preprocess_logits_for_metrics(logits, labels)
        parts = {"predictions": logits, "label_ids": labels}
        if "loss" in self._args.include_for_metrics and loss is not None:
            parts["losses"] = loss.repeat(find_batch_size(batch) or 1)
        if "inputs" in self._args.include_for_metrics:
            main_input = getattr(self._trainer.model, "main_input_name", "input_ids")
            parts["inputs"] = batch if self._args.batch_eval_metrics else batch[main_input]
        if self._args.batch_eval_metrics:
            # Each batch is passed on a turn late, since the last must come with `compute_result`.
            if self._last_batch is not None:
                self._trainer.compute_metrics(self._last_batch, compute_result=False)
            self._last_batch = EvalPrediction(**parts)
            return
        for key, values in parts.items():
            container = self._containers.setdefault(key, EvalLoopContainer(self._args.eval_do_concat_batches))
            container.add(values)
            container.to_cpu_and_numpy()

    def compute(self) -> dict[str, float]:
        """Return the metrics of all batches."""
        if self._last_batch is not None:
            return dict(self._trainer.compute_metrics(self._last_batch, compute_result=True))
        if not self._containers:
            return {}
        arrays = {key: container.get_arrays() for key, container in self._containers.items()}
        return dict(self._trainer.compute_metrics(EvalPrediction(**arrays)))
