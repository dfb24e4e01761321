import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import select, text

from gmooar.schema.algorithms import FAIR_DECISION
from gmooar.storage.manifest import FORMAT_VERSION
from gmooar_backend.store.backup import back_up, restore
from gmooar_backend.store.database import Database
from gmooar_backend.store.files import Files
from gmooar_backend.store.tables import RunRow
from gmooar_migrations import revision_of, revisions
from tests.release.home import BASE_MODEL, HOMES, IMAGES, PREFERENCE, WEIGHTS, answers, load
from tests.support import kinds, tables
from tests.support.rules import every_default_changed
from tests.support.server import Server

every_home = pytest.mark.parametrize("stored", sorted(HOMES.iterdir()), ids=lambda path: path.stem)


@every_home
@every_default_changed()
def test_its_models_say_the_same_under_other_defaults_and_once_saved_again(stored, tmp_path):
    shutil.unpack_archive(stored, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    with closing(sqlite3.connect(tmp_path / "gmooar.db")) as database:
        folders = dict(database.execute("SELECT name, model_path FROM runs WHERE status = 'succeeded'"))
    assert folders.keys() == {name for name in expected if not name.startswith("predictions")}
    with kinds.inside(tmp_path):
        for name, folder in folders.items():
            load(name, tmp_path / "files" / folder).save(tmp_path / name, include_data=True)
            assert json.loads((tmp_path / name / "model.json").read_text())["format_version"] == FORMAT_VERSION
            for each in (tmp_path / "files" / folder, tmp_path / name):
                assert load(name, each).evaluate(PREFERENCE).objectives == pytest.approx(expected[name], rel=1e-5)
    if "own loop" in folders:  # its weights say what its stored slider did, at loss weights from its stored range
        frozen = load("own loop", tmp_path / "own loop").freeze(WEIGHTS)
        assert frozen(IMAGES)["contrast"].tolist() == pytest.approx(expected["predictions of the slider"], rel=1e-4)


@pytest.mark.parametrize(
    "stored",
    [
        pytest.param(path, id=path.stem, marks=[] if path.stem == "1" else pytest.mark.long)
        for path in sorted(HOMES.iterdir())
    ],
)
def test_a_released_home_opens_whole(stored, tmp_path):
    shutil.unpack_archive(stored, tmp_path / "home")
    expected = json.loads((tmp_path / "home" / "expected.json").read_text())
    with closing(sqlite3.connect(tmp_path / "home" / "gmooar.db")) as database:
        query = "SELECT count(*) FROM snapshots JOIN runs ON runs.id = run_id WHERE name = 'table'"
        (snapshots,) = database.execute(query).fetchone()
    with Server(tmp_path / "home", models=BASE_MODEL) as server:
        client = server.client
        found = answers(client, tmp_path)
        assert found == {name: pytest.approx(values, rel=1e-5) for name, values in expected.items()}

        (table,), (halted,) = client.runs(search="table").items, client.runs("cancelled").items
        assert [pin.name for pin in client.pins(table.id)] == ["kept"]
        assert len(client.snapshots(table.id).items) == snapshots > 0
        assert client.export(table.id, PREFERENCE)
        assert [dataset.rows for dataset in client.datasets().items] == [300]

        resumed = client.resume(halted.id).wait(120)
        assert (resumed.status, resumed.resumed_from_step > 0) == ("succeeded", True)
        first_format = stored.name.startswith("1")
        assert client.recipe(resumed.id)["problem"]["network"]["widths"] == (
            [128, 32, 32] if first_format else [64, 32]
        )
        assert (client.recipe(table.id) is None) == first_format
        assert client.summary(table.id).algorithm == (None if first_format else FAIR_DECISION)
        (variant,) = client.compare([table.id]).variants
        assert variant.algorithm == client.summary(table.id).algorithm
        sure = client.select(resumed.id, at_least={"approved.accuracy": 0.3}, confidence=0.9)
        assert sure.feasible and bool(sure.bounds) != first_format
        assert "Its gap would be" in client.report(table.id, PREFERENCE)
        later = {"maximize": "approved.auc", "at_least": {"fairness.ratio": 0}}  # measures that it did not store
        audited = client.with_threshold(0.4).audit(table.id, tables.loans(200, seed=2), PREFERENCE, later)
        assert audited.holds and 0 < audited.measures["approved.auc"] <= 1
        assert client.select(resumed.id, **later).rule.startswith("The highest AUC")


@every_home
def test_its_rows_are_migrated_whole_on_postgresql(stored, tmp_path, postgres):
    shutil.unpack_archive(stored, tmp_path)
    files, query = Files(str(tmp_path / "files")), text("SELECT id, name, status, model_path FROM runs ORDER BY id")
    old, new = Database(f"sqlite:///{tmp_path / 'gmooar.db'}"), Database(postgres.new_database())
    back_up(old, files, tmp_path / "backup.zip")
    restore(new, files, tmp_path / "backup.zip")
    with old.read() as before, new.read() as after:
        assert after.execute(query).all() == before.execute(query).all() != []
        assert revision_of(after.connection()) == revisions()[0]
        recipes = after.scalars(select(RunRow.recipe)).all()
    assert {recipe is None for recipe in recipes} == {stored.name.startswith("1")}
