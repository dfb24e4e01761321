"""Two habits of CUDA, imitated on the CPU: it starts on GPU 0, and its graphs reuse the memory of their results."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from gmooar.core.optimizers import GradientAccumulator

SCRIPT = """
from unittest import mock
import torch

current, started = [0], []
driver = {"device_count": lambda: 4, "current_device": lambda: current[-1], "set_device": current.append}
runtime = {"_cuda_init": lambda: started.append(1), "_cuda_getDeviceCount": lambda: 4}
torch.cuda._queued_calls.clear()  # torch's checks of a real GPU
with mock.patch.multiple(torch.cuda, _cudart=object(), **driver):
    with mock.patch.multiple(torch._C, create=True, **runtime):
        import gmooar
        print(len(started), current[-1])
        torch.cuda.init()  # as the script's first tensor on "cuda" does
        print(len(started), current[-1])
"""


@pytest.mark.long
def test_under_torchrun_cuda_starts_on_the_processs_own_gpu_and_not_on_import():
    environment = os.environ | {"LOCAL_RANK": "2"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["0 0", "1 2"]


def test_accumulated_gradients_survive_a_pass_that_reuses_their_memory():
    weight, reused, accumulator = nn.Parameter(torch.zeros(2)), torch.zeros(2), GradientAccumulator(3)
    for accumulator.batch, gradient in enumerate([1.0, 2.0, 6.0]):
        weight.grad = reused.fill_(gradient)
        accumulator.add([weight])
    assert weight.grad.tolist() == [3, 3]
