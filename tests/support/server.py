"""A real `gmooar serve` in its own process."""

import os
import re
import signal
import socket
import subprocess
import sys
import time

import httpx
import psutil

import gmooar
from gmooar.storage.model_folder import read_model
from gmooar_backend.store.files import Files

QUICK = {"problem": {"kind": "dtlz2"}, "training": {"steps": 40}}
ENDLESS = {"problem": {"kind": "dtlz2"}, "training": {"steps": 1_000_000}}


def until(condition, seconds=90):
    """The first true value of `condition`. The limit is there to end a hang, not to measure speed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


def trainers_under(process):
    """Training processes are the children of a worker's fork server."""

    def forked(child):
        try:
            return "forkserver" in " ".join(child.parent().cmdline())
        except psutil.Error:
            return False

    return list(filter(forked, alive(psutil.Process(process.pid).children(recursive=True))))


def environment_with(settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GMOOAR_")}
    return inherited | {f"GMOOAR_{name.upper()}": str(value) for name, value in settings.items()}


class Worker:
    """A `gmooar worker` with a home of its own, as on another machine."""

    def __init__(self, home, device="cpu", **settings):
        command = [sys.executable, "-m", "gmooar_cli", "worker", "--device", device, "--home", str(home)]
        self.process = subprocess.Popen(command, env=environment_with(settings), process_group=0)
        self.name = f"{socket.gethostname()}-{self.process.pid}"

    def family(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.wait(60)


class Server:
    def __init__(self, home, *flags, launcher=(), **settings):
        """A `launcher` is given the command as its last arguments, and must become it."""
        self.home, self.flags, self.launcher, self.settings, self.port = home, flags, launcher, settings, 0
        self.start()

    def start(self):
        """After `interrupt`, on the same port."""
        flags = ["--port", str(self.port), "--home", str(self.home), *self.flags]
        self.process = subprocess.Popen(
            [*self.launcher, sys.executable, "-m", "gmooar_cli", "serve", *flags],
            env=environment_with(self.settings),
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        self.address = re.search(r"http://\S+", self.process.stdout.readline()).group()
        self.port = int(self.address.rpartition(":")[2])
        self.client = gmooar.Client(self.address, self.settings.get("token"))
        self.http = httpx.Client(base_url=f"{self.address}/api/v1", timeout=120, trust_env=False)

    def files(self, folder):
        return Files(self.settings.get("storage_url") or str(self.home / "files")).list_files(folder)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def has_torch(self):
        return any("libtorch" in part.path for part in psutil.Process(self.process.pid).memory_maps())

    def trainers(self):
        return trainers_under(self.process)

    def checkpointed(self, spec):
        """A run whose first checkpoint counts, as a second is being written."""
        run, seen = self.client.submit(spec), set()
        until(lambda: seen.update(self.files(f"runs/{run.id}")) or len(seen) > 1)
        return run

    def started(self, spec):
        """A run that has sent its first snapshot."""
        run = self.client.submit(spec)
        until(lambda: self.client.snapshots(run.id).items)
        return run

    def publish_as_it_is(self, folder):
        """Send a saved model's files unchecked, as a caller without our client can."""
        return self.client._publish(read_model(folder), {})

    def empty(self):
        while runs := self.client.runs().items:
            for run in runs:
                self.client.delete(run.id)
        while datasets := self.client.datasets().items:
            for dataset in datasets:
                self.client.delete_dataset(dataset.id)

    def interrupt(self):
        """Ctrl-C, which a terminal sends to the whole process group."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        self.process.wait(60)
        self.process.stdout.close()
        self.http.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.interrupt()
