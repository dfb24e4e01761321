"""Which packages each part needs beyond those of training a network, so that a bare interpreter skips it by name."""

from importlib.util import find_spec

TABLES = ["chardet", "clevercsv", "arff", "pandas", "PIL", "pyarrow", "python_calamine", "scipy", "sklearn"]
PRETRAINED = [*TABLES, "huggingface_hub", "onnx", "tokenizers", "transformers"]
SERVICE = [
    *TABLES,
    *("a2wsgi", "alembic", "celery", "dash", "dash_mantine_components", "fastapi", "fsspec", "httpx", "plotly"),
    *("prometheus_client", "psutil", "pydantic_settings", "python_multipart", "rich", "sqlalchemy", "typer", "uvicorn"),
]
BY_KIND = {
    "test function": [],
    "own function": ["moocore", "scipy"],
    "fair decision": TABLES,
    "table": TABLES,
    "pairs of images": ["PIL", "sklearn"],
    "own network": [],
    "frozen encoder": PRETRAINED,
    "fine-tuned encoder": PRETRAINED,
    "language model": PRETRAINED,
}
BY_METHOD = {"epo": ["scipy"], "phn-epo": ["scipy"], "moo-svgd": ["scipy"]}


def list_missing(modules):
    """Name those of the modules that this interpreter lacks, with commas between them."""
    return ", ".join(module for module in dict.fromkeys(modules) if find_spec(module) is None)
