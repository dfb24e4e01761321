"""Detect a text file's encoding and decode it."""

import codecs
import itertools
import re

import chardet

from gmooar.io.formats.base import FORMATS, file_error

# Western code pages cannot be told from their neighbours by a few names, so only one is a candidate.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1251", "cp932"]
_WORD_BEYOND_ASCII = re.compile(rb"(?<![@-\x7f])[@-\x7f]*+[\x80-\xff][@-\xff]*")
_EXAMINED_WORDS = 10_000
_BINARY = f"it is not a table but a binary file: {FORMATS}"


def _sample_for_detection(data: bytes) -> bytes:
    """Keep only the words that are not ASCII, since a few accents among a table's digits would not sway the detector.

    Data with NULs is kept whole, as those identify UTF-16 and UTF-32.
    """
    if b"\0" in data:
        return data
    words = () if data.isascii() else itertools.islice(_WORD_BEYOND_ASCII.finditer(data), _EXAMINED_WORDS)
    return b" ".join(dict.fromkeys(word[0] for word in words))


def _is_legacy(encoding: str) -> bool:
    return not codecs.lookup(encoding).name.startswith(("utf", "ascii"))


def decode_text(data: bytes, encoding: str | None, training_encoding: str | None) -> tuple[str, list[str]]:
    """Decode a text file.

    Args:
        data: The file.
        encoding: Its encoding, or None to detect it.
        training_encoding: The encoding that was given for the training file. It replaces a guess, unless this file is
            plainly Unicode.

    Returns:
        The text, and a warning if a legacy encoding was guessed.

    Raises:
        InputError: If the file is binary, or is not in the encoding.
    """
    warnings = []
    if encoding is None:
        encoding = chardet.detect(_sample_for_detection(data), include_encodings=_ENCODINGS)["encoding"]
        if training_encoding and (encoding is None or (_is_legacy(encoding) and _is_legacy(training_encoding))):
            encoding = training_encoding
        elif encoding is None:
            raise file_error(_BINARY)
        elif _is_legacy(encoding):
            name = codecs.lookup(encoding).name
            warnings.append(f"It is not UTF-8, and was taken for {name}. If its letters look wrong, set `encoding`.")
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, ValueError):
        raise file_error(
            f"it is not text in the encoding {encoding!r}: name its `encoding`, or save it as UTF-8"
        ) from None
    stray = re.search("[\0\ud800-\udfff]", text)
    if stray:
        line = text.count("\n", 0, stray.start()) + 1
        raise file_error(f"it is a binary file, or line {line} holds a stray character, {stray[0]!r}: {FORMATS}")
    return text.rstrip("\x1a"), warnings  # DOS's end-of-file mark
