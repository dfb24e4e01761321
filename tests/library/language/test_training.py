"""The three losses against transformers' and TRL's, and a run from start to end."""

import gc
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import gmooar
from gmooar.language.language_model import LanguageModel
from gmooar.language.losses import Texts
from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import language
from tests.support.simulated_gpu import simulated_gpu
from tests.support.tiers import long

PREFERENCE = [0.7, 0.3]


def exported(model, folder):
    model.save_adapter(folder, PREFERENCE)
    return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(model.spec.problem.model), folder).eval()


def labelled(row, answer=0):
    tokens = torch.from_numpy(row.texts[answer]).long()[None]
    return tokens, tokens.masked_fill(torch.arange(tokens.shape[1]) < row.start, -100)


def test_imitation_is_transformers_loss_a_token(imitating, tmp_path):
    peft, point = exported(imitating, tmp_path), imitating.evaluate(PREFERENCE, "test")
    for place, name in enumerate(["cats", "ships"]):
        rows = [labelled(row) for row in imitating.conditioned.problem._tokens["test"][place]]
        losses = [peft(input_ids=tokens, labels=labels).loss.item() for tokens, labels in rows]
        expected = np.average(losses, weights=[(labels >= 0).sum() for _, labels in rows])
        assert point.objectives[place] == pytest.approx(expected, abs=1e-5)
        assert point.metrics[f"{name}.perplexity"] == pytest.approx(np.exp(expected), rel=1e-4)


def test_staying_is_the_divergence_from_the_base_and_0_at_its_end(preferring, tmp_path):
    peft, divergences = exported(preferring, tmp_path), []
    for row in preferring.conditioned.problem._tokens["test"][0]:
        for tokens, _ in (labelled(row, 0), labelled(row, 1)):
            own = torch.distributions.Categorical(logits=peft(tokens).logits[0, row.start - 1 : -1])
            with peft.disable_adapter():
                base = torch.distributions.Categorical(logits=peft(tokens).logits[0, row.start - 1 : -1])
            divergences += torch.distributions.kl_divergence(own, base).tolist()
    assert preferring.evaluate(PREFERENCE, "test").objectives[1] == pytest.approx(np.mean(divergences), rel=1e-4)
    assert np.mean(divergences) > 0.01
    assert preferring.evaluate([0, 1]).objectives == pytest.approx([np.log(2), 0], abs=1e-7)


@pytest.mark.parametrize("kind", [long("gpt2"), "llama"])
def test_the_dpo_loss_and_its_tokens_are_trls(tiny_models, tmp_path, kind):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    def cell(role, text):
        return [{"role": role, "content": text}] if kind == "llama" else text

    records = [
        {
            "prompt": cell("user", r["prompt"]),
            "chosen": cell("assistant", r["cats"]),
            "rejected": cell("assistant", r["ships"]),
        }
        for r in language.rows(30)
    ]
    (file := tmp_path / "pairs.jsonl").write_bytes(language.jsonl(records))
    objectives = [{"name": "better", "type": "prefer", "beta": 0.25}, language.STAY]
    trainer = Trainer(
        prepare_run(RunSpec(problem=language.problem(tiny_models[kind], file, objectives), training={"steps": 4}))
    )
    list(trainer)
    model, every = build_model(trainer), [(0, row) for own in trainer.problem._tokens.values() for row in own[0]]
    batch = Texts(trainer.problem.base, trainer.spec.problem.objectives, every)
    ours = trainer.problem.compute_losses(model.conditioned.network, torch.tensor([PREFERENCE]), batch)[0, 0].item()

    settings = DPOConfig(str(tmp_path), beta=0.25, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[])
    settings.per_device_eval_batch_size = len(records)
    policy, data = exported(model, tmp_path / "adapter").merge_and_unload(), Dataset.from_list(records)
    reference, tokenizer = (
        AutoModelForCausalLM.from_pretrained(tiny_models[kind]),
        AutoTokenizer.from_pretrained(tiny_models[kind]),
    )
    trl = DPOTrainer(policy, reference, settings, train_dataset=data, eval_dataset=data, processing_class=tokenizer)
    assert ours == pytest.approx(trl.evaluate()["eval_loss"], abs=1e-5)
    assert abs(ours - np.log(2)) > 0.01


def test_each_row_has_its_own_preference_in_one_pass(preferring, tiny_models, texts):
    problem, network = preferring.conditioned.problem, preferring.conditioned.network
    examples, vectors = (
        [(0, row) for row in problem._tokens["train"][0][:3]],
        torch.tensor([[1, 0], [0.5, 0.5], [0.2, 0.8]]),
    )
    together = Texts(problem.base, problem.spec.objectives, examples).compute_sums(network, vectors).losses
    alone = [
        Texts(problem.base, problem.spec.objectives, [e]).compute_sums(network, v[None]).losses
        for e, v in zip(examples, vectors, strict=True)
    ]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=1e-4)


def test_drawing_vectors_by_their_weight_keeps_the_loss_unbiased(tiny_models, texts, monkeypatch):
    trainer = Trainer(prepare_run(RunSpec(problem=language.problem(tiny_models["gpt2"], texts))))
    run, batch = trainer.method, next(trainer.problem.iterate_batches(4, 0, trainer.device, 0))
    run.references.place(torch.tensor([[0.9, 0.1]] * 5))
    shares = (batch.counts > 0) / (batch.counts > 0).float().mean(dim=0)
    monkeypatch.setattr(trainer.problem, "compute_row_losses", lambda _, vectors, __: shares * vectors)
    strategy = run.strategy
    every = (strategy.draw_vectors(batch, 0) for _ in range(1500))
    drawn = torch.stack([(strategy.compute_text_losses(batch, vectors) * vectors).mean(dim=0) for vectors in every])
    plainly = torch.tensor([[0.9, 0.1]] * 5 + [[1, 0], [0, 1]] * strategy.settings.corner_repeats).square().mean(dim=0)
    torch.testing.assert_close(drawn.mean(dim=0), plainly, atol=0.01, rtol=0)


def test_the_front_opens_the_vectors_move_and_select_reads_its_metrics(imitating):
    first, last = imitating.summary.curve[0], imitating.summary.curve[-1]
    assert first.objectives[0] < last.objectives[0] - 1 and last.objectives[1] < first.objectives[1] - 1
    assert not np.allclose(imitating.snapshots[0].vectors, imitating.snapshots[-1].vectors, atol=1e-3)
    most = 1.01 * imitating.summary.curve[2].metrics["ships.perplexity"]
    chosen = imitating.select(minimize="cats", at_most={"ships.perplexity": most}, confidence=0)
    allowed = [point for point in imitating.summary.curve if point.metrics["ships.perplexity"] <= most]
    assert chosen.feasible and chosen.point.metrics["ships.perplexity"] <= most
    assert chosen.point.objectives[0] <= min(point.objectives[0] for point in allowed)  # it searches between them too


def test_intervals_reach_the_front_the_report_and_the_card(preferring, tmp_path):
    description, middle = preferring.summary.description, preferring.front().points[2]
    for point in (*preferring.front().points, *preferring.front("test").points):
        measures = description.measures(point)
        assert point.intervals.keys() == measures.keys()
        assert all(low - 1e-6 <= measures[key] <= high + 1e-6 for key, (low, high) in point.intervals.items())
    assert preferring.front().to_pandas()["high.base"][2] == middle.intervals["base"][1] > middle.objectives[1]
    preferring.save_adapter(tmp_path, middle.preference)
    shown = description.format_measure(middle, "base")
    assert " to " in shown and shown in preferring.report(middle.preference)
    assert shown in (tmp_path / "README.md").read_text() and shown in repr(preferring)


def test_three_objectives_on_different_rows(tiny_models, tmp_path):
    records = [
        {"prompt": r["prompt"]} | ({"cats": r["cats"]} if n % 2 else {"chosen": r["ships"], "rejected": r["cats"]})
        for n, r in enumerate(language.rows(100))
    ]
    (file := tmp_path / "texts.jsonl").write_bytes(language.jsonl(records))
    objectives = [language.IMITATING[0], {"name": "ships", "type": "prefer"}, language.STAY | {"column": "cats"}]
    model = gmooar.fit(
        language.problem(tiny_models["gpt2"], file, objectives, max_length=12), "gmooar-hv", steps=40, progress=False
    )
    at_corners = np.array([model.evaluate(corner).objectives for corner in np.eye(3)])
    assert at_corners.argmin(axis=0).tolist() == [0, 1, 2]
    notes = " ".join(model.summary.notes)
    assert "cats: 50 rows have no text" in notes and "rows were cut to 12 tokens" in notes


def test_a_run_resumes_exactly_from_a_checkpoint_of_the_adapters_alone(tiny_models, texts):
    objectives = [language.PREFER, language.STAY]
    spec = RunSpec(problem=language.problem(tiny_models["gpt2"], texts, objectives), training={"steps": 20})
    whole = Trainer(prepare_run(spec))
    for _ in whole.ticks():
        if whole.position.step == 9:
            checkpoint = whole.checkpoint()
    resumed = Trainer(prepare_run(spec, checkpoint=checkpoint))
    list(resumed)
    assert build_model(resumed).front("test") == build_model(whole).front("test")
    shapes = {tuple(tensor.shape) for tensor in safetensors.torch.load(checkpoint).values()}
    assert not shapes & {tuple(weight.shape) for weight in whole.problem.base.model.parameters() if weight.ndim > 1}
    gc.collect()
    bases = [each for each in gc.get_objects() if type(each) is LanguageModel and each.transposed]
    assert bases == [whole.problem.base]


def test_a_saved_model_needs_its_base_only_to_run_and_refuses_another(tiny_models, texts, tmp_path):
    base = shutil.copytree(tiny_models["gpt2"], tmp_path / "base")
    (base / "generation_config.json").write_text("{}")
    model = gmooar.fit(language.problem(str(base), texts), steps=4, progress=False)
    model.save(tmp_path / "model", include_data=True)
    expected = model.evaluate(PREFERENCE), model.generate("Tell", preference=PREFERENCE)
    del model
    gc.collect()
    loaded = gmooar.load(tmp_path / "model")
    assert (loaded.evaluate(PREFERENCE), loaded.generate("Tell", preference=PREFERENCE)) == expected
    del loaded
    gc.collect()
    (base / "generation_config.json").write_text("{ }")
    loaded = gmooar.load(tmp_path / "model")
    assert loaded.select().feasible
    with pytest.raises(gmooar.InputError, match="has changed since"):
        loaded.generate("Tell", preference=PREFERENCE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "cosmos"}, "choose GMOOAR"),
        ({"preset": "paper"}, "no language model"),
        ({"conditioning": "film"}, "are `low-rank`"),
        ({"mixed_precision": False}, "bfloat16"),
        ({"compile": True}, "only for GMOOAR on images"),
    ],
)
def test_what_it_would_ignore_is_refused(tiny_models, texts, options, cause):
    with pytest.raises(gmooar.InputError, match=cause):
        gmooar.fit(language.problem(tiny_models["gpt2"], texts), **options)


def test_an_encoder_is_no_base_model(texts):
    with pytest.raises(gmooar.InputError, match="no causal language model"):
        gmooar.fit(language.problem("sentence-transformers/all-MiniLM-L6-v2", texts))


@pytest.mark.long
def test_on_a_simulated_gpu_the_base_is_in_bfloat16_and_the_adapters_are_not(tiny_models, texts, monkeypatch, tmp_path):
    problem = language.problem(tiny_models["llama"], texts, [language.PREFER, language.STAY])
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    with simulated_gpu():
        model = gmooar.fit(problem, steps=6, progress=False)
        base = model.conditioned.problem.base
        assert (base.device.type, base.model.dtype) == ("cuda", torch.bfloat16)
        assert {weight.dtype for weight in model.conditioned.network.parameters()} == {torch.float32}
        assert model.generate("Tell me", preference=PREFERENCE, max_tokens=4)
        there = model.evaluate([0.9, 0.1]).objectives
        model.save(tmp_path, include_data=True)
    assert there[0] < 0.5 and gmooar.load(tmp_path).evaluate([0.9, 0.1]).objectives == pytest.approx(there, abs=0.02)


def test_on_step_reports_the_batchs_own_losses(tiny_models, texts):
    problem, steps = language.problem(tiny_models["gpt2"], texts, [language.PREFER, language.STAY]), []
    gmooar.fit(problem, steps=20, learning_rate=1e-9, on_step=steps.append, progress=False)
    assert all(step.losses == pytest.approx({"cats": np.log(2), "base": 0}, abs=1e-3) for step in steps)
    assert len(steps) == 20 and all(step.loss > 0 for step in steps)


def test_a_dataframe_or_a_path_is_a_dataset_as_its_file_is(tiny_models, texts, tmp_path):
    problem, frame = language.problem(tiny_models["gpt2"], texts), pd.DataFrame(language.rows())
    from_path, from_frame = (gmooar.fit(problem | {"dataset": data}, steps=1, solutions=2) for data in (texts, frame))
    assert from_frame.front("test") == from_path.front("test")
    from_frame.save(tmp_path)
    assert gmooar.load(tmp_path, data=frame).has_data


def test_loading_an_adapter_as_a_model_says_what_it_is(preferring, tmp_path):
    preferring.save_adapter(tmp_path, PREFERENCE)
    with pytest.raises(gmooar.InputError, match=r"holds a PEFT adapter.*PeftModel\.from_pretrained"):
        gmooar.load(tmp_path)
