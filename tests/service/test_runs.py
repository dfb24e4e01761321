"""Runs over REST, against a real server and worker."""

import json

import pytest

import gmooar
from tests.support.server import QUICK

DTLZ2 = '"problem": {"kind": "dtlz2"}'


@pytest.fixture(scope="module")
def run(server):
    return server.client.submit(QUICK).wait(120)


def test_a_vector_of_the_front_gives_its_solution_back_exactly(server, run, loans_run):
    for run_id in (run.id, loans_run.id):
        for split in ("validation", "test"):
            for point in server.client.front(run_id, split).points:
                assert server.client.evaluate(run_id, point.preference, split) == point


def test_a_preference_is_scaled_for_the_caller(server, run):
    answer = server.client.predict(run.id, preference=[3, 1])
    assert answer == server.client.predict(run.id, preference=[0.75, 0.25])
    assert (answer.preference, len(answer.predictions[0]["x"]["value"])) == ([0.75, 0.25], 30)


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        ("{}", "problem", "required"),
        ('{"problem": {"kind": "zdt"}}', "problem", "one of adult"),
        ('{"problem": {"kind": "dtlz2", "objectives": 41}}', "problem.objectives", "40"),
        ('{"problem": {"kind": "dtlz2", "colour": 1}}', "problem.colour", "not permitted"),
        ('{"problem": {"kind": "table", "dataset": "/etc/passwd"}}', "problem.objectives", "required"),
        (f'{{{DTLZ2}, "sede": 1}}', "sede", "did you mean `seed`?"),
        (f'{{{DTLZ2}, "name": "a\\u0000"}}', "name", "NUL"),
        (f'{{{DTLZ2}, "name": "\\ud800"}}', "name", "half of a character"),
        (f'{{{DTLZ2}, "seed": 2147483648}}', "seed", "2147483647"),
        (f'{{{DTLZ2}, "reference_point": [2]}}', "reference_point", "needs 2 numbers"),
        (f'{{{DTLZ2}, "training": {{"learning_rate": NaN}}}}', "training.learning_rate", "finite"),
        (f'{{{DTLZ2}, "training": {{"epochs": 3}}}}', "training.epochs", "has no data"),
        (f'{{{DTLZ2}, "training": {{"epochs": 3, "steps": 3}}}}', "training", "not both"),
        (f'{{{DTLZ2}, "method": {{"kind": "gmooar-u", "bandwidth": 1}}}}', "method.bandwidth", "riesz"),
    ],
)
def test_a_wrong_spec_is_refused_by_field_and_cause(server, body, field, cause):
    before = server.client.runs().total
    response = server.http.post("/runs", content=body, headers={"Content-Type": "application/json"})
    (fault,) = response.json()["detail"]
    assert (response.status_code, ".".join(fault["loc"][1:])) == (422, field)
    assert cause in fault["msg"]
    assert server.client.runs().total == before


@pytest.mark.parametrize("route", ["evaluate", "predict"])
@pytest.mark.parametrize(
    ("preference", "cause"),
    [
        ("[1]", "needs 2 numbers (f1, f2)"),
        ("[1, -0.5]", "negative"),
        ("[0, 0]", "all zero"),
        ("[NaN, 1]", "finite"),
        ('"1,1"', "list"),
    ],
)
def test_a_wrong_preference_is_refused_by_field_and_cause(server, run, route, preference, cause):
    body = f'{{"preference": {preference}}}'
    response = server.http.post(f"/runs/{run.id}/{route}", content=body, headers={"Content-Type": "application/json"})
    (fault,) = response.json()["detail"]
    assert (response.status_code, fault["loc"]) == (422, ["body", "preference"])
    assert cause in fault["msg"]


def test_other_mistakes_get_a_4xx_in_json(server, run):
    nested = {"content": "[" * 100_000, "headers": {"Content-Type": "application/json"}}
    for response, status in (
        (server.http.get("/nothing"), 404),
        (server.http.get("/runs/%00"), 404),
        (server.http.put("/runs"), 405),
        (server.http.post(f"/runs/{run.id}/cancel"), 409),
        (server.http.get(f"/runs/{run.id}/front?split=train"), 422),
        (server.http.get(f"/runs/{run.id}/export?preference=1,1"), 422),
        (server.http.post("/runs", **nested), 400),
    ):
        assert (response.status_code, "detail" in response.json()) == (status, True)


def test_a_run_whose_loss_turns_nan_fails_and_the_worker_takes_the_next(server):
    doomed = server.client.submit(QUICK | {"training": {"learning_rate": 1e30}})
    assert server.client.submit(QUICK).wait(120).status == "succeeded"
    failed = server.client.run(doomed.id)
    assert (failed.status, failed.attempt) == ("failed", 1)
    assert "NaN" in failed.error
    assert server.http.get(f"/runs/{failed.id}/front").status_code == 409


def test_a_run_for_a_gpu_says_why_it_waits_and_holds_nobody_up(server):
    if any(worker.has_gpu for worker in server.client.health().workers):
        pytest.skip("there is a GPU")
    waiting = server.client.submit(QUICK | {"device": "cuda"})
    assert server.client.submit(QUICK).wait(120).status == "succeeded"
    assert "No GPU worker is connected" in server.client.run(waiting.id).waiting
    server.client.cancel(waiting.id)


def test_only_a_cancelled_or_failed_run_resumes(server, run):
    assert server.http.post(f"/runs/{run.id}/resume").status_code == 409


def test_what_is_no_whole_model_is_not_published(server):
    files, before = gmooar.fit("dtlz2", steps=2).to_files(), server.client.runs().total
    manifest = json.loads(files["model.json"])
    for changed in (
        {"model.json": b"[]"},
        {"weights.safetensors": files["weights.safetensors"][:100]},
        {"model.json": json.dumps(manifest | {"files": ["../../x"]}).encode(), "../../x": b""},
        {"model.json": json.dumps(manifest | {"summary": manifest["summary"] | {"curve": []}}).encode()},
        {"snapshots.json": json.dumps(json.loads(files["snapshots.json"]) * 2).encode()},
    ):
        assert (
            server.http.post("/runs/publish", files=[("files", part) for part in (files | changed).items()]).status_code
            == 422
        )
    assert server.client.runs().total == before
    with pytest.raises(gmooar.ApiError, match="`kind` is one of"):
        server.client.submit({"problem": {"kind": "own"}})
