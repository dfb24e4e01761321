"""`ConditionedMixin`, which trains a `LightningModule` for all of its loss weights at once.

Lightning comes as `lightning.pytorch` and as `pytorch_lightning`, whose classes do not mix. This file imports neither,
and uses the one that the user's module derives from.
"""

import importlib
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.integrations.attachment import Attachment, attach, restart_plateaus
from gmooar.integrations.lightning_validation import Validation, run_training_step
from gmooar.network.conditioned import ConditionedModule
from gmooar.network.live_weights import ATTACHMENT
from gmooar.network.model import NetworkModel
from gmooar.network.to_model import to_model
from gmooar.schema.loss_weights import Weight

_SHARDING_STRATEGIES = {"FSDPStrategy", "DeepSpeedStrategy", "ModelParallelStrategy", "XLAFSDPStrategy"}
_NO_CALLBACK = (
    "its callback is missing, so no step would sample a preference. Put `ConditionedMixin` before `LightningModule` in "
    "the base classes, and have your own `configure_callbacks` include `super().configure_callbacks()`"
)


class ConditionedMixin(nn.Module):
    """A base class, put before `LightningModule`, with which one `Trainer.fit` trains the whole front.

    Each training batch gets a sampled preference. Validation during training scores the middle of the slider. It works
    with both `lightning` and `pytorch_lightning`. The parameters that conditioning adds join the optimizer's groups of
    the weights that they change, and are frozen whenever those are.

    Example:
        class Codec(ConditionedMixin, lightning.LightningModule):
            def __init__(self):
                ...
                self.condition({"rate": 1, "mse": (10, 1000)})

            def training_step(self, batch):
                ...
                return self.scalarize({"rate": rate, "mse": mse})

        trainer.fit(codec, train_loader)
        model = codec.to_model(validation_loader)
    """

    _objective_names: list[str]
    _frozen_weights: list[float] | None = None
    _trainer: Any

    def condition(self, objectives: Mapping[str, Weight] | Sequence[str], **options: Any) -> None:
        """Make the module depend on its loss weights. Call it at the end of `__init__`, once all layers exist.

        Args:
            objectives: The losses' names, or by name each one's weight: a fixed number, a range (low, high), or None
                for a range that training finds.
            **options: Those of `gmooar.condition`, such as `layers`. `steps` comes from the trainer.

        Raises:
            InputError: If an argument is malformed, or the class is no `LightningModule`.
        """
        _find_package(self)
        self._objective_names = attach(self, objectives, **options).net.objective_names

    @property
    def conditioned(self) -> ConditionedModule:
        """The conditioned module around this one, for `set_preference`, `weight_ranges` and `gmooar.watch`."""
        attachment = _get_attachment(self)
        if attachment is None:
            raise InputError("module", "it is not conditioned: call `self.condition(...)` at the end of `__init__`")
        return attachment.net

    def keep_loss_weights(self, weights: list[float]) -> None:
        """Remember the loss `weights` of the solution that this copy is frozen at. `freeze` calls it."""
        self._frozen_weights = weights

    @torch.compiler.disable
    def scalarize(self, losses: Mapping[str, Tensor]) -> Tensor:
        """Combine a step's losses at the present preference or, in a frozen module, at the one it was frozen at.

        Args:
            losses: One number for each objective, by name, where lower is better.

        Returns:
            The loss for `training_step` to return, or for `validation_step` to log.

        Raises:
            InputError: If a loss is missing or is not one number, or the module is not conditioned.
        """
        if self._frozen_weights is not None:
            pairs = zip(self._objective_names, self._frozen_weights, strict=True)
            return torch.stack([weight * losses[name].reshape(()) for name, weight in pairs]).sum()
        if self._trainer is not None and not _has_callback(self._trainer):
            raise InputError("module", _NO_CALLBACK)
        return self.conditioned.scalarize(losses)

    def configure_callbacks(self) -> list[Any]:
        """Return the callback that samples the preferences, unless the trainer has it already."""
        return [] if _has_callback(self._trainer) else [_build_callback(_find_package(self))]

    def to_model(
        self,
        validation: Iterable[Any],
        test: Iterable[Any] | None = None,
        *,
        example: Any = None,
        name: str | None = None,
    ) -> NetworkModel:
        """Measure the front, and return it as a model that selects, freezes, exports, saves and publishes.

        Each solution runs `validation_step`, and what that logs becomes its metrics. Its losses are those that the step
        passes to `scalarize` or, if it passes none, those that `training_step` does on the same batches, in eval mode.
        Under DDP, one process may call this alone.

        Args:
            validation: One DataLoader, which is run for each of about 25 preferences. With a data module, pass its
                `val_dataloader()`.
            test: The same for your test data, which is used only for reporting.
            example: An input for the checks of `freeze` and `export`. By default it is `example_input_array`, or else
                the first inputs that the steps give `forward`.
            name: The name that the report and the dashboard show.

        Raises:
            InputError: If there is not exactly one loader, or the steps do not call `scalarize`.
        """
        if example is None:
            example = self.example_input_array
        evaluate_test = None if test is None else self.build_evaluate(test)
        return to_model(
            self.conditioned, self.build_evaluate(validation), example, evaluate_test, name, run_training_step
        )

    def build_evaluate(self, loader: Iterable[Any]) -> Validation:
        """Make the function that scores a solution on `loader`, as `to_model` does. `gmooar.load` takes it too."""
        package = importlib.import_module(_find_package(self))
        return Validation(package, loader, self._objective_names, self._trainer)


def _get_attachment(module: nn.Module) -> Attachment | None:
    attachment = module._modules.get(ATTACHMENT)
    return attachment if isinstance(attachment, Attachment) else None


def _find_package(module: nn.Module) -> str:
    """Return the name of the Lightning package that `module` derives from."""
    for base in type(module).__mro__:
        if base.__name__ == "LightningModule":
            return base.__module__.removesuffix(".core.module")
    raise InputError("module", "`ConditionedMixin` needs `LightningModule` as another base class")


def _has_callback(trainer: Any) -> bool:
    return any(isinstance(callback, _PreferenceHooks) for callback in trainer.callbacks)


class _PreferenceHooks:
    """The hooks of the callback that drives a conditioned module. A frozen module is left as it is."""

    package: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _build_callback, (self.package,)  # `ddp_spawn` pickles the trainer, and the class has no name to import

    def setup(self, trainer: Any, module: nn.Module, stage: str) -> None:
        attachment = _get_attachment(module)
        if attachment is None:
            return
        if _SHARDING_STRATEGIES & {base.__name__ for base in type(trainer.strategy).__mro__}:
            raise InputError("strategy", f"{type(trainer.strategy).__name__} shards the weights: use one device or DDP")
        attachment.follow_weights()  # before DDP looks for what trains

    def on_fit_start(self, trainer: Any, module: nn.Module) -> None:
        attachment = _get_attachment(module)
        if attachment is not None:
            attachment.follow_weights(trainer.optimizers)  # before a checkpoint's optimizer state is loaded

    def on_train_start(self, trainer: Any, module: nn.Module) -> None:
        attachment = _get_attachment(module)
        batches = trainer.estimated_stepping_batches * trainer.accumulate_grad_batches
        if attachment is not None and 0 < batches < math.inf:
            attachment.net.expect_steps(int(batches))

    def on_train_epoch_start(self, trainer: Any, module: nn.Module) -> None:
        self.on_fit_start(trainer, module)  # a fine-tuning callback may have unfrozen more

    def on_train_batch_start(self, trainer: Any, module: nn.Module, batch: Any, batch_idx: int) -> None:
        attachment = _get_attachment(module)
        if attachment is not None and module.automatic_optimization:
            attachment.begin_step(batch, batch_idx)
        elif attachment is not None:
            attachment.begin_step()  # a step that optimizes by hand cannot be repeated on a copy

    def on_validation_start(self, trainer: Any, module: nn.Module) -> None:
        attachment = _get_attachment(module)
        if attachment is not None and trainer.state.fn == "fit" and attachment.begin_validation():
            _forget_best_scores(trainer)

    def on_train_end(self, trainer: Any, module: nn.Module) -> None:
        attachment = _get_attachment(module)
        if attachment is not None:
            attachment.move_to_middle()


@cache
def _derive_callback_class(package: str) -> type:
    base = importlib.import_module(package).Callback
    return type("PreferenceCallback", (_PreferenceHooks, base), {"package": package})


def _build_callback(package: str) -> Any:
    return _derive_callback_class(package)()


def _forget_best_scores(trainer: Any) -> None:
    """Make early stopping, the best checkpoints and plateau schedulers judge the next validation afresh."""
    worst = {"min": torch.tensor(math.inf), "max": torch.tensor(-math.inf)}
    for stopping in trainer.early_stopping_callbacks:
        stopping.best_score, stopping.wait_count = worst[stopping.mode], 0
    for saving in trainer.checkpoint_callbacks:
        scores = getattr(saving, "best_k_models", {})
        for path, score in scores.items():
            scores[path] = worst[saving.mode].to(score.device)
    restart_plateaus(config.scheduler for config in trainer.lr_scheduler_configs)
