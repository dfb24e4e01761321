"""Rewards that a tiny language model can learn in a few seconds, and trainers for them."""

import trl
from datasets import Dataset
from peft import LoraConfig

from gmooar.integrations.trl import GRPOTrainer


def letters(completions, **_):
    """The share of a completion's characters that are letters."""
    return [_share(completion, str.isalpha) for completion in completions]


def digits(completions, **_):
    return [_share(completion, str.isdigit) for completion in completions]


def _share(completion, counts):
    text = completion if isinstance(completion, str) else completion[0]["content"]
    return sum(map(counts, text)) / max(len(text), 1)


def prompts(count, first=0, system=None):
    """Texts or, with a `system` message, chats."""
    texts = [f"Tell me {number}:" for number in range(first, first + count)]
    if system:
        texts = [[{"role": "system", "content": system}, {"role": "user", "content": text}] for text in texts]
    return Dataset.from_dict({"prompt": texts, "number": list(range(first, first + count))})


def config(folder, **changes):
    settings = {
        "max_steps": 2,
        "learning_rate": 0.01,
        "per_device_train_batch_size": 8,
        "per_device_eval_batch_size": 64,
        "num_generations": 4,
        "max_completion_length": 4,
        "use_cpu": True,
        "bf16": False,
        "activation_checkpointing": False,
        "disable_dropout": True,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    return trl.GRPOConfig(str(folder), **settings | changes)


def lora(**changes):
    return LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | changes)


def trainer(model, folder, rewards=(letters, digits), settings=None, **changes):
    given = {"train_dataset": prompts(40), "eval_dataset": prompts(8, first=40), "peft_config": lora()} | changes
    return GRPOTrainer(model, rewards, config(folder, **settings or {}), **given)
