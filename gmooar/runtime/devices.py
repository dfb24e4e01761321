"""Where a run trains, and what differs between the devices."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from gmooar.errors import TrainingError
from gmooar.runtime.memory import machine_bytes

CPU, CUDA, MPS = map(torch.device, ("cpu", "cuda", "mps"))


def cuda_name(index: int | None = None) -> str | None:
    """None if there is no such GPU. Torch also lists one whose driver or chip is too old for it, so it is tried."""
    if not torch.cuda.is_available() or (index or 0) >= torch.cuda.device_count():
        return None
    try:
        torch.ones(1, device=CUDA if index is None else torch.device("cuda", index)).sum().item()
        return torch.cuda.get_device_name(index)
    except RuntimeError as error:
        raise TrainingError(f"The GPU cannot be used: {error}") from error


def listed_gpu() -> torch.device | None:
    return CUDA if torch.cuda.is_available() else MPS if torch.backends.mps.is_available() else None


def for_encoders(asked: str) -> torch.device:
    """They run before there is a problem to ask. `chosen` says so later, if the GPU that was asked for is unfit."""
    with suppress(TrainingError):
        if asked != "cpu" and (gpu := listed_gpu()) and (gpu == MPS or cuda_name()):
            return gpu
    return CPU


def name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def memory_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else machine_bytes()


def with_float64(device: torch.device) -> torch.device:
    """Apple's GPUs have none."""
    return CPU if device.type == "mps" else device


def precise(values: Tensor) -> Tensor:
    return values.to(with_float64(values.device)).double()


@contextmanager
def eval_mode(network: nn.Module) -> Iterator[None]:
    """Eval mode that a backward pass can go through. cuDNN's RNNs refuse one, so they only lose their dropout."""
    modes = {layer: layer.training for layer in network.modules()}
    dropouts = {layer: layer.dropout for layer in modes if isinstance(layer, nn.RNNBase)}
    network.eval()
    for recurrent in dropouts:
        recurrent.training, recurrent.dropout = True, 0.0
    try:
        yield
    finally:
        for recurrent, dropout in dropouts.items():
            recurrent.dropout = dropout
        for layer, training in modes.items():
            layer.training = training


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Torch's random numbers are fixed inside, and go on outside as if nothing had happened."""
    with torch.random.fork_rng([device] * (device.type != "cpu"), device_type=device.type):
        seed_now(seed, device)
        yield


def seed_now(seed: int, device: torch.device) -> None:
    """The CPU and one device, where `torch.manual_seed` takes them all."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def random_state(device: torch.device) -> Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def set_random_state(device: torch.device, state: Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)
