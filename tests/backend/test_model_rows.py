"""Which rows go to a server with a model, and which come back."""

import pytest

import gmooar
from tests.library.saving.test_planted import IGNORED, OBJECTIVES, PREFERENCE, planted_loans
from tests.support import tables
from tests.support.commands import gmooar_command
from tests.support.planted import find_planted, locate_planted


def test_a_download_holds_rows_only_on_request_and_never_an_ignored_column(server, tmp_path):
    rows, in_use, ignored = planted_loans()
    client, dataset = server.client, server.client.upload("loans.csv", tables.csv(rows))
    problem = {"kind": "table", "dataset": dataset.id, "objectives": OBJECTIVES, "ignore": IGNORED}
    run = client.submit({"problem": problem, "training": {"steps": 20}}).wait(120)
    export = ["export", run.id, "--server", server.address, "--out"]
    assert gmooar_command(*export, tmp_path / "model").exit_code == 0
    assert gmooar_command(*export, tmp_path / "whole", "--include-data").exit_code == 0
    assert locate_planted(tmp_path / "model", in_use + ignored) == locate_planted(tmp_path / "whole", ignored) == {}
    assert find_planted(tmp_path / "whole", in_use)
    for model in (gmooar.load(tmp_path / "whole"), gmooar.load(tmp_path / "model", data=tables.csv(rows))):
        assert model.evaluate(PREFERENCE) == client.evaluate(run.id, PREFERENCE)
    client.delete(run.id)
    client.delete_dataset(dataset.id)


def test_publish_sends_the_columns_in_use_and_says_so(server, tmp_path, capsys):
    rows, _, ignored = planted_loans()
    rows["passport"] += "-published"
    model = gmooar.fit(gmooar.TableProblem(rows, OBJECTIVES, ignore=IGNORED), steps=20)
    run = server.client.publish(model)
    said = capsys.readouterr().err
    assert f"{len(rows)} training, validation and test rows" in said  # a small table is cross-fitted
    assert ("'income'" in said, "passport" in said) == (True, False)
    assert server.client.evidence(run.id, PREFERENCE).examples[0].cells.keys() == {*tables.INPUTS, "sex", "approved"}
    assert locate_planted(server.home / "files" / "runs" / run.id, ignored) == {}

    model.save(tmp_path / "model")
    publish = ["publish", tmp_path / "model", "--server", server.address]
    refused = gmooar_command(*publish)
    assert (refused.exit_code, "--data" in refused.stderr) == (2, True)
    with pytest.raises(gmooar.ApiError, match="need the model's rows"):
        server.client._publish(model.to_files(), {})
    (tmp_path / "loans.csv").write_bytes(tables.csv(rows))
    sent = gmooar_command(*publish, "--data", tmp_path / "loans.csv")
    assert (sent.exit_code, "validation and test rows" in sent.stderr) == (0, True)
