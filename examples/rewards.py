"""A slider from cheerful to on topic: distilgpt2 continues a complaint, and two small models reward it.

Run `python examples/rewards.py`, which takes about three minutes on one CPU thread. With `--live`, the run appears in
the dashboard that `make run` started.
"""

import functools
import itertools
import random
import sys
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from trl import GRPOConfig

from gmooar.integrations.trl import GRPOTrainer

MODEL = "distilbert/distilgpt2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = (
    "movie hotel pizza phone book concert laptop coffee flight restaurant game camera album jacket museum train "
    "lecture sofa software wine bike party app show salad beach printer novel car soup dress apartment"
)
FAULTS = "terrible boring expensive disappointing awful horrible useless slow"


def make_prompts() -> tuple[Dataset, Dataset]:
    """Return complaints to train on, and 64 about other things to score on.

    All have six tokens. TRL gives a padded prompt other positions in training than in generation, and GPT-2's matter.
    """
    prompts = [f"The {thing} was {fault}, and" for thing, fault in itertools.product(THINGS.split(), FAULTS.split())]
    train, held_out = prompts[:-64], prompts[-64:]
    random.Random(0).shuffle(held_out)
    return Dataset.from_dict({"prompt": train}), Dataset.from_dict({"prompt": held_out})


@functools.cache
def load(model_class: Any, name: str) -> tuple[Any, Any]:
    return AutoTokenizer.from_pretrained(name), model_class.from_pretrained(name)


@torch.no_grad()
def cheerful(completions: list[str], **kwargs: Any) -> list[float]:
    """The probability that a completion is positive."""
    tokenizer, model = load(AutoModelForSequenceClassification, SENTIMENT)
    return model(**tokenizer(completions, padding=True, return_tensors="pt")).logits.softmax(dim=1)[:, 1].tolist()


@torch.no_grad()
def on_topic(prompts: list[str], completions: list[str], **kwargs: Any) -> list[float]:
    """The cosine similarity of a completion's embedding to its prompt's."""
    tokenizer, model = load(AutoModel, EMBEDDER)
    inputs = tokenizer(prompts + completions, padding=True, return_tensors="pt")
    embeddings = (model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(dim=1)
    return torch.cosine_similarity(*embeddings.chunk(2)).tolist()


def make_config(folder: str, **changes: Any) -> GRPOConfig:
    settings = {
        "max_steps": 50,
        "learning_rate": 1e-3,
        "per_device_train_batch_size": 16,
        "per_device_eval_batch_size": 64,
        "num_generations": 8,
        "max_completion_length": 6,
        "disable_dropout": True,
        "activation_checkpointing": False,
        "bf16": False,
        "use_cpu": not torch.cuda.is_available(),
        "report_to": [],
    }
    return GRPOConfig(folder, **settings | changes)


def make_lora() -> LoraConfig:
    return LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", fan_in_fan_out=True, task_type="CAUSAL_LM")


def main(live: bool) -> None:
    train, held_out = make_prompts()
    config = make_config("rewards/checkpoints")
    trainer = GRPOTrainer(MODEL, [cheerful, on_topic], config, train, held_out, peft_config=make_lora(), live=live)
    trainer.train()
    model = trainer.to_model(generations=1)
    print(model)
    for prompt, share in itertools.product(model.summary.prompts[:3], (0, 0.25, 0.5, 0.75, 1)):
        print(share, prompt + model.generate(prompt, preference=[1 - share, share], max_tokens=6))
    choice = model.select(maximize="on_topic", at_least={"cheerful": 0.8})
    model.save_adapter("rewards/adapter", choice.point.preference)
    model.save("rewards/model")


if __name__ == "__main__":
    main(live="--live" in sys.argv)
