"""torchrun listens on every address, so it runs in a network of its own, which has only loopback."""

import contextlib
import os
import shlex
import subprocess
import sys

import psutil

from tests.support.programs import program


def _node(nodes, rank, per_node, arguments):
    place = ["--nnodes", nodes, "--node-rank", rank, "--nproc-per-node", per_node, "--master-addr", "127.0.0.1"]
    return shlex.join(map(str, [sys.executable, "-m", "torch.distributed.run", *place, *arguments]))


@contextlib.contextmanager
def torchrun(log, *arguments, nodes=1, per_node=2):
    """A process that ends when all nodes have, and with 0 only if all did."""
    started = [f"{_node(nodes, rank, per_node, arguments)} & node{rank}=$!" for rank in range(nodes)]
    awaited = [f"wait $node{rank} || failed=1" for rank in range(nodes)]
    script = "\n".join([f"{program(['ip'], 'iproute2', ['/usr/sbin'])} link set lo up", *started, *awaited])
    isolated = [program(["unshare"], "util-linux"), "--map-root-user", "--net", "sh", "-c", f"{script}\nexit $failed"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with log.open("w") as output:
        launcher = psutil.Popen(isolated, env=environment, stdout=output, stderr=subprocess.STDOUT)
    try:
        yield launcher
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in (*launcher.children(recursive=True), launcher):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        launcher.wait()
