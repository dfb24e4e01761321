"""From an upload to a shipped model, over REST."""

import gzip
import http.client
import io
from importlib.resources import files

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from gmooar import limits
from gmooar.client import ApiError
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import load_built_in_design
from tests.support import tables
from tests.support.tables import APPROVED, BY_SEX


def test_an_upload_describes_its_columns(server, loans):
    response = server.http.post("/datasets", files={"file": ("loans.csv.gz", gzip.compress(tables.csv(loans)))})
    body = response.json()
    assert (response.status_code, body["name"], body["rows"]) == (201, "loans.csv.gz", 3000)
    columns = {column["name"]: (column["kind"], column["missing"]) for column in body["columns"]}
    assert (columns["debt"], columns["joined"]) == (("number", pytest.approx(loans.debt.isna().mean())), ("date", 0))
    assert "identifier" in body["warnings"][0]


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


@pytest.mark.long
def test_ten_thousand_rows_in_one_prediction(server, loans_run):
    rows = tables.rows_of(tables.loans(10_000, seed=2))
    assert len(server.client.predict(loans_run.id, rows, preference=[1, 1]).predictions) == 10_000
    with pytest.raises(ApiError, match="inputs: give at least one row"):
        server.client.predict(loans_run.id, preference=[1, 1])


def test_a_trace_is_one_rows_predictions(server, loans_run, loans):
    (row,), preferences = tables.rows_of(loans.head(1)), [[1, 0], [1, 1], [0, 1]]
    expected = [
        server.client.predict(loans_run.id, [row], preference=p).predictions[0]["approved"]["score"]
        for p in preferences
    ]
    traced = [prediction["approved"]["score"] for prediction in server.client.trace(loans_run.id, row, preferences)]
    assert traced == pytest.approx(expected)


def test_scoring_says_which_rows_it_skipped(server, loans_run, loans):
    data = tables.csv(loans.head(9)) + '"Källa:\r\nX-Evil: 1"\n'.encode()
    (warning,) = server.client.score(loans_run.id, data, [1, 1]).warnings
    assert warning == "Skipped row 11 and what follows, as a footer: 'Källa:\\r\\nX-Evil: 1'."


@pytest.mark.long
def test_adult_as_a_plain_csv_from_upload_to_export(server):
    frame = load_built_in_design(AdultSpec()).table.frame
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

    scored = pd.read_csv(io.BytesIO(server.client.score(run.id, tables.csv(withheld), preference).csv))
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
    scores, probabilities = session.run(["income", "income.probabilities"], feed)
    np.testing.assert_allclose(scores[:, 1], scored["score (income)"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(probabilities[:, 1], scored["P(income: >50K)"], atol=1e-5, rtol=0)
