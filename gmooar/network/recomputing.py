"""Keeps a solution in place for gradient checkpointing, which runs layers again during the backward pass.

Torch has no public way into a `checkpoint` call that the user's code makes. So two of its classes are replaced for
the length of a forward pass. A network without checkpointing never reaches them, and runs on any version of torch.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import checkpoint

from gmooar.core.weights import weights_lock

if TYPE_CHECKING:
    from gmooar.core.conditioner import Solution


@contextmanager
def use_solution(solution: "Solution") -> Iterator[None]:
    """Put a solution in place, and have each checkpointed function put it there again when it is recomputed.

    Args:
        solution: Returns the context in which the base model is one solution. `nullcontext` leaves the model as it is.

    Raises:
        RuntimeError: If the network uses gradient checkpointing, and this version of torch has changed how it works.
    """
    with weights_lock, solution(), _replace_in_torch("CheckpointFunction", _NonReentrant), _bind_recomputing(solution):
        yield


class _NonReentrant:
    """Treats `use_reentrant=True` as `False`, which gives the same values and can differentiate by chosen weights."""

    @staticmethod
    def apply(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        return checkpoint.checkpoint(function, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state)


def _bind_recomputing(solution: "Solution") -> AbstractContextManager[None]:
    """Wrap the function that each checkpoint keeps for the backward pass, or else refuse checkpoints."""
    frame_class: Any = getattr(checkpoint, "_CheckpointFrame", None)
    if not _takes_recompute_function(frame_class):
        # Checkpointing is built on these hooks, so torch raises this message as soon as it is used.
        return torch.autograd.graph.disable_saved_tensors_hooks(
            f"gmooar does not support gradient checkpointing on torch {torch.__version__}, which has changed how it "
            "works. Turn checkpointing off in the network, or upgrade gmooar."
        )

    def create_frame(recompute_fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def recompute(*inputs: Any, **named_inputs: Any) -> Any:
            with solution():
                return recompute_fn(*inputs, **named_inputs)

        return frame_class(recompute, *args, **kwargs)

    create_frame.__wrapped__ = frame_class  # type: ignore[attr-defined]
    return _replace_in_torch("_CheckpointFrame", create_frame)


def _takes_recompute_function(frame_class: Any) -> bool:
    return frame_class is not None and _get_first_parameter_name(inspect.unwrap(frame_class)) == "recompute_fn"


@cache
def _get_first_parameter_name(function: Callable[..., Any]) -> str | None:
    return next(iter(inspect.signature(function).parameters), None)


@contextmanager
def _replace_in_torch(name: str, replacement: object) -> Iterator[None]:
    original = getattr(checkpoint, name, None)
    setattr(checkpoint, name, replacement)
    try:
        yield
    finally:
        setattr(checkpoint, name, original)
