"""Runs that several processes share."""

import os
import sys

import psutil
import pytest

import gmooar
from gmooar.schema.service import Worker as Announced
from gmooar_backend.store.workers import WorkerRequirement
from tests.support import shared_script, tables
from tests.support.commands import gmooar_command
from tests.support.server import QUICK, Server, Worker, alive, trainers_under, until

PAIR = [tables.APPROVED, tables.AMOUNT]


@pytest.mark.long
def test_a_run_waits_for_its_devices_outlives_either_process_and_ends_on_fewer(tmp_path, loans, loans_table):
    pace = {"lease_seconds": 3, "checkpoint_seconds": 0.3}
    with Server(tmp_path, **pace) as server:
        client, training = server.client, {"steps": 800}
        problem = tables.problem(PAIR, dataset=client.upload("loans.csv", tables.csv(loans)).id)
        with pytest.raises(gmooar.ApiError, match="no batches to share"):
            client.submit(QUICK | {"training": {"processes": 2}})
        short, run = (
            client.submit({"problem": problem, "device": "cpu", "training": own | {"processes": 2}})
            for own in ({"steps": 20}, training)
        )
        assert client.submit(QUICK).wait(120).status == "succeeded"
        assert "no worker with 2 devices is connected" in client.run(run.id).waiting

        with Worker(tmp_path, device="cpu,cpu", **pace) as worker:
            assert short.wait(120).status == "succeeded", client.log(short.id)
            assert client.summary(short.id).processes == 2
            assert sorted(each.processes for each in client.health().workers) == [1, 2]
            kept = 0
            for victim in (1, 0):
                kept = until(lambda: (step := client.run(run.id).checkpoint_step or 0) > kept and step)  # noqa: B023
                both = sorted(trainers_under(worker.process), key=lambda each: each.pid)
                listening = {own.laddr.ip for each in both for own in each.net_connections() if own.laddr}
                assert (len(both), listening) == (2, {"127.0.0.1"})
                both[victim].kill()
                until(lambda: not alive(both), seconds=8)  # noqa: B023 (sooner than one gives up on the other)
                until(lambda: (client.run(run.id).resumed_from_step or 0) >= kept)  # noqa: B023
                kept = client.run(run.id).resumed_from_step
            until(lambda: client.run(run.id).checkpoint_step > kept)
            family = worker.family()
            worker.process.kill()
            until(lambda: not alive(family))

        ended, log = run.wait(180), client.log(run.id)
        assert (ended.status, ended.attempt, ended.spec.training.processes) == ("succeeded", 4, 2), log
        assert (log.count("exit code -9"), log.count("in 1 of the 2 processes")) == (2, 1)
        model, snapshots = tables.trained({"problem": tables.problem(PAIR), "training": training}, loans_table)
        assert [each.step for each in client.snapshots(run.id).items] == [each.step for each in snapshots]
        assert client.front(run.id).hypervolume == pytest.approx(model.front().hypervolume, rel=0.01)


@pytest.mark.long
def test_a_script_saves_shows_and_publishes_once(shared_server, tmp_path):
    command = [sys.executable, "-m", "tests.support.shared_script", tmp_path, shared_server.address]
    scripts = [psutil.Popen(command, env=os.environ | {"RANK": str(rank)}) for rank in (0, 1)]
    try:
        for script in scripts:
            assert script.wait(180) == 0
        first, second = sorted(shared_script.notes(tmp_path), key=lambda said: said["rank"])
        assert sorted(first["wrote"] + second["wrote"]) == ["alone", "model", "own-0", "own-1", "second alone"]
        assert first["refused"] == second["refused"] == "FileNotFoundError"
        assert 20 <= first["steps"] == second["steps"] < 40
        published, alone, live = shared_server.client.runs().items
        assert first["run"] == second["run"] == published.id
        assert (published.name, alone.name, live.status) == ("published", "alone", "succeeded")
    finally:
        for script in alive(scripts):
            script.kill()
        shared_server.empty()


def announced(*workers):
    return [Announced(name=device, device=device, hardware="", processes=count, run=None) for device, count in workers]


@pytest.mark.parametrize(
    ("need", "workers", "takers"),
    [
        (WorkerRequirement("auto", 2), [("cuda:0", 1), ("cpu", 2)], ["cpu"]),
        (WorkerRequirement("auto", 2), [("cuda:0", 4), ("cpu", 2)], ["cuda:0"]),
        (WorkerRequirement("cpu", 2), [("cuda:0", 4), ("cpu", 1)], ["cuda:0"]),
        (WorkerRequirement("cuda", 2), [("cuda:0", 1), ("cpu", 2)], []),
        (WorkerRequirement("cuda", 4, has_checkpoint=True), [("cuda:0", 1), ("cuda:1", 2), ("cpu", 4)], ["cuda:1"]),
        (WorkerRequirement("auto", 2, has_checkpoint=True), [("cuda:0", 1), ("cuda:1", 2)], ["cuda:1"]),
        (WorkerRequirement("auto", 1), [("cpu", 2)], ["cpu"]),
    ],
)
def test_which_workers_may_take_a_run(need, workers, takers):
    assert [worker.name for worker in need.filter_eligible(announced(*workers))] == takers
    assert ("--device cuda:0,cuda:1" in need.explain_wait(announced(*workers))) == (not takers)


@pytest.mark.parametrize("devices", ["cpu,cuda:0", "auto,auto", "cpu,", "2"])
def test_a_workers_devices_are_of_one_kind(devices, tmp_path, monkeypatch):
    monkeypatch.setenv("GMOOAR_HOME", str(tmp_path))
    assert "as in cuda:0,cuda:1" in gmooar_command("worker", "--device", devices).output
