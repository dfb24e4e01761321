"""Everything that a user's program may rely on, a line each. Run this module to add what is new to the record."""

import inspect
import json
import tempfile
from pathlib import Path

import typer.main

import gmooar
from gmooar_backend.app import create_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from gmooar_cli.main import app

RECORD = Path(__file__).with_name("surface.txt")
PROBLEMS = (gmooar.Problem, gmooar.FunctionProblem, gmooar.TableProblem)
"""They are only made, and handed to `fit`."""


def _kinds(schema):
    if "$ref" in schema:
        return [schema["$ref"].rpartition("/")[2]]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [kind for option in options for kind in _kinds(option)]
    if "enum" in schema or "const" in schema:
        return [json.dumps(value) for value in schema.get("enum", [schema.get("const")])]
    if "items" in schema:
        return [f"[{kind}]" for kind in _kinds(schema["items"])]
    return [schema.get("type", "any")]


def _routes():
    with tempfile.TemporaryDirectory() as home:
        document = (
            create_app(Services(Settings(home=home, database_url="", broker_url="", storage_url="")))
            .routes[0]
            .app.openapi()
        )
    for path, operations in document["paths"].items():
        for verb, operation in operations.items():
            route = f"{verb.upper()} /api{path}"
            yield f"{route} -> {min(operation['responses'])}"
            for parameter in operation.get("parameters", []):
                if parameter["in"] != "path":
                    yield f"{route} {parameter['in']} {parameter['name']}" + " required" * parameter["required"]
    for name, schema in document["components"]["schemas"].items():
        for field, content in schema.get("properties", {}).items():
            yield from (f"json {name}.{field}: {kind}" for kind in _kinds(content))


def _commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"gmooar {name}"
        for flag in command.params:
            if not getattr(flag, "hidden", False):
                yield f"gmooar {name} {flag.opts[0]}" + (" required" if flag.required else f" = {flag.default}")
    yield from (f"GMOOAR_{name.upper()}" for name in Settings.model_fields)


def _arguments(name, function):
    yield name
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name not in ("self", "cls"):
            where = place if argument.kind is argument.POSITIONAL_OR_KEYWORD else argument.kind.description
            needed = argument.default is argument.empty and argument.kind is not argument.VAR_KEYWORD
            yield f"{name}({where}: {argument.name})" + (" required" if needed else f" = {argument.default!r}")


def _python():
    for name in gmooar.__all__:
        value, full = getattr(gmooar, name), f"gmooar.{name}"
        yield from (
            [full]
            if value in (gmooar.Model, gmooar.MethodSpec, gmooar.TrainingError, gmooar.FitWarning)
            else _arguments(full, value)
        )
        for member in vars(value) if inspect.isclass(value) and value not in PROBLEMS else ():
            if not member.startswith(("_", "model_")):
                found = getattr(value, member)
                yield from _arguments(f"{full}.{member}", found) if callable(found) else [f"{full}.{member}"]


def current():
    return {*_routes(), *_commands(), *_python()}


def recorded():
    return set(RECORD.read_text("utf-8").splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(current() | recorded())), "utf-8")
