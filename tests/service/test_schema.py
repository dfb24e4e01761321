"""schemathesis over the OpenAPI document, with real ids among its own, so that it gets past the 404s."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import tables
from tests.support.programs import Redis
from tests.support.server import Server


@pytest.mark.long
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_no_request_gets_a_5xx(request, tmp_path, loans, database):
    url = request.getfixturevalue("postgres").new_database() if database == "postgresql" else ""
    with Redis() as redis:
        with Server(tmp_path, database_url=url, broker_url=redis.url) as server:
            dataset = server.client.upload("loans.csv", tables.csv(loans.head(400)))
            spec = {"problem": tables.problem(dataset=dataset.id), "training": {"steps": 40}}
            run = server.client.submit(spec).wait(120)
        (tmp_path / "real.toml").write_text(f'[parameters]\nrun_id = "{run.id}"\ndataset_id = "{dataset.id}"\n')
        # With no worker, so that whatever is submitted stays queued.
        with Server(tmp_path, "--workers", "0", database_url=url, broker_url=redis.url) as server:
            common = [f"{server.address}/api/v1/openapi.json", "--checks", "not_a_server_error", "--seed", "0"]
            common += ["--max-examples", "15", "--suppress-health-check", "all", "--generation-database", "none"]
            for config, flags in (
                (
                    ["--config-file", "real.toml"],
                    ["--exclude-method", "DELETE", "--phases", "examples,coverage,fuzzing"],
                ),
                ([], ["--include-path-regex", "_id", "--phases", "fuzzing", "--max-examples", "4"]),
            ):
                command = [Path(sys.executable).with_name("schemathesis"), *config, "run", *common, *flags]
                result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
                assert result.returncode == 0, result.stdout[-6000:] + result.stderr
            assert server.client.runs().total > 1
