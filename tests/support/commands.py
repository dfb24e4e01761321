from typer.testing import CliRunner

from gmooar_cli.main import app


def gmooar_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
