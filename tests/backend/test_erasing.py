"""What a delete leaves in the database's files, in the store and in memory, also when it or a write is cut short."""

import contextlib
import gc
import json
import random
import shutil
import sqlite3
import weakref
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import text, update
from sqlalchemy.exc import DBAPIError

from gmooar.io.datasets import ReadOptions
from gmooar.schema.run import RunSpec
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from gmooar_backend.store import publishing
from gmooar_backend.store.backup import back_up, restore
from gmooar_backend.store.files import Files
from gmooar_backend.store.tables import DatasetRow, RunRow
from tests.release.home import HOMES
from tests.support import tables
from tests.support.planted import find_planted, locate_planted
from tests.support.server import QUICK

CELL, LABEL = "quokka-holder-7731", "label-Bilby-6617"


class Killed(BaseException):
    """No `except Exception` sees it, as none runs after a kill."""


@pytest.fixture
def start(tmp_path):
    started = []

    def services(**settings):
        started.append(Services(Settings(home=tmp_path / "home", **settings)))
        return started[-1]

    yield services
    for each in started:
        each.database.engine.dispose()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.long)])
def services(request, start):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
    return start(database_url=url)


@pytest.fixture(scope="module")
def upload(loans):
    rows = loans.head(300)
    return tables.csv(rows.assign(holder=CELL, approved=rows.approved.replace("yes", LABEL)))


def submit(services, dataset):
    objectives = [tables.APPROVED | {"favourable": LABEL}, tables.BY_SEX]
    return services.submit(RunSpec(problem=tables.problem(objectives, dataset=dataset.id)))


def publish(services, model):
    files = model.to_files(include_data=True)
    return publishing.publish(services.database, services.files, files, None, [], services.networks.check_files)


def tidy_an_hour_later(services):
    with services.database.write() as session:
        session.execute(text("UPDATE removals SET due_at = due_at - 3600"))
    services.tidy()


def killed_after(owner, name, calls=1):
    method, made = getattr(owner, name), []

    def dying(*arguments):
        made.append(method(*arguments))
        if len(made) == calls:
            raise Killed

    return mock.patch.object(owner, name, dying)


def test_no_stale_copy_of_a_row_stays_in_a_page_that_others_use(start):
    """Rows that grow move between pages. SQLite's `secure_delete` does not erase the places that they left."""
    services, draw = start(), random.Random(0)
    names = [f"planted-run-{number:03}-name" for number in range(150)]
    ids = [run.id for name in names for run in services.runs.create([services.check(RunSpec(**QUICK, name=name))])]
    with services.database.write() as session:
        for run_id in draw.choices(ids, k=900):
            session.execute(update(RunRow).where(RunRow.id == run_id).values(log="x" * draw.randrange(900)))
        session.execute(update(RunRow).where(RunRow.id.in_(ids[::2])).values(sweep="a" * 12))
    services.runs.delete_sweep("a" * 12)
    assert find_planted(services.settings.home, names) == set(names[1::2])


def test_a_reader_only_delays_the_erasing(start, upload):
    services = start()
    run = submit(services, dataset := services.datasets.create("loans", upload, ReadOptions()))
    with services.database.read() as backup:
        backup.get(RunRow, run.id)
        services.runs.delete(run.id)
        assert find_planted(services.settings.home / "gmooar.db-wal", [LABEL])
    tidy_an_hour_later(services)
    assert [name for name in locate_planted(services.settings.home, [LABEL]) if dataset.id not in name] == []


def test_postgresql_never_gets_a_row_and_its_tables_keep_no_deleted_label(start, postgres, upload):
    services = start(database_url=postgres.new_database())

    def flushed_files():
        with services.database.read() as session:
            session.execute(text("CHECKPOINT"))
            data = Path(session.scalar(text("SHOW data_directory")))
            return data / "pg_wal", (data / session.scalar(text("SELECT pg_relation_filepath('runs')"))).parent

    with services.database.write() as session:  # or a value might only seem absent, for being compressed
        session.execute(text("ALTER TABLE datasets ALTER preview SET STORAGE EXTERNAL"))
        session.execute(text("ALTER TABLE runs ALTER spec SET STORAGE EXTERNAL"))
    run = submit(services, dataset := services.datasets.create("loans", upload, ReadOptions()))
    assert dataset.preview[0]["holder"] == CELL
    log, folder = flushed_files()
    assert find_planted(folder, [CELL, LABEL]) == {LABEL}
    assert not any(CELL.encode() in segment.read_bytes() for segment in log.glob("0*"))
    services.runs.delete(run.id)
    services.datasets.delete(dataset.id)
    assert locate_planted(flushed_files()[1], [CELL, LABEL]) == {}


def test_what_an_earlier_release_left_is_erased_and_its_datasets_read_as_before(start, tmp_path):
    shutil.unpack_archive(HOMES / "2.zip", home := tmp_path / "home")
    with contextlib.closing(sqlite3.connect(home / "gmooar.db", isolation_level=None)) as old:
        old.execute("PRAGMA secure_delete = FAST")
        dataset_id, profile, preview = old.execute("SELECT id, profile, preview FROM datasets").fetchone()
        preview = [row | {"city": LABEL} for row in json.loads(preview)]
        old.execute("UPDATE datasets SET preview = ?", [json.dumps([{"city": CELL}] * 20_000)])
        old.execute("UPDATE datasets SET preview = ?", [json.dumps(preview)])
    (home / "embeddings").mkdir()
    (home / "embeddings" / f"{'ab' * 16}-256-1.db").write_text(CELL)
    assert find_planted(home / "gmooar.db", [CELL, LABEL]) == {CELL, LABEL}

    dataset = start().datasets.get(dataset_id)
    assert dataset.preview == preview
    assert [column.values for column in dataset.columns] == [each["values"] for each in json.loads(profile)["columns"]]
    assert [(name.split("/")[:2], found) for name, found in locate_planted(home, [CELL, LABEL]).items()] == [
        (["files", "descriptions"], {LABEL})
    ]


@pytest.mark.parametrize("written", [1, 3])
def test_an_upload_that_was_killed_leaves_nothing(services, upload, written):
    with killed_after(services.files, "write", written), pytest.raises(Killed):
        services.datasets.create("loans", upload, ReadOptions())
    services.tidy()
    assert len(services.files.list_files("")) == written, "its writer may only be slow"
    tidy_an_hour_later(services)
    assert services.files.list_files("") == []


def test_a_publish_that_was_killed_leaves_nothing(services, fair_model):
    with killed_after(services.files, "write", 2), pytest.raises(Killed):
        publish(services, fair_model)
    tidy_an_hour_later(services)
    assert services.files.list_files("") == []


def test_a_writer_that_was_given_up_cannot_keep_a_dataset_without_its_files(services, upload):
    write = services.files.write
    slow = mock.patch.object(services.files, "write", lambda *given: (write(*given), tidy_an_hour_later(services)))
    with slow, pytest.raises(OSError, match="given up"):
        services.datasets.create("loans", upload, ReadOptions())
    assert (services.datasets.list_page(9, 0).total, services.files.list_files("")) == (0, [])


def test_a_delete_that_was_killed_is_finished_and_takes_nothing_else(services, upload, fair_model):
    kept = services.datasets.create("kept", upload, ReadOptions())
    services.datasets.reread(kept.id, ReadOptions(kinds={"age": "category"}))
    services.files.write("datasets/0123456789ab/original", b"another database's")
    before = services.files.list_files("")
    dataset, run_id = services.datasets.create("loans", upload, ReadOptions()), publish(services, fair_model)
    with mock.patch.object(services.files, "remove", side_effect=Killed):
        for delete in (lambda: services.datasets.delete(dataset.id), lambda: services.runs.delete(run_id)):
            with pytest.raises(Killed):
                delete()
    tidy_an_hour_later(services)
    assert services.files.list_files("") == before


def test_what_a_worker_writes_just_after_a_delete_is_removed(services):
    services.runs.delete(run_id := services.submit(RunSpec(**QUICK)).id)
    services.files.write(f"runs/{run_id}/attempt-1/model/model.json", b"late")
    tidy_an_hour_later(services)
    assert services.files.list_files("") == []


def test_a_delete_does_not_take_what_is_restored_after_it(services, upload, tmp_path):
    dataset = services.datasets.create("loans", upload, ReadOptions())
    back_up(services.database, services.files, tmp_path / "backup.zip")
    services.datasets.delete(dataset.id)
    restore(services.database, services.files, tmp_path / "backup.zip")
    tidy_an_hour_later(services)
    assert (services.datasets.get(dataset.id), services.datasets.file(dataset.id).data) == (dataset, upload)


def test_a_bucket_loses_the_embeddings_of_a_deleted_dataset_and_no_others(start, s3, upload):
    services = start(storage_url=(bucket := s3.new_bucket()))
    gone, kept = (services.datasets.create("loans", upload, ReadOptions()).id for _ in range(2))
    for folder in (gone, f"{gone}-{kept}", f"{kept}-{gone}", kept):
        services.files.write(f"embeddings/{folder}/a.embeddings", b"numbers")
    services.datasets.delete(gone)
    left = [path.rpartition("/")[0] for path in Files(bucket).list_files("")]
    assert set(left) == {f"{folder}/{kept}" for folder in ("datasets", "descriptions", "embeddings")}


def test_every_server_drops_deleted_rows_from_its_memory(start, upload, fair_model):
    deleting, other = start(), start()
    dataset = deleting.datasets.create("loans", upload, ReadOptions())
    run_id, kept_id = publish(deleting, fair_model), publish(deleting, fair_model)

    def cached_by(services):
        held = [services.datasets.table(dataset.id), services.datasets.verbatim(dataset.id)]
        held += [services.models.get(run_id), services.models.get(run_id, ("0.7",)), services.models.get(kept_id)]
        return [weakref.ref(each) for each in held]

    here, there = cached_by(deleting), cached_by(other)
    gc.collect()
    assert all(reference() is not None for reference in here + there)
    deleting.runs.delete(run_id)
    deleting.datasets.delete(dataset.id)
    assert [reference() is None for reference in here] == [True, True, True, True, False]
    other.tidy()
    assert [reference() is None for reference in there] == [True, True, True, True, False]


def test_a_dataset_whose_description_is_lost_is_listed_and_can_be_deleted(start, upload):
    services = start()
    dataset = services.datasets.create("loans", upload, ReadOptions())
    services.files.remove("descriptions")
    (listed,) = services.datasets.list_page(9, 0).items
    assert (listed.id, listed.rows, "lost" in listed.warnings[0]) == (dataset.id, 300, True)
    services.datasets.delete(dataset.id)
    assert services.files.list_files("") == []


def test_a_database_error_does_not_quote_the_values_that_were_to_be_stored(start):
    with pytest.raises(DBAPIError) as raised, start().database.write() as session:
        session.add(DatasetRow(name=CELL))
    assert CELL not in str(raised.value)
