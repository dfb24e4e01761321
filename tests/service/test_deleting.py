"""Unique values in every kind of cell, on a real server and worker, and what is left of them after a delete."""

import base64
import shutil
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

from gmooar.runtime.hub import fetch_model_files
from gmooar.tabular.encoders.embedding_cache import hash_content
from tests.support import language, media, tables
from tests.support.planted import find_planted, locate_planted
from tests.support.server import Server, Worker, alive, until

pytestmark = pytest.mark.long

CELLS = {
    "income": 73915.6875,
    "joined": "1987-11-23",
    "city": "Quokkaville-7731",
    "review": "My wombat Ambrosius-5519 chewed this scarf, and I would buy it again.",
    "passport": "ignored-P4471930Z",
    "caste": "group-Numbat-8802",
    "verdict": "label-Bilby-6617",
    "photo": "portrait-of-Dunnart-3341",
}
COLOUR = (201, 17, 133)
PIXELS = bytes(COLOUR) * 8
PROMPT, ANSWER = "Tell me of Potoroo-9127:", "cat Bandicoot-2258 purrs"
TEST_CELL = "My quoll Isidore-7743 hid in this coat, which is only in the test file."
OBJECTIVES = [
    {"name": "verdict", "type": "classification", "column": "verdict", "favourable": CELLS["verdict"]},
    {"name": "parity", "type": "fairness", "of": "verdict", "groups": ["caste"]},
]


def planted_zip(rows=120, review=CELLS["review"], seed=0):
    """A table with its images. Every other row is the planted one, so each split and the preview hold it."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": random.normal(50_000, 9_000, rows).round(2),
            "joined": pd.date_range("2020-01-01", periods=rows).astype(str),
            "city": random.choice(["Lyon", "Graz"], rows),
            "review": media.reviews(rows, seed).review,
            "passport": [f"P{number:07}" for number in range(rows)],
        }
    )
    frame.loc[::2] = [review if name == "review" else CELLS[name] for name in frame]
    frame["caste"] = random.choice([CELLS["caste"], "other"], rows)
    frame["verdict"] = random.choice([CELLS["verdict"], "other"], rows)
    frame["photo"] = [f"{CELLS['photo']}-{number}.png" for number in range(rows)]
    files = {"people.csv": tables.csv(frame)}
    for name in frame.photo:
        image = Image.new("RGB", (32, 32), COLOUR)
        image.paste(Image.fromarray(random.integers(0, 255, (8, 8, 3), np.uint8)))
        files[name] = media.file_of(image)
    return media.zipped(files)


def table_run(dataset, steps=20, **more):
    encoders = {"photo": "tiny-vit", "review": media.MINILM}
    problem = {"kind": "table", "dataset": dataset.id, "objectives": OBJECTIVES, "encoders": encoders}
    return {"problem": problem | {"ignore": ["passport"], **more}, "solutions": 3, "training": {"steps": steps}}


@pytest.fixture(scope="module")
def disk(tmp_path_factory, tiny_models):
    """All that a server and a worker write: homes, a log and the temporary folder. The models lie elsewhere."""
    disk, data = tmp_path_factory.mktemp("disk"), tmp_path_factory.mktemp("data")
    (disk / "tmp").mkdir()
    fetch_model_files(media.MINILM)
    media.tiny_vit(data / "models" / "tiny-vit")
    shutil.copytree(tiny_models["gpt2"], data / "models" / "tiny-gpt")
    home = disk / "server"
    stores = {"database_url": f"sqlite:///{home}/gmooar.db", "broker_url": f"sqla+sqlite:///{home}/broker.db"}
    settings = stores | {"storage_url": f"{home}/files", "data": data, "models": f"tiny-vit,tiny-gpt,{media.MINILM}"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(disk / "tmp"))
        yield disk, settings | {"checkpoint_seconds": 0.2}


@pytest.fixture(scope="module")
def server(disk):
    folder, settings = disk
    logging = ["sh", "-c", f'exec "$@" 2> "{folder}/server.log"', "sh"]
    with Server(folder / "server", "--workers", "0", launcher=logging, **settings) as server:
        yield server


def succeeded(server, spec):
    run = server.client.submit(spec).wait(300)
    assert run.status == "succeeded", run.error
    return run


def test_nothing_is_left_after_a_delete(server, disk, capfd):
    (folder, settings), client = disk, server.client
    embedded, embedded_for_test = (
        hash_content(CELLS["review"]),
        hash_content(TEST_CELL),
    )  # what the cache knows an embedding by
    planted = {*CELLS.values(), PIXELS, PROMPT, ANSWER, TEST_CELL, embedded, embedded_for_test}
    texts = [row | {"prompt": f"{PROMPT} {number}", "cats": ANSWER} for number, row in enumerate(language.rows())]
    people, chats = client.upload("people.zip", planted_zip()), client.upload("chats.jsonl", language.jsonl(texts))
    later = client.upload("later.zip", planted_zip(40, TEST_CELL, seed=1))

    with Worker(folder / "worker", **settings):
        run = succeeded(server, table_run(people))
        cached = server.files("embeddings")
        succeeded(server, table_run(people, split={"seed": 5}))
        cached_again = server.files("embeddings")
        tested = succeeded(server, table_run(people, test_dataset=later.id))
        succeeded(server, {"problem": language.problem("tiny-gpt", chats.id), "training": {"steps": 4}})
        client.pin(run.id, "even", [1, 1])
        client.predict(
            run.id,
            [CELLS | {"photo": base64.b64encode(media.file_of(media.drawn("oval", 0))).decode()}],
            preference=[1, 1],
        )
        assert find_planted(folder, planted) == planted
        kept = [folder / "server", *(folder / "server").rglob("*")]
        open_to_others = [path for path in kept if stat.S_IMODE(path.stat().st_mode) & 0o077]

        client.delete(tested.id)
        client.delete_dataset(later.id)
        left_of_test_file = locate_planted(folder, [TEST_CELL, embedded_for_test])
        server.empty()
        assert locate_planted(folder, planted) == {}

    worker_log = capfd.readouterr().err
    assert "succeeded" in worker_log and find_planted(worker_log.encode(), planted) == set()
    assert (left_of_test_file, open_to_others, server.files("")) == ({}, [], [])
    assert cached_again == cached != [], "the second run encoded something again"


def test_nor_after_a_worker_and_all_its_processes_were_killed(server, disk):
    (folder, settings), planted = disk, set(CELLS.values()) | {PIXELS, hash_content(CELLS["review"])}
    people = server.client.upload("people.zip", planted_zip())
    with Worker(folder / "worker", **settings) as worker:
        server.checkpointed(table_run(people, steps=1_000_000))
        family = worker.family()
        for end in (psutil.Process.suspend, psutil.Process.kill):  # at one moment, so that none tidies up for another
            for process in alive(family):
                end(process)
        until(lambda: not alive(family))
    assert find_planted(folder / "server", planted) == planted
    # The kill may have caught a checkpoint on its way, and that names the classes.
    assert [name for name in locate_planted(folder / "tmp", planted) if "checkpoint-" not in name] == []
    (abandoned,) = filter(Path.is_dir, (folder / "tmp").glob("gmooar-*"))
    assert stat.S_IMODE(abandoned.stat().st_mode) == 0o700

    server.empty()
    with Worker(folder / "worker", **settings):
        until(lambda: not list((folder / "tmp").glob("gmooar-*")))
    assert locate_planted(folder, planted) == {}
