"""What depends on the stores and the broker, on SQLite with a folder and on PostgreSQL, Redis and S3."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

import gmooar
from gmooar.client import ApiError
from gmooar.io.datasets import ReadOptions
from gmooar.schema.goal import Goal
from tests.support import tables
from tests.support.programs import Redis
from tests.support.server import ENDLESS, QUICK, Server, alive, until


@pytest.fixture(scope="module", params=["embedded", "scaled"])
def server(request, tmp_path_factory):
    if request.param == "embedded":
        server = request.getfixturevalue("shared_server")
        yield server
        server.empty()
        return
    stores = {
        "database_url": request.getfixturevalue("postgres").new_database(),
        "storage_url": request.getfixturevalue("s3").new_bucket(),
    }
    with Redis() as redis, Server(tmp_path_factory.mktemp("home"), broker_url=redis.url, **stores) as server:
        yield server
        server.empty()
        assert list(server.home.iterdir()) == []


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
        == server.client.predict(loans_run.id, rows, preference=[1, 1]).predictions
    )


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


@pytest.mark.long
def test_a_killed_training_process_is_tried_again(server):
    run = server.started(QUICK | {"training": {"steps": 2000}})
    (training,) = server.trainers()
    training.kill()
    assert (run.wait(120).status, server.client.run(run.id).attempt) == ("succeeded", 2)
    assert [(s.seq, s.attempt) for s in server.client.snapshots(run.id).items] == [(seq, 2) for seq in range(81)]
    assert "exit code -9" in server.client.log(run.id)


def test_deleting_a_run_frees_its_files(server):
    run = server.client.submit(QUICK).wait(120)
    server.client.predict(run.id, preference=[1, 1])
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


@pytest.mark.compatibility
def test_metrics_count_runs_workers_and_requests(server, run):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert samples["gmooar_runs", "succeeded"] == server.client.runs("succeeded").total
    assert samples["gmooar_workers", "cpu"] + samples["gmooar_workers", "gpu"] == 1
    assert samples["gmooar_request_seconds_count", "submit", "202"] >= 1


@pytest.mark.long
def test_a_sweep_is_cancelled_and_deleted_whole(server):
    sweep = server.client.sweep({"spec": QUICK, "seeds": [0, 1]})
    until(lambda: not server.client.compare(sweep=sweep.id).unfinished)
    endless = server.client.sweep({"spec": ENDLESS, "seeds": [0, 1, 2]})
    until(lambda: server.client.snapshots(endless.runs[0].id).items)
    cancelled = server.client.cancel_sweep(endless.id).runs
    assert [(run.status, run.attempt) for run in cancelled] == [("cancelled", 1), ("cancelled", 0), ("cancelled", 0)]
    assert {run.status for run in server.client.cancel_sweep(sweep.id).runs} == {"succeeded"}
    until(lambda: server.client.run(cancelled[0].id).checkpoint_step)
    server.client.delete_sweep(endless.id)
    assert (server.client.runs(sweep=endless.id).total, server.client.runs(sweep=sweep.id).total) == (0, 2)
    assert not server.files(f"runs/{cancelled[0].id}")
    assert server.http.delete(f"/sweeps/{endless.id}").status_code == 404


def test_a_dataset_can_be_read_again_and_deleted(server, loans):
    dataset = server.client.upload("a.csv", tables.csv(loans))
    assert server.client.reread(dataset.id, ReadOptions(kinds={"age": "category"})).columns[3].kind == "category"
    with pytest.raises(ApiError, match="no cell of 'sex' is a date"):
        server.client.reread(dataset.id, ReadOptions(kinds={"sex": "date"}))
    assert server.client.dataset(dataset.id).columns[3].kind == "category"
    assert server.client.reread(dataset.id, ReadOptions(header=False)).rows == 3001
    server.client.delete_dataset(dataset.id)
    assert not server.files(f"datasets/{dataset.id}")


def test_a_dataset_in_use_is_kept_and_its_runs_are_named(server, loans_run):
    dataset = loans_run.spec.problem.dataset
    for refused in (
        server.http.delete(f"/datasets/{dataset}"),
        server.http.put(f"/datasets/{dataset}/options", json={}),
    ):
        assert refused.status_code == 409
        assert "'loans run'" in refused.json()["detail"]


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "empty"), (b"\x89PNG\r\n\x1a\n" + bytes(99), "binary"), (b"a,b,c\n1,2,3\n4,5", "cut off")]
)
def test_an_unfit_file_is_refused_and_nothing_is_kept(server, data, cause):
    before = server.client.datasets().total
    with pytest.raises(ApiError, match=f"file: .*{cause}") as refusal:
        server.client.upload("a.csv", data)
    assert (refusal.value.status, server.client.datasets().total) == (422, before)


def test_pins(server, loans_run):
    knee = server.client.select(loans_run.id)
    pin = server.client.pin(loans_run.id, "balanced", knee.point.preference, Goal())
    assert (server.client.pins(loans_run.id), pin.point, pin.test) == ([pin], knee.point, knee.test)
    with pytest.raises(ApiError, match="already has a pin"):
        server.client.pin(loans_run.id, "balanced", [1, 0])
    server.client.unpin(loans_run.id, pin.id)
    assert server.client.pins(loans_run.id) == []


def test_nuls_in_parquet_and_half_a_character_in_json(server, loans, loans_run):
    padded = (
        loans.head(300).assign(sex=loans.sex + "\0", approved=loans.approved + "\0\0").rename(columns={"id": "id\0"})
    )
    dataset = server.client.upload("a.parquet", padded.to_parquet())
    assert server.client.check({"problem": tables.problem(dataset=dataset.id)}).groups == {
        "fairness": loans.sex.head(300).value_counts().to_dict()
    }
    row = tables.rows_of(loans.head(1))[0] | {"income": "50", "city": "\U0001f600\0"}
    predicting = f"/runs/{loans_run.id}/predict"
    assert "'city' is blank, or" in server.client.predict(loans_run.id, [row] * 3, preference=[1, 1]).warnings[0]
    for path, body in (
        (predicting, {"preference": [1, 1], "inputs": [row | {"city": "\ud83d"}]}),
        (predicting, {"preference": [1, 1], "inputs": [row | {"\udc00": 1}]}),
        (f"/runs/{loans_run.id}/select", {"minimize": "\ud83d"}),
        ("/runs", {"problem": {"kind": "\ud83d"}}),
    ):
        raw = json.dumps(body, ensure_ascii=False)
        for content in (json.dumps(body), *(raw.encode(name, "surrogatepass") for name in ("utf-8", "utf-16"))):
            refused = server.http.post(path, content=content, headers={"content-type": "application/json"})
            assert (refused.status_code, "lone surrogate" in refused.text) == (422, True)


def test_a_worker_trains_with_weights_and_a_test_file_which_is_then_kept(server, loans):
    later = tables.loans(500, seed=2)
    later["joined"] += loans.joined.max() - later.joined.min() + timedelta(days=1)
    frames = [frame.assign(weight=1 + frame.age / 40) for frame in (loans, later)]
    train = server.client.upload("train.csv", tables.csv(frames[0]))
    test = server.client.upload("test.csv", tables.csv(frames[1], sep=";", decimal=","))
    problem = tables.problem(dataset=train.id, test_dataset=test.id, weights="weight", split={"time": "joined"})
    run = server.client.submit({"name": "own split", "problem": problem, "training": {"steps": 30}}).wait(180)
    assert server.client.summary(run.id).rows["test"] == 500, run.error
    audited = server.client.audit(run.id, frames[1], [1, 1])
    assert audited.measures == pytest.approx(audited.on_test)
    for change in (server.client.delete_dataset, lambda dataset: server.client.reread(dataset, {})):
        with pytest.raises(ApiError, match="runs use this dataset: 'own split'"):
            change(test.id)
