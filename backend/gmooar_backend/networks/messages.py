"""The messages between the server and a network's process: a JSON header and some bytes. Nothing is unpickled."""

import json
import struct
from typing import IO, Any

_LENGTHS = struct.Struct("<QQ")
_MOST_HEADER_BYTES = 2**20


def send_message(stream: IO[bytes], header: dict[str, Any], payload: bytes = b"") -> None:
    """Write a `header` and a `payload` to a `stream`, and flush it."""
    text = json.dumps(header).encode()
    stream.write(_LENGTHS.pack(len(text), len(payload)) + text)
    stream.write(payload)
    stream.flush()


def receive_message(stream: IO[bytes], most_bytes: int) -> tuple[dict[str, Any], bytes]:
    """Read the next message.

    Args:
        stream: The pipe from the other process.
        most_bytes: The largest payload to accept.

    Returns:
        The header and the payload.

    Raises:
        EOFError: If the other process has ended.
        ValueError: If the message is too large or malformed.
    """
    header_bytes, payload_bytes = _LENGTHS.unpack(_read_exactly(stream, _LENGTHS.size))
    if header_bytes > _MOST_HEADER_BYTES or payload_bytes > most_bytes:
        raise ValueError("the message is too large")
    return json.loads(_read_exactly(stream, header_bytes)), _read_exactly(stream, payload_bytes)


def _read_exactly(stream: IO[bytes], count: int) -> bytes:
    content = stream.read(count)
    if len(content) < count:
        raise EOFError
    return content
