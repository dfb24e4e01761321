from gmooar_cli.main import app

app(prog_name="gmooar")
