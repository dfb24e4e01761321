"""How much memory this machine, or its container, has, and how to tell that it has run out."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# Only CUDA's allocator has an error class of its own. Those of the CPU and of Apple's GPUs raise a RuntimeError.
_ALLOCATOR_MESSAGES = ("DefaultCPUAllocator", "std::bad_alloc", "Cannot allocate memory", "out of memory")


def machine_bytes() -> int:
    """Measure the memory of this machine, or of its container if that has less."""
    if sys.platform == "win32":
        import psutil  # imported here, since training a network does not need it on other systems

        return psutil.virtual_memory().total
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(total, int(_CONTAINER_LIMIT.read_text()))
    return total


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether an `error` means that an allocation failed, in Python, numpy or torch, on any device."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return type(error) is RuntimeError and any(message in str(error) for message in _ALLOCATOR_MESSAGES)
