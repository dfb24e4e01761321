"""A small home as a release stored it. Run this module with a new name when a stored format changes."""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import torch
from torch import nn

import gmooar
from tests.support import cases, kinds, language, networks, tables
from tests.support.server import Server

HOMES = Path(__file__).with_name("homes")
PREFERENCE = [0.37, 0.63]
BASE_MODEL = "tiny"
WEIGHTS = {"error": 1, "contrast": 0.4}
IMAGES = networks.make_images(2, seed=2)


def own_problems():
    def network():
        return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))

    return {
        "network": gmooar.Problem(network, cases.OPPOSED, [cases.INPUTS], [cases.INPUTS]),
        "deep network": cases.OWN["network"](),
        "function": cases.OWN["function"](),
    }


def load(name, folder):
    """Open the model of the run `name`, with the code that it needs."""
    if name != "own loop":
        return gmooar.load(folder, own_problems().get(name))
    held_out = networks.make_images(5, seed=1)
    return gmooar.load(folder, networks.Blurring(), evaluate=lambda module: networks.compute_losses(module, held_out))


def answers(client, folder):
    """What each finished run says at a preference that is not stored, so that its weights must run."""
    ids = {run.name: run.id for run in client.runs("succeeded").items}
    found = {}
    for name, run in ids.items():
        if name in (*own_problems(), "own loop"):
            client.download(run, folder / name)
            found[name] = load(name, folder / name).evaluate(PREFERENCE).objectives
        else:
            found[name] = client.evaluate(run, PREFERENCE).objectives

    def predict_loans(name):
        said = client.predict(ids[name], tables.rows_of(tables.loans(5, seed=1)), preference=PREFERENCE).predictions
        return [row["approved"]["probabilities"]["yes"] for row in said]

    found["predictions"] = predict_loans("table")
    if "own loop" in ids:  # from format 3 on
        found["predictions with a score"] = predict_loans("own score")
        said = client.predict(ids["own loop"], IMAGES, preference=WEIGHTS).predictions
        found["predictions of the slider"] = [row["contrast"]["value"] for row in said]
        text = client.generate(ids["texts"], "Tell me 3:", preference=PREFERENCE, max_tokens=6, temperature=0)
        found["predictions of text"] = list(text.encode())
    return found


def publish_later_kinds(client, home):
    """Those that format 3 added to a home: an existing score, a network of a user's own loop, and a language model."""
    scored = gmooar.TableProblem(
        tables.loans(300)[["income", "debt", "age", "sex", "approved"]],
        [tables.APPROVED | {"score_column": "income"}, tables.BY_SEX],
    )
    client.publish(gmooar.fit(scored, solutions=3), "own score")
    client.publish(networks.train_blurring(networks.make_net(), steps=20), "own loop", samples=IMAGES)
    language.tiny_model(home / "data/models" / BASE_MODEL, "llama", width=8, layers=1)
    (home / "texts.jsonl").write_bytes(language.jsonl(language.rows(30)))
    with kinds.inside(home):
        client.publish(gmooar.fit(language.problem(BASE_MODEL, "texts.jsonl"), steps=4, solutions=3), "texts")
    (home / "texts.jsonl").unlink()


def record(name, home):
    short = {"training": {"steps": 10}, "solutions": 3}
    with Server(home, checkpoint_seconds=0.2, models=BASE_MODEL) as server, tempfile.TemporaryDirectory() as scratch:
        client = server.client
        loans = tables.problem(dataset=client.upload("loans.csv", tables.csv(tables.loans(300))).id)
        table = client.submit({"name": "table", "problem": loans} | short).wait()
        client.pin(table.id, "kept", PREFERENCE)
        for method in ("cosmos", "epo"):
            client.submit({"name": method, "problem": {"kind": "dtlz2"}, "method": {"kind": method}} | short).wait()
        for own, problem in own_problems().items():
            client.publish(gmooar.fit(problem, steps=10, solutions=3), own)
        publish_later_kinds(client, home)
        longer = {"name": "halted", "problem": loans, "solutions": 3, "training": {"steps": 600}}
        client.cancel(server.checkpointed(longer).id)
        expected = answers(client, Path(scratch))
    with closing(sqlite3.connect(home / "gmooar.db")) as database:  # nothing that names this machine
        database.executescript("UPDATE runs SET worker = NULL, log = ''; DELETE FROM workers; VACUUM")
    for file in (*home.glob("broker.db*"), *home.glob("*-reserve")):
        file.unlink()
    (home / "expected.json").write_text(json.dumps(expected))
    shutil.make_archive(HOMES / name, "zip", home)


if __name__ == "__main__":
    torch.set_num_threads(1)
    assert not (HOMES / f"{sys.argv[1]}.zip").exists(), "a released home is never made again"
    with tempfile.TemporaryDirectory() as folder:
        record(sys.argv[1], Path(folder))
