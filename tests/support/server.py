"""A real `gmooar serve` in its own process."""

import os
import re
import signal
import subprocess
import sys
import time

import httpx
import psutil

import gmooar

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


class Server:
    def __init__(self, home, *flags, **settings):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GMOOAR_")}
        environment |= {f"GMOOAR_{name.upper()}": str(value) for name, value in settings.items()}
        command = [sys.executable, "-m", "gmooar_cli", "serve", "--port", "0", "--home", str(home), *flags]
        self.home = home
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, process_group=0)
        self.address = re.search(r"http://\S+", self.process.stdout.readline()).group()
        self.client = gmooar.Client(self.address)
        self.http = httpx.Client(base_url=f"{self.address}/api/v1", timeout=120, trust_env=False)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def trainers(self):
        return [process for process in alive(self.descendants()) if "gmooar_worker.trainer" in process.cmdline()]

    def started(self, spec):
        """A run that has sent its first snapshot."""
        run = self.client.submit(spec)
        until(lambda: self.client.snapshots(run.id).items)
        return run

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
