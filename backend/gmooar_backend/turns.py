"""Limits on how many heavy requests run at once.

A heavy route names a lane, and waits for one of its places without a thread, so light requests are answered meanwhile.
A request that turns out to be slow gives up its place and runs on beside the lane. One whose caller leaves is stopped.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Depends, HTTPException, Request

from gmooar.runtime.cancellation import Caller, CallerLeftError, working_for

_RETRY_SECONDS = 2
_WRITTEN_AT_ONCE, _WAITING_TO_BE_WRITTEN = 2, 8
_SLOW_SECONDS = 0.1
"""A request is slow after so long. Its caller is looked for as often."""


class Lane:
    """A queue for a few places, with room beside it for slow requests."""

    def __init__(self, at_once: int, most_waiting: int, most_slow: int = 0, slow_in_models_only: bool = False) -> None:
        """Set a lane's limits.

        Args:
            at_once: How many places it has.
            most_waiting: How many requests it takes beyond its places, waiting or slow. More get a 429.
            most_slow: How many slow requests may run without a place. Further ones keep theirs.
            slow_in_models_only: Whether a request keeps its place until it runs a model.
        """
        self._places = asyncio.Semaphore(at_once)
        self._at_once, self._most_waiting = at_once, most_waiting
        self._most_slow, self._slow_in_models_only = most_slow, slow_in_models_only
        self._admitted = 0
        self._slow: set[Caller] = set()

    @asynccontextmanager
    async def turn(self, request: Request, watched: bool = True) -> AsyncIterator[None]:
        """Wait for a place, and hold it inside. If `watched`, also act when the work is slow or its caller leaves."""
        if self._admitted >= self._at_once + self._most_waiting:
            cause = f"the server is busy: {self._most_waiting:,} requests wait, which is the limit (GMOOAR_MAX_WAITING)"
            raise HTTPException(429, cause, {"Retry-After": str(_RETRY_SECONDS)})
        self._admitted += 1
        try:
            async with self._place(request, watched):
                yield
        except CallerLeftError:
            raise HTTPException(408, "the caller left before the answer was ready") from None
        finally:
            self._admitted -= 1

    @asynccontextmanager
    async def _place(self, request: Request, watched: bool) -> AsyncIterator[None]:
        await self._places.acquire()
        caller = Caller()
        watcher = asyncio.create_task(self._watch(request, caller)) if watched else None
        try:
            if await request.is_disconnected():
                raise CallerLeftError
            with working_for(caller):
                yield
        finally:
            caller.is_answered = True
            if watcher is not None:
                watcher.cancel()
            if caller in self._slow:
                self._slow.remove(caller)
            else:
                self._places.release()

    async def _watch(self, request: Request, caller: Caller) -> None:
        """It also ends by `is_answered`, since `is_disconnected` can swallow a cancellation."""
        await asyncio.sleep(_SLOW_SECONDS)
        while not caller.is_answered:
            may_step_aside = caller.runs_a_model or not self._slow_in_models_only
            if may_step_aside and caller not in self._slow and len(self._slow) < self._most_slow:
                self._slow.add(caller)
                self._places.release()
            if await request.is_disconnected():
                caller.has_left = True
            await asyncio.sleep(_SLOW_SECONDS)


def lanes(most_waiting: int) -> dict[str, Lane]:
    """Apart, so that a slider waits for no upload or batch of rows. Together they hold at most 22 of 40 threads."""
    at_once = min(max(os.cpu_count() or 1, 2), 4)  # more would only queue for the interpreter's lock
    return {
        "exploring": Lane(at_once, most_waiting, most_slow=4),
        "computing": Lane(at_once, most_waiting, most_slow=4),
        # Parsing a file is what takes the memory, so only a request that is past that steps aside.
        "reading": Lane(2, most_waiting, most_slow=2, slow_in_models_only=True),
        "writing": Lane(_WRITTEN_AT_ONCE, min(most_waiting, _WAITING_TO_BE_WRITTEN)),
    }


def _in_lane(name: str, only_with_parameter: str | None = None) -> list[Any]:
    """The turn ends before the answer is sent, or a slow download would keep its place."""

    async def turn(request: Request) -> AsyncIterator[None]:
        if only_with_parameter is not None and only_with_parameter not in request.query_params:
            yield
            return
        async with request.app.state.lanes[name].turn(request):
            yield

    return [Depends(turn, scope="function")]


async def _turn_to_write(request: Request) -> AsyncIterator[None]:
    """It lasts while the answer is sent. The route itself listens for its caller."""
    async with request.app.state.lanes["writing"].turn(request, watched=False):
        yield


EXPLORING = _in_lane("exploring")
"""The `dependencies` of a route that a slider or a choice calls, and that takes no batch of rows."""
IF_THRESHOLD_MOVED = _in_lane("exploring", only_with_parameter="threshold")
"""Those of a route that gives stored figures, unless a threshold makes it work them out again."""
COMPUTING = _in_lane("computing")
"""Those of any other route that runs a model, or lays a problem over a table."""
READING = _in_lane("reading")
"""Those of a route that takes in a whole file."""
WRITING = [Depends(_turn_to_write, scope="request")]
"""Those of a route whose answer is worked out while it is sent."""
