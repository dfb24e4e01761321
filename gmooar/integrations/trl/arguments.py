"""Checks what a user gave to TRL's trainer, and fills in what the slider needs."""

import copy
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from peft import LoraConfig, PeftModel
from pydantic import ValidationError
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from trl.trainer.grpo_config import GRPOConfig

from gmooar.errors import FitWarning, InputError, format_error, warn_caller
from gmooar.integrations.trl.policy import require_plain_lora
from gmooar.language.reward_spec import RewardObjective, RewardsSpec

KL_NAME = "kl"
_KL_BETA = 0.04
"""The weight of the KL divergence in the paper that introduced GRPO (Shao et al., 2024)."""
_LORA_LEARNING_RATE = 1e-4


def choose_peft_config(model: Any, peft_config: Any) -> Any:
    """Return the `peft_config` to give TRL with `model`: the user's, None for a `PeftModel`, or else a default.

    Raises:
        InputError: If the adapter is not plain LoRA.
    """
    if peft_config is not None:
        require_plain_lora(peft_config, "peft_config")
        return peft_config
    if isinstance(model, PeftModel):
        require_plain_lora(model.active_peft_config, "model")
        return None
    return LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")


def adjust_config(args: GRPOConfig, adds_lora: bool, kl_objective: bool) -> GRPOConfig:
    """Return a copy of TRL's settings with which each reward is normalized on its own.

    Args:
        args: The user's settings.
        adds_lora: Whether the user gave no adapter, so that TRL itself would have tuned all the weights.
        kl_objective: Whether the distance from the base model is an objective.

    Raises:
        InputError: If the weights are sharded, or a reward's weight is not positive.
    """
    is_zero_3 = args.deepspeed_plugin is not None and args.deepspeed_plugin.zero_stage == 3
    if is_zero_3 or args.fsdp or args.distributed_state.distributed_type == "FSDP":
        raise InputError("args", "the slider needs whole weights in each process: use DDP, and not FSDP or ZeRO-3")
    if not all(weight > 0 for weight in args.reward_weights or []):
        cause = "every reward is maximised, so each weight must be above 0: negate a penalty in its function"
        raise InputError(("args", "reward_weights"), f"{cause}. They are {args.reward_weights}")
    if args.scale_rewards != "group":
        warn_caller("`scale_rewards` has no effect, since each reward is scaled within its group.", FitWarning)
    args = copy.copy(args)
    args.multi_objective_aggregation = "normalize_then_sum"
    if kl_objective and args.beta == 0:
        args.beta = _KL_BETA
    if adds_lora and args.learning_rate == GRPOConfig.learning_rate:
        args.learning_rate = _LORA_LEARNING_RATE
        message = f"A LoRA adapter trains, so `learning_rate` is {args.learning_rate:g} in place of TRL's default"
        warn_caller(f"{message} for all the weights. With your own `peft_config`, it stays as it is.", FitWarning)
    return args


def require_text_model(model: Any, row: dict[str, Any]) -> None:
    """Refuse, before training, what a saved model could not run.

    Args:
        model: The base model.
        row: A row of the training data.

    Raises:
        InputError: If the prompts have images, or `AutoModelForCausalLM` would load another class.
    """
    if "image" in row or "images" in row:
        raise InputError("train_dataset", "it has images, and a slider over rewards is for text alone")
    causal = set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())
    is_built_in = type(model).__module__.startswith("transformers.")
    if type(model).__name__ not in causal or not is_built_in:
        remedy = "pass what `AutoModelForCausalLM.from_pretrained` loads without remote code"
        raise InputError("model", f"a saved model could not run a {type(model).__name__}: {remedy}")


def name_rewards(functions: Sequence[Any], trl_names: Sequence[str]) -> list[str]:
    """Give each reward a name of its own.

    Args:
        functions: The reward functions and models.
        trl_names: TRL's names for them.

    Returns:
        TRL's names, except that a partial keeps a `__name__` that it was given, a lambda is `reward`, and a name that
        several share gets each one's number in the list.
    """
    names = []
    for function, trl_name in zip(functions, trl_names, strict=True):
        name = getattr(function, "__name__", trl_name) if isinstance(function, functools.partial) else trl_name
        names.append("reward" if name in ("<lambda>", "") else name)
    counts = Counter(names)
    return [f"{name}_{number}" if counts[name] > 1 else name for number, name in enumerate(names, 1)]


def build_spec(model_name: str, rewards: Sequence[str], kl_objective: bool) -> RewardsSpec:
    """Describe the problem.

    Args:
        model_name: The base model's name on the hub, or its folder.
        rewards: The rewards' names.
        kl_objective: Whether the distance from the base model is the last objective.

    Raises:
        InputError: If there is only one objective, or two have one name.
    """
    if len(rewards) + kl_objective < 2:
        raise InputError("reward_funcs", "a trade-off needs two rewards, or one with `kl_objective=True`")
    try:
        objectives = [RewardObjective(name=name) for name in rewards]
        if kl_objective:
            objectives.append(RewardObjective(name=KL_NAME, type="kl"))
        return RewardsSpec(model=model_name, objectives=objectives)
    except ValidationError as error:
        raise InputError("reward_funcs", format_error(error)) from None
