"""`GRPOTrainer`, against TRL and PEFT themselves."""

import copy
import functools
from types import SimpleNamespace

import pytest
import torch
import trl
from peft import IA3Config, PeftModel, get_peft_model
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    TrainerCallback,
)
from trl.generation.vllm_generation import VLLMGeneration

import gmooar
from gmooar.errors import FitWarning, InputError
from tests.support import rewards
from tests.support.rewards import digits, letters

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")

TOKENS = torch.arange(5, 25).view(2, 10)
ENDS = [[1, 0], [0, 1]]


@pytest.fixture(scope="module")
def trained(tiny_models, tmp_path_factory):
    settings = {"max_steps": 50, "per_device_train_batch_size": 32, "num_generations": 8}
    trainer = rewards.trainer(tiny_models["gpt2"], tmp_path_factory.mktemp("run"), settings=settings)
    trainer.train()
    return trainer


@pytest.fixture(scope="module")
def model(trained):
    return trained.to_model(test_dataset=rewards.prompts(8, first=60))


def randomize(model):
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                weight.normal_(std=0.1)


@torch.no_grad()
def logits(model):
    return model.eval()(TOKENS).logits


def load_by_peft(base, folder, **options):
    return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder, **options)


def quick_model(trainer, **options):
    return trainer.to_model(preferences=torch.eye(len(trainer.objective_names)).tolist(), generations=1, **options)


def test_the_slider_trades_one_reward_for_the_other(trained, model):
    table = model.front().to_pandas()
    assert table.letters.iloc[0] > table.letters.iloc[-1] + 0.3 and table.digits.iloc[-1] > table.digits.iloc[0] + 0.3
    assert table.letters.corr(table["preference.letters"], "spearman") > 0.9
    assert (table["low.digits"] <= table.digits).all() and (table.digits < table["high.digits"]).all()
    assert not torch.allclose(trained.reference_vectors[:, 1].sort().values, torch.linspace(0, 1, 11), atol=0.01)
    assert model.summary.notes == [] and "negated" not in repr(model) + model.report([1, 1])
    assert model.snapshots[-1].plotted == table[["letters", "digits"]].to_numpy().tolist() and len(model.snapshots) > 9
    assert trained.state.log_history[-2]["rewards/digits/best"] > trained.state.log_history[-2]["rewards/digits/mean"]


def test_a_saved_model_selects_and_generates_with_no_reward(model, tmp_path):
    table = model.front().to_pandas()
    limit = table.digits.median()
    model.save(tmp_path)
    loaded = gmooar.load(tmp_path)
    choice = loaded.select(maximize="letters", at_least={"digits": limit}, confidence=0)
    assert choice.feasible and choice.point.metrics["letters"] == table.letters[table.digits >= limit].max()
    assert choice.test.preference == choice.point.preference
    sure = loaded.select(maximize="letters", at_least={"digits": limit})
    assert sure.point.metrics["digits"] > sure.bounds["digits"] >= limit and "90% confidence" in sure.guarantee
    assert not loaded.select(at_least={"digits": 1.5}).feasible
    texts = [loaded.generate("Tell me 3:", preference=end, max_tokens=4, temperature=0) for end in ENDS]
    assert letters(texts)[0] > letters(texts)[1]
    assert texts[1] == model.generate("Tell me 3:", preference={"letters": 0, "digits": 2}, max_tokens=4, temperature=0)
    assert model.summary.prompts and not any(b"Tell me" in file.read_bytes() for file in tmp_path.iterdir())


def test_the_figures_are_the_rewards_of_what_peft_generates(trained, model, tiny_models, tmp_path):
    point = model.front().points[5]
    model.save_adapter(tmp_path, point.preference)
    tokenizer = trained.processing_class
    inputs = tokenizer(list(trained.eval_dataset["prompt"]) * 100, return_tensors="pt", padding=True)
    tokens = load_by_peft(tiny_models["gpt2"], tmp_path).generate(**inputs, do_sample=True, top_k=0, max_new_tokens=4)
    texts = tokenizer.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    for reward in (letters, digits):
        low, high = point.intervals[reward.__name__]
        assert low - 0.02 < sum(reward(texts)) / len(texts) < high + 0.02 and high - low < 0.4


@pytest.mark.parametrize(
    ("kind", "adapter", "kl_objective"),
    [
        ("gpt2", {}, False),
        ("llama", {"r": 12, "use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"up_proj": 3}}, True),
    ],
)
def test_peft_alone_gives_the_trainers_logits(tiny_models, tmp_path, kind, adapter, kl_objective):
    """The Llama's key and value matrices are narrower than its rank."""
    base = tiny_models[kind]
    trainer = rewards.trainer(base, tmp_path, peft_config=rewards.lora(**adapter), kl_objective=kl_objective)
    randomize(trainer.model)
    model, even = quick_model(trainer), logits(trainer.model)
    trainer.save_model(tmp_path / "even")
    assert torch.allclose(logits(load_by_peft(base, tmp_path / "even")), even, atol=1e-4)

    preference = [0.7, 0.1, 0.2][: 2 + kl_objective]
    trainer.set_preference(preference)
    expected = logits(trainer.model)
    assert not torch.allclose(expected, even, atol=0.01)
    model.save_adapter(tmp_path / "adapter", preference)
    trainer.save_model(tmp_path / "fixed")
    for other in (
        *(load_by_peft(base, tmp_path / name) for name in ("adapter", "fixed")),
        trainer.model.merge_and_unload(),
    ):
        assert torch.allclose(logits(other), expected, atol=1e-4)
    assert torch.allclose(model.predict(TOKENS, preference=preference), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("preference", "given", "theirs"),
    [
        ([0.25, 0.75], {"reward_weights": [2, 1]}, {"reward_weights": [0.5, 0.75]}),
        ([0.1, 0.4, 0.5], {"beta": 0.2}, {"reward_weights": [0.2, 0.8], "beta": 0.4}),
    ],
)
def test_at_a_fixed_preference_the_loss_is_trls_own(tiny_models, tmp_path, preference, given, theirs):
    base, settings = tiny_models["llama"], {"num_iterations": 2}
    ours = rewards.trainer(base, tmp_path, settings=settings | given, kl_objective=len(preference) == 3)
    randomize(ours.model)
    ours.set_preference(preference)
    ours.save_model(tmp_path / "fixed")
    args = rewards.config(tmp_path, multi_objective_aggregation="normalize_then_sum", **settings | theirs)
    adapter = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), tmp_path / "fixed")
    plain = trl.GRPOTrainer(
        base, [letters, digits], args, ours.train_dataset, peft_config=adapter.peft_config["default"]
    )
    plain.model.load_adapter(tmp_path / "fixed", "default", is_trainable=True)

    def compute_loss(trainer):
        torch.manual_seed(1)
        trainer.model.train()
        trainer.current_gradient_accumulation_steps = 1
        batch = trainer._generate_and_score_completions([ours.train_dataset[row // 4] for row in range(8)])
        batch["old_per_token_logps"] += torch.randn(8, 1) / 5  # on policy, the advantages would cancel to a loss of 0
        return trainer.compute_loss(trainer.model, batch).item(), batch["advantages"]

    (our_loss, our_advantages), (their_loss, their_advantages) = compute_loss(ours), compute_loss(plain)
    assert our_loss == pytest.approx(their_loss, abs=1e-5) and abs(their_loss) > 1e-3
    assert torch.allclose(our_advantages, their_advantages, atol=1e-5)


def test_a_rewards_units_do_not_matter(tiny_models, tmp_path):
    def compute_advantages(unit):
        def scaled(completions, **_):
            return [unit * value for value in digits(completions)]

        trainer = rewards.trainer(tiny_models["gpt2"], tmp_path, [letters, scaled], {"num_generations": 8})
        trainer._draw_preference = lambda: torch.tensor([0.5, 0.5])
        trainer.model.train()
        return trainer._generate_and_score_completions([trainer.train_dataset[0]] * 8)["advantages"]

    ordinary, ignored = compute_advantages(1), compute_advantages(0)
    assert all(torch.allclose(compute_advantages(unit), ordinary, atol=0.01) for unit in (1e-7, 1e4))
    assert not torch.allclose(ignored, ordinary, atol=0.1)


def test_reused_rollouts_train_the_preference_that_generated_them(tiny_models, tmp_path):
    """With a rate of 0, the ratio to the generating policy is 1 only at its own preference. Evaluation interrupts."""
    settings = {"max_steps": 6, "learning_rate": 0.0, "num_iterations": 2, "steps_per_generation": 3}
    settings |= {"gradient_accumulation_steps": 2, "activation_checkpointing": True, "eval_strategy": "steps"}
    settings |= {"logging_steps": 1}
    trainer = rewards.trainer(tiny_models["llama"], tmp_path, settings=settings | {"eval_steps": 2, "epsilon": 1e-3})
    randomize(trainer.model)
    seen = {True: set(), False: set()}
    layer = trainer.model.get_input_embeddings()
    layer.register_forward_hook(lambda *_: seen[layer.training].add(tuple(trainer.policy.preference.tolist())))
    trainer.train()
    assert {entry.get("clip_ratio/region_mean", 0) for entry in trainer.state.log_history} == {0}
    assert any("clip_ratio/region_mean" in entry for entry in trainer.state.log_history)
    assert len(seen[True]) == 2 and (0.5, 0.5) in seen[False] and trainer.policy.preference.tolist() == [0.5, 0.5]


def test_a_resumed_run_ends_as_an_unbroken_one(tiny_models, tmp_path):
    settings = {"max_steps": 19, "save_strategy": "steps", "save_steps": 14, "max_completion_length": 2}
    unbroken, resumed = (rewards.trainer(tiny_models["gpt2"], tmp_path, settings=settings) for _ in range(2))
    unbroken.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-14"))
    assert torch.equal(resumed.reference_vectors, unbroken.reference_vectors)
    assert torch.allclose(logits(resumed.model), logits(unbroken.model), atol=1e-5)

    swapped = rewards.trainer(tiny_models["gpt2"], tmp_path, [digits, letters])
    with pytest.raises(InputError, match=r"its objectives are \['letters', 'digits'\]"):
        swapped.train(resume_from_checkpoint=True)
    (tmp_path / "checkpoint-19" / "gmooar_state.json").unlink()
    with pytest.raises(InputError, match="no checkpoint of this trainer"):
        resumed.train(resume_from_checkpoint=True)


def test_the_distance_from_the_base_is_an_objective(tiny_models, tmp_path):
    settings = {"max_steps": 18, "per_device_train_batch_size": 16, "logging_steps": 1}
    trainer = rewards.trainer(tiny_models["gpt2"], tmp_path, letters, settings, kl_objective=True)
    trainer.train()
    assert all(entry["grad_norm"] > 0 for entry in trainer.state.log_history[:-1])  # no step is spent on the base
    assert trainer.sampler.estimate_losses(trainer.reference_vectors) is not None
    trainer.mask_truncated_completions = True  # which is for the loss, and would hide nearly every completion
    model = trainer.to_model(preferences=[[1, 0], [1, 1], [0, 1]])
    assert model.front().points[0].objectives[1] > 0.3
    table = model.front().to_pandas()
    assert table.kl[0] > table.kl[1] > table.kl[2] == 0 and table.letters[0] > table.letters[2]
    assert model.select(maximize="letters", at_most={"kl": 0}).point.preference == [0, 1]
    base = AutoModelForCausalLM.from_pretrained(tiny_models["gpt2"])
    assert torch.equal(model.predict(TOKENS, preference=[0, 1]), logits(base))


def test_every_form_of_reward_is_an_objective_with_a_name(tiny_models, tmp_path):
    async def waits(completions, **_):
        return digits(completions)

    def on_even_rows(number, **_):
        return [None if each % 2 else float(each) for each in number]

    def constant(completions, value, **_):
        return [value] * len(completions)

    functions = [waits, on_even_rows, *(functools.partial(constant, value=value) for value in (-3, 1))]
    trainer = rewards.trainer(tiny_models["gpt2"], tmp_path, [*functions, lambda **given: letters(**given)])
    trainer.train()
    with pytest.warns(FitWarning, match="clear difference to .*constant_3"):
        model = quick_model(trainer)
    assert model.summary.notes[0].startswith("Nothing was learned from on_even_rows, constant_3, constant_4:")
    point = model.front().points[0]
    assert list(point.metrics) == ["waits", "on_even_rows", "constant_3", "constant_4", "reward"]
    assert (point.metrics["on_even_rows"], point.metrics["constant_3"]) == (43, -3)
    assert point.intervals["constant_4"][0] < 0.7  # eight successes of eight are no certainty
    assert "rewards/constant_4/mean" in trainer.state.log_history[-1]
    with pytest.raises(InputError, match="'on_even_rows' is None for all"):
        quick_model(trainer, eval_dataset=rewards.prompts(1, first=1))
    assert rewards.trainer(tiny_models["gpt2"], tmp_path, {"a": letters, "b": letters}).objective_names == ["a", "b"]


def test_chats_are_prompted_as_in_training(tiny_models, tmp_path):
    """With a template of the user's, an option for it, a system message and another token that ends a text."""
    tokenizer = AutoTokenizer.from_pretrained(tiny_models["llama"], padding_side="left")
    tokenizer.chat_template += "{{ opening }}"
    chats, settings = rewards.prompts(8, system="It's {% 猫 %}\n"), {"chat_template_kwargs": {"opening": "cat"}}
    options = {"train_dataset": chats, "eval_dataset": None, "processing_class": tokenizer}
    trainer = rewards.trainer(tiny_models["llama"], tmp_path, settings=settings, **options)
    trainer.eos_token_ids.append(7)
    trainer.train()
    with pytest.warns(FitWarning, match="prompts that it trained on"):
        quick_model(trainer).save(tmp_path / "model")
    model = gmooar.load(tmp_path / "model")
    unsure = model.select(at_least={"digits": 0})
    assert unsure.guarantee is None and "scored on the prompts that it trained on" in unsure.warnings[-1]
    (expected,), *_ = trainer._tokenize_prompts([chats[3]["prompt"]])
    assert model.problem.format.encode_prompt("Tell me 3:") == expected and 7 in model.problem.base.end_tokens
    assert model.problem.format.encode_prompt(chats[3]["prompt"]) == expected
    for _ in range(2):
        model.save_adapter(tmp_path / "adapter", [1, 1])
    tokenizer.chat_template = (tmp_path / "adapter" / "chat_template.jinja").read_text()
    assert tokenizer.apply_chat_template(chats[3]["prompt"][1:], add_generation_prompt=True).input_ids == expected


def test_a_trained_adapter_is_where_every_solution_starts(tiny_models, tmp_path):
    given = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_models["llama"]), rewards.lora())
    randomize(given)
    before = logits(given)
    with pytest.raises(InputError, match="merge_and_unload"):
        rewards.trainer(copy.deepcopy(given), tmp_path, peft_config=None, kl_objective=True)
    trainer = rewards.trainer(given, tmp_path, settings={"beta": 0.1, "max_steps": 1}, peft_config=None)
    model = quick_model(trainer)
    assert all(torch.allclose(model.predict(TOKENS, preference=end), before, atol=1e-4) for end in ENDS)
    assert model.summary.base_model.model == tiny_models["llama"]
    trainer.train()
    assert trainer.state.log_history[-1]["kl"] == pytest.approx(0, abs=1e-6)  # from that adapter, as in TRL
    with pytest.raises(InputError, match="another trainer"):
        rewards.trainer(given, tmp_path, peft_config=None)


def test_a_base_that_was_changed_in_memory_is_saved(tiny_models, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(tiny_models["gpt2"])
    with torch.no_grad():
        base.transformer.h[1].mlp.c_fc.weight.mul_(2)
    with pytest.warns(FitWarning, match="`learning_rate` is 0.0001"):
        trainer = rewards.trainer(base, tmp_path, settings={"learning_rate": 1e-6}, peft_config=None)
    randomize(trainer.model)
    with pytest.warns(FitWarning, match="changed in memory"):
        model = quick_model(trainer)
    assert torch.allclose(model.predict(TOKENS, preference=[1, 1]), logits(trainer.model), atol=1e-4)


def test_a_mixture_of_experts_trains_its_other_layers(tiny_models, tmp_path):
    """It is made in memory, and its file has each expert's weights apart."""
    tokenizer = AutoTokenizer.from_pretrained(tiny_models["llama"], padding_side="left")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": len(tokenizer)}
    config = AutoConfig.for_model("mixtral", num_attention_heads=2, num_key_value_heads=2, **sizes)

    def build(base, **adapter):
        return rewards.trainer(base, tmp_path, processing_class=tokenizer, peft_config=rewards.lora(**adapter))

    with pytest.raises(InputError, match="name other layers"):
        build(AutoModelForCausalLM.from_config(config))
    trainer = build(AutoModelForCausalLM.from_config(config), target_modules=["q_proj", "v_proj"])
    randomize(trainer.model)
    model = quick_model(trainer)
    assert torch.allclose(model.predict(TOKENS, preference=[1, 1]), logits(trainer.model), atol=1e-4)
    saved = model.summary.base_model
    assert quick_model(build(saved.model, target_modules=["q_proj"])).summary.notes[0].startswith("No preference")


def test_a_reward_model_is_named_after_its_folder_and_has_its_weight(tiny_models, tmp_path):
    judge = AutoModelForSequenceClassification.from_pretrained(tiny_models["gpt2"], num_labels=1)
    judge.save_pretrained(tmp_path / "judge")
    AutoTokenizer.from_pretrained(tiny_models["gpt2"]).save_pretrained(tmp_path / "judge")
    settings = {"reward_weights": [1, 4]}
    trainer = rewards.trainer(tiny_models["gpt2"], tmp_path, [str(tmp_path / "judge"), letters], settings)
    trainer.train()
    model = quick_model(trainer)
    low, high = model.front().points[0].intervals["judge"]
    assert low < high and model.summary.to_preference({"judge": 1, "letters": 4}) == pytest.approx([0.5, 0.5])
    model.save_adapter(tmp_path / "adapter", [1, 1])
    assert "these weights: judge 0.2, letters 0.8." in (tmp_path / "adapter" / "README.md").read_text()


def test_vllm_gets_the_weights_of_each_preference(tiny_models, tmp_path, monkeypatch):
    """TRL's own code sends the weights, to a stand-in for the engine. Two preferences share each optimizer step."""
    engine, errors = AutoModelForCausalLM.from_pretrained(tiny_models["llama"]), []

    class Generation(VLLMGeneration):
        def _init_vllm(self):
            self.llm = SimpleNamespace()

        def sync_weights(self):
            engine.load_state_dict(dict(self._iter_named_params()), strict=False)

        def generate(self, prompts, **_):
            errors.append((logits(engine) - trainer.model(TOKENS).logits).abs().max())
            completions = torch.randint(5, 300, (len(prompts), 3)).tolist()
            return prompts, completions, [[[-5.0]] * 3] * len(prompts), None, None

    monkeypatch.setattr(trl.trainer.grpo_trainer, "VLLMGeneration", Generation)
    settings = {"use_vllm": True, "gradient_accumulation_steps": 2, "steps_per_generation": 1}
    trainer = rewards.trainer(tiny_models["llama"], tmp_path, settings=settings)
    randomize(trainer.model)
    trainer.train()
    quick_model(trainer)
    assert len(errors) == 6 and max(errors) < 1e-4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [letters]}, "needs two rewards"),
        ({"rewards": {"kl": letters}, "kl_objective": True}, "two objectives are named 'kl'"),
        ({"settings": {"reward_weights": [1, -1]}}, "must be above 0"),
        ({"peft_config": IA3Config()}, "needs a LoraConfig"),
        ({"peft_config": rewards.lora(use_dora=True)}, "use_dora"),
        ({"peft_config": rewards.lora(init_lora_weights="pissa")}, "may change the base model"),
        ({"peft_config": rewards.lora(bias="all")}, "only plain, unmerged LoRA"),
        ({"optimizers": (object(), None)}, "set `optim`"),
        ({"train_dataset": rewards.prompts(4).rename_column("number", "image")}, "text alone"),
    ],
)
def test_what_cannot_have_a_slider_is_refused(tiny_models, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        rewards.trainer(tiny_models["gpt2"], tmp_path, **changes)


@pytest.mark.long
def test_scoring_in_the_middle_leaves_training_as_it_was(tiny_models, tmp_path):
    class Score(TrainerCallback):
        def on_step_end(self, *_, **__):
            quick_model(scored)

    settings = {"max_steps": 3, "num_iterations": 2, "bf16": True}
    plain = rewards.trainer(tiny_models["gpt2"], tmp_path, settings=settings, kl_objective=True)
    plain.train()
    scored = rewards.trainer(tiny_models["gpt2"], tmp_path, settings=settings, kl_objective=True, callbacks=[Score()])
    scored.train()
    assert torch.equal(logits(scored.model), logits(plain.model))
    assert scored.state.log_history[-1]["reward"] == plain.state.log_history[-1]["reward"]
