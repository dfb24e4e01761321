"""The route that generates text with a language model."""

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import iterate_in_threadpool, run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import Field

from gmooar.core.model_kinds import require_method
from gmooar.language import messages
from gmooar.language.messages import Written
from gmooar_backend.concurrency import GENERATE_LIMIT
from gmooar_backend.routes.parameters import Backend, Preference

if TYPE_CHECKING:
    from gmooar.language.model import TunedLanguageModel

router = APIRouter(prefix="/runs/{run_id}", tags=["models"])

_NDJSON = "application/x-ndjson"


class GenerateBody(messages.Request):
    """A prompt, its sampling settings, and the preference to generate at."""

    preference: Preference
    stream: bool = Field(False, description="Whether to send each piece as it is written, as a line of JSON.")


async def _yield_while_connected(pieces: Iterator[Written], request: Request) -> AsyncIterator[Written]:
    async for piece in iterate_in_threadpool(pieces):
        if await request.is_disconnected():
            return
        yield piece


@router.post(
    "/generate", dependencies=GENERATE_LIMIT, response_model=Written, responses={200: {"content": {_NDJSON: {}}}}
)
async def generate(backend: Backend, run_id: str, body: GenerateBody, request: Request) -> Response:
    """Generate a language model's continuation of a prompt. Generation stops as soon as the caller disconnects."""

    def start() -> Iterator[Written]:
        model: TunedLanguageModel = require_method(backend.models.get(run_id), "stream", "generate")
        return model.stream(body, body.preference)

    pieces = _yield_while_connected(await run_in_threadpool(start), request)
    if body.stream:
        lines = (f"{piece.model_dump_json()}\n" async for piece in pieces)
        return StreamingResponse(lines, media_type=_NDJSON, headers={"X-Accel-Buffering": "no"})  # for nginx
    collected = [piece async for piece in pieces]
    whole = Written(text="".join(piece.text for piece in collected), ended=collected[-1].ended if collected else None)
    return JSONResponse(whole.model_dump())
