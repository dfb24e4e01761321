"""Programs that tests need from the system. CI has them all; elsewhere a missing one skips its tests."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.support.server import until


def program(names, package, folders=()):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {names[0]}: `apt-get install {package}`")
    return Path(found)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _running(command, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield
    finally:
        process.send_signal(2)
        process.wait(30)


@contextmanager
def redis_server():
    port = _free_port()
    with _running(
        [program(["redis-server"], "redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    ):
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def postgres_server():
    """Yields a function that makes an empty database and returns its address."""
    initdb = program(["initdb"], "postgresql", sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    port, names = _free_port(), (f"test{number}" for number in range(1000))
    address = f"postgresql://gmooar@127.0.0.1:{port}"

    def answers():
        try:
            psycopg.connect(f"{address}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database():
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := next(names))}")
        return f"{address.replace('postgresql', 'postgresql+psycopg')}/{name}"

    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        create = [initdb, "-D", "data", "-U", "gmooar", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        with _running(
            [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"], **options
        ):
            until(answers)
            yield new_database
