"""`GRPOTrainer` in two processes. Run as a script, this file is one of them."""

import json
import sys
from pathlib import Path

import pytest

import gmooar
from tests.support import rewards
from tests.support.launching import torchrun


def number(number, **_):
    """A reward whose mean shows which prompts were scored."""
    return number


def train(base, folder):
    settings = {"max_steps": 28, "save_strategy": "steps", "save_steps": 26, "ddp_backend": "gloo"}
    options = {"rewards": [rewards.letters, number], "settings": settings, "kl_objective": True, "solutions": 4}
    options["train_dataset"] = rewards.prompts(120)  # one epoch, since TRL shuffles a later one anew when it resumes
    trainer = rewards.trainer(base, folder, eval_dataset=rewards.prompts(5, first=40), **options)
    trainer.train()
    model = trainer.to_model()
    model.save(folder / "model")
    resumed = rewards.trainer(base, folder, **options)
    resumed.train(resume_from_checkpoint=str(folder / "checkpoint-26"))
    result = {
        "fingerprint": model.fingerprint,
        "vectors": [each.reference_vectors.tolist() for each in (trainer, resumed)],
        "weights": [sum(weight.sum().item() for weight in each.model.parameters()) for each in (trainer, resumed)],
    }
    (folder / f"{trainer.accelerator.process_index}.json").write_text(json.dumps(result))


@pytest.mark.long
def test_two_processes_train_score_and_resume_one_model(tiny_models, tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=":")
    with torchrun(tmp_path / "log", __file__, tiny_models["llama"], tmp_path) as launcher:
        assert launcher.wait(400) == 0, (tmp_path / "log").read_text()[-4000:]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second and first["vectors"][0] == first["vectors"][1]
    assert first["weights"][0] == pytest.approx(first["weights"][1], abs=1e-3)
    model = gmooar.load(tmp_path / "model")
    assert model.summary.processes == 2 and {point.metrics["number"] for point in model.front().points} == {42}


if __name__ == "__main__":
    train(sys.argv[1], Path(sys.argv[2]))
