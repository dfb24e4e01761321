"""The messages between the server and a network's process: a JSON header, and arrays as raw bytes.

Nothing is unpickled. Arrays are not copied on either side, since a slide over large images would spend its time there.
"""

import json
import math
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_LENGTH = struct.Struct("<I")
_MOST_HEADER_BYTES = 2**20


def send_message(stream: IO[bytes], header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write a `header` and `arrays` by name to a `stream`, and flush it."""
    layouts = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    text = json.dumps([header, layouts]).encode()
    stream.write(_LENGTH.pack(len(text)) + text)
    for array in arrays.values():
        stream.write(array.ravel().data)
    stream.flush()


def receive_message(stream: IO[bytes], most_bytes: int) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Read the next message.

    Args:
        stream: The pipe from the other process.
        most_bytes: The limit on its arrays together.

    Returns:
        The header, and the arrays by name, which are read-only.

    Raises:
        EOFError: If the other process has ended.
        ValueError or TypeError: If the message is too large or malformed.
    """
    (header_bytes,) = _LENGTH.unpack(_read_exactly(stream, _LENGTH.size))
    if header_bytes > _MOST_HEADER_BYTES:
        raise ValueError("the header is too large")
    header, layouts = json.loads(_read_exactly(stream, header_bytes))
    arrays = {}
    for name, type_code, shape in layouts:
        dtype = np.dtype(type_code)
        size = dtype.itemsize * math.prod(shape)
        if dtype.kind not in "biuf" or not 0 <= size <= most_bytes:
            raise ValueError("an array is too large, or not of numbers")
        most_bytes -= size
        arrays[name] = np.frombuffer(_read_exactly(stream, size), dtype).reshape(shape)
    return header, arrays


def _read_exactly(stream: IO[bytes], count: int) -> bytes:
    content = stream.read(count)
    if len(content) < count:
        raise EOFError
    return content
