"""Heavy requests take turns. They wait without a thread, so that light ones are answered meanwhile."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any, Literal

from fastapi import Depends, HTTPException, Request

_RETRY_SECONDS = 2
_WRITTEN_AT_ONCE, _WAITING_TO_BE_WRITTEN = 2, 8


class Lane:
    def __init__(self, at_once: int, most_waiting: int) -> None:
        self._places = asyncio.Semaphore(at_once)
        self._most_waiting, self._waiting = most_waiting, 0

    async def enter(self) -> None:
        if self._places.locked() and self._waiting >= self._most_waiting:
            cause = f"the server is busy: {self._waiting:,} requests wait, which is the limit (GMOOAR_MAX_WAITING)"
            raise HTTPException(429, cause, {"Retry-After": str(_RETRY_SECONDS)})
        self._waiting += 1
        try:
            await self._places.acquire()
        finally:
            self._waiting -= 1

    def leave(self) -> None:
        self._places.release()


def lanes(most_waiting: int) -> dict[str, Lane]:
    """Apart, so that a slider never waits for an upload. More at once would only queue for the interpreter's lock."""
    at_once = min(max(os.cpu_count() or 1, 2), 4)
    writing = Lane(_WRITTEN_AT_ONCE, min(most_waiting, _WAITING_TO_BE_WRITTEN))
    return {"computing": Lane(at_once, most_waiting), "reading": Lane(2, most_waiting), "writing": writing}


def _in_turn(name: str, until_end_of: Literal["function", "request"] = "function") -> list[Any]:
    """By default not until the answer is sent, or a slow download would keep its place."""

    async def turn(request: Request) -> AsyncIterator[None]:
        lane = request.app.state.lanes[name]
        await lane.enter()
        try:
            if await request.is_disconnected():
                raise HTTPException(408, "the caller left while the request waited")
            yield
        finally:
            lane.leave()

    return [Depends(turn, scope=until_end_of)]


COMPUTING = _in_turn("computing")
"""The `dependencies` of a route that runs a model, or lays a problem over a table."""
READING = _in_turn("reading")
"""Those of a route that takes in a whole file."""
WRITING = _in_turn("writing", "request")
"""Those of a route whose answer is worked out while it is sent."""
