"""`gmooar serve` on a full disk, and on systems other than Linux with no GPU."""

import contextlib
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.support import tables
from tests.support.programs import program
from tests.support.server import ENDLESS, QUICK, Server, alive, until

LIKE_WINDOWS = """
import multiprocessing.context, os, signal
del multiprocessing.context._concrete_contexts["forkserver"], os.killpg, os.setsid, signal.SIGHUP
multiprocessing.get_all_start_methods = lambda: ["spawn"]
"""
# The driver's own list has a GPU, and CUDA then does not start.
OLD_DRIVER = """
import sys
if "multiprocessing" in " ".join(sys.orig_argv):
    import torch
    def start():
        raise RuntimeError("The NVIDIA driver on your system is too old")
    torch.cuda._raw_device_count_nvml, torch._C._cuda_init = lambda: 1, start
"""


@pytest.fixture
def every_python_runs(tmp_path, monkeypatch):
    def first(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return first


@pytest.mark.long
def test_with_no_fork_server_and_no_process_groups(tmp_path, every_python_runs):
    every_python_runs(LIKE_WINDOWS)
    with Server(tmp_path / "home") as server:
        assert server.client.submit(QUICK).wait(120).status == "succeeded"
        run = server.started(ENDLESS)
        processes = server.descendants()
        commands = " ".join(word for process in alive(processes) for word in process.cmdline())
        assert ("spawn_main" in commands, "forkserver" in commands) == (True, False)
    until(lambda: not alive(processes))
    with Server(tmp_path / "home", "--workers", "0") as server:
        assert (server.client.run(run.id).status, server.client.run(run.id).checkpoint_step > 0) == ("queued", True)


@pytest.mark.long
def test_an_old_driver_leaves_a_cpu_worker_and_a_closed_terminal_hands_its_run_back(tmp_path, every_python_runs, capfd):
    every_python_runs(OLD_DRIVER)
    with Server(tmp_path / "home") as server:
        run, processes = server.started(ENDLESS), server.descendants()
        assert [worker.device for worker in server.client.health().workers] == ["cpu"]
        server.process.send_signal(signal.SIGHUP)
        assert (server.process.wait(60), alive(processes)) == (0, [])
    assert "trains on the CPU. The GPU cannot be used: The NVIDIA driver" in capfd.readouterr().err
    with Server(tmp_path / "home", "--workers", "0", launcher=["nohup"]) as server:
        server.process.send_signal(signal.SIGHUP)
        assert "The worker shut down" in server.client.log(run.id)
        assert server.client.run(run.id).checkpoint_step > 0
        with pytest.raises(psutil.TimeoutExpired):
            psutil.Process(server.process.pid).wait(1)


@pytest.mark.long
def test_a_full_disk_is_reported_and_room_can_be_made(tmp_path, fair_model, loans):
    mounting = f'mount -t tmpfs -o size=12m tmpfs "{tmp_path}" && exec "$@"'
    launcher = [program(["unshare"], "util-linux"), "--map-root-user", "--mount", "sh", "-c", mounting, "sh"]
    with Server(tmp_path, "--workers", "0", launcher=launcher) as server:
        client, home = server.client, Path(f"/proc/{server.process.pid}/root{tmp_path}")
        dataset, queued = client.upload("loans.csv", tables.csv(loans)), client.submit(QUICK)
        published = client.publish(fair_model)

        def fill():
            with contextlib.suppress(OSError), (home / "filler").open("ab", buffering=0) as filler:
                for _ in range(4000):
                    filler.write(bytes(4096))

        fill()
        assert (client.health().status, client.health().disk) == ("degraded", "full")
        refused = server.http.post("/datasets", files={"file": ("a.csv", tables.csv(loans))})
        assert (refused.status_code, "disk is full" in refused.text) == (503, True)
        for path in (f"/runs/{queued.id}", f"/runs/{published.id}", f"/datasets/{dataset.id}"):
            fill()
            assert server.http.delete(path).is_success
        assert [path for path in (home / "files").rglob("*") if path.is_file()] == []
        (home / "filler").unlink()
        assert (client.health().status, client.upload("loans.csv", tables.csv(loans)).rows) == ("ok", 3000)
