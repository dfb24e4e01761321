"""Runs over REST, against a real server and worker."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

import gmooar
from tests.support import tables
from tests.support.server import ENDLESS, QUICK, alive, until

DTLZ2 = '"problem": {"kind": "dtlz2"}'


@pytest.fixture(scope="module")
def run(server):
    return server.client.submit(QUICK | {"name": "50% of <b>it</b>"}).wait(120)


def test_a_run_has_its_fields_and_a_filled_spec(server, run):
    body = server.http.get(f"/runs/{run.id}").json()
    expected = {"status": "succeeded", "progress": 1, "error": None, "attempt": 1, "resumed_from_step": None}
    assert body.items() >= (expected | {"objective_names": ["f1", "f2"]}).items()
    assert (body["spec"]["solutions"], body["spec"]["training"]["steps"]) == (15, 40)
    assert run.created_at <= run.started_at <= run.finished_at
    assert body["hypervolume"] == server.client.front(run.id).hypervolume


def test_a_runs_recipe_is_the_one_in_its_model(server, run, tmp_path):
    server.client.download(run.id, tmp_path)
    recipe = server.client.recipe(run.id)
    assert recipe == json.loads((tmp_path / "model.json").read_text())["recipe"]
    assert (recipe["conditioner"]["kind"], recipe["method"]["strategy"]) == ("film", "joint")


def test_snapshots_can_be_followed_and_paged(server, run):
    page = server.client.snapshots(run.id)
    assert ([s.seq for s in page.items], page.total, page.attempt, page.reference_point) == (
        [*range(41)],
        41,
        1,
        [2, 2],
    )
    assert server.client.snapshots(run.id, after=38).items == page.items[39:]
    paged = server.http.get(f"/runs/{run.id}/snapshots", params={"limit": 2, "offset": 5}).json()
    assert ([item["seq"] for item in paged["items"]], paged["total"]) == ([5, 6], 41)


def test_a_vector_of_the_front_gives_its_solution_back_exactly(server, run, loans_run):
    for run_id in (run.id, loans_run.id):
        for split in ("validation", "test"):
            for point in server.client.front(run_id, split).points:
                assert server.client.evaluate(run_id, point.preference, split) == point


def test_a_preference_is_scaled_for_the_caller(server, run):
    answer = server.client.predict(run.id, [3, 1])
    assert answer == server.client.predict(run.id, [0.75, 0.25])
    assert (answer.preference, len(answer.predictions[0]["x"]["value"])) == ([0.75, 0.25], 30)


def test_runs_can_be_searched_and_filtered(server, run, loans_run):
    assert [found.id for found in server.client.runs(search="0% OF").items] == [run.id]
    assert server.client.runs(search="_").total == server.client.runs(status="queued", search="50%").total == 0
    newest, oldest = (server.client.runs(order=order).items for order in ("newest", "oldest"))
    assert len(newest) > 1
    assert newest == oldest[::-1]


def test_health_and_catalog(server, run):
    health = server.client.health()
    assert (health.database, health.broker, len(health.workers)) == ("ok", "ok", 1)
    problems = {entry.kind: entry for entry in server.client.catalog().problems}
    assert problems["maf1"].json_schema["properties"]["objectives"]["maximum"] == 40
    assert "/v1/runs/{run_id}/predict" in server.http.get("/openapi.json").json()["paths"]


@pytest.mark.compatibility
def test_the_downloaded_model_answers_as_the_server_does(server, loans_run, loans, tmp_path):
    zipfile.ZipFile(io.BytesIO(server.http.get(f"/runs/{loans_run.id}/model").content)).extractall(tmp_path)
    rows = tables.rows_of(loans.head(20))
    assert (
        gmooar.load(tmp_path).predict(rows, preference=[1, 1])
        == server.client.predict(loans_run.id, [1, 1], rows).predictions
    )


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        ("{}", "problem", "required"),
        ('{"problem": {"kind": "zdt"}}', "problem", "one of adult"),
        ('{"problem": {"kind": "dtlz2", "objectives": 41}}', "problem.objectives", "40"),
        ('{"problem": {"kind": "dtlz2", "colour": 1}}', "problem.colour", "not permitted"),
        ('{"problem": {"kind": "table", "dataset": "/etc/passwd"}}', "problem.objectives", "required"),
        (f'{{{DTLZ2}, "sede": 1}}', "sede", "not permitted"),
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


def test_cancel_ends_the_training_process_and_a_queued_run_never_starts(server):
    running = server.started(ENDLESS)
    queued, training = server.client.submit(QUICK), server.trainers()
    assert "busy" in queued.waiting
    assert [server.client.cancel(run.id).status for run in (queued, running)] == ["cancelled"] * 2
    until(lambda: not alive(training))
    assert server.client.submit(QUICK).wait(120).status == "succeeded"
    assert (server.client.run(queued.id).attempt, server.client.run(running.id).status) == (0, "cancelled")


def test_a_resume_right_after_a_cancel_loses_no_step(server):
    run = server.client.submit(ENDLESS | {"training": {"steps": 20_000}})
    until(lambda: len(server.client.snapshots(run.id).items) > 1)
    seen = server.client.snapshots(run.id).items[-1].step
    server.client.cancel(run.id)
    resumed = server.client.resume(run.id)
    assert f"Kept a checkpoint of step {resumed.checkpoint_step:,}." in server.client.log(run.id)
    assert until(lambda: server.client.run(run.id).resumed_from_step) == resumed.checkpoint_step >= seen
    server.client.delete(run.id)


def test_a_killed_training_process_is_tried_again(server):
    run = server.started(QUICK | {"training": {"steps": 2000}})
    (training,) = server.trainers()
    training.kill()
    assert (run.wait(120).status, server.client.run(run.id).attempt) == ("succeeded", 2)
    assert [(s.seq, s.attempt) for s in server.client.snapshots(run.id).items] == [(seq, 2) for seq in range(81)]
    assert "exit code -9" in server.client.log(run.id)


def test_deleting_a_run_frees_its_files(server):
    run = server.client.submit(QUICK).wait(120)
    server.client.predict(run.id, [1, 1])
    assert server.files(f"runs/{run.id}")
    server.client.delete(run.id)
    assert not server.files(f"runs/{run.id}")
    assert server.http.post(f"/runs/{run.id}/predict", json={"preference": [1, 1]}).status_code == 404


def test_a_repeated_submit_gives_the_same_run(server):
    before = server.client.runs().total
    with ThreadPoolExecutor(6) as pool:
        (run_id,) = set(pool.map(lambda _: server.client.submit(QUICK, "first").id, range(6)))
    sweeps = [server.client.sweep({"spec": QUICK, "seeds": [1, 2]}, "second") for _ in range(2)]
    assert [run.id for run in sweeps[0].runs] == [run.id for run in sweeps[1].runs]
    with pytest.raises(gmooar.ApiError, match=f"another request, which made the run {run_id}"):
        server.client.submit(QUICK | {"seed": 1}, "first")
    assert server.client.runs().total == before + 3


def test_a_run_for_a_gpu_says_why_it_waits_and_holds_nobody_up(server):
    if any(worker.has_gpu for worker in server.client.health().workers):
        pytest.skip("there is a GPU")
    waiting = server.client.submit(QUICK | {"device": "cuda"})
    assert server.client.submit(QUICK).wait(120).status == "succeeded"
    assert "No GPU worker is connected" in server.client.run(waiting.id).waiting
    server.client.cancel(waiting.id)


def test_only_a_cancelled_or_failed_run_resumes(server, run):
    assert server.http.post(f"/runs/{run.id}/resume").status_code == 409


@pytest.mark.compatibility
def test_metrics_count_runs_workers_and_requests(server, run):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert samples["gmooar_runs", "succeeded"] == server.client.runs("succeeded").total
    assert samples["gmooar_workers", "cpu"] + samples["gmooar_workers", "gpu"] == 1
    assert samples["gmooar_request_seconds_count", "submit", "202"] >= 1
