"""The commands that talk to a server."""

import json

import onnx

import gmooar
from tests.support import tables
from tests.support.commands import gmooar_command
from tests.support.programs import free_port
from tests.support.server import ENDLESS, QUICK


def test_from_a_spec_to_an_export_with_exit_codes(server, loans, tmp_path, monkeypatch):
    def submit(spec, *flags):
        (tmp_path / "spec.json").write_text(json.dumps(spec))
        return gmooar_command("submit", "spec.json", "--json", *flags)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GMOOAR_SERVER", server.address)
    (tmp_path / "loans.csv").write_bytes(tables.csv(loans))
    run = json.loads(
        submit({"problem": tables.problem(dataset="loans.csv"), "training": {"steps": 20}}, "--wait").stdout
    )
    assert run["status"] == "succeeded"
    assert gmooar_command("export", run["id"], "--preference", "1,1", "--out", "a.onnx").exit_code == 0
    outputs = [output.name for output in onnx.load("a.onnx").graph.output]
    assert outputs == ["approved", "approved.label", "approved.probabilities"]
    assert gmooar_command("export", run["id"], "--slider", "--out", "slider.onnx").exit_code == 0
    assert "preference" in [each.name for each in onnx.load("slider.onnx").graph.input]
    assert gmooar_command("export", run["id"], "--out", "whole", "--include-data").exit_code == 0
    assert gmooar.load("whole").front() == server.client.front(run["id"])
    published = json.loads(gmooar_command("publish", "whole", "--name", "[bold]again", "--json").stdout)
    assert server.client.export(published["id"], [1, 1]) == (tmp_path / "a.onnx").read_bytes()
    assert "<html" in server.client.report(published["id"], [1, 1])

    endless = json.loads(submit(ENDLESS).stdout)
    assert json.loads(gmooar_command("cancel", endless["id"], "--json").stdout)["status"] == "cancelled"
    assert json.loads(gmooar_command("resume", endless["id"], "--json").stdout)["status"] in ("queued", "running")
    server.client.cancel(endless["id"])
    assert json.loads(gmooar_command("runs", "--json", "--search", "BOLD").stdout)["total"] == 1
    assert json.loads(gmooar_command("runs", "--json", "--status", "succeeded").stdout)["total"] == 2
    assert "[bold]again" in gmooar_command("runs").stdout
    results = [
        submit(QUICK | {"training": {"learning_rate": 1e30}}, "--wait"),
        submit(QUICK | {"seed": -1}),
        gmooar_command("cancel", run["id"]),
        gmooar_command("export", run["id"], "--out", "a.onnx"),
        gmooar_command("runs", "--server", f"http://127.0.0.1:{free_port()}"),
    ]
    assert [result.exit_code for result in results] == [4, 2, 2, 2, 1]


def test_the_client_uploads_a_dataframe(server, loans):
    framed, filed = server.client.upload("a", loans), server.client.upload("b", tables.csv(loans))
    assert [(c.name, c.kind, c.missing) for c in framed.columns] == [(c.name, c.kind, c.missing) for c in filed.columns]
