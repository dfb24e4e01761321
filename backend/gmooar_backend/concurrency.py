"""Concurrency limits for expensive requests.

Expensive routes wait on an async semaphore, so a queued request holds no thread and cheap requests are still answered.
A request that turns out to be slow releases its slot and goes on running. One whose caller disconnects is stopped.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Depends, HTTPException, Request

from gmooar.runtime.cancellation import Caller, CallerLeftError, bind_caller

_RETRY_SECONDS = 2
_GENERATION_SLOTS = 2
_MAX_WAITING_GENERATIONS = 8
_SLOW_SECONDS = 0.1
"""The time after which a request counts as slow, and the interval between checks for a disconnect."""


class ConcurrencyLimiter:
    """A limit on concurrent requests: a few slots, a bounded queue, and extra room for slow requests.

    Args:
        slots: How many requests hold a slot at once.
        most_waiting: How many requests are admitted beyond the slots, waiting or slow. More get a 429.
        most_slow: How many slow requests may run without a slot. Further ones keep theirs.
        slow_in_models_only: Whether a request keeps its slot until it runs a model.
    """

    def __init__(self, slots: int, most_waiting: int, most_slow: int = 0, slow_in_models_only: bool = False) -> None:
        self._semaphore = asyncio.Semaphore(slots)
        self._slots = slots
        self._most_waiting = most_waiting
        self._most_slow = most_slow
        self._slow_in_models_only = slow_in_models_only
        self._admitted = 0
        self._slow: set[Caller] = set()

    @asynccontextmanager
    async def admit(self, request: Request, watched: bool = True) -> AsyncIterator[None]:
        """Wait for a slot, and hold it inside the block.

        Args:
            request: The request that needs the slot.
            watched: Whether to release the slot early if the work is slow, and to stop the work if its caller leaves.

        Raises:
            HTTPException: 429 if too many requests are waiting, or 408 if the caller has disconnected.
        """
        if self._admitted >= self._slots + self._most_waiting:
            cause = f"the server is busy: {self._most_waiting:,} requests wait, which is the limit (GMOOAR_MAX_WAITING)"
            raise HTTPException(429, cause, {"Retry-After": str(_RETRY_SECONDS)})
        self._admitted += 1
        try:
            async with self._hold_slot(request, watched):
                yield
        except CallerLeftError:
            raise HTTPException(408, "the caller left before the answer was ready") from None
        finally:
            self._admitted -= 1

    @asynccontextmanager
    async def _hold_slot(self, request: Request, watched: bool) -> AsyncIterator[None]:
        await self._semaphore.acquire()
        caller = Caller()
        watcher = asyncio.create_task(self._watch(request, caller)) if watched else None
        try:
            if await request.is_disconnected():
                raise CallerLeftError
            with bind_caller(caller):
                yield
        finally:
            caller.is_answered = True
            if watcher is not None:
                watcher.cancel()
            if caller in self._slow:
                self._slow.remove(caller)
            else:
                self._semaphore.release()

    async def _watch(self, request: Request, caller: Caller) -> None:
        """Release the slot of a slow request, and flag a caller that has disconnected.

        The loop also ends on `is_answered`, since `is_disconnected` can swallow the task's cancellation.
        """
        await asyncio.sleep(_SLOW_SECONDS)
        while not caller.is_answered:
            may_release = caller.runs_a_model or not self._slow_in_models_only
            if may_release and caller not in self._slow and len(self._slow) < self._most_slow:
                self._slow.add(caller)
                self._semaphore.release()
            if await request.is_disconnected():
                caller.has_left = True
            await asyncio.sleep(_SLOW_SECONDS)


def create_limiters(most_waiting: int) -> dict[str, ConcurrencyLimiter]:
    """Create one limiter for each kind of expensive request, by name.

    They are separate so that a slider never waits for an upload or a batch of rows. Together they hold at most 22 of
    the server's 40 threads.

    Args:
        most_waiting: How many requests of each kind may wait.
    """
    slots = min(max(os.cpu_count() or 1, 2), 4)  # more would only queue for the interpreter's lock
    return {
        "exploring": ConcurrencyLimiter(slots, most_waiting, most_slow=4),
        "computing": ConcurrencyLimiter(slots, most_waiting, most_slow=4),
        # Parsing a file is what takes the memory, so only a request that is past parsing releases its slot.
        "reading": ConcurrencyLimiter(2, most_waiting, most_slow=2, slow_in_models_only=True),
        "writing": ConcurrencyLimiter(_GENERATION_SLOTS, min(most_waiting, _MAX_WAITING_GENERATIONS)),
    }


def _limit_with(name: str, only_with_parameter: str | None = None) -> list[Any]:
    """Return route dependencies that hold a slot of the limiter `name`, always or only with a given query parameter.

    The slot is released before the response is sent, or a slow download would keep it.
    """

    async def hold_slot(request: Request) -> AsyncIterator[None]:
        if only_with_parameter is not None and only_with_parameter not in request.query_params:
            yield
            return
        async with request.app.state.limiters[name].admit(request):
            yield

    return [Depends(hold_slot, scope="function")]


async def _hold_generation_slot(request: Request) -> AsyncIterator[None]:
    """Hold a slot until the response has been sent. The route itself checks whether its caller has disconnected."""
    async with request.app.state.limiters["writing"].admit(request, watched=False):
        yield


EXPLORE_LIMIT = _limit_with("exploring")
"""The `dependencies` of a route that a slider or a choice calls, and that takes no batch of rows."""
EXPLORE_LIMIT_IF_THRESHOLD = _limit_with("exploring", only_with_parameter="threshold")
"""The `dependencies` of a route that returns stored metrics, and recomputes them only if given a threshold."""
COMPUTE_LIMIT = _limit_with("computing")
"""The `dependencies` of any other route that runs a model, or checks a problem against a table."""
UPLOAD_LIMIT = _limit_with("reading")
"""The `dependencies` of a route that reads a whole file."""
GENERATE_LIMIT = [Depends(_hold_generation_slot, scope="request")]
"""The `dependencies` of a route whose response is computed while it is streamed."""
