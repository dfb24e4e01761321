"""Searches files for values that a test planted in its data, however they are spelt or packed.

Plant values that cannot turn up by chance: texts and bytes of ten bytes or more, and numbers with many digits. A
float32 has four bytes, so a number turns up in one by chance about once in 4 GB of noise.
"""

import base64
import binascii
import gzip
import io
import json
import os
import re
import struct
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

_BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]{40,}={0,2}")
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")


def find_planted(place, values):
    """Return those of `values` that `place` holds.

    Args:
        place: Bytes, or the path of a file or folder. A folder is searched to any depth, file names included.
        values: Texts, numbers and bytes. To plant pixels, give a stretch of an image's RGB bytes.
    """
    return set().union(*locate_planted(place, values).values())


def locate_planted(place, values):
    """Like `find_planted`, but map each file that holds any of `values` to those, for a failure that says where."""
    spellings = {value: _spell(value) for value in values}
    located = {}
    for name, content in _read_files(place):
        layers = [os.fsencode(name), *_unpack(content)]
        found = {
            value for value, forms in spellings.items() if any(form in layer for form in forms for layer in layers)
        }
        if found:
            located[name] = found
    return located


def _read_files(place):
    if isinstance(place, bytes | bytearray):
        yield "", bytes(place)
        return
    place = Path(place)
    assert place.exists(), f"{place} does not exist, so a search of it would prove nothing"
    for path in [place] if place.is_file() else sorted(place.rglob("*")):
        name = path.name if path == place else path.relative_to(place).as_posix()
        try:
            yield name, path.read_bytes() if path.is_file() else b""
        except FileNotFoundError:  # a running server has just removed it
            continue


def _spell(value):
    """The byte strings that stand for one value: as text in each encoding, in binary, and each of those in base64."""
    if isinstance(value, bytes):
        forms = {value, value.hex().encode()}
    else:
        text = value if isinstance(value, str) else str(value).removesuffix(".0")
        forms = {text.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")}
        forms.add(json.dumps(text)[1:-1].encode())
    if not isinstance(value, str | bytes):
        forms |= {struct.pack(layout, value) for layout in ("<d", ">d", "<f")}  # SQLite stores big-endian doubles
        if value == int(value):
            forms.add(struct.pack("<q", int(value)))
    return forms | {part for form in forms if len(form) >= 8 for part in _spell_in_base64(form)}


def _spell_in_base64(form):
    """Base64 works on groups of three bytes, so a value has three spellings, by its offset in what was encoded."""
    for skipped in range(3):
        whole_groups = form[skipped : skipped + (len(form) - skipped) // 3 * 3]
        yield base64.b64encode(whole_groups)


def _unpack(content):
    """Yield `content`, and all that is packed in it to any depth."""
    yield content
    for inner in _open_container(content):
        yield from _unpack(inner)


def _open_container(content):
    try:
        if content.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return [archive.read(member) for member in archive.infolist()]
        if content.startswith(b"\x1f\x8b"):
            return [gzip.decompress(content)]
        if content.startswith(b"PAR1"):
            return _read_parquet_cells(content)
        if content.startswith(_IMAGE_SIGNATURES):
            return [Image.open(io.BytesIO(content)).convert("RGB").tobytes()]
    except (zipfile.BadZipFile, zlib.error, pa.ArrowException, OSError, EOFError):
        return []  # a file that was cut short is searched as it lies
    return [_decode_base64(run) for run in _BASE64_RUN.findall(content)]


def _read_parquet_cells(content):
    """The metadata, each binary cell, and each column both as text and as it lies in memory."""
    table = pq.read_table(io.BytesIO(content))
    parts = list((table.schema.metadata or {}).values())
    for column in table.columns:
        cells = column.to_pylist()
        parts += [cell for cell in cells if isinstance(cell, bytes)]
        parts.append("\n".join(str(cell) for cell in cells if not isinstance(cell, bytes)).encode())
        parts += [buffer.to_pybytes() for chunk in column.chunks for buffer in chunk.buffers() if buffer is not None]
    return parts


def _decode_base64(run):
    try:
        return base64.b64decode(run)
    except binascii.Error:
        return b""
