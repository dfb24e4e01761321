"""A small home as a release stored it. Run this module with a new name when a stored format changes."""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from torch import nn

import gmooar
from gmooar.paper.datasets.image_specs import MultiDigitsSpec
from tests.support import cases, tables
from tests.support.server import Server

HOMES = Path(__file__).with_name("homes")
PREFERENCE = [0.37, 0.63]


def own_problems():
    def network():
        return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))

    return {
        "network": gmooar.Problem(network, cases.OPPOSED, [cases.INPUTS], [cases.INPUTS]),
        "deep network": cases.OWN["network"](),
        "function": cases.OWN["function"](),
    }


def answers(client, folder):
    """What each finished run says at a preference that is not stored, so that its weights must run."""
    found = {}
    for run in client.runs("succeeded").items:
        if problem := own_problems().get(run.name):
            client.download(run.id, folder / run.name)
            found[run.name] = gmooar.load(folder / run.name, problem).evaluate(PREFERENCE).objectives
        else:
            found[run.name] = client.evaluate(run.id, PREFERENCE).objectives
    (table,) = client.runs(search="table").items
    rows = tables.rows_of(tables.loans(5, seed=1))
    said = client.predict(table.id, rows, preference=PREFERENCE).predictions
    return found | {"predictions": [row["approved"]["probabilities"]["yes"] for row in said]}


def record(name, home):
    short = {"training": {"steps": 10}, "solutions": 3}
    with Server(home, checkpoint_seconds=0.2) as server, tempfile.TemporaryDirectory() as scratch:
        client = server.client
        loans = tables.problem(dataset=client.upload("loans.csv", tables.csv(tables.loans(300))).id)
        table = client.submit({"name": "table", "problem": loans} | short).wait()
        client.pin(table.id, "kept", PREFERENCE)
        # A model holds its held-out images, and at full size they would be most of the home.
        with mock.patch.object(MultiDigitsSpec, "pairs", {"train": 600, "validation": 48, "test": 24}):
            client.publish(gmooar.fit("multi-digits", steps=10, solutions=3), "pictures")
        for method in ("cosmos", "epo"):
            client.submit({"name": method, "problem": {"kind": "dtlz2"}, "method": {"kind": method}} | short).wait()
        for own, problem in own_problems().items():
            client.publish(gmooar.fit(problem, steps=10, solutions=3), own)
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
    assert not (HOMES / f"{sys.argv[1]}.zip").exists(), "a released home is never made again"
    with tempfile.TemporaryDirectory() as folder:
        record(sys.argv[1], Path(folder))
