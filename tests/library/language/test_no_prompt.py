"""Texts that nothing precedes: their first token is learned and scored after the start token."""

import re

import pandas as pd
import pytest
import torch
from peft import PeftModel
from tokenizers.processors import TemplateProcessing
from transformers import AutoModelForCausalLM, AutoTokenizer

import gmooar
from gmooar.language.chats import Example
from gmooar.language.tokens import Format
from tests.support import language


def split(text_format, *answers):
    """What is given, and then what is learned of each answer."""
    (tokens,) = text_format.encode_example(Example("", answers), 50).windows
    parts = [tokens.texts[0][: tokens.start], *(text[tokens.start :] for text in tokens.texts)]
    return [text_format.tokenizer.decode(part.tolist()) for part in parts]


@pytest.mark.parametrize(("bos", "adds_it"), [(None, False), ("<|system|>", False), ("<|system|>", True)])
def test_a_text_follows_one_start_token_as_an_empty_prompt_does(tiny_models, bos, adds_it):
    tokenizer, start = AutoTokenizer.from_pretrained(tiny_models["gpt2"], bos_token=bos), bos or "<|end|>"
    if adds_it:
        special = [(bos, tokenizer.bos_token_id)]
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(f"{bos} $A", special_tokens=special)
    text_format = Format(tokenizer, chat=False)
    assert tokenizer.decode(text_format.encode_prompt("")) == start
    assert split(text_format, "Tell me") == [start, "Tell me<|end|>"]
    assert split(text_format, " cat naps", " ship naps") == [start, " cat naps<|end|>", " ship naps<|end|>"]
    if not adds_it:
        assert split(text_format, f"{start}Tell me") == [start, "Tell me<|end|>"]
        assert split(Format(tokenizer, chat=False, first_design=True), "Tell me") == ["Tell", " me<|end|>"]


def test_a_pair_that_differs_only_in_its_first_token_is_learned_and_shipped(tiny_models, tmp_path):
    rests = [row["cats"] for row in language.rows(30)]
    pairs = [{"cats": f" cat{rest}", "ships": f" ship{rest}"} for rest in rests]
    pd.DataFrame(pairs).to_json(file := tmp_path / "pairs.jsonl", orient="records", lines=True)
    problem = language.problem(tiny_models["gpt2"], file, [language.PREFER, language.STAY])
    gmooar.fit(problem, steps=12, learning_rate=0.01, progress=False).save(tmp_path / "model")
    model = gmooar.load(tmp_path / "model", data=file)
    model.save_adapter(tmp_path / "adapter", [1, 0])
    peft = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_models["gpt2"]), tmp_path / "adapter")
    tokenizer = AutoTokenizer.from_pretrained(tiny_models["gpt2"])

    def compute_log_odds():
        logits = peft(torch.tensor([[tokenizer.eos_token_id]])).logits[0, 0]
        return (logits[tokenizer.encode(" cat")] - logits[tokenizer.encode(" ship")]).item()

    tuned = compute_log_odds()
    with peft.disable_adapter():
        assert tuned > compute_log_odds() + 1

    # Every text that it learned began with the start token, so a prompt does too, here and in the card.
    card, names = (tmp_path / "adapter" / "README.md").read_text(), {"tokenizer": tokenizer}
    exec(re.search(r'^prompt = "Your prompt".*?^inputs = .*?$', card, re.DOTALL | re.MULTILINE)[0], names)
    expected = tokenizer.encode("<|end|>Your prompt")
    assert names["inputs"].input_ids[0].tolist() == model.problem.format.encode_prompt("Your prompt") == expected
