"""TRL's `GRPOTrainer`, with a preference for each batch of rollouts."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from trl.trainer.grpo_config import GRPOConfig

from gmooar import limits
from gmooar.client import Client
from gmooar.errors import InputError
from gmooar.integrations.trl import arguments
from gmooar.integrations.trl.checkpoints import CheckpointingTrainer
from gmooar.integrations.trl.live import LiveRun
from gmooar.integrations.trl.policy import ConditionedPolicy
from gmooar.integrations.trl.reward_scales import RewardScales
from gmooar.integrations.trl.to_model import build_model
from gmooar.language.reward_model import RewardTunedModel
from gmooar.methods.preference_sampler import PreferenceSampler
from gmooar.methods.spec import GmooarUSpec
from gmooar.pareto.slider import Slider
from gmooar.schema.preference import Preference, list_weights, normalize_preference
from gmooar.schema.scaled_weights import ScaledWeights

_VECTOR_LEARNING_RATE = 0.03
_WINDOW_PER_OBJECTIVE = 8
"""Half of a network's, since a batch of rollouts is dear, and runs are short."""
_CORNER_SHARE = 0.3
"""Less than a network's. A policy soon settles at an end, and must find the middle's texts while it still explores."""
_LEAST_REWARDS_SHARE = 0.02
"""Nearer to the base model than this, a batch would teach nothing."""


class GRPOTrainer(CheckpointingTrainer):
    """A `trl.GRPOTrainer` that trains one LoRA adapter for the whole trade-off between its rewards.

    Each batch of rollouts is generated at one preference and scored by all rewards. Its loss is TRL's own under
    `normalize_then_sum`, with that preference as the rewards' weights. Outside a training step, the model is the
    solution of the even preference, or of the one that `set_preference` fixed.

    Example:
        trainer = GRPOTrainer("Qwen/Qwen2.5-0.5B-Instruct", [correct, brief], args, train_prompts, eval_prompts)
        trainer.train()
        model = trainer.to_model()
        choice = model.select(maximize="brief", at_least={"correct": 0.8})
        model.save_adapter("adapter", choice.point.preference)

    Args:
        model: As in TRL: a name, a model or a `PeftModel`. Without an adapter or a `peft_config`, it gets a LoRA of
            rank 8 on every linear layer.
        reward_funcs: As in TRL, or a dict of them by name. Each is an objective, which is maximised. Outside a dict, a
            function keeps its name, a reward model gets the last part of its name, and a lambda is `reward`. Rewards
            with one name get their place in the list, as in `score_1`. A completion for which a function returns
            None is left out of that reward's figures.
        args: As in TRL. Its `reward_weights` multiply the preference.
        train_dataset: As in TRL.
        eval_dataset: As in TRL. `to_model` scores the front on it.
        processing_class: As in TRL.
        reward_processing_classes: As in TRL.
        callbacks: As in TRL.
        optimizers: Must be left out, since the adapter's weights do not exist yet. Choose one in `args`.
        quantization_config: As in TRL.
        peft_config: A `LoraConfig`. Each reward gets an update of its rank, and they share one more.
        kl_objective: Whether the KL divergence from the base model is a last objective, named "kl". It is measured in
            nats per token, on the model's own text.
        solutions: The number of reference vectors, which `to_model` scores. The default is 11 for two objectives, and
            five for each if there are more.
        live: A server on which to show the run: a `Client`, an address, or True for the default local address.
            `to_model` ends that run with its model.
        **options: TRL's other arguments, such as `tools`.

    Attributes:
        problem: The spec, with the objectives.
        policy: The gates that make the model follow a preference.
        sampler: Holds the reference vectors, and chooses the preference of each batch of rollouts.
        reward_scales: How much each reward has differed among a prompt's completions.
        weight_map: Turns a preference into the weights of the normalized rewards, and back.
        training_seconds: The time that `train` has taken, with that before the checkpoint that it resumed from.

    Raises:
        InputError: If there is only one objective, or the model, its adapter or `args` cannot have a slider.
    """

    reward_func_names: list[str]
    reward_weights: Tensor
    _metrics: dict[str, Any]
    _logs: dict[str, Any]

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        args: GRPOConfig | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        reward_processing_classes: Any = None,
        callbacks: list[Any] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        quantization_config: Any = None,
        peft_config: Any = None,
        *,
        kl_objective: bool = False,
        solutions: int | None = None,
        live: Client | str | bool = False,
        **options: Any,
    ) -> None:
        if any(each is not None for each in optimizers):
            raise InputError("optimizers", "the adapter's weights are made later: set `optim` and its rate in `args`")
        if solutions is not None and not (isinstance(solutions, int) and 2 <= solutions <= limits.SOLUTIONS):
            raise InputError("solutions", f"it must be a whole number from 2 to {limits.SOLUTIONS}, not {solutions!r}")
        model_name = model if isinstance(model, str) else model.name_or_path or type(model).__name__
        args = args or GRPOConfig(f"{model_name.split('/')[-1]}-GRPO")
        adds_lora = peft_config is None and not isinstance(model, PeftModel)
        given_names = list(reward_funcs) if isinstance(reward_funcs, Mapping) else []
        if isinstance(reward_funcs, Mapping | list | tuple):  # TRL takes only a list, and changes it in place
            reward_funcs = list(reward_funcs.values() if isinstance(reward_funcs, Mapping) else reward_funcs)
        super().__init__(
            model,
            reward_funcs,
            peft_config=arguments.choose_peft_config(model, peft_config),
            args=arguments.adjust_config(args, adds_lora, kl_objective),
            train_dataset=train_dataset,
            eval_dataset=eval_dataset,
            processing_class=processing_class,
            reward_processing_classes=reward_processing_classes,
            callbacks=callbacks,
            quantization_config=quantization_config,
            **options,
        )
        arguments.require_text_model(self.model.get_base_model(), next(iter(self.train_dataset)))
        names = arguments.name_rewards(self.reward_funcs, self.reward_func_names)
        self.reward_func_names = given_names + names[len(given_names) :]  # an environment may add its own
        self.problem = arguments.build_spec(model_name, self.reward_func_names, kl_objective)

        count = len(self.problem.objectives)
        self.policy = ConditionedPolicy(self.model, [each.type == "kl" for each in self.problem.objectives], args.seed)
        self.sampler = PreferenceSampler(
            Slider([None] * count, has_weights=False),
            GmooarUSpec(start="even", kernel="riesz"),
            solutions=solutions or (11 if count == 2 else 5 * count),
            learning_rate=_VECTOR_LEARNING_RATE,
            steps=None,
            seed=args.seed,
            window_per_objective=_WINDOW_PER_OBJECTIVE,
            corner_share=_CORNER_SHARE,
        )
        self._given_weights, self._kl_objective = self.reward_weights.clone(), kl_objective
        scales = self._given_weights.tolist() + [1.0] * (count - len(self._given_weights))
        self.weight_map = ScaledWeights(kind="exact", scales=scales)
        self.reward_scales = RewardScales(len(names))
        self._even = self.policy.preference
        self._rollouts_preference = self._vllm_preference = self._even
        self._last_rewards = torch.empty(0, len(names))
        self._is_observing = False
        self._live = LiveRun(self, live)
        self.add_callback(self._live)
        self._move_to(self._even)

    # The preference

    @property
    def reference_vectors(self) -> Tensor:
        """The learned preferences, whose solutions cover the front, shape (solutions, objectives)."""
        return self.sampler.vectors.float()

    def set_preference(self, preference: Preference | None) -> None:
        """Fix the preference, for training, evaluating and `save_model` alike.

        Args:
            preference: A position on the slider, or the rewards' weights by name. None lets training cover the whole
                slider again.

        Raises:
            InputError: If it is malformed.
        """
        self._fixed = None if preference is None else torch.tensor(self.read_preference(preference))
        self._move_to(self._even if self._fixed is None else self._fixed)

    def read_preference(self, preference: Preference) -> list[float]:
        """Return the position on the slider of a `preference` in either form, or raise InputError."""
        if isinstance(preference, Mapping):
            return self.weight_map.to_preference(list_weights(preference, self.objective_names, self.weight_map))
        return normalize_preference(preference, self.objective_names)

    def _move_to(self, preference: Tensor) -> None:
        """Make the model, the rewards' weights and `beta` those of a preference."""
        self.policy.move_to(preference)
        shares = preference[: len(self._given_weights)]
        # The adapter's size is in proportion to the rewards' share. The best policy's logits go with 1 / beta, so at
        # this beta one adapter can be right for every share.
        rewards_share = float(shares.sum()) or 1
        self.reward_weights = self._given_weights * self.reward_scales.factors * shares / rewards_share
        if self._kl_objective:
            self.beta = self.args.beta / rewards_share

    @contextmanager
    def use_preference(self, preference: Tensor) -> Iterator[None]:
        """Be the solution of a `preference`, shape (objectives,), for the length of a context."""
        before = self.policy.preference
        self._move_to(preference)
        try:
            yield
        finally:
            self._move_to(before)

    def _draw_preference(self) -> Tensor:
        while True:
            preference: Tensor = self.sampler.advance().position
            if preference[: len(self._given_weights)].sum() >= _LEAST_REWARDS_SHARE:
                return preference

    # TRL's steps

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Train as TRL does, with its arguments, such as `resume_from_checkpoint`."""
        try:
            return super().train(*args, **kwargs)
        except BaseException as error:
            self._live.close(error)
            raise

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        """Take TRL's step at the preference that generated its rollouts, which may serve several steps."""
        with self.use_preference(self._rollouts_preference):
            return super().training_step(*args, **kwargs)

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        if self.model.training:
            self._is_observing = self._fixed is None
            self._rollouts_preference = self._draw_preference() if self._fixed is None else self._fixed
            self._move_to(self._rollouts_preference)
        if self.use_vllm and not torch.equal(self._vllm_preference, self.policy.preference):
            # TRL sends vLLM the weights once a step, and they now differ within one.
            self._last_loaded_step, self._vllm_preference = -1, self.policy.preference
        return super()._generate_and_score_completions(inputs)

    def _calculate_rewards(self, *args: Any, **kwargs: Any) -> Tensor:
        self._last_rewards = super()._calculate_rewards(*args, **kwargs)  # those of all processes
        if self._is_observing and self.model.training:
            self.reward_scales.observe(self._last_rewards.unflatten(0, (-1, self.num_generations)))
            self._move_to(self._rollouts_preference)  # TRL reads the weights next
        return self._last_rewards

    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> Any:
        loss = super()._compute_loss(model, inputs)
        if self._is_observing and self.model.training:
            self._is_observing = False
            costs = (-self._last_rewards.nanmean(dim=0)).tolist()
            if self._kl_objective:
                costs.append(self._metrics["train"]["kl"][-1])
            self.sampler.observe(self._rollouts_preference, torch.tensor(costs))
        return loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Log as TRL does. Its means are over all preferences, so add each objective's estimate at its own end."""
        at_ends = self.sampler.estimate_losses(torch.eye(len(self.problem.objectives)))
        if at_ends is not None and "loss" in logs:
            for objective, cost in zip(self.problem.objectives, at_ends.diagonal().tolist(), strict=True):
                if objective.type == "reward":
                    logs[f"rewards/{objective.name}/best"] = -cost
        super().log(logs, *args, **kwargs)

    def roll_out(self, rows: list[dict[str, Any]], generations: int) -> tuple[dict[str, Any], Tensor]:
        """Generate and reward completions as TRL's evaluation does, and leave its logs as they were.

        Args:
            rows: This process's rows of a dataset. All processes must call this together, with equally many.
            generations: The number of completions of each row.

        Returns:
            This process's batch as TRL's loss takes it, and all processes' rewards, shape (completions, rewards),
            which are NaN where a function returned None.
        """
        borrowed = ("_metrics", "_logs", "num_generations_eval", "beta", "mask_truncated_completions")
        before, was_training = {name: getattr(self, name) for name in borrowed}, self.model.training
        self._metrics, self._logs = copy.deepcopy(self._metrics), copy.deepcopy(self._logs)
        self.num_generations_eval, self.beta = generations, 0.0  # which spares the reference model's pass
        self.mask_truncated_completions = False
        try:
            self.model.eval()
            batch = self._generate_and_score_completions(
                [copy.deepcopy(row) for row in rows for _ in range(generations)]
            )
            return batch, self._last_rewards.cpu()
        finally:
            for name, value in before.items():
                setattr(self, name, value)
            self.model.train(was_training)

    # After training

    def to_model(
        self,
        eval_dataset: Any = None,
        *,
        test_dataset: Any = None,
        preferences: Sequence[Preference] | None = None,
        max_prompts: int = 512,
        generations: int | None = None,
        name: str | None = None,
    ) -> RewardTunedModel:
        """Score the front, and return it as a model that selects, generates, saves adapters and publishes.

        Every preference gets the same prompts and random numbers, under the sampling settings of `args`. The model
        holds a copy of the adapters and no reward's code, so training can go on. Every process must call this.

        Each reward's mean has a 95% interval, which treats a prompt's completions as one draw: Wilson's for a reward
        from 0 to 1, and otherwise Student's.

        Args:
            eval_dataset: The prompts to score on, or their key if the trainer has several sets. The default is the
                trainer's or, with a warning, its training prompts.
            test_dataset: Further prompts, which are used only for reporting.
            preferences: The preferences to score. By default, the reference vectors and the slider's ends.
            max_prompts: The most prompts to take from a dataset.
            generations: The completions of each prompt. By default, as few as give 128 for each preference, but no
                more than TRL's evaluation has.
            name: The name that the report and the dashboard show. The default is the `run_name` of `args`, or
                else the objectives' names.

        Returns:
            The model, whose figures are those of the scored preferences.

        Raises:
            InputError: If an argument is malformed, or a reward has no value for any prompt.
            TrainingError: If a reward is infinite.

        Warns:
            FitWarning: If the slider does not move a reward, a reward gave training no signal, or the front was scored
                on training prompts.
        """
        model = build_model(self, eval_dataset, test_dataset, preferences, max_prompts, generations, name)
        self._live.publish(model)
        return model
