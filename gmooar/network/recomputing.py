"""Gradient checkpointing runs layers again during the backward pass, when their solution is no longer in place."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch.utils import checkpoint

from gmooar.core.weights import weights_lock

if TYPE_CHECKING:
    from gmooar.core.conditioner import Solution


@contextmanager
def running(solution: "Solution") -> Iterator[None]:
    """Puts a solution in place, and has each checkpointed function put it there again.

    Torch has no public way in to a call that the caller's code makes. The reentrant form gives the same values as
    the other, but cannot differentiate by chosen weights, so it is not used.
    """

    def bound(function: Callable[..., Any], args: Any, kwargs: Any, **options: Any) -> Any:
        def again(*args: Any, **kwargs: Any) -> Any:
            with solution():
                return function(*args, **kwargs)

        options["use_reentrant"] = False
        return usual(again, args, kwargs, **options)

    with weights_lock, solution():
        usual = checkpoint._checkpoint_impl
        checkpoint._checkpoint_impl = bound
        try:
            yield
        finally:
            checkpoint._checkpoint_impl = usual
