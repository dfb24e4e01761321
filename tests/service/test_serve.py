"""Starting and stopping `gmooar serve`."""

import pytest

from tests.support import tables
from tests.support.programs import redis_server
from tests.support.server import ENDLESS, QUICK, Server, alive, until

pytestmark = pytest.mark.slow


def test_the_demo_trains_survives_ctrl_c_and_answers_after_a_restart(tmp_path):
    with Server(tmp_path, "--demo") as server:
        adult, synthetic, digits = server.client.runs(order="oldest").items
        assert [run.spec.problem.kind for run in (adult, synthetic, digits)] == ["adult", "maf1", "multi-digits"]
        until(lambda: server.client.snapshots(synthetic.id).items, 180)
        processes = server.descendants()
        server.interrupt()
        assert (server.process.returncode, len(processes), alive(processes)) == (0, 2, [])

    with Server(tmp_path, "--demo") as server:
        rows = [example.cells for example in server.client.evidence(adult.id, [1, 1], examples=200).examples]
        before = server.client.predict(adult.id, [1, 1], rows)
        until(lambda: server.client.runs("succeeded").total == 3, 180)
        assert "The worker shut down" in server.client.log(synthetic.id)

    with Server(tmp_path, "--demo", "--workers", "0") as server:
        assert [run.status for run in server.client.runs().items] == ["succeeded"] * 3
        assert server.client.predict(adult.id, [1, 1], rows) == before


def test_killing_the_server_leaves_no_process_and_loses_no_run(tmp_path):
    with Server(tmp_path, lease_seconds=3) as server:
        run = server.started(ENDLESS)
        processes = server.descendants()
        server.process.kill()
        until(lambda: not alive(processes))
    with Server(tmp_path) as server:
        until(lambda: server.client.run(run.id).attempt == 2)
        assert "stopped answering" in server.client.log(run.id)


def test_a_run_is_accepted_while_the_broker_is_down(tmp_path):
    with redis_server() as stopped:
        pass
    with Server(tmp_path, "--workers", "0", broker_url=stopped) as server:
        assert server.client.health().broker == "down"
        run = server.client.submit(QUICK)
    with Server(tmp_path) as server:
        until(lambda: server.client.run(run.id).status == "succeeded")


def test_on_postgresql_and_redis(tmp_path, new_database, loans):
    with redis_server() as broker, Server(tmp_path, database_url=new_database(), broker_url=broker) as server:
        dataset = server.client.upload("loans.csv", tables.csv(loans))
        run = server.client.submit({"problem": tables.problem(dataset=dataset.id), "training": {"steps": 80}}).wait(120)
        assert (run.status, server.client.snapshots(run.id).total, server.client.health().broker) == (
            "succeeded",
            81,
            "ok",
        )
        assert server.client.pin(run.id, "even", [1, 1]).point == server.client.evaluate(run.id, [1, 1])
        assert [path.name for path in tmp_path.iterdir()] == ["files"]
