"""A run that cannot fit in memory is refused before it starts, and one that runs out is told what to change."""

import itertools
from unittest import mock

import pytest
import torch

import gmooar
from gmooar.errors import InputError, TrainingError
from gmooar.runtime import devices
from gmooar.schema.memory import StepMemory
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import language, media
from tests.support.cases import INPUTS, deep_network


@pytest.fixture(scope="module")
def problems(tmp_path_factory, tiny_models):
    folder = tmp_path_factory.mktemp("memory")
    (folder / "texts.jsonl").write_bytes(language.jsonl(language.rows()))
    (folder / "shapes.zip").write_bytes(media.zipped(media.shapes(60)))
    tuned = {"kind": "table", "dataset": str(folder / "shapes.zip"), "objectives": [media.LABEL, media.WORST]}
    tuned |= {"encoders": {"image": str(media.tiny_vit(folder / "vit", layers=2))}, "fine_tune": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GMOOAR_HOME", str(folder))
        yield {
            "gpt2": language.problem(tiny_models["gpt2"], folder / "texts.jsonl"),
            "llama": language.problem(tiny_models["llama"], folder / "texts.jsonl", [language.PREFER, language.STAY]),
            "vit": tuned,
        }


def kept_for_the_gradient(trainer):
    """The bytes that autograd holds in the first step, each block of memory counted once."""
    blocks = {}

    def note(tensor):
        blocks[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        list(itertools.islice((tick for tick in trainer.ticks() if tick is None), 1))
    return sum(block.nbytes() for block in blocks.values())


@pytest.mark.parametrize("kind", ["gpt2", "llama", "vit"])
def test_the_estimate_is_near_what_a_step_holds(problems, kind):
    trainer = Trainer(
        prepare_run(RunSpec(problem=problems[kind], training={"batch_size": 42, "steps": 1000}, device="cpu"))
    )
    estimate = StepMemory(trainer.spec, trainer.spec.problem.read_table()).bytes
    assert 0.4 < estimate / kept_for_the_gradient(trainer) < 1.2


@pytest.mark.parametrize(
    ("kind", "available", "cause"),
    [
        ("gpt2", 2e6, r"training.batch_size: one step needs at least .*lower `batch_size` or `max_length`"),
        ("gpt2", 1e4, "problem.model: the pretrained weights alone take .*choose a smaller model"),
        ("vit", 2e5, r"training.batch_size: one step needs at least .*`image_size`"),
        ("vit", 1e4, "problem.encoders: the pretrained weights alone"),
    ],
)
def test_a_step_that_cannot_fit_is_refused_before_the_model_is_loaded(problems, monkeypatch, kind, available, cause):
    monkeypatch.setattr(devices, "machine_bytes", lambda: available)
    loaded = mock.patch("transformers.PreTrainedModel.from_pretrained", side_effect=AssertionError("it was loaded"))
    with loaded, pytest.raises(InputError, match=cause):
        gmooar.fit(problems[kind], batch_size=42, device="cpu", progress=False)


def test_an_allocation_that_fails_on_the_cpu_gives_advice():
    def greedy(outputs, _):
        return outputs.square().mean() + torch.empty(2**60 if torch.is_grad_enabled() else 1, dtype=torch.uint8).numel()

    losses = {"greedy": greedy, "plain": lambda outputs, _: (outputs - 1).square().mean()}
    with pytest.raises(TrainingError, match=r"ran out of memory.*lower the loaders' `batch_size`"):
        gmooar.fit(gmooar.Problem(deep_network, losses, INPUTS.split(16), [INPUTS]), steps=5, progress=False)
