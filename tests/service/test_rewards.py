"""A GRPO run that is watched live, and its model on a server that has no reward's code."""

import io
import zipfile

import pytest
from transformers import TrainerCallback

from gmooar.errors import FitWarning
from tests.support import rewards
from tests.support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_models):
    with Server(tmp_path_factory.mktemp("home"), models=tiny_models["gpt2"]) as server:
        yield server


def start(server, tiny_models, folder, name, steps, **settings):
    settings |= {"max_steps": steps, "run_name": name}
    return rewards.trainer(tiny_models["gpt2"], folder, settings=settings, live=server.client, solutions=3)


def find(server, name):
    return server.client.runs(search=name).items[0]


@pytest.mark.long
def test_a_live_run_ends_with_a_model_that_generates_and_selects(server, tiny_models, tmp_path):
    trainer = start(server, tiny_models, tmp_path, "watched", 20)
    trainer.train()
    assert find(server, "watched").status == "running"
    model, client = trainer.to_model(), server.client
    run = find(server, "watched")
    assert run.status == "succeeded" and not run.cannot_predict
    assert [snapshot.step for snapshot in client.snapshots(run.id).items] == [17, 18, 19, 20, 20]
    asked = {"prompt": "Tell me 3:", "preference": [1, 3], "max_tokens": 8}
    assert client.generate(run.id, **asked) == model.generate(**asked)
    goal = {"maximize": "letters", "at_least": {"digits": model.front().points[1].metrics["digits"]}}
    assert client.select(run.id, **goal) == model.select(**goal)
    export = server.http.get(f"/runs/{run.id}/export?preference=1,3")
    assert "adapter_config.json" in zipfile.ZipFile(io.BytesIO(export.content)).namelist()
    assert server.http.get(f"/runs/{run.id}/report?preference=1,3").status_code == 200
    assert client.pin(run.id, "mine", [1, 0]).point.metrics == model.front().points[0].metrics

    model.save(tmp_path / "model")
    assert client.generate(client.publish(tmp_path / "model").id, **asked) == model.generate(**asked)
    assert server.http.post("/runs", json=run.spec.model_dump(mode="json")).status_code == 422


@pytest.mark.long
def test_cancelling_stops_with_a_checkpoint_and_an_error_fails_the_run(server, tiny_models, tmp_path):
    class Cancel(TrainerCallback):
        def on_train_begin(self, *_, **__):
            server.client.cancel(find(server, "cancelled").id)

    trainer = start(server, tiny_models, tmp_path, "cancelled", 2000, save_strategy="steps")
    trainer.add_callback(Cancel())
    trainer.train()
    assert trainer.state.global_step < 500 and (tmp_path / f"checkpoint-{trainer.state.global_step}").is_dir()

    trainer = start(server, tiny_models, tmp_path, "broken", 2)
    trainer.reward_funcs[0] = lambda **_: 1 / 0
    trainer.problem = trainer.problem.model_copy(update={"model": "unlisted"})
    with pytest.raises(ZeroDivisionError), pytest.warns(FitWarning, match="its list lacks unlisted"):
        trainer.train()
    assert "ZeroDivisionError" in find(server, "broken").error
