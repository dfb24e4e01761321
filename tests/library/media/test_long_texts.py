"""A huge cell gives the tokens that reading all of it would, and only a little of it is tokenised."""

import numpy as np
import pytest

from gmooar.language.chats import Example
from gmooar.language.tokens import Format
from gmooar.runtime.downloads import ignore_progress
from gmooar.tabular.encoders.column_encoder import Cells, ColumnEncoder
from tests.support import language, sentences
from tests.support.tiers import long

LITTLE = 60_000


class Counting:
    """A real tokenizer, with a count of the characters that it is given."""

    def __init__(self, tokenizer):
        self._tokenizer, self.characters = tokenizer, 0

    def __getattr__(self, name):
        return getattr(self._tokenizer, name)

    def encode(self, text, **options):
        self.characters += len(text)
        return self._tokenizer.encode(text, **options)

    def __call__(self, text, **options):
        self.characters += len(text)
        return self._tokenizer(text, **options)

    def encode_batch(self, texts):
        self.characters += sum(map(len, texts))
        return self._tokenizer.encode_batch(texts)


def words(source, count, seed=0):
    return " ".join(np.random.default_rng(seed).choice(source.split(), count))


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_an_encoder_tokenises_only_the_start(tmp_path, kind):
    folder = str(sentences.tiny_transformer(tmp_path, kind))
    network = ColumnEncoder.load_new(folder, "text", Cells([]), None, ignore_progress).network
    texts = [words(sentences.WORDS, 40_000), " " * 5_000 + words(sentences.WORDS, 40_000, 1), "I love it"]
    wanted = [each.ids for each in network.tokenizer.encode_batch(texts)]
    network.tokenizer = Counting(network.tokenizer)
    assert network.tokenize(texts).tolist() == wanted and network.count_cut(texts) == 2
    assert network.tokenizer.characters < LITTLE

    network.tokenize(["x" * 8_000_000, " " * 8_000_000])  # which never reach the number of tokens
    assert network.tokenizer.characters < 1_000_000


LONG, OTHER = words(language.CATS, 20_000), words(language.SHIPS, 20_000)
TURNS = [{"role": ("user", "assistant")[n % 2], "content": words(language.CATS, 10, n)} for n in range(2_001)]
EXAMPLES = {
    "answer": Example("Tell me:", (LONG,)),
    "prompt": Example(LONG, ("ship sails",)),
    "both, in a pair": Example(LONG, (OTHER, "cat naps")),
    "a pair that differs late": Example("", (f"{LONG} cat {OTHER}", f"{LONG} ship")),
    "message": Example([{"role": "system", "content": OTHER}, {"role": "user", "content": LONG}], ("ship sails",)),
    "many turns": Example(TURNS, ("ship sails",)),
}


@pytest.mark.parametrize("kind", [long("gpt2"), "llama"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_language_model_tokenises_only_what_it_keeps(tiny_models, monkeypatch, kind, name):
    from transformers import AutoTokenizer

    form = Format(Counting(AutoTokenizer.from_pretrained(tiny_models[kind])), chat=False)
    (found,), was_cut, _ = form.encode_example(EXAMPLES[name], 64)
    assert was_cut and form.tokenizer.characters < LITTLE
    monkeypatch.setattr("gmooar.language.tokens.shorten_example", lambda example, *_: example)
    (wanted,) = form.encode_example(EXAMPLES[name], 64).windows
    assert ([text.tolist() for text in found.texts], found.start) == ([t.tolist() for t in wanted.texts], wanted.start)
