"""Models' own chat templates, which are read from the installed TRL."""

import datetime
import re
import sys

import pytest
import torch
import transformers

import gmooar
from benchmarks.language import templates
from gmooar.language.chats import Example
from gmooar.language.tokens import Format
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import prepare_run
from tests.support import language
from tests.support.tiers import long

STOCK = templates.read_templates()
FAMILIES = ["llama3_2", "qwen2_5", "qwen3", "gemma3", "deepseek_r1_distill"]
TEXT_PARTS_ONLY = ["idefics2", "idefics3", "smolvlm", "llava_next"]
OBJECTIVES = [{"name": "chat", "type": "imitate"}, language.STAY]


@pytest.fixture(scope="module")
def tokenizer():
    return templates.build_tokenizer(STOCK)


@pytest.mark.parametrize("name", [name if name in FAMILIES else long(name) for name in STOCK])
def test_our_tokens_and_mask_are_the_sft_trainers(tokenizer, name):
    tokenizer.chat_template = STOCK[name]
    expected = templates.label_with_trl(tokenizer)
    outcomes = templates.compare(tokenizer, expected)
    if name in TEXT_PARTS_ONLY:
        assert all("does not fit the model's chat template" in outcome for outcome in outcomes.values())
    else:
        assert {chat for chat, outcome in outcomes.items() if outcome == templates.EQUAL} == expected.keys()
    if name in FAMILIES:  # the assistant's turns are found in a template that TRL does not know, too
        tokenizer.chat_template += "{#- edited #}"
        assert not templates.label_with_trl(tokenizer)
        assert set(templates.compare(tokenizer, expected).values()) == {templates.EQUAL}


def chats(answer="It left."):
    turns = [("user", "Where is {}?"), ("assistant", answer), ("user", "Thanks."), ("assistant", answer)]
    return [{"messages": [{"role": role, "content": text.format(n)} for role, text in turns]} for n in range(20)]


@pytest.fixture
def problem_for(tokenizer, tmp_path):
    def build(name, records, objectives=OBJECTIVES):
        tokenizer.chat_template = STOCK[name]
        config = transformers.GPT2Config(
            vocab_size=len(tokenizer), n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=1
        )
        config.initializer_range = 0.5
        transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "base")
        tokenizer.save_pretrained(tmp_path / "base")
        (tmp_path / "chats.jsonl").write_bytes(language.jsonl(records))
        return language.problem(str(tmp_path / "base"), tmp_path / "chats.jsonl", objectives)

    return build


def run_card(model, folder, monkeypatch):
    model.save_adapter(folder, [1, 0])
    (script,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(folder)
    exec(script.replace('"max_new_tokens": 100', '"max_new_tokens": 2'), names := {})
    return names


def test_the_loss_is_that_of_every_turn_after_the_system_column(problem_for, tokenizer, tmp_path):
    chat = templates.CHATS["a system message"]
    records = [{"system": chat[0]["content"], "messages": chat[1:]}] * 20
    model = gmooar.fit(problem_for("qwen3", records), steps=1, progress=False)
    ids, labels = (torch.tensor([each]) for each in templates.label_with_trl(tokenizer)["a system message"])
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")(ids, labels=labels).loss.item()
    assert model.evaluate([0, 1]).objectives[0] == pytest.approx(expected, rel=1e-5)
    model.save(tmp_path / "with", include_data=True)
    model.save(tmp_path / "without")
    loaded = gmooar.load(tmp_path / "with"), gmooar.load(tmp_path / "without", data=tmp_path / "chats.jsonl")
    assert all(each.evaluate([0.3, 0.7]) == model.evaluate([0.3, 0.7]) for each in loaded)


def test_without_trl_a_template_is_refused_for_training_and_a_model_still_writes(problem_for, tmp_path, monkeypatch):
    problem = problem_for("qwen3", chats())
    model = gmooar.fit(problem, steps=1, progress=False)
    model.save(tmp_path / "model")
    asked = {"preference": [1, 0], "max_tokens": 3}
    expected = model.generate("Where?", **asked)
    monkeypatch.setitem(sys.modules, "trl.chat_template_utils", None)
    with pytest.raises(gmooar.InputError, match=r"needs a recent TRL: run `pip install \"gmooar\[trl\]\"`"):
        gmooar.fit(problem, steps=1, progress=False)
    assert gmooar.load(tmp_path / "model").generate("Where?", **asked) == expected


def test_it_stops_at_the_end_of_its_turn_and_so_does_the_cards_script(problem_for, tokenizer, tmp_path, monkeypatch):
    model = gmooar.fit(problem_for("qwen2_5_base", chats()), steps=1, progress=False)
    tokens = iter(tokenizer.encode("It left.<|im_end|>\nand so on"))
    monkeypatch.setattr("gmooar.language.generation._sample_token", lambda *_: next(tokens))
    assert model.generate("Where?", preference=[1, 0]) == "It left."
    ends = run_card(model, tmp_path / "adapter", monkeypatch)["ends"]["eos_token_id"]
    assert tokenizer.convert_ids_to_tokens(ends) == ["</s>", "<|im_end|>"]


@pytest.mark.parametrize("answer", ["It left.", "<think>\nIs it due?\n</think>\n\nIt left."], ids=["plain", "reasoned"])
def test_a_reasoning_model_is_prompted_as_it_was_trained(problem_for, tokenizer, tmp_path, monkeypatch, answer):
    model = gmooar.fit(problem_for("deepseek_r1_distill", chats(answer)), steps=1, progress=False)
    example = model.problem._tokens["validation"][0][0]
    ids, labels = templates.label(example)
    assert model.problem.format.encode_prompt(model.summary.prompts[0]) == ids[: example.start]
    assert tokenizer.decode([token for token in labels if token >= 0]).count(answer.removeprefix("<think>\n")) == 2
    prompted = run_card(model, tmp_path / "adapter", monkeypatch)["inputs"]["input_ids"][0].tolist()
    assert prompted == model.problem.format.encode_prompt("Your prompt")


def test_reasoning_that_a_template_leaves_out_is_reported(tokenizer):
    example = Example("Why?", ("So.",), fields=({"reasoning_content": "It is due."},))
    for name, lacks in [("qwen3", False), ("llama3", True)]:
        tokenizer.chat_template = STOCK[name]
        assert Format(tokenizer, True).encode_example(example, 200).lacks_reasoning == lacks


def test_yesterdays_checkpoint_and_model_keep_their_date(problem_for, tmp_path, monkeypatch):
    problem = problem_for("llama3_2", chats())
    gmooar.fit(problem, steps=2, checkpoint=tmp_path / "run", progress=False).save(tmp_path / "model")
    spec = RunSpec(problem=problem, training={"steps": 2})
    today = prepare_run(spec).problem.sample_data()[0].tolist()

    class LaterDate(datetime.date):
        @classmethod
        def today(cls):
            return datetime.date(2099, 5, 17)

    class LaterTime(datetime.datetime):
        @classmethod
        def now(cls):
            return datetime.datetime(2099, 5, 17)

    monkeypatch.setattr("gmooar.language.tokenized.datetime", type("module", (), {"date": LaterDate}))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", LaterTime)
    later = prepare_run(spec).problem
    assert "17 May 2099" in later.base.tokenizer.decode(later.sample_data()[0])
    assert (
        gmooar.fit(problem, steps=2, checkpoint=tmp_path / "run", progress=False).problem.sample_data()[0].tolist()
        == today
    )
    assert gmooar.load(tmp_path / "model", data=problem["dataset"]).problem.sample_data()[0].tolist() == today


def test_pairs_that_the_template_makes_equal_are_left_out(problem_for):
    pairs = [{"prompt": f"Q{n}", "chosen": "Yes.", "rejected": "No." if n else "Yes. "} for n in range(20)]
    problem = problem_for("llama3", pairs, [{"name": "better", "type": "prefer"}, language.STAY])
    assert "1 of 20 rows are pairs that the model reads as one text" in prepare_run(RunSpec(problem=problem)).notes[0]
