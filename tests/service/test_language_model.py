"""A language model over REST: its guards, a killed run, and its text as a stream."""

import json
import shutil

import pytest

import gmooar
from gmooar.client import ApiError
from tests.support import language
from tests.support.server import QUICK, Server

TRAINING = {"steps": 300, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_models):
    shutil.copytree(tiny_models["gpt2"], (home := tmp_path_factory.mktemp("home")) / "data/models/tiny")
    with Server(home, models="tiny", checkpoint_seconds=0.2, max_waiting=0) as server:
        yield server


@pytest.fixture(scope="module")
def dataset(server):
    return server.client.upload("texts.jsonl", language.jsonl(language.rows())).id


@pytest.fixture(scope="module")
def finished(server, dataset):
    return server.client.submit({"problem": language.problem("tiny", dataset), "training": {"steps": 5}}).wait(180)


@pytest.fixture(scope="module")
def killed(server, dataset):
    run = server.checkpointed({"problem": language.problem("tiny", dataset), "training": TRAINING})
    (trainer,) = server.trainers()
    trainer.kill()
    return run.wait(180)


@pytest.fixture(scope="module")
def unbroken(tiny_models, tmp_path_factory):
    (file := tmp_path_factory.mktemp("texts") / "texts.jsonl").write_bytes(language.jsonl(language.rows()))
    return gmooar.fit(language.problem(tiny_models["gpt2"], file), progress=False, **TRAINING)


@pytest.mark.long
def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(server, killed, unbroken):
    assert (killed.status, killed.attempt) == ("succeeded", 2) and killed.resumed_from_step > 0
    for ours, theirs in zip(server.client.front(killed.id).points, unbroken.front().points, strict=True):
        assert ours.objectives == pytest.approx(theirs.objectives, abs=1e-5)


@pytest.mark.long
def test_the_text_is_the_librarys_whole_or_streamed(server, killed, unbroken):
    asked = {"prompt": "Tell me 3:", "preference": [1, 3], "seed": 4}
    expected = unbroken.generate(**asked)
    assert server.client.generate(killed.id, **asked) == expected
    lines = server.http.post(f"/runs/{killed.id}/generate", json=asked | {"stream": True}).iter_lines()
    *pieces, last = map(json.loads, lines)
    assert "".join(each["text"] for each in (*pieces, last)) == expected
    assert ({each["ended"] for each in pieces}, last["ended"]) == ({None}, "finished")


def test_requests_past_the_limits_are_refused(server, finished):
    unfit = [{"max_tokens": 1025}, {"prompt": "a" * 32_769}, {"prompt": "猫" * 60}, {"preference": [1]}]
    for fault in unfit:
        answer = server.http.post(f"/runs/{finished.id}/generate", json={"preference": [1, 1], "stream": True} | fault)
        assert (answer.status_code, answer.json()["detail"][0]["loc"][1]) == (422, *fault)
    assert server.http.get(f"/runs/{finished.id}/export?preference=1,1&format=onnx").status_code == 422
    with pytest.raises(ApiError, match="only a language model"):
        server.client.generate(server.client.submit(QUICK).wait(120).id, preference=[1, 1])


def test_only_a_listed_model_may_be_named_or_published(
    server, dataset, finished, tiny_models, tmp_path, tmp_path_factory
):
    with pytest.raises(ApiError, match=r"problem\.model: .* is not offered"):
        server.client.submit({"problem": language.problem(tiny_models["gpt2"], dataset)})
    (file := tmp_path_factory.mktemp("texts") / "texts.jsonl").write_bytes(language.jsonl(language.rows()))
    with pytest.raises(ApiError, match="is not offered"):
        server.client.publish(gmooar.fit(language.problem(tiny_models["gpt2"], file), progress=False, steps=2))
    server.client.download(finished.id, tmp_path, include_data=True)
    assert server.client.generate(server.publish_as_it_is(tmp_path).id, "Tell me 1:", preference=[1, 0])
    (tmp_path / "language.json").write_text((tmp_path / "language.json").read_text().replace('"tiny"', '"/a/folder"'))
    with pytest.raises(ApiError, match="base models"):
        server.publish_as_it_is(tmp_path)


def test_a_txt_file_trains_as_one_text_a_line(server):
    names = [f"cat{'s' * number}" for number in range(30)]
    dataset = server.client.upload("names.txt", "\n".join(names).encode())
    assert [row["text"] for row in dataset.preview] == names[: len(dataset.preview)] and dataset.rows == 30
    problem = language.problem("tiny", dataset.id, [{"name": "names", "type": "imitate"}, language.STAY])
    run = server.client.submit({"problem": problem, "training": {"steps": 2}}).wait(120)
    assert run.status == "succeeded" and server.client.front(run.id).points[0].intervals["names"]
