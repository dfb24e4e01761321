"""Without a token, a server answers its own user alone."""

import os
import socket
import subprocess

import pytest

from gmooar_backend.socket_owner import is_another_user

NOBODY = 65534


def status_for_nobody(address, *flags):
    command = ["curl", "--silent", "--noproxy", "*", "--output", "/dev/null", "--write-out", "%{http_code}", *flags]
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return int(subprocess.check_output([*as_root, *as_nobody, *command, address], cwd="/"))


@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="needs the right to act as another user")
def test_another_user_of_the_machine_reads_nothing(server):
    datasets = f"{server.address}/api/v1/datasets"
    assert status_for_nobody(datasets) == status_for_nobody(server.address) == 403
    assert status_for_nobody(datasets, "--header", "X-Forwarded-For: 127.0.0.1") == 403
    assert status_for_nobody(f"{server.address}/api/v1/health") == 200
    assert server.client.datasets().items == []


def test_a_connection_that_was_closed_has_no_owner_to_trust():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        accepted, address = listener.accept()
        with accepted:
            assert not is_another_user(address, listener.getsockname())
            client.close()
            assert is_another_user(address, listener.getsockname())
