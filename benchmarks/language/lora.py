"""Plain LoRA through PEFT. Its losses are written apart from the product's, and score both sides."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from gmooar.language.cutting import Tokens

BETA = 0.1


def new_lora(name: str, seed: int, rank: int, alpha: float) -> Any:
    torch.manual_seed(seed)
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules="all-linear", fan_in_fan_out=True)
    return get_peft_model(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), config).eval()


def factors(model: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in model.named_parameters() if "lora_" in name}


def _log_chances(model: Any, rows: Sequence[Tokens]) -> tuple[Tensor, Tensor, Tensor]:
    """Of every token at each answer's place, with the token that is there and the text that it belongs to."""
    texts = [(torch.from_numpy(text).long(), row.start) for row in rows for text in row.texts]
    tokens = pad_sequence([text for text, _ in texts], batch_first=True).to(model.device)
    places = torch.arange(1, tokens.shape[1])
    answer = torch.stack([(start <= places) & (places < len(text)) for text, start in texts]).to(model.device)
    inner = model.get_base_model()
    hidden = inner.base_model(input_ids=tokens[:, :-1], use_cache=False).last_hidden_state
    return inner.lm_head(hidden[answer]).log_softmax(dim=1), tokens[:, 1:][answer], answer.nonzero()[:, 0]


def likelihood_loss(model: Any, rows: Sequence[Tokens]) -> tuple[Tensor, int]:
    """A token's mean, and how many there are."""
    chances, tokens, _ = _log_chances(model, rows)
    return functional.nll_loss(chances, tokens), len(tokens)


def base_chances(model: Any, rows: Sequence[Tokens]) -> Tensor:
    with torch.no_grad(), model.disable_adapter():
        return _log_chances(model, rows)[0]


def dpo_loss(model: Any, rows: Sequence[Tokens], base: Tensor, with_kl: bool) -> tuple[Tensor, Tensor, int]:
    """A pair's mean, a token's mean KL divergence from the base, and how many tokens there are."""
    own, tokens, texts = _log_chances(model, rows)
    gains = functional.nll_loss(base, tokens, reduction="none") - functional.nll_loss(own, tokens, reduction="none")
    chosen, rejected = torch.zeros(2 * len(rows)).index_add(0, texts, gains).view(-1, 2).T
    kl = functional.kl_div(base, own, reduction="batchmean", log_target=True) if with_kl else torch.zeros(())
    return -functional.logsigmoid(BETA * (chosen - rejected)).mean(), kl, len(tokens)


def batches(rows: Sequence[Tokens], size: int, seed: int) -> Iterator[list[Tokens]]:
    random = np.random.default_rng(seed)
    endless = (rows[place] for _ in itertools.count() for place in random.permutation(len(rows)))
    return (list(itertools.islice(endless, size)) for _ in itertools.count())


def train(model: Any, losses: Iterator[Tensor], seconds: float, rate: float) -> int:
    """For so much CPU time, on the product's schedule and clipping. Gives the number of steps."""
    weights, started = list(factors(model).values()), time.process_time()
    optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.99), weight_decay=0, fused=True)
    for step in itertools.count():
        if (share := (time.process_time() - started) / seconds) >= 1:
            return step
        factor = 0.04 + 9.6 * share if share < 0.1 else (1 + math.cos(math.pi * (share - 0.1) / 0.9)) / 2
        optimiser.param_groups[0]["lr"] = rate * factor
        optimiser.zero_grad()
        next(losses).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
    raise AssertionError
