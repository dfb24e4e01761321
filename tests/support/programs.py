"""Programs that tests need from the system. CI has them all; elsewhere a missing one skips its tests."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.support.server import until


def missing(what, package):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}: install {package}, as .ci/run does")


def program(names, package, folders=()):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    if found is None:
        missing(names[0], package)
    return Path(found)


def _chromium_options():
    path = program(
        ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"], "chromium-headless-shell"
    )
    flags = ["--disable-background-networking", "--disable-quic", "--enable-unsafe-swiftshader"]
    return {"executable_path": path, "args": flags}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    options = _chromium_options()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(**options)


@contextlib.contextmanager
def chromium_profile(folder):
    """As people run it: with a profile on disk, and with the back/forward cache, which Playwright turns off."""
    from playwright.sync_api import sync_playwright

    options = _chromium_options() | {"ignore_default_args": ["--disable-back-forward-cache"]}
    options["args"].append("--enable-bfcache")  # the headless shell has it off too
    with sync_playwright() as playwright, playwright.chromium.launch_persistent_context(folder, **options) as profile:
        yield profile


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def succeeds(attempt, errors):
    try:
        attempt()
    except errors:
        return False
    return True


class _Service:
    """A server on loopback that can be stopped and started again on the same port."""

    def __init__(self):
        self.port, self.options, self.process = free_port(), {}, None

    def answers(self):
        return succeeds(lambda: socket.create_connection(("127.0.0.1", self.port)).close(), OSError)

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, **quiet, **self.options)
        until(self.answers)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(30)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Redis(_Service):
    def __init__(self):
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.command = [program(["redis-server"], "redis-server"), *flags]


class Postgres(_Service):
    def __init__(self):
        super().__init__()
        initdb = program(["initdb"], "postgresql", sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
        self._folder = tempfile.TemporaryDirectory()
        self._address = f"postgresql://gmooar@127.0.0.1:{self.port}"
        self.options = {"cwd": self._folder.name}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.options["user"] = "nobody"
            shutil.chown(self._folder.name, "nobody")
        create = [initdb, "-D", "data", "-U", "gmooar", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **self.options)
        self.command = [
            initdb.with_name("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-F",
        ]

    def answers(self):
        import psycopg

        return succeeds(lambda: psycopg.connect(f"{self._address}/postgres").close(), psycopg.OperationalError)

    def new_database(self, name=None):
        import psycopg

        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self._address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._address.replace('postgresql', 'postgresql+psycopg')}/{name}"

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()


class TlsProxy(_Service):
    """nginx on loopback, with a certificate of its own and the `location` block that it is given."""

    def __init__(self, folder, location):
        super().__init__()
        nginx, openssl = program(["nginx"], "nginx", ["/usr/sbin"]), program(["openssl"], "openssl")
        files = ["-keyout", folder / "key.pem", "-out", folder / "cert.pem"]
        create = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", *files]
        subprocess.run(create, check=True, capture_output=True)
        buffers = "".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        tls = f"listen 127.0.0.1:{self.port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;"
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}"
            f"http {{ access_log off; {buffers} server {{ {tls} {location} }} }}"
        )
        self.command = [nginx, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]


class S3(_Service):
    def __init__(self):
        super().__init__()
        self.command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }

    def new_bucket(self):
        name = f"test-{secrets.token_hex(4)}"
        httpx.put(f"http://127.0.0.1:{self.port}/{name}", trust_env=False).raise_for_status()
        return f"s3://{name}/gmooar"
