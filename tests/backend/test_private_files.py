"""Who can read what a server, a backup, a worker and a script's checkpoint store."""

import os
import shutil
import stat
import tempfile

import pytest

import gmooar
from gmooar.io.datasets import ReadOptions
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from tests.release.home import HOMES
from tests.support import tables
from tests.support.commands import gmooar_command


@pytest.fixture(autouse=True)
def _umask_that_hides_nothing():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(*paths):
    every = [each for path in paths for each in (path, *path.rglob("*"))]
    return [path for path in every if stat.S_IMODE(path.stat().st_mode) & 0o077]


def used(settings, loans):
    services = Services(settings)
    services.datasets.create("loans", tables.csv(loans.head(50)), ReadOptions())
    return services


def test_a_new_home_its_backup_and_the_restored_home(tmp_path, loans, monkeypatch):
    used(Settings(home=tmp_path / "new" / "home"), loans)
    for verb, home in (("backup", tmp_path / "new" / "home"), ("restore", tmp_path / "restored")):
        monkeypatch.setenv("GMOOAR_HOME", str(home))
        assert gmooar_command(verb, tmp_path / "backup.zip").exit_code == 0
    assert {"gmooar.db-wal", "broker.db", "original"} < {path.name for path in (tmp_path / "new").rglob("*")}
    assert open_to_others(tmp_path / "new", tmp_path / "backup.zip", tmp_path / "restored") == []


def test_a_home_that_an_earlier_release_made(tmp_path, loans):
    shutil.unpack_archive(HOMES / "2.zip", home := tmp_path / "home")
    used(Settings(home=home), loans)
    assert set(open_to_others(home)) <= {home / "expected.json", home / "files"}
    assert open_to_others(*(home / "files").iterdir()) == []


def test_stores_in_a_shared_folder_are_private_and_the_folder_stays_shared(tmp_path, loans):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o1777)
    (theirs := shared / "notes.txt").write_text("someone else's")
    urls = {"database_url": f"sqlite:///{shared}/a.db", "broker_url": f"sqla+sqlite:///{shared}/b.db"}
    for home in (tmp_path / "home", shared):
        used(Settings(home=home, storage_url=str(shared), **urls), loans)
        assert open_to_others(shared) == [shared, theirs]


def test_a_scripts_checkpoint(tmp_path):
    gmooar.fit({"kind": "dtlz2"}, steps=5, checkpoint=tmp_path / "runs" / "first", progress=False)
    assert (tmp_path / "runs" / "first" / "checkpoint.safetensors").exists()
    assert open_to_others(tmp_path / "runs") == []


def test_only_abandoned_folders_of_workers_are_removed_from_the_temporary_folder(tmp_path, monkeypatch):
    from gmooar_worker.scratch import remove_abandoned_scratch, scratch_folder

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folders = {
        "gmooar-old_0001": (["table", "upload", "checkpoint-40-3.safetensors"], 2),
        "gmooar-old_0002": (["table"], 0),  # an earlier release's worker is at work in it
        "gmooar-personal": (["table", "notes.txt"], 2),
        "gmooar-exported": (["model"], 2),
    }
    for name, (files, days_idle) in folders.items():
        (folder := tmp_path / name).mkdir()
        for file in files:
            (folder / file).touch()
        os.utime(folder, (changed := folder.stat().st_mtime - days_idle * 86_400, changed))
    with scratch_folder() as in_use:
        remove_abandoned_scratch()
        assert open_to_others(in_use) == []
    assert {path.name for path in tmp_path.iterdir()} == folders.keys() - {"gmooar-old_0001"}
