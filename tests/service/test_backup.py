"""A backup taken while a run trains, restored into the other kind of database and store."""

import zipfile

import pytest

from tests.support import tables
from tests.support.commands import gmooar_command
from tests.support.resuming import LONG, assert_ends_unbroken
from tests.support.server import Server


def command(monkeypatch, settings, *arguments):
    with monkeypatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(f"GMOOAR_{name.upper()}", str(value))
        return gmooar_command(*arguments)


@pytest.mark.long
def test_from_sqlite_to_postgresql_and_back(tmp_path, monkeypatch, postgres, s3, loans):
    first, last = {"home": tmp_path / "first"}, {"home": tmp_path / "last"}
    scaled = {"home": tmp_path / "scaled", "database_url": postgres.new_database(), "storage_url": s3.new_bucket()}
    rows = tables.rows_of(loans.head(5))

    def state(client):
        answers = client.predict(run.id, rows, preference=[1, 2])
        return (
            client.run(run.id).model_dump(),
            client.snapshots(run.id),
            client.pins(run.id),
            client.datasets(),
            answers,
        )

    with Server(**first, checkpoint_seconds=0.5) as server:
        dataset = server.client.upload("loans.csv", tables.csv(loans))
        run = server.client.submit({"problem": tables.problem(dataset=dataset.id), "training": {"steps": 40}}).wait(120)
        server.client.pin(run.id, "even", [1, 1])
        before, running = state(server.client), server.checkpointed(LONG | {"training": {"steps": 2000}})
        assert command(monkeypatch, first, "backup", tmp_path / "1.zip").exit_code == 0

    for settings, arguments in ((scaled, "restore 1.zip"), (scaled, "backup 2.zip"), (last, "restore 2.zip")):
        verb, name = arguments.split()
        assert command(monkeypatch, settings, verb, tmp_path / name).exit_code == 0
    refused = command(monkeypatch, last, "restore", tmp_path / "1.zip")
    assert (refused.exit_code, "in use" in refused.stderr) == (2, True)

    with Server(**last) as server:
        assert state(server.client) == before
        assert_ends_unbroken(server.client, running.id)
        assert server.client.submit(run.spec.model_dump(mode="json")).wait(120).hypervolume == run.hypervolume


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"other.txt": ""}, "not a whole backup"),
        ({"backup.json": '{"revision": "9999"}'}, "newer"),
        ({"backup.json": '{"revision": "0001"}', "files/../outside": ""}, "outside the store"),
    ],
)
def test_an_unfit_backup_is_refused(tmp_path, monkeypatch, content, cause):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, text in content.items():
            archive.writestr(name, text)
    result = command(monkeypatch, {"home": tmp_path / "home"}, "restore", tmp_path / "a.zip")
    assert (result.exit_code, cause in result.stderr, (tmp_path / "home" / "outside").exists()) == (2, True, False)
