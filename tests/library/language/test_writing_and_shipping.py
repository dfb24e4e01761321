"""Generated text, and adapters as PEFT loads them."""

import io
import json
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import gmooar
from gmooar.core.model_kinds import require_method
from gmooar.language.messages import Request
from tests.support import language
from tests.support.commands import gmooar_command

PREFERENCE, TOKENS = [0.7, 0.3], torch.arange(4, 100).view(3, 32)


def base_of(model):
    return AutoModelForCausalLM.from_pretrained(model.spec.problem.model)


@pytest.mark.long
@pytest.mark.compatibility
def test_the_slider_changes_what_it_writes(imitating):
    def share(weight):
        asked = {"preference": [1 - weight, weight], "max_tokens": 20}
        texts = (imitating.generate(f"Tell me {seed}:", seed=seed, **asked) for seed in range(48))
        return language.share_of_cats(" ".join(texts))

    cats, _, even, _, ships = shares = [share(weight / 4) for weight in range(5)]
    assert cats > 0.9 > even > 0.1 > ships and shares == sorted(shares, reverse=True)


def test_at_temperature_0_it_writes_what_transformers_does(model, tmp_path):
    model.save_adapter(tmp_path, PREFERENCE)
    peft, tokenizer = (
        PeftModel.from_pretrained(base_of(model), tmp_path),
        AutoTokenizer.from_pretrained(model.spec.problem.model),
    )
    prompt = "<|user|>Tell me 5:<|end|><|assistant|>" if tokenizer.chat_template else "Tell me 5:"
    given = tokenizer(prompt, return_tensors="pt").input_ids
    expected = tokenizer.decode(
        peft.generate(input_ids=given, min_new_tokens=1, max_new_tokens=20)[0, given.shape[1] :],
        skip_special_tokens=True,
    )
    assert model.generate("Tell me 5:", preference=PREFERENCE, max_tokens=20, temperature=0) == expected != ""


def test_weights_by_name_are_the_preference_that_it_trained_on(imitating):
    first, second = imitating.summary.description.objective_names
    assert imitating.summary.weight_map.kind == "exact"
    assert imitating.evaluate({first: 3, second: 1}).preference == pytest.approx([0.75, 0.25])
    for point in imitating.front().points:
        assert list(point.weights.values()) == pytest.approx(point.preference)


def test_a_draw_follows_the_models_chances():
    from gmooar.language.generation import _sample_token

    logits, generator = torch.tensor([0.0, 1, 2]), torch.Generator().manual_seed(0)
    counts = torch.tensor([_sample_token(logits, 0.8, generator) for _ in range(4000)]).bincount()
    torch.testing.assert_close(counts / 4000, (logits / 0.8).softmax(0), atol=0.025, rtol=0)


def test_threads_share_a_base_and_not_their_preferences(imitating):
    def write(weight):
        return imitating.generate("Tell me 1:", preference=[weight, 1 - weight], seed=3, temperature=3)

    weights = [0, 1, 0.5] * 3
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(write, weights)) == list(map(write, weights))
    assert write(0) != write(1)


def test_a_character_of_several_tokens_is_never_sent_in_halves(imitating, monkeypatch):
    tokens = iter([*imitating.problem.base.tokenizer.encode(" 猫 é🙂"), 0])
    monkeypatch.setattr("gmooar.language.generation._sample_token", lambda *_: next(tokens))
    pieces = list(imitating.stream(Request(prompt="Tell 猫"), PREFERENCE))
    assert [piece.text for piece in pieces if piece.text] == [*" 猫 é🙂"] and pieces[-1].ended == "finished"


def test_it_never_ends_before_it_has_written(imitating):
    whole = "Tell me 1:" + " cat" * 12
    assert all(imitating.generate(whole, preference=[1, 0], seed=seed, max_tokens=1) for seed in range(60))


def test_the_limits_of_a_request(imitating):
    with pytest.raises(gmooar.InputError, match=r"prompt: it has \d+ tokens, and the model reads fewer than 160"):
        imitating.generate("猫" * 60, preference=PREFERENCE)
    with pytest.raises(ValueError, match="max_tokens"):
        imitating.generate(preference=PREFERENCE, max_tokens=1025)
    assert len(list(imitating.stream(Request(prompt="猫" * 53, temperature=5), PREFERENCE))) == 1
    with pytest.raises(gmooar.InputError, match="use `generate`"):
        imitating.predict([{"prompt": "Tell"}], preference=PREFERENCE)


@pytest.mark.long
def test_peft_gives_our_logits_and_runs_the_cards_example_with_no_gmooar(model, tmp_path):
    zipfile.ZipFile(io.BytesIO(model.export(PREFERENCE))).extractall(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)
    saving = "import torch; torch.save(model(torch.arange(4, 100).view(3, 32)).logits.detach(), 'logits.pt')"
    language.without_gmooar(example + saving, tmp_path)
    ours, base = model.predict(TOKENS, preference=PREFERENCE), base_of(model)
    torch.testing.assert_close(torch.load(tmp_path / "logits.pt"), ours, atol=1e-4, rtol=0)
    assert (base(TOKENS).logits - ours).abs().max() > 0.5
    assert (base.lm_head.weight is base.get_input_embeddings().weight) == (base.config.model_type == "gpt2")


def test_the_objectives_adapters_scaled_by_a_preference_are_its_solution(model, tmp_path):
    model.save_adapter(tmp_path, [1, 0])
    first, second = sorted((tmp_path / "objectives").iterdir())
    peft = PeftModel.from_pretrained(base_of(model), first, "first")
    peft.load_adapter(second, "second")
    peft.add_weighted_adapter(["first", "second"], PREFERENCE, "mixed", combination_type="cat")
    peft.set_adapter("mixed")
    ours = model.predict(TOKENS, preference=PREFERENCE)
    torch.testing.assert_close(peft(TOKENS).logits, ours, atol=1e-4, rtol=0)
    torch.testing.assert_close(peft.merge_and_unload()(TOKENS).logits, ours, atol=2e-4, rtol=0)


def test_names_stay_text_in_the_card_the_folders_and_the_report(tiny_models, texts, tmp_path):
    objectives = [language.IMITATING[0] | {"name": "../<img src=x>|[a](b)"}, language.STAY | {"name": "猫"}]
    model = gmooar.fit(language.problem(tiny_models["gpt2"], texts, objectives), steps=2, progress=False)
    model.save_adapter(tmp_path, PREFERENCE)
    assert sorted(path.name for path in (tmp_path / "objectives").iterdir()) == ["1-img-src-x-a-b", "2"]
    card = (tmp_path / "README.md").read_text()
    assert card.startswith("---\nbase_model: ") and not re.search(r"(?<!\\)(<img|\[a\])", card)
    assert model.summary.description.metrics["猫"].format(model.evaluate(PREFERENCE, "test").objectives[1]) in card
    assert "<img" not in model.report(PREFERENCE)
    with pytest.raises(gmooar.InputError, match="your own network has this, and the problem is language-model"):
        require_method(model, "freeze")


def test_the_commands(imitating, tmp_path):
    imitating.save(tmp_path / "model")
    (tmp_path / "prompt.txt").write_text("Tell me 1:\n")
    said = gmooar_command("predict", tmp_path / "model", tmp_path / "prompt.txt", "--preference", "1,0").stdout
    assert json.loads(said) == {"text": imitating.generate("Tell me 1:", preference=[1, 0])}
    assert gmooar_command("ship", tmp_path / "model", "--out", tmp_path / "out", "--minimize", "cats").exit_code == 0
    assert {"adapter_config.json", "README.md", "report.html"} < {path.name for path in (tmp_path / "out").iterdir()}
