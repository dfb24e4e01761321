"""Asks Linux which user opened a connection to this machine's loopback address."""

import ipaddress
import os
import socket
import struct
import sys

Address = tuple[str, int]

# From the kernel's sock_diag(7) interface.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")
_ANY = 0xFFFFFFFF
_OWNER_OFFSET = _HEADER.size + 64


def is_another_user(client: Address, server: Address) -> bool:
    """Return whether a connection comes from a user of this machine other than this process's user and root.

    Args:
        client: The host and port of the connection's remote end.
        server: The host and port of its local end.

    Returns:
        False wherever the system cannot tell: on systems other than Linux, and for a client outside this network
        namespace. True if the client has already closed its socket, whose owner is then unknown.
    """
    if sys.platform != "linux":
        return False
    try:
        answer = _look_up(client, server)
    except (OSError, ValueError):
        return False
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:  # no such socket
        return False
    user, inode = struct.unpack_from("=II", answer, _OWNER_OFFSET)
    is_closed = inode == 0  # the kernel then reports root, whoever had opened it
    return is_closed or user not in (0, os.geteuid())


def _look_up(client: Address, server: Address) -> bytes:
    """Return the kernel's sock_diag answer about the client's end of a TCP connection."""
    source = ipaddress.ip_address(client[0])
    destination = ipaddress.ip_address(server[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    query = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ANY)
    query += struct.pack("!HH16s16s", client[1], server[1], source.packed, destination.packed)
    query += struct.pack("=III", 0, _ANY, _ANY)  # on any interface, with any cookie
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + query)
        return kernel.recv(4096)
