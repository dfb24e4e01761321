"""From an upload to a shipped model, over REST."""

import gzip
import http.client
import io
import json
from importlib.resources import files

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import ReadOptions
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import built_in
from gmooar.schema.goal import Goal
from tests.support import tables
from tests.support.tables import APPROVED, BY_SEX


def test_an_upload_describes_its_columns(server, loans):
    response = server.http.post("/datasets", files={"file": ("loans.csv.gz", gzip.compress(tables.csv(loans)))})
    body = response.json()
    assert (response.status_code, body["name"], body["rows"]) == (201, "loans.csv.gz", 3000)
    columns = {column["name"]: (column["kind"], column["missing"]) for column in body["columns"]}
    assert (columns["debt"], columns["joined"]) == (("number", pytest.approx(loans.debt.isna().mean())), ("date", 0))
    assert "identifier" in body["warnings"][0]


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


def test_a_file_past_the_limit_is_refused_before_it_is_sent(server):
    connection = http.client.HTTPConnection(server.address.removeprefix("http://"))
    connection.request("POST", "/api/v1/datasets", headers={"Content-Length": 2 * limits.FILE_BYTES})
    response = connection.getresponse()
    assert (response.status, b"512 MiB" in response.read()) == (413, True)
    connection.close()


def test_a_problem_that_does_not_fit_its_table_is_refused_before_it_is_queued(server, loans):
    dataset, before = server.client.upload("a.csv", tables.csv(loans.assign(grade="A"))).id, server.client.runs().total
    for problem, fault in (
        (tables.problem([tables.GRADE, tables.AMOUNT], dataset), "objectives.0.column: every row with a label has 'A'"),
        (
            tables.problem([APPROVED | {"column": "paid"}, BY_SEX], dataset),
            "objectives.0.column: there is no column 'paid'",
        ),
        (
            tables.problem([APPROVED | {"favourable": None}, BY_SEX], dataset),
            "objectives: 'approved' needs `favourable`",
        ),
        (tables.problem(dataset=str(files("gmooar") / "data" / "adult.data.gz")), "dataset: there is no dataset"),
    ):
        with pytest.raises(ApiError, match=f"problem.{fault}") as refusal:
            server.client.submit({"problem": problem})
        assert refusal.value.status == 422
    assert server.client.runs().total == before


def test_ten_thousand_rows_in_one_prediction(server, loans_run):
    rows = tables.rows_of(tables.loans(10_000, seed=2))
    assert len(server.client.predict(loans_run.id, [1, 1], rows).predictions) == 10_000
    with pytest.raises(ApiError, match="inputs: give at least one row"):
        server.client.predict(loans_run.id, [1, 1])


def test_a_trace_is_one_rows_predictions(server, loans_run, loans):
    (row,), preferences = tables.rows_of(loans.head(1)), [[1, 0], [1, 1], [0, 1]]
    expected = [
        server.client.predict(loans_run.id, p, [row]).predictions[0]["approved"]["probabilities"] for p in preferences
    ]
    traced = [
        prediction["approved"]["probabilities"] for prediction in server.client.trace(loans_run.id, row, preferences)
    ]
    assert traced == [pytest.approx(probabilities) for probabilities in expected]


def test_scoring_says_which_rows_it_skipped(server, loans_run, loans):
    data = tables.csv(loans.head(9)) + '"Källa:\r\nX-Evil: 1"\n'.encode()
    (warning,) = server.client.score(loans_run.id, [1, 1], data).warnings
    assert warning == "Skipped row 11 and what follows, as a footer: 'Källa:\\r\\nX-Evil: 1'."


def test_pins(server, loans_run):
    knee = server.client.select(loans_run.id)
    pin = server.client.pin(loans_run.id, "balanced", knee.point.preference, Goal())
    assert (server.client.pins(loans_run.id), pin.point, pin.test) == ([pin], knee.point, knee.test)
    with pytest.raises(ApiError, match="already has a pin"):
        server.client.pin(loans_run.id, "balanced", [1, 0])
    server.client.unpin(loans_run.id, pin.id)
    assert server.client.pins(loans_run.id) == []


def test_adult_as_a_plain_csv_from_upload_to_export(server):
    frame = built_in(AdultSpec()).table.frame
    everyone = frame.astype({"workclass": object, "occupation": object, "native-country": object}).fillna("?")
    withheld = everyone.sample(frac=0.2, random_state=0)
    dataset = server.client.upload("adult.csv", tables.csv(everyone.drop(withheld.index)))
    objectives = [APPROVED | {"name": "income", "column": "income", "favourable": ">50K"}, BY_SEX | {"of": "income"}]
    run = server.client.submit({"problem": {"kind": "table", "dataset": dataset.id, "objectives": objectives}}).wait(
        300
    )
    selection = server.client.select(run.id, maximize="income.accuracy", at_most={"fairness.gap": 0.03})
    assert selection.feasible
    preference = selection.point.preference

    scored = pd.read_csv(io.BytesIO(server.client.score(run.id, preference, tables.csv(withheld)).csv))
    assert (scored["predicted income"] == scored.income).mean() >= 0.845
    assert np.ptp((scored["predicted income"] == ">50K").groupby(scored.sex).mean()) <= 0.05

    exported = server.http.get(
        f"/runs/{run.id}/export", params={"preference": ",".join(map(str, preference)), "format": "onnx"}
    )
    session = onnxruntime.InferenceSession(exported.content)
    feed = {
        i.name: withheld[i.name].to_numpy(object if "string" in i.type else "float32") for i in session.get_inputs()
    }
    assert set(feed) == set(withheld) - {"income", "sex"}
    np.testing.assert_allclose(session.run(["income"], feed)[0][:, 1], scored["P(income: >50K)"], atol=1e-5, rtol=0)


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
    assert "'city' is blank, or" in server.client.predict(loans_run.id, [1, 1], [row] * 3).warnings[0]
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
