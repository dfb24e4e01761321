"""Setting up a run's process group: under torchrun, within a script's own group, or among a worker's processes."""

import atexit
import functools
import os
import secrets
import socket
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from torch.distributed import FileStore, PrefixStore, rendezvous  # type: ignore[attr-defined]

from gmooar.errors import InputError
from gmooar.runtime import once
from gmooar.runtime.local_gpu import select_local_gpu
from gmooar.runtime.processes import SINGLE_PROCESS, LostProcessError, Processes

_TIMEOUT = timedelta(minutes=30)  # Gloo's default


def _has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _count_launched() -> int:
    if _has_group():
        return distributed.get_world_size()
    return int(os.environ.get("WORLD_SIZE", 1)) if {"RANK", "MASTER_ADDR"} <= os.environ.keys() else 1


def _take_own_gpu() -> None:
    gpus = torch.cuda.device_count()
    if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > gpus:
        cause = f"each process needs a GPU of its own, and this machine has {gpus}: start fewer, or use `cpu`"
        raise InputError("device", cause)
    select_local_gpu()


@atexit.register
def _destroy_group() -> None:
    """Destroy the process group at exit, since Gloo's threads may otherwise abort the interpreter."""
    if _has_group():
        distributed.destroy_process_group()


@functools.cache
def _create_groups(world: object, gpu: bool) -> Processes:
    """Create separate process groups, so that a script's own may have any backend. They are cached for each `world`."""
    gloo = distributed.new_group(backend="gloo")
    nccl = distributed.new_group(backend="nccl") if gpu else None
    once.set_store(distributed.distributed_c10d._get_default_store(), distributed.get_rank())
    return Processes(distributed.get_rank(), distributed.get_world_size(), gloo, nccl)


def _make_fresh_store(store: Any, rank: int, count: int) -> Any:
    """Return a view of torchrun's store under a prefix that no earlier attempt has used.

    After a restart, the store still holds the addresses of dead processes. Machines may count restarts differently, so
    that count cannot be the prefix. Instead, rank 0 draws one, and sends it to each process under a random key that the
    process has chosen.
    """
    token = secrets.token_hex()
    if rank > 0:
        store.set(f"gmooar/asks/{rank}", token)
        prefix = store.get(f"gmooar/told/{token}").decode()
        store.add(prefix, 1)  # acknowledges it
        return PrefixStore(prefix, store)
    deadline = time.monotonic() + _TIMEOUT.total_seconds()
    while store.add(token, 0) < count - 1:
        if time.monotonic() > deadline:
            raise LostProcessError("Not all of the processes have called `fit`. To train in one, give `processes=1`.")
        for other in range(1, count):
            other_token = store.get(f"gmooar/asks/{other}").decode()
            store.set(f"gmooar/told/{other_token}", token)
        time.sleep(0.02)
    return PrefixStore(token, store)


def init_distributed(asked: int | None, device: str) -> Processes:
    """Join the other processes of a run, if several were launched. Every one of them must call this.

    Args:
        asked: The spec's `training.processes`. None takes all that were launched, and 1 trains alone.
        device: The spec's `device`.

    Raises:
        InputError: If another number of processes was launched, or there are fewer GPUs than local processes.
        LostProcessError: If the others do not join in time.
    """
    launched = _count_launched()
    if asked not in (None, 1, launched):
        cause = f"it asks for {asked}, and {launched} {'was' if launched == 1 else 'were'} started"
        raise InputError(("training", "processes"), f"{cause}: use `torchrun --nproc-per-node {asked}`")
    if asked == 1 or launched == 1:
        return SINGLE_PROCESS
    gpu = device != "cpu" and torch.cuda.is_available()
    if gpu:
        _take_own_gpu()
    if not _has_group():
        store, rank, count = next(rendezvous("env://", timeout=_TIMEOUT))
        distributed.init_process_group("gloo", store=_make_fresh_store(store, rank, count), rank=rank, world_size=count)
    return _create_groups(distributed.group.WORLD, gpu)


def init_on_loopback(file: Path, rank: int, count: int, device: str) -> Processes:
    """Join a group of processes on one machine, which listen only on the loopback interface.

    Args:
        file: The rendezvous file, which no earlier group may have used.
        rank: This process's rank.
        count: The number of processes.
        device: The spec's `device`.
    """
    import psutil  # imported here, since a run outside the service does not need it

    loopback = next(
        interface
        for interface, addresses in psutil.net_if_addrs().items()
        if any(address.family == socket.AF_INET and address.address == "127.0.0.1" for address in addresses)
    )
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = FileStore(str(file), count)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=count)
    return _create_groups(distributed.group.WORLD, device != "cpu" and torch.cuda.is_available())
