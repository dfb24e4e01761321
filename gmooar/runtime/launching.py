"""Finds the other processes of a run: those that torchrun started, or a script's own group, or a worker's."""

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
from gmooar.runtime.processes import ALONE, LostProcessError, Processes

_PATIENCE = timedelta(minutes=30)  # as Gloo's


def _has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _launched() -> int:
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
def _leave() -> None:
    """Gloo's threads may abort a Python that exits under them."""
    if _has_group():
        distributed.destroy_process_group()


@functools.cache
def _members(world: object, gpu: bool) -> Processes:
    """Groups of our own, so that a script's may have any backend. They are kept for as long as its `world`."""
    gloo, nccl = distributed.new_group(backend="gloo"), distributed.new_group(backend="nccl") if gpu else None
    once.among(distributed.distributed_c10d._get_default_store(), distributed.get_rank())
    return Processes(distributed.get_rank(), distributed.get_world_size(), gloo, nccl)


def _unused(store: Any, rank: int, count: int) -> Any:
    """A part of torchrun's store that is this attempt's. After a restart, the rest holds dead processes' addresses.

    Machines may count restarts differently. So the leader names the part, to each process under a key of its choosing.
    """
    own = secrets.token_hex()
    if rank > 0:
        store.set(f"gmooar/asks/{rank}", own)
        store.add(name := store.get(f"gmooar/told/{own}").decode(), 1)
        return PrefixStore(name, store)
    deadline = time.monotonic() + _PATIENCE.total_seconds()
    while store.add(own, 0) < count - 1:
        if time.monotonic() > deadline:
            raise LostProcessError("Not all of the processes have called `fit`. To train in one, give `processes=1`.")
        for other in range(1, count):
            store.set(f"gmooar/told/{store.get(f'gmooar/asks/{other}').decode()}", own)
        time.sleep(0.02)
    return PrefixStore(own, store)


def joined(asked: int | None, device: str) -> Processes:
    """`asked` and `device` are a spec's. Every process that was launched must call it."""
    launched = _launched()
    if asked not in (None, 1, launched):
        cause = f"it asks for {asked}, and {launched} {'was' if launched == 1 else 'were'} started"
        raise InputError(("training", "processes"), f"{cause}: use `torchrun --nproc-per-node {asked}`")
    if asked == 1 or launched == 1:
        return ALONE
    if gpu := device != "cpu" and torch.cuda.is_available():
        _take_own_gpu()
    if not _has_group():
        store, rank, count = next(rendezvous("env://", timeout=_PATIENCE))
        distributed.init_process_group("gloo", store=_unused(store, rank, count), rank=rank, world_size=count)
    return _members(distributed.group.WORLD, gpu)


def on_loopback(file: Path, rank: int, count: int, device: str) -> Processes:
    """A group of one machine's processes, which listen on no other address. They meet at `file`, which must be new."""
    import psutil  # which a run outside the service does without

    interfaces = psutil.net_if_addrs().items()
    loopback = next(
        name for name, own in interfaces if any(a.family == socket.AF_INET and a.address == "127.0.0.1" for a in own)
    )
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = FileStore(str(file), count)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=count)
    return _members(distributed.group.WORLD, device != "cpu" and torch.cuda.is_available())
