"""Chooses the device that a run trains on."""

import warnings

import torch

from gmooar.core.capabilities import ChoosesDevice, get_scoring_device
from gmooar.core.problem import BaseProblem
from gmooar.errors import InputError, TrainingError
from gmooar.runtime import devices


def choose_device(asked: str, problem: BaseProblem) -> torch.device:
    """Resolve a spec's `device` for a problem on this machine.

    Args:
        asked: "cpu", "cuda" or "auto", which means a GPU if one works and the problem runs well on it.
        problem: The configured problem.

    Raises:
        InputError: If there is no such device, or the problem's own code cannot run on it.
    """
    if asked == "auto":
        return _find_suitable_gpu(problem) or devices.CPU
    if asked == "cuda" and not devices.probe_cuda():
        raise InputError("device", "no CUDA GPU is available here: use `auto` or `cpu`")
    if asked == "cpu" and get_scoring_device(problem) != devices.CPU:
        cause = f"the problem's own code holds tensors on {get_scoring_device(problem)}: use `auto`, or move them"
        raise InputError("device", cause)
    return torch.device(asked)


def _find_suitable_gpu(problem: BaseProblem) -> torch.device | None:
    gpu = devices.find_gpu()
    if gpu is None:
        return None
    try:
        # A small network is slower on Apple's GPU than on its CPU.
        is_suitable = problem.runs_well_on(gpu) if isinstance(problem, ChoosesDevice) else gpu.type == "cuda"
        return gpu if is_suitable and (gpu == devices.MPS or devices.probe_cuda()) else None
    except TrainingError as error:
        warnings.warn(f"It trains on the CPU. {error}", stacklevel=3)
        return None
