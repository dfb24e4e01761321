"""Scores one solution of a `LightningModule` with Lightning's own validation loop, in this process alone."""

import importlib
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from inspect import signature
from types import MethodType, ModuleType
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from gmooar.errors import InputError

_LOSS_PREFIX = "gmooar/"
_BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


def _do_nothing(*_args: Any, **_kwargs: Any) -> None:
    pass


@contextmanager
def _silence(package: ModuleType) -> Iterator[None]:
    """Hide the notices and advice that Lightning would repeat for every solution."""
    loggers = [logging.getLogger(name) for name in (package.__name__, "lightning.fabric", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", package.utilities.warnings.PossibleUserWarning)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class Validation:
    """The `evaluate` function of a `LightningModule`.

    Args:
        package: `lightning.pytorch` or `pytorch_lightning`.
        loader: The batches to score on.
        names: The objectives' names.
        trained_by: The `Trainer` whose device, precision and data module to use, if the module has one.

    Raises:
        InputError: If `loader` is not one loader.
    """

    def __init__(self, package: ModuleType, loader: Iterable[Any], names: Sequence[str], trained_by: Any) -> None:
        parts = list(loader.values()) if isinstance(loader, Mapping) else loader
        has_loaders = isinstance(parts, list | tuple) and any(isinstance(part, DataLoader) for part in parts)
        if has_loaders or not isinstance(loader, Iterable) or isinstance(loader, Iterator):
            rule = "it must be one DataLoader, such as `datamodule.val_dataloader()`"
            raise InputError("validation", f"{rule}, and is a {type(loader).__name__}")
        self._package, self._names, self._trained_by = package, names, trained_by
        # Lightning would take a list of batches for a list of loaders.
        self._loader = DataLoader(loader, batch_size=None) if isinstance(loader, list) else loader  # type: ignore[arg-type]

    @cached_property
    def _trainer(self) -> Any:
        settings: dict[str, Any] = {"accelerator": "cpu", "devices": 1}
        if self._trained_by is not None:
            device = self._trained_by.strategy.root_device
            settings |= {"accelerator": device.type, "precision": self._trained_by.precision}
            if device.type == "cuda":
                settings["devices"] = [device.index]
        environments = importlib.import_module(f"{self._package.__name__}.plugins.environments")
        return self._package.Trainer(
            **settings,
            plugins=[environments.LightningEnvironment()],  # whatever cluster this runs on
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            inference_mode=False,
        )

    def __call__(self, module: Any) -> dict[str, float]:
        """Return the losses of a throwaway frozen `module`, and what its `validation_step` logs.

        Raises:
            InputError: If its steps never call `scalarize`.
        """
        self._isolate(module)
        if module._frozen_weights is None:  # `gmooar.load` tries the user's own module, to see how it is called
            module.keep_loss_weights([1.0] * len(self._names))
        _record_losses(module, self._names, self._package)
        with _silence(self._package):
            results = self._trainer.validate(module, self._loader, verbose=False)
        logged = results[0] if results else {}
        if not all(_LOSS_PREFIX + name in logged for name in self._names):
            raise InputError("validation", "it has no batches, or no step passed its losses to `self.scalarize`")
        metrics = {key: value for key, value in logged.items() if not key.startswith(_LOSS_PREFIX)}
        return metrics | {name: logged[_LOSS_PREFIX + name] for name in self._names}

    def _isolate(self, module: Any) -> None:
        """Keep `module` from setting itself up again, which could split the data anew, and from waiting for others."""
        for hook in ("prepare_data", "setup", "configure_model", "teardown"):
            # Lightning's own empty hook, since around any other `prepare_data` it waits for all processes.
            setattr(module, hook, MethodType(getattr(self._package.LightningModule, hook), module))
        for layer in module.modules():
            if hasattr(layer, "distributed_available_fn"):  # a metric of torchmetrics
                layer.distributed_available_fn = bool
        datamodule = getattr(self._trained_by, "datamodule", None)
        for hook in _BATCH_HOOKS:
            if datamodule is not None and self._package.utilities.model_helpers.is_overridden(hook, datamodule):
                setattr(module, hook, getattr(datamodule, hook))


def _run_step(step: Any, batch: Any, batch_idx: int) -> Any:
    """Call a user's `step`, which Lightning allows to leave out the batch's index."""
    return step(batch, batch_idx) if len(signature(step).parameters) > 1 else step(batch)


def run_training_step(module: Any, batch: Any, batch_idx: int) -> None:
    """Run the `training_step` of a frozen `module` on one batch, and drop what it logs."""
    module.log = _do_nothing
    try:
        _run_step(module.training_step, batch, batch_idx)
    finally:
        del module.log


def _record_losses(module: Any, names: Sequence[str], package: ModuleType) -> None:
    """Give `module` a `validation_step` that also logs the losses that are passed to `scalarize`."""
    has_own_step = package.utilities.model_helpers.is_overridden("validation_step", module)
    own_step, scalarize = module.validation_step, module.scalarize
    recorded: list[Mapping[str, Tensor]] = []

    def record(losses: Mapping[str, Tensor]) -> Tensor:
        recorded.append(losses)
        return scalarize(losses)

    def validation_step(batch: Any, batch_idx: int) -> Any:
        recorded.clear()
        output = _run_step(own_step, batch, batch_idx) if has_own_step else None
        if not recorded:
            if not module.automatic_optimization:
                cause = "it optimizes by hand, so `validation_step` must pass the losses to `self.scalarize`"
                raise InputError("module", cause)
            run_training_step(module, batch, batch_idx)
        for losses in recorded:
            for name in names:
                module.log(_LOSS_PREFIX + name, losses[name].detach())
        return output

    module.scalarize, module.validation_step = record, validation_step
