"""Saves and resumes a slider inside TRL's checkpoints."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from trl.trainer import grpo_trainer

from gmooar.errors import InputError
from gmooar.integrations.trl.policy import ConditionedPolicy
from gmooar.integrations.trl.reward_scales import RewardScales
from gmooar.language.reward_spec import RewardsSpec
from gmooar.methods.preference_sampler import PreferenceSampler

_STATE_FILE = "gmooar_state.json"


class CheckpointingTrainer(grpo_trainer.GRPOTrainer):  # type: ignore[misc]
    """The part of our `GRPOTrainer` that saves and resumes. That subclass sets the attributes.

    A checkpoint holds the whole slider: the adapter with all its blocks, and a file with the sampler's state, the
    rewards' scales and the time spent. `save_model` writes one solution: the fixed preference's, or the even one's.
    """

    problem: RewardsSpec
    policy: ConditionedPolicy
    sampler: PreferenceSampler
    reward_scales: RewardScales
    training_seconds = 0.0
    _started_at = 0.0
    _fixed: Tensor | None = None
    _is_checkpointing = False

    @property
    def objective_names(self) -> list[str]:
        """The objectives' names, in the order of a preference's numbers."""
        return [objective.name for objective in self.problem.objectives]

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Train as TRL does, and add the time to `training_seconds`."""
        self._started_at = time.perf_counter()
        try:
            return super().train(*args, **kwargs)
        finally:
            self._count_seconds()

    def _count_seconds(self) -> None:
        now = time.perf_counter()
        self.training_seconds += now - self._started_at
        self._started_at = now

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        if self._fixed is not None and not self._is_checkpointing:
            super()._save(output_dir, self.policy.fold_gates(state_dict or self.model.state_dict()))
            return
        super()._save(output_dir, state_dict)
        if self._is_checkpointing and self.args.should_save:
            self._count_seconds()
            state = {
                "objectives": self.objective_names,
                "seconds": self.training_seconds,
                "spreads": self.reward_scales.spreads.tolist(),
                "sampler": self.sampler.get_extra_state().tolist(),
            }
            Path(output_dir or self.args.output_dir, _STATE_FILE).write_text(json.dumps(state))

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        self._is_checkpointing = True
        try:
            super()._save_checkpoint(*args, **kwargs)
        finally:
            self._is_checkpointing = False

    def _load_from_checkpoint(self, resume_from_checkpoint: str, *args: Any, **kwargs: Any) -> None:
        self._load_slider_state(Path(resume_from_checkpoint))  # first, since its errors say more than PEFT's
        super()._load_from_checkpoint(resume_from_checkpoint, *args, **kwargs)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is not None and self.is_deepspeed_enabled:  # which loads the weights itself
            self._load_slider_state(Path(checkpoint))
        super()._load_optimizer_and_scheduler(checkpoint)

    def _load_slider_state(self, checkpoint: Path) -> None:
        argument = "resume_from_checkpoint"
        if not (checkpoint / _STATE_FILE).is_file():
            remedy = "To start from a plain adapter, pass it as a `PeftModel`"
            raise InputError(
                argument, f"{checkpoint} is no checkpoint of this trainer: it lacks {_STATE_FILE}. {remedy}"
            )
        state = json.loads((checkpoint / _STATE_FILE).read_text())
        if state["objectives"] != self.objective_names:
            raise InputError(argument, f"its objectives are {state['objectives']}, and not {self.objective_names}")
        try:
            self.sampler.set_extra_state(torch.tensor(state["sampler"], dtype=torch.float64))
        except RuntimeError:
            raise InputError(argument, "it has another number of `solutions`") from None
        self.training_seconds = state["seconds"]
        self.reward_scales.spreads = torch.tensor(state["spreads"], dtype=torch.float64)
        self._buffered_inputs = None  # rollouts from before are another policy's
