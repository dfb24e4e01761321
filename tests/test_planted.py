"""The search that the privacy tests rely on. If it were blind, they would all pass."""

import base64
import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.support.planted import find_planted, locate_planted

TEXT, NUMBER, PIXELS = "Zoë-quokka-7731", 73915.625, bytes(range(101, 125))
ABSENT = ["never-planted-here", 18273.375, bytes(range(201, 225))]


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner", content)
    return buffer.getvalue()


def png():
    Image.frombytes("RGB", (8, 8), PIXELS * 8).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("value", "content"),
    [
        *((TEXT, f"a {TEXT} b".encode(encoding)) for encoding in ("utf-8", "utf-16", "utf-16-be")),
        *((TEXT, base64.b64encode(b"x" * offset + TEXT.encode())) for offset in range(3)),
        (TEXT, json.dumps([TEXT]).encode()),
        (TEXT, np.array([TEXT]).tobytes()),
        (TEXT, zipped(gzip.compress(TEXT.encode() * 9))),
        (TEXT, zipped(pd.DataFrame({"a": pd.Categorical([TEXT] * 9)}).to_parquet(compression="gzip"))),
        (NUMBER, f"1,{NUMBER},2".encode()),
        *((NUMBER, np.array([1, NUMBER], dtype).tobytes()) for dtype in ("<f4", "<f8", ">f8")),
        (NUMBER, pd.DataFrame({"a": [NUMBER] * 9}).to_parquet(compression="gzip")),
        (PIXELS, json.dumps({"cell": f"data:image/png;base64,{base64.b64encode(png()).decode()}"}).encode()),
        (PIXELS, pd.DataFrame({"a": [png()]}).to_parquet(compression="gzip")),
    ],
    ids=lambda argument: type(argument).__name__,
)
def test_a_planted_value_is_found_however_it_is_stored(value, content):
    assert find_planted(content, [value, *ABSENT]) == {value}


def test_a_folder_is_searched_to_any_depth_with_its_names(tmp_path):
    (tmp_path / TEXT).mkdir()
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "a" / "b" / ".hidden").write_text(str(NUMBER))
    assert locate_planted(tmp_path, [TEXT, NUMBER, *ABSENT]) == {TEXT: {TEXT}, "a/b/.hidden": {NUMBER}}
