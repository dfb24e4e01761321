"""Where a script's embeddings are kept."""

import stat
import tempfile

import numpy as np
import pytest

import gmooar
from gmooar.schema.pretrained import UsedEncoder
from gmooar.tabular.encoders.embedding_cache import hash_content, open_embedding_cache
from tests.support import media
from tests.support.rules import without_pilot_runs

ENCODER = UsedEncoder(kind="text", model="any", revision=None, checksum="ab" * 32, size=8, width=3)
KEYS, NUMBERS = [hash_content(text) for text in "abcd"], np.arange(12, dtype=np.float32).reshape(4, 3)


@without_pilot_runs()
def test_a_script_leaves_no_embedding_on_the_disk(tmp_path, monkeypatch):
    (tmp_path / "shapes.zip").write_bytes(media.zipped(media.shapes(90)))
    encoders = {"image": str(media.tiny_vit(tmp_path / "vit"))}
    (disk := tmp_path / "disk").mkdir()
    monkeypatch.setenv("GMOOAR_HOME", str(disk))
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    problem = gmooar.TableProblem(tmp_path / "shapes.zip", [media.LABEL, media.OVALS], encoders=encoders)
    gmooar.fit(problem, steps=2, solutions=3, progress=False)
    assert [path for path in disk.rglob("*") if path.is_file()] == []


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GMOOAR_EMBEDDING_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_named_folder_keeps_what_each_writer_added_for_its_owner_alone(folder):
    with open_embedding_cache(ENCODER) as first, open_embedding_cache(ENCODER) as second:
        first.add(KEYS[:1], NUMBERS[:1])
        second.add(KEYS[1:3], NUMBERS[1:3])
        first.add(KEYS[3:], NUMBERS[3:])
    with open_embedding_cache(ENCODER) as later:
        later.read_into(found := np.empty_like(NUMBERS), KEYS[::-1])
    np.testing.assert_array_equal(found, NUMBERS[::-1])
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600, 0o600]
    for other in ({"checksum": "cd" * 32}, {"size": 9}):
        with open_embedding_cache(ENCODER.model_copy(update=other)) as cache:
            assert KEYS[0] not in cache


def test_a_damaged_or_half_written_entry_is_encoded_again(folder):
    with open_embedding_cache(ENCODER) as cache:
        cache.add(KEYS, NUMBERS)
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes().replace(NUMBERS[1].tobytes(), bytes(12))[:-5])
    with open_embedding_cache(ENCODER) as cache:
        assert [key in cache for key in KEYS] == [True, False, True, False]
