"""docker-compose.yml as Compose reads it, and its commands run as plain processes."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gmooar import Client
from tests.support.programs import free_port, program
from tests.support.server import QUICK, environment_with, until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def services():
    compose = program(["docker-compose"], "docker-compose", [ROOT / ".venv" / "compose" / "bin"])
    command = [compose, "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    secrets = {"GMOOAR_TOKEN": "a-token", "POSTGRES_PASSWORD": "p@ss/word"}
    assert (
        b"choose a long random token"
        in subprocess.run(command, cwd=ROOT, env={"POSTGRES_PASSWORD": "p"}, capture_output=True).stderr
    )
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=secrets))["services"]


def test_only_the_web_port_is_published_and_all_that_lasts_has_a_health_check(services):
    assert [name for name, service in services.items() if "ports" in service] == ["web"]
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    assert {volume["type"] for service in services.values() for volume in service.get("volumes", [])} == {"volume"}
    assert services["gpu-0"]["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["0"]


@pytest.mark.long
def test_its_commands_train_a_run(services, postgres, tmp_path):
    postgres.new_database("gmooar")
    broker, web = free_port(), free_port()
    local = {
        "@postgres:": "@127.0.0.1:",
        "//redis:": "//127.0.0.1:",
        "0.0.0.0": "127.0.0.1",
        "5432": str(postgres.port),
        "6379": str(broker),
        "8050": str(web),
        "/data": str(tmp_path),
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def here(text):
        return re.sub("|".join(map(re.escape, local)), lambda found: local[found.group()], text)

    def start(name, command=None):
        service = services[name]
        executable, *arguments = map(here, command or service["command"])
        arguments += ["--bind", "127.0.0.1"] * (executable == "redis-server")
        environment = environment_with({}) | {key: here(text) for key, text in service.get("environment", {}).items()}
        process = subprocess.Popen([shutil.which(executable, path=path), *arguments], env=environment, cwd=tmp_path)
        stack.callback(process.wait, 60)
        stack.callback(process.terminate)
        return process

    def healthy(name):
        return start(name, services[name]["healthcheck"]["test"][1:]).wait() == 0

    with contextlib.ExitStack() as stack:
        start("redis")
        until(lambda: healthy("postgres") and healthy("redis"))
        assert start("migrate").wait() == 0
        assert not healthy("worker")
        for name in ("web", *["worker"] * services["worker"]["deploy"]["replicas"]):
            start(name)
        until(lambda: healthy("web") and healthy("worker"))
        client = Client(f"http://127.0.0.1:{web}", "a-token")
        until(lambda: len(client.health().workers) == 2)
        run = client.submit(QUICK).wait(120)
        assert len(client.predict(run.id, preference=[1, 1]).predictions[0]["x"]["value"]) == 30
