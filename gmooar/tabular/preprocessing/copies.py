"""Rows that are copies of one another, so that a model which learns one cannot be tested on another."""

import threading
from collections.abc import Mapping

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.io.appending import LATER_PREFIX
from gmooar.io.images.columns import files_listed, fingerprint_images
from gmooar.io.table import Table
from gmooar.tabular.spec import TableSpec

_MOST_COPIES_OF_A_TEXT = 10
"""A text that more rows hold is a stock phrase or a category. New rows will hold it too, so a model may learn it."""

_last_fingerprinted: dict[tuple[str, int], dict[str, str]] = {}
_fingerprinting = threading.Lock()


def find_copies(spec: TableSpec, table: Table) -> dict[str, np.ndarray]:
    """Gives each row a code for its image or text, for each column that an encoder reads.

    Rows with one code are copies. The code is -1 for a blank cell and for a stock phrase.
    """
    if spec.design_version == 1:
        return {}
    copies = {}
    for name in spec.encoders:
        cells = table.frame[name]
        if table.columns[name].kind == "image":
            copies[name] = _image_codes(cells, table)
        else:
            codes = cells.cat.codes.to_numpy()
            is_stock_phrase = np.bincount(codes + 1)[codes + 1] > _MOST_COPIES_OF_A_TEXT
            copies[name] = np.where(is_stock_phrase, -1, codes)
    return copies


def _image_codes(cells: pd.Series, table: Table) -> np.ndarray:
    # A table that an earlier release stored has no fingerprints. Without its files too, only paths can be compared.
    unknown = [path for path in cells.dropna().unique() if path not in table.fingerprints and path in table.images]
    fingerprints = {**table.fingerprints, **fingerprint_images(unknown, table.images)}
    codes = pd.factorize(np.array([fingerprints.get(path, path) for path in cells.cat.categories], object))[0]
    return np.append(codes, -1)[cells.cat.codes]


def fingerprint_later_images(
    paths: list[str], images: Mapping[str, bytes], sha256: str, loc: tuple[str, ...]
) -> dict[str, str]:
    """Fingerprints a test file's images.

    The last file's result is kept, by its hash `sha256`, since a form checks its spec again at every change.

    Raises:
        InputError: At `loc`, if an image is broken.
    """
    if not paths:
        return {}
    key = sha256, hash(tuple(paths))
    with _fingerprinting:
        fingerprints = _last_fingerprinted.get(key)
    if fingerprints is None:
        try:
            fingerprints = fingerprint_images(paths, images)
        except InputError as error:
            raise InputError(loc, error.cause) from None
        with _fingerprinting:
            _last_fingerprinted.clear()
            _last_fingerprinted[key] = fingerprints
    if broken := [path.removeprefix(LATER_PREFIX) for path in paths if path not in fingerprints]:
        cause = f"these images are broken, or not JPEG, PNG, WebP, GIF, BMP or TIFF: {files_listed(broken)}"
        raise InputError(loc, f"{cause}. Replace or remove them")
    return fingerprints


def repeated_rows(rows: pd.DataFrame, own_rows: int) -> pd.Index:
    """Finds the training file's rows that the test file repeats, one for each repeat.

    Rows may be alike by chance, as often as those of the training file are among themselves. If the test file repeats
    no more than that, none is returned.

    Args:
        rows: Inputs and labels, indexed by position. Those from `own_rows` on are the test file's.
    """
    hashes = pd.util.hash_pandas_object(rows, index=False)
    own, test = hashes[hashes.index < own_rows], hashes[hashes.index >= own_rows]
    if test.isin(own).sum() <= 1.5 * len(test) * own.duplicated(keep=False).mean():
        return own.index[:0]
    repeats = own.map(test.value_counts()).fillna(0)
    return own.index[own.groupby(own).cumcount() < repeats]
