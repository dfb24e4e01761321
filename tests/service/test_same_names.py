"""One thing has one name, place and default in a model, the client, the routes and the commands."""

import inspect

import pandas as pd
import pytest
import typer

import gmooar
from gmooar.language.model import TunedLanguageModel
from gmooar.network.model import NetworkModel
from gmooar.paper.datasets.image_model import ImageModel
from gmooar.tabular.model import TableModel
from gmooar_cli.main import app
from tests.support import tables

MODELS = [gmooar.Model, TableModel, NetworkModel, TunedLanguageModel, ImageModel]
SHARED = [
    (model, name)
    for model in MODELS
    for name, method in vars(model).items()
    if inspect.isfunction(method) and not name.startswith("_") and hasattr(gmooar.Client, name)
]
ROUTES = sorted({name for _, name in SHARED} - {"with_threshold"})


def list_parameters(function):
    """The name, kind and default of each parameter, without the run that the client has to name."""
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in parameters if each.name not in ("self", "run")]


def test_the_comparison_covers_every_query():
    queries = "audit evaluate evidence export front generate importances outputs pictures predict reasons report score"
    assert set(ROUTES) >= {*queries.split(), "select", "trace"}


@pytest.mark.parametrize(("model", "name"), SHARED)
def test_the_client_takes_a_models_arguments(model, name):
    ours, theirs = list_parameters(getattr(model, name)), list_parameters(getattr(gmooar.Client, name))
    if (model, name) == (TunedLanguageModel, "export"):  # an adapter has no slider, so it needs its preference
        ours, theirs = ours[0][:2], theirs[0][:2]
    assert ours == theirs


def test_the_routes_take_the_clients_arguments(server):
    api = server.http.get("/openapi.json").json()
    for name in ROUTES:
        (route,) = api["paths"][f"/v1/runs/{{run_id}}/{name}"].values()
        fields = {each["name"]: each["schema"] for each in route["parameters"]}
        for body in route.get("requestBody", {}).get("content", {}).values():
            fields |= api["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]["properties"]
        for argument, _, default in list_parameters(getattr(gmooar.Client, name)):
            field = fields["file" if argument == "data" else argument]  # over HTTP, data can only be a file
            if default not in (None, inspect.Parameter.empty):
                assert field["default"] == default, (name, argument)


@pytest.mark.parametrize(
    ("command", "function", "without_flag"),
    [
        ("ship", gmooar.Model.select, []),
        ("audit", gmooar.Model.select, []),
        ("export", gmooar.Client.export, []),
        ("export", gmooar.Client.download, ["folder"]),
        ("train", gmooar.Model.save, ["folder"]),
        ("predict", TableModel.score, ["data", "options"]),
        ("publish", gmooar.Client.publish, ["model", "slider"]),
    ],
)
def test_the_commands_flags_are_the_calls_arguments(command, function, without_flag):
    flags = {each.opts[0]: each for each in typer.main.get_command(app).commands[command].params}
    for argument, _, default in list_parameters(function):
        if argument not in without_flag:
            flag = flags[f"--{argument.replace('_', '-')}"]
            assert flag.required if default is inspect.Parameter.empty else flag.default == default


def test_the_client_finds_the_server_as_the_commands_do(monkeypatch):
    monkeypatch.setenv("GMOOAR_SERVER", "http://127.0.0.1:8051/")
    assert gmooar.Client().address == "http://127.0.0.1:8051"
    monkeypatch.delenv("GMOOAR_SERVER")
    assert gmooar.Client().address == "http://127.0.0.1:8050"


def test_the_client_predicts_a_dataframe_as_its_model_does(server, loans_run, loans, tmp_path):
    server.client.download(loans_run.id, tmp_path)
    rows = loans.head(40).assign(joined=lambda frame: pd.to_datetime(frame.joined))
    rows.loc[rows.index[:3], ["income", "city", "joined"]] = None
    served = server.client.predict(loans_run.id, rows, preference=[1, 2]).predictions
    local = gmooar.load(tmp_path).predict(rows, preference=[1, 2])
    assert [row["approved"]["score"] for row in served] == pytest.approx([row["approved"]["score"] for row in local])


def test_a_preference_in_place_of_the_data_is_refused(server, loans_run, loans):
    with pytest.raises(gmooar.InputError, match=r"must be a DataFrame, a path or a file's bytes, but is \[1, 1\]"):
        server.client.score(loans_run.id, [1, 1], tables.csv(loans))
