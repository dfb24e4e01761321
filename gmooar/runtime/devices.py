"""Where a run trains, and what differs between the devices."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from gmooar.errors import TrainingError
from gmooar.runtime.memory import machine_bytes

CPU, CUDA, MPS = map(torch.device, ("cpu", "cuda", "mps"))


def probe_cuda(index: int | None = None) -> str | None:
    """Try out a CUDA GPU, and return its name.

    Torch also lists a GPU whose driver or chip is too old for it, so a small computation is run there.

    Args:
        index: The GPU's index. By default, the current GPU.

    Returns:
        The name, or None if there is no such GPU.

    Raises:
        TrainingError: If the GPU is listed but cannot be used.
    """
    if not torch.cuda.is_available() or (index or 0) >= torch.cuda.device_count():
        return None
    try:
        torch.ones(1, device=CUDA if index is None else torch.device("cuda", index)).sum().item()
        return torch.cuda.get_device_name(index)
    except RuntimeError as error:
        raise TrainingError(f"The GPU cannot be used: {error}") from error


def find_gpu() -> torch.device | None:
    """Return the GPU that torch reports, CUDA before MPS, or None. It is not tried out."""
    if torch.cuda.is_available():
        return CUDA
    if torch.backends.mps.is_available():
        return MPS
    return None


def choose_encoder_device(asked: str) -> torch.device:
    """Choose the device for pretrained encoders, which run before there is a problem to choose one.

    Args:
        asked: The spec's `device`.

    Returns:
        A working GPU unless the CPU was asked for, and otherwise the CPU. A GPU that was asked for and cannot be used
        is reported later, when the device for training is chosen.
    """
    if asked == "cpu":
        return CPU
    with suppress(TrainingError):
        gpu = find_gpu()
        if gpu and (gpu == MPS or probe_cuda()):
            return gpu
    return CPU


def get_device_name(device: torch.device) -> str:
    """Return the name to show for a `device`: a CUDA GPU's model, "MPS" or "CPU"."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def get_device_memory(device: torch.device) -> int:
    """Measure the total memory of a `device` in bytes. For the CPU and MPS, that is the machine's memory."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else machine_bytes()


def get_float64_device(device: torch.device) -> torch.device:
    """Return `device` if it supports float64, or the CPU for MPS, which does not."""
    return CPU if device.type == "mps" else device


def to_float64(values: Tensor) -> Tensor:
    """Convert `values` to float64, on the CPU if their device lacks that type."""
    return values.to(get_float64_device(values.device)).double()


@contextmanager
def eval_mode(network: nn.Module) -> Iterator[None]:
    """Put a `network` in an eval mode that allows a backward pass, and restore each layer's mode afterwards.

    cuDNN's RNNs refuse a backward pass in eval mode, so they stay in training mode and only lose their dropout.
    """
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
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators of the CPU and of `device` with `seed`, and restore their states afterwards."""
    gpus = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(gpus, device_type=device.type):
        seed_generators(seed, device)
        yield


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and of one `device` with `seed`. `torch.manual_seed` would seed every GPU."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def get_random_state(device: torch.device) -> Tensor:
    """Return the state of the default generator of a `device`."""
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def set_random_state(device: torch.device, state: Tensor) -> None:
    """Restore the default generator of a `device` to a `state` that `get_random_state` returned."""
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)
