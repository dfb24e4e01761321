"""A GPU for each process under torchrun. This runs when `gmooar` is imported, so it loads torch only if it must."""

import os


def select_local_gpu() -> None:
    """Make `"cuda"` mean the GPU of this process's local rank, unless the script has chosen another."""
    import torch

    index = int(os.environ.get("LOCAL_RANK", 0))
    if index < torch.cuda.device_count() and torch.cuda.current_device() == 0:
        torch.cuda.set_device(index)


def select_local_gpu_when_cuda_starts() -> None:
    """Arrange for the tensors that a script makes before `fit` to land on the GPU that it will train on.

    Starting CUDA now would take memory on a GPU even in a run on the CPU, and would break forked processes. Torch's
    queue of calls for that moment has no public name. It runs before a script's own `set_device`, which overrides it.
    """
    if int(os.environ.get("LOCAL_RANK", 0)) > 0:
        import torch

        torch.cuda._lazy_call(select_local_gpu)
