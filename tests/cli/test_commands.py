import io
import json
import socket
import subprocess
import sys

import pandas as pd
import pytest

import gmooar
from tests.support import tables
from tests.support.commands import gmooar_command
from tests.support.server import QUICK


def train(folder, spec):
    (folder / "spec.json").write_text(spec if isinstance(spec, str) else json.dumps(spec), "utf-8-sig")
    return gmooar_command("train", folder / "spec.json", "--out", folder / "model")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, loans):
    folder = tmp_path_factory.mktemp("table")
    (folder / "loans.csv").write_bytes(tables.csv(loans, sep=";", decimal=","))
    objectives = [tables.APPROVED, tables.BY_SEX | {"name": "[/fair]"}]
    result = train(
        folder, {"problem": tables.problem(objectives, str(folder / "loans.csv")), "training": {"steps": 200}}
    )
    assert (result.exit_code, "Parity gap" in result.stdout) == (0, True)
    return folder


@pytest.mark.compatibility
def test_predict_scores_a_file(folder, loans):
    result = gmooar_command("predict", folder / "model", folder / "loans.csv", "--preference", "0.7,0.3")
    expected = gmooar.load(folder / "model").predict(tables.rows_of(loans), preference=[0.7, 0.3])
    assert pd.read_csv(io.StringIO(result.stdout))["predicted approved"].tolist() == [
        p["approved"]["label"] for p in expected
    ]


def test_predict_prints_a_decision_vector(tmp_path):
    assert train(tmp_path, QUICK).exit_code == 0
    (prediction,) = json.loads(gmooar_command("predict", tmp_path / "model", "--preference", "1,1").stdout)
    assert len(prediction["x"]["value"]) == 30


def test_ship_writes_the_chosen_model_or_nothing(folder, tmp_path):
    ship = ["ship", folder / "model", "--out", tmp_path / "out", "--maximize", "approved.accuracy"]
    missed = gmooar_command(*ship, "--at-least", "approved.accuracy=0.999")
    assert (missed.exit_code, "No model meets" in missed.stderr, (tmp_path / "out").exists()) == (3, True, False)
    assert gmooar_command(*ship, "--at-most", "[/fair].gap=0.15").exit_code == 0
    model = gmooar.load(folder / "model")
    chosen = model.select(maximize="approved.accuracy", at_most={"[/fair].gap": 0.15})
    assert (tmp_path / "out" / "model.onnx").read_bytes() == model.export(chosen.point.preference)
    assert chosen.rule in (tmp_path / "out" / "report.html").read_text()


def test_ship_with_a_confidence_writes_only_what_it_can_promise(folder, tmp_path):
    ship = [
        "ship",
        folder / "model",
        "--out",
        tmp_path / "out",
        "--maximize",
        "approved.accuracy",
        "--confidence",
        "0.9",
    ]
    unsure = gmooar_command(*ship, "--at-most", "[/fair].gap=0.01")
    assert (
        unsure.exit_code,
        "nothing is promised" in " ".join(unsure.stderr.split()),
        (tmp_path / "out").exists(),
    ) == (3, True, False)
    sure = gmooar_command(*ship, "--at-most", "[/fair].gap=0.3")
    assert sure.exit_code == 0 and "With 90% confidence" in sure.stdout
    assert "With 90% confidence" in (tmp_path / "out" / "report.html").read_text()
    assert gmooar_command(*ship[:-1], "90").exit_code == 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("{", "Invalid JSON"),
        (QUICK | {"sede": 1}, "sede: there is no such field: did you mean `seed`?"),
        ({"problem": tables.problem()}, "No such file"),
    ],
)
def test_a_wrong_spec_exits_with_2_and_a_message(tmp_path, spec, message):
    result = train(tmp_path, spec)
    assert (result.exit_code, message in result.stderr, (tmp_path / "model").exists()) == (2, True, False)


def test_other_mistakes(folder):
    for result, message in (
        (gmooar_command("train", folder / "spec.json", "--out", folder / "model"), "already holds files"),
        (gmooar_command("predict", folder / "model", "--preference", "1,1"), "name a file"),
        (gmooar_command("predict", folder / "model", folder / "loans.csv", "--preference", "1;1"), "commas"),
        (gmooar_command("predict", folder, "--preference", "1,1"), "does not hold a whole saved model"),
    ):
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [
            sys.executable,
            "-m",
            "gmooar_cli",
            "serve",
            "--home",
            tmp_path,
            "--port",
            str(taken.getsockname()[1]),
        ]
        result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "--port: cannot listen" in result.stderr) == (2, True)
