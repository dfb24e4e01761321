"""Short runs over four workers on PostgreSQL, Redis and S3, with a seeded kill every few seconds."""

import argparse
import collections
import contextlib
import os
import random
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import print_head, print_row, train
from gmooar_backend.store.leases import MAX_DEATHS
from tests.support.programs import S3, Postgres, Redis
from tests.support.server import Server, Worker, alive, trainers_under, until

SPEC = {"problem": {"kind": "dtlz2"}, "training": {"steps": 120}}


def main(runs: int, seed: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    model, snapshots = train(SPEC)
    chance, kills, processes = random.Random(seed), collections.Counter(), set()
    with contextlib.ExitStack() as stack:
        postgres, redis, s3 = (stack.enter_context(service()) for service in (Postgres, Redis, S3))
        os.environ.update(s3.environment)
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {"database_url": postgres.new_database(), "broker_url": redis.url, "storage_url": s3.new_bucket()}
        settings |= {"lease_seconds": 8, "checkpoint_seconds": 0.2}
        client = stack.enter_context(Server(home, "--workers", "0", **settings)).client
        workers = [stack.enter_context(Worker(home, **settings)) for _ in range(4)]
        until(lambda: len(client.health().workers) == 4)
        ids, started = [client.submit(SPEC).id for _ in range(runs)], time.monotonic()
        until(lambda: client.runs("queued").total < runs)
        while time.monotonic() - started < 60 + 10 * runs:
            if not client.runs("queued").total + client.runs("running").total:
                if kills["training processes"]:
                    break
                # A few short runs can all end during one slow answer, as while the server imports torch.
                ids.append(client.submit(SPEC).id)
            # A run on its last try is spared, so that a failure is a fault of ours and not of the dice.
            spared = {run.worker for run in client.runs("running").items if run.attempt >= MAX_DEATHS}
            index, whole = chance.randrange(4), chance.random() < 0.3
            processes.update(process for worker in workers for process in worker.family())
            if whole and workers[index].name not in spared:
                workers[index].process.kill()
                workers[index] = stack.enter_context(Worker(home, **settings))
                kills["workers"] += 1
            elif training := [
                p for worker in workers if worker.name not in spared for p in trainers_under(worker.process)
            ]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    training[index % len(training)].kill()
                    kills["training processes"] += 1
            time.sleep(chance.uniform(2, 5) if kills.total() else 0.05)
        seconds, ended = time.monotonic() - started, [client.run(run_id) for run_id in ids]
        done = [run.id for run in ended if run.status == "succeeded"]
        faults = {
            "Not succeeded": len(ids) - len(done),
            "Finished twice": sum(client.log(run_id).count("Finished") != 1 for run_id in done),
            "With a gap": sum([s.step for s in client.snapshots(i).items] != [s.step for s in snapshots] for i in done),
            "On another front": sum(client.front(run_id) != model.front() for run_id in done),
        }
        processes.update(psutil.Process().children(recursive=True))
    time.sleep(5)
    faults["Processes left"] = len(alive(processes))
    print_head("Runs", "Seconds", *(f"Killed {what}" for what in kills), "Resumed from a checkpoint", *faults)
    print_row(
        [len(ids), f"{seconds:.0f}", *kills.values(), sum(bool(r.resumed_from_step) for r in ended), *faults.values()]
    )
    raise SystemExit(any(faults.values()))


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--runs", type=int, default=200)
    options.add_argument("--seed", type=int, default=0)
    main(**vars(options.parse_args()))
