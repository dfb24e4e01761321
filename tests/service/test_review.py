"""A model-risk review over REST: a moved threshold, reasons and an audit."""

import json

import pytest

import gmooar
from gmooar.schema.goal import Goal
from gmooar_dashboard.pages.run import moves
from tests.support import tables

GOAL = {"maximize": "approved.auc", "at_most": {"fairness.gap": 0.2}}


def test_what_does_not_fit_is_refused_before_anything_is_queued(server, loans):
    dataset = server.client.upload("a.csv", tables.csv(loans.assign(weight=loans.age - 20))).id
    other = server.client.upload("b.csv", tables.csv(loans.head(80).rename(columns={"income": "pay"}))).id
    before = server.client.runs().total
    for more, field, cause in [
        ({"split": {"time": "joind"}}, ["split", "time"], "did you mean 'joined'?"),
        ({"split": {"group": "client"}}, ["split", "group"], "there is no column 'client'"),
        ({"weights": "weight"}, ["weights"], "give each row a weight of 0 or more"),
        ({"test_dataset": other}, ["test_dataset"], "columns that are not there: 'income', 'weight'"),
        ({"test_dataset": "0" * 12}, ["test_dataset"], "upload the file, and give its id"),
    ]:
        response = server.http.post("/runs", json={"problem": tables.problem(dataset=dataset, **more)})
        (fault,) = response.json()["detail"]
        assert (response.status_code, fault["loc"][2:]) == (422, field) and cause in fault["msg"]
    assert server.client.runs().total == before


def test_the_client_takes_a_record_or_a_dataframe_and_explains_what_it_cannot_send(server, loans_run, loans):
    client = server.client
    assert client.select(loans_run, **GOAL) == client.select(loans_run.id, **GOAL)
    dataset = client.upload(loans.head(200))
    assert client.dataset(dataset) == dataset
    client.delete_dataset(dataset)
    with pytest.raises(gmooar.InputError, match="give the id"):
        client.run(7)
    problem = gmooar.TableProblem(loans.head(200), [tables.APPROVED, tables.BY_SEX])
    for spec in (problem, {"problem": problem}):
        with pytest.raises(gmooar.InputError, match=r"not a TableProblem\. For a table, `upload` it"):
            client.submit(spec)


def test_a_mistaken_goal_is_refused_and_a_kept_one_is_left_out(server, loans_run, monkeypatch):
    client, goal = server.client, Goal(at_most={"fairness.gap": 5})
    with pytest.raises(gmooar.ApiError, match=r"at_most: .* write 0\.05"):
        client.select(loans_run.id, **dict(goal))
    monkeypatch.setattr(moves, "get_client", lambda _: client)
    move, notes = moves.restore(loans_run.id, client.summary(loans_run.id), [0.5, 0.5], goal)
    assert move["preference"] == [0.5, 0.5] and "goal" not in move and "is refused" in str(notes)


def test_an_unknown_field_is_refused_with_the_nearest_name(server):
    task = {key.replace("favourable", "favorable"): value for key, value in tables.APPROVED.items()}
    spec = {"problem": {"kind": "table", "dataset": "any", "objectives": [task, tables.BY_SEX]}}
    with pytest.raises(gmooar.ApiError, match=r"favorable: there is no such field: did you mean `favourable`\?"):
        server.client.check(spec)


def test_every_answer_at_a_moved_cut_off_is_the_librarys(server, loans_run, loans, tmp_path):
    server.client.download(loans_run.id, tmp_path, include_data=True)
    model, client, run = gmooar.load(tmp_path).with_threshold(0.7), server.client.with_threshold(0.7), loans_run.id
    chosen, rows, later = model.select(**GOAL), tables.rows_of(loans.head(3)), tables.loans(400, seed=3)
    preference = chosen.point.preference
    assert client.select(run, **GOAL) == chosen != server.client.select(run, **GOAL)
    assert client.summary(run) == model.summary
    assert client.evidence(run, preference).headline == model.evidence(preference).headline
    assert client.importances(run, preference).summary("approved") == model.importances(preference).summary("approved")
    for over_rest, here in zip(
        client.reasons(run, rows, preference=preference), model.reasons(rows, preference=preference), strict=True
    ):
        assert over_rest["approved"].effects == pytest.approx(here["approved"].effects)
    assert client.score(run, later, preference, reasons=2).csv.split(b"\n")[0].endswith(b"other effects (approved)\r")
    assert client.export(run, preference) == model.export(preference) != server.client.export(run, preference)
    assert "moved after training" in client.report(run, preference, GOAL)
    assert client.audit(run, later, goal=GOAL).limits == model.audit(later, goal=GOAL).limits
    assert client.pin(run, "moved", preference, GOAL).thresholds == client.pins(run)[0].thresholds == {"approved": 0.7}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({}, "say which model to audit"),
        ({"preference": "1,1", "threshold": "high"}, "give a number such as 0.7"),
        ({"preference": "1,1", "goal": json.dumps({"at_most": {"gap": 0.1}})}, "there is no measure 'gap'"),
    ],
)
def test_a_wrong_audit_gets_a_422(server, loans_run, loans, query, cause):
    response = server.http.post(f"/runs/{loans_run.id}/audit", params=query, files={"file": tables.csv(loans.head(50))})
    assert response.status_code == 422 and cause in response.text
