"""The entry point of `python -m gmooar_cli`."""

from gmooar_cli.main import app

app(prog_name="gmooar")
