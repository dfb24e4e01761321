"""`ConditionedTrainer`, beside a plain loop around `gmooar.condition` and transformers' own loading."""

import runpy
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, TrainerCallback, TrainingArguments, ViTForImageClassification

import gmooar
from gmooar.integrations.transformers import ConditionedTrainer
from tests.support.launching import torchrun

EXAMPLE = Path(__file__).parents[3] / "examples" / "with_trainer.py"
RANGE = {"text": 1, "confidence": (0.01, 10)}
TOKENS = (torch.randint(8, (90, 1), generator=torch.Generator().manual_seed(0)) + torch.arange(6)) % 8
ROWS = [{"input_ids": row, "labels": row} for row in TOKENS]
TRAIN, VALIDATION = ROWS[:80], ROWS[80:]


def make_model(adapters=False):
    """Its output layer is tied to its embedding."""
    torch.manual_seed(0)
    dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    sizes = {"vocab_size": 8, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, **dropouts, bos_token_id=0, eos_token_id=0, use_cache=False))
    return get_peft_model(model, LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)) if adapters else model


def compute_losses(model, batch):
    outputs = model(input_ids=batch["input_ids"], labels=batch["labels"])
    return {"text": outputs.loss, "confidence": outputs.logits.square().mean()}, outputs


class Smoother(ConditionedTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        losses, outputs = compute_losses(model, inputs)
        loss = self.scalarize(losses)
        return (loss, outputs) if return_outputs else loss

    def _get_train_sampler(self, dataset=None):
        return torch.utils.data.SequentialSampler(TRAIN)


def make_trainer(folder, model, objectives=RANGE, given=None, **settings):
    defaults = {"max_steps": 40, "learning_rate": 0.01, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    quiet = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "per_device_eval_batch_size": 4}
    args = TrainingArguments(folder, label_names=["labels"], **defaults | quiet | settings)
    return Smoother(model, args, train_dataset=TRAIN, eval_dataset=VALIDATION, objectives=objectives, **given or {})


@torch.no_grad()
def predict_at(net, preference):
    net.set_preference(preference)
    return net.eval()(TOKENS[:8]).logits


def test_it_trains_as_a_plain_loop_does_even_with_an_optimizer_from_before(tmp_path):
    model = make_model()
    optimizers = torch.optim.SGD(model.parameters(), 0.03), None
    trainer = make_trainer(tmp_path, model, given={"optimizers": optimizers})
    trainer.train()

    net = gmooar.condition(make_model(), RANGE, steps=40, seed=42)
    optimizer = torch.optim.SGD(net.parameters(), 0.03)
    for tokens in TOKENS[:80].split(8) * 4:
        net.sample_preference()
        loss = net.scalarize(compute_losses(net, {"input_ids": tokens, "labels": tokens})[0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for preference in ([1, 0], [0.4, 0.6], [0, 1]):
        torch.testing.assert_close(predict_at(trainer.conditioned, preference), predict_at(net, preference))
    assert (predict_at(net, [1, 0]) - predict_at(net, [0, 1])).abs().max() > 0.01


@pytest.mark.compatibility
@pytest.mark.parametrize("adapters", [False, True])
def test_a_checkpoint_resumes_the_front_and_loads_elsewhere_as_the_middle_solution(adapters, tmp_path):
    settings = {"save_strategy": "steps", "save_steps": 20, "gradient_accumulation_steps": 2}
    whole, resumed = (make_trainer(tmp_path, make_model(adapters), list(RANGE), **settings) for _ in range(2))
    whole.train()
    if adapters:
        plain = PeftModel.from_pretrained(make_model(), tmp_path / "checkpoint-40")
    else:
        plain = GPT2LMHeadModel.from_pretrained(tmp_path / "checkpoint-40")
    torch.testing.assert_close(plain(TOKENS[:8]).logits.detach(), predict_at(whole.conditioned, [1, 1]))

    resumed.load_front(tmp_path / "checkpoint-40")
    torch.testing.assert_close(predict_at(resumed.conditioned, [0.2, 0.8]), predict_at(whole.conditioned, [0.2, 0.8]))
    resumed.train(str(tmp_path / "checkpoint-20"))
    assert resumed.conditioned.weight_ranges == whole.conditioned.weight_ranges
    torch.testing.assert_close(predict_at(resumed.conditioned, [0.2, 0.8]), predict_at(whole.conditioned, [0.2, 0.8]))


@pytest.mark.compatibility
@pytest.mark.parametrize("settings", [{}, {"bf16": True, "batch_eval_metrics": True}])
def test_the_models_figures_are_those_of_its_frozen_modules(settings, tmp_path):
    seen = []

    def compute_metrics(result, compute_result=True):
        seen.append(torch.as_tensor(result.predictions)[:, :-1] == torch.as_tensor(result.label_ids)[:, 1:])
        if compute_result:
            right, seen[:] = torch.cat(seen), []
            return {"accuracy": right.float().mean().item(), "rows": len(right)}
        return None

    given = {"compute_metrics": compute_metrics, "preprocess_logits_for_metrics": lambda logits, _: logits.argmax(-1)}
    trainer = make_trainer(tmp_path, make_model(), given=given, max_steps=10, **settings)
    trainer.train()
    model = trainer.to_model()
    point = model.front().points[3]
    frozen = model.freeze(point.preference)
    assert type(frozen) is GPT2LMHeadModel and frozen.state_dict().keys() == make_model().state_dict().keys()
    frozen.save_pretrained(tmp_path / "frozen")
    with torch.no_grad():
        batch = {"input_ids": TOKENS[80:], "labels": TOKENS[80:]}
        losses, outputs = compute_losses(GPT2LMHeadModel.from_pretrained(tmp_path / "frozen"), batch)
    assert point.objectives == pytest.approx([loss.item() for loss in losses.values()], rel=1e-5)
    accuracy = (outputs.logits.argmax(-1)[:, :-1] == TOKENS[80:, 1:]).float().mean().item()
    assert (point.metrics["accuracy"], point.metrics["rows"]) == (pytest.approx(accuracy), 10)


def test_the_best_model_is_chosen_among_scores_at_the_final_loss_weights(tmp_path):
    class Drift(TrainerCallback):
        def on_epoch_begin(self, args, state, control, **kwargs):
            trainer.conditioned._slider.ranges[1] = (0.001, 0.01) if state.global_step < 20 else (100, 1000)

    settings = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    given = {"model_init": lambda: make_model(), "callbacks": [Drift()]}
    trainer = make_trainer(tmp_path, None, given=given, **settings)
    trainer.train()
    scores = {entry["step"]: entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry}
    assert scores[20] < min(scores[30], scores[40]) and trainer.state.best_global_step > 20
    assert trainer.evaluate()["eval_loss"] == pytest.approx(scores[trainer.state.best_global_step])


def test_batch_norm_is_measured_anew(tmp_path):
    model = make_model()
    model.transformer.ln_f = torch.nn.BatchNorm1d(6, momentum=0.001)  # over the six positions
    trainer = make_trainer(tmp_path, model)
    trainer.train()
    frozen = trainer.to_model().freeze([1, 0])
    inputs = []
    frozen.transformer.ln_f.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    frozen(TOKENS[:80])
    torch.testing.assert_close(frozen.transformer.ln_f.running_var, inputs[0].var(dim=(0, 2)), atol=0, rtol=0.25)


def test_mistakes_are_refused_with_the_way_to_go(tmp_path):
    make_model().save_pretrained(tmp_path / "ordinary")
    with pytest.raises(gmooar.InputError, match="from_pretrained"):
        make_trainer(tmp_path, make_model()).train(str(tmp_path / "ordinary"))
    with pytest.raises(gmooar.InputError, match="`load_front`"):
        make_trainer(tmp_path, make_model()).to_model()
    with pytest.raises(gmooar.InputError, match="one held-out data set"):
        make_trainer(tmp_path, make_model()).build_evaluate({"a": VALIDATION, "b": VALIDATION})
    args = make_trainer(tmp_path, make_model()).args
    with pytest.raises(gmooar.InputError, match="without `scalarize`"):
        ConditionedTrainer(make_model(), args, train_dataset=TRAIN, objectives=RANGE).train()


def check_example(folder):
    chosen = ViTForImageClassification.from_pretrained(folder / "chosen")
    points = gmooar.load(folder / "eights", chosen).front().points
    strict, *_, eager = sorted(points, key=lambda point: point.weights["misses"])
    assert eager.metrics["recall"] > max(0.85, strict.metrics["recall"])
    assert strict.metrics["precision"] > max(0.8, eager.metrics["precision"])


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    check_example(tmp_path)


@pytest.mark.long
def test_the_example_in_two_processes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torchrun(tmp_path / "log", EXAMPLE) as launcher:
        assert launcher.wait(200) == 0, (tmp_path / "log").read_text()
    assert {path.name for path in tmp_path.glob("checkpoints/*/rng_state*")} == {"rng_state_0.pth", "rng_state_1.pth"}
    check_example(tmp_path)
