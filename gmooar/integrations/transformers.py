"""`ConditionedTrainer`, with which transformers' `Trainer` trains a model for all of its loss weights at once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import Trainer, TrainerCallback

from gmooar.errors import InputError
from gmooar.integrations.attachment import Attachment, attach, restart_plateaus
from gmooar.integrations.transformers_evaluation import Evaluation
from gmooar.network.conditioned import ConditionedModule
from gmooar.network.live_weights import ATTACHMENT
from gmooar.network.model import NetworkModel
from gmooar.network.to_model import to_model
from gmooar.schema.loss_weights import Weight

FRONT_FILE = "gmooar.safetensors"
"""In a checkpoint, the offsets and the shared weights. The usual files beside it hold one ordinary solution."""


class ConditionedTrainer(Trainer):
    """A `Trainer` whose `compute_loss` passes its losses to `scalarize`, so that one run trains the whole front.

    Each batch gets a sampled preference. Evaluation during training scores the middle of the slider. For a subclass of
    `Trainer`, name both as bases, with this one first.

    Example:
        class Distiller(ConditionedTrainer):
            def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
                ...
                loss = self.scalarize({"labels": outputs.loss, "teacher": divergence})
                return (loss, outputs) if return_outputs else loss

        trainer = Distiller(student, args, objectives={"labels": 1, "teacher": (0.1, 10)}, ...)
        trainer.train()
        model = trainer.to_model()

    Args:
        *args: Those of `Trainer`.
        objectives: The losses' names, or by name each one's weight: a fixed number, a range (low, high), or None for a
            range that training finds.
        layers: The modules that the preference may change. By default, all that train.
        rank: The rank of the offsets of large or frozen matrices.
        solutions: The number of reference vectors.
        **kwargs: Those of `Trainer`.

    Raises:
        InputError: If an argument is malformed, or the weights would be sharded, or replicated by `DataParallel`.
    """

    def __init__(
        self,
        *args: Any,
        objectives: Mapping[str, Weight] | Sequence[str],
        layers: Sequence[str] | None = None,
        rank: int = 8,
        solutions: int = 15,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            raise InputError("args", "FSDP and DeepSpeed shard the weights: use one device or DDP")
        if self.args.n_gpu > 1:
            remedy = "start the script with torchrun, or leave one GPU in CUDA_VISIBLE_DEVICES"
            raise InputError("args", f"`DataParallel` cannot replicate a conditioned model: {remedy}")
        self._objectives, self._options = objectives, {"layers": layers, "rank": rank, "solutions": solutions}
        self._attach(self.model)
        self.add_callback(_PreferenceCallback())

    def _attach(self, model: Any) -> None:
        attach(model, self._objectives, seed=self.args.seed, **self._options)

    def call_model_init(self, trial: Any = None) -> nn.Module:
        """Make a new model with `model_init`, and condition it."""
        model = super().call_model_init(trial)
        if hasattr(self, "_objectives"):  # or this is the first model, which `__init__` may still wrap in adapters
            self._attach(model)
        return model

    @property
    def conditioned(self) -> ConditionedModule:
        """The conditioned module around the model, for `set_preference`, `weight_ranges` and `gmooar.watch`."""
        return _get_attachment(self.model).net

    def scalarize(self, losses: Mapping[str, Tensor]) -> Tensor:
        """Combine a batch's losses at the present preference.

        Args:
            losses: One number for each objective, by name, where lower is better.

        Returns:
            The loss for `compute_loss` to return.

        Raises:
            InputError: If a loss is missing, or is not one number.
        """
        return self.conditioned.scalarize(losses)

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Tensor:
        """Sample a preference, and then train on one batch as `Trainer` does."""
        _get_attachment(self.model).begin_step(dict(inputs))
        return super().training_step(model, inputs, *args, **kwargs)

    def _evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        if _get_attachment(self.model).begin_validation():
            self.state.best_metric = None  # which early stopping reads too
            restart_plateaus([self.lr_scheduler])
        return super()._evaluate(*args, **kwargs)

    def to_model(
        self, eval_dataset: Any = None, test_dataset: Any = None, *, example: Any = None, name: str | None = None
    ) -> NetworkModel:
        """Measure the front, and return it as a model that selects, freezes, exports, saves and publishes.

        A solution's losses are those that `compute_loss` passes to `scalarize`, and its metrics are those of
        `compute_metrics`. Scoring uses no mixed precision. Under DDP, one process may call this alone.

        Args:
            eval_dataset: The data that is scored for each of about 25 preferences. By default, the trainer's own.
            test_dataset: Your test data, which is used only for reporting.
            example: An input for the checks of `freeze` and `export`. By default, the first that the model is given.
            name: The name that the report and the dashboard show.

        Raises:
            InputError: If there is not exactly one evaluation set, or `compute_loss` does not call `scalarize`.
        """
        if not self.conditioned.steps_taken:
            raise InputError("to_model", "nothing has trained: call `train`, or `load_front` with a checkpoint")
        evaluate = self.build_evaluate(eval_dataset)
        evaluate_test = None if test_dataset is None else self.build_evaluate(test_dataset)
        with _without_autocast(self.model):
            return to_model(self.conditioned, evaluate, example, evaluate_test, name, evaluate.compute_losses)

    def build_evaluate(self, dataset: Any = None) -> Evaluation:
        """Make the function that scores a solution on `dataset`, as `to_model` does. `gmooar.load` takes it too."""
        return Evaluation(self, self.eval_dataset if dataset is None else dataset, self.conditioned.objective_names)

    # Checkpoints

    def load_front(self, folder: str | Path) -> None:
        """Load all the solutions from a checkpoint's `folder`, or from one that `save_model` wrote, without training.

        Raises:
            InputError: If the folder holds an ordinary model, or one that was conditioned otherwise.
        """
        self._load_from_checkpoint(str(folder))

    def _split_state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Divide the model's `state_dict` between a checkpoint's files.

        Returns:
            The state of one ordinary solution, for the usual files. Then what that cannot give back: the offsets, and
            the shared part of each tensor that they change.
        """
        state, solution = self.conditioned.module.state_dict(), self._compute_solution()
        ordinary = {key: value for key, value in state.items() if not _is_attached(key)} | solution
        front = {key: value for key, value in state.items() if _is_attached(key) or key in solution}
        return ordinary, front

    @torch.no_grad()
    def _compute_solution(self) -> dict[str, Tensor]:
        """Compute the tensors that differ at the preference that the user set or, during training, in the middle."""
        net: Any = self.conditioned
        position = torch.full_like(net.preference, 1 / len(net.preference)) if self.is_in_train else net.preference
        return net._conditioner.compute_weights(position.to(next(net.parameters()).device))

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        # The shared weights alone never trained as a network, so `from_pretrained` must not get them.
        ordinary, front = self._split_state()
        super()._save(output_dir, ordinary)
        if self.args.should_save:
            # Copies, since safetensors refuses tied weights.
            front = {key: value.cpu().contiguous().clone() for key, value in front.items()}
            save_file(front, Path(output_dir or self.args.output_dir or ".") / FRONT_FILE)

    def _load_front_file(self, checkpoint: str | None) -> None:
        """Load the offsets and shared weights of a `checkpoint`, whose usual files have been loaded."""
        path = Path(checkpoint or ".") / FRONT_FILE
        if not path.exists():
            remedy = "to start from an ordinary checkpoint, load the model with `from_pretrained`"
            raise InputError("checkpoint", f"{checkpoint} has no {FRONT_FILE}: {remedy}")
        front = load_file(path)
        _, expected = self._split_state()
        if front.keys() != expected.keys():
            raise InputError("checkpoint", f"{checkpoint} was trained with other `layers` or another model")
        self.conditioned.module.load_state_dict(front, strict=False)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        self._load_front_file(resume_from_checkpoint)

    def _load_best_model(self) -> None:
        super()._load_best_model()
        self._load_front_file(self.state.best_model_checkpoint)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        missing = [key for key in load_result.missing_keys if not _is_attached(key)]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        _get_attachment(self.model).follow_weights([self.optimizer] if self.optimizer else [])
        super()._load_optimizer_and_scheduler(checkpoint)


def _is_attached(key: str) -> bool:
    """Tell whether a `state_dict`'s key is one that conditioning added."""
    return key.startswith(f"{ATTACHMENT}.")


def _get_attachment(model: Any) -> Attachment:
    return model.get_submodule(ATTACHMENT)


class _PreferenceCallback(TrainerCallback):
    """Prepares the conditioned model for a run, and leaves it in the middle of the slider afterwards."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        attachment = _get_attachment(kwargs["model"])
        attachment.follow_weights([kwargs["optimizer"]])
        attachment.net.expect_steps(state.max_steps * args.gradient_accumulation_steps)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        _get_attachment(kwargs["model"]).move_to_middle()


@contextmanager
def _without_autocast(model: Any) -> Iterator[None]:
    """Take off the `forward` that Accelerate gives a model under mixed precision, so that copies have their own."""
    patched = {}
    if "_original_forward" in vars(model):
        patched = {name: vars(model).pop(name) for name in ("forward", "_original_forward")}
    try:
        yield
    finally:
        vars(model).update(patched)
