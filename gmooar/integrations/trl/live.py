"""Shows a TRL run in the dashboard while it trains."""

import weakref
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState

from gmooar.client import Client
from gmooar.client.sliders import SliderOptions
from gmooar.errors import FitWarning, warn_caller
from gmooar.integrations.trl.to_model import describe_run, make_snapshot
from gmooar.language.reward_model import RewardTunedModel
from gmooar.live import LiveView
from gmooar.network.to_model import place_reference_point
from gmooar.schema.results import Snapshot

if TYPE_CHECKING:
    from gmooar.integrations.trl.trainer import GRPOTrainer

_SNAPSHOTS = 80


class LiveRun(TrainerCallback):
    """A callback that records how the front forms, and reports it to a server if there is one.

    Snapshots are estimated from the training rewards, so they cost no rollout.

    Args:
        trainer: The trainer that it follows.
        server: A `Client`, an address, True for the default local address, or False for none.
    """

    def __init__(self, trainer: "GRPOTrainer", server: Client | str | bool) -> None:
        self._trainer = cast("GRPOTrainer", weakref.proxy(trainer))
        self._server, self._stack = server, ExitStack()
        self._view: LiveView | None = None
        self._snapshots: list[Snapshot] = []
        weakref.finalize(trainer, self._stack.close)  # a script that ends with no model ends its run at once

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        """Start a run on the server."""
        self.close()
        self._snapshots = []
        if self._server and state.is_world_process_zero:
            spec, recipe = describe_run(self._trainer)
            view = LiveView(self._server, spec, recipe, self._snapshots, announce=True, options=SliderOptions())
            self._view = self._stack.enter_context(view)
            base = self._trainer.problem.model
            if base not in view.client.catalog().models:
                message = f"The server will show the training, and then refuse the model: its list lacks {base}."
                warn_caller(f"{message} Add that to GMOOAR_MODELS, and publish the model afterwards.", FitWarning)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        """Take a snapshot if one is due, and stop with a checkpoint if the run was cancelled in the dashboard."""
        self._take_snapshot(state)
        if self._server:
            accelerator = self._trainer.accelerator
            cancelled = torch.tensor(float(self._view is not None and self._view.cancelled), device=accelerator.device)
            if accelerator.reduce(cancelled):  # only the first process knows, and all must stop
                control.should_training_stop = True
                control.should_save = args.save_strategy != "no"

    def _take_snapshot(self, state: TrainerState) -> None:
        snapshots, vectors = self._snapshots, self._trainer.reference_vectors
        if snapshots and state.global_step - snapshots[-1].step < state.max_steps / _SNAPSHOTS:
            return
        costs = self._trainer.sampler.estimate_losses(vectors)
        if costs is None or not costs.isfinite().all():
            return
        corner = place_reference_point(costs)
        if snapshots:
            corner = corner.maximum(corner.new_tensor(snapshots[-1].reference_point))
        snapshots.append(make_snapshot(self._trainer, len(snapshots), vectors, costs, corner))

    def publish(self, model: RewardTunedModel) -> None:
        """Give a new `model` the snapshots so far and, if the run is being shown, end it with that model."""
        (last,) = model.snapshots
        model.snapshots = [*self._snapshots, last.model_copy(update={"seq": len(self._snapshots)})]
        if self._view is not None and not self._trainer.is_in_train:
            self._view.finish(model)
            self.close()

    def close(self, error: BaseException | None = None) -> None:
        """End the run on the server. It has failed if there is an `error`, or if it has no model."""
        self._view = None
        self._stack.__exit__(None if error is None else type(error), error, None)
