"""Find rows that are copies of one another, so that a model which learns one is not tested on another."""

import threading
from collections.abc import Mapping

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.io.appending import LATER_PREFIX
from gmooar.io.images.columns import fingerprint_images, format_paths
from gmooar.io.table import Table
from gmooar.tabular.spec import TableSpec

_MOST_COPIES_OF_A_TEXT = 10
"""A text that more rows hold is a stock phrase or a category. New rows will hold it too, so a model may learn it."""

_fingerprint_cache: dict[tuple[str, int], dict[str, str]] = {}
_cache_lock = threading.Lock()


def find_copies(spec: TableSpec, table: Table) -> dict[str, np.ndarray]:
    """Give each row a code for its image or text, in each column that an encoder reads.

    Args:
        spec: The problem, with its encoders filled in.
        table: The table.

    Returns:
        By column, codes of shape (rows,). Rows with one code are copies. A blank cell or a stock phrase has -1.
    """
    if spec.design_version == 1:
        return {}
    copies = {}
    for name in spec.encoders:
        cells = table.frame[name]
        if table.columns[name].kind == "image":
            copies[name] = _compute_image_codes(cells, table)
        else:
            codes = cells.cat.codes.to_numpy()
            is_stock_phrase = np.bincount(codes + 1)[codes + 1] > _MOST_COPIES_OF_A_TEXT
            copies[name] = np.where(is_stock_phrase, -1, codes)
    return copies


def _compute_image_codes(cells: pd.Series, table: Table) -> np.ndarray:
    # A table that an earlier release stored has no fingerprints. Without its files too, only paths can be compared.
    unknown = [path for path in cells.dropna().unique() if path not in table.fingerprints and path in table.images]
    fingerprints = {**table.fingerprints, **fingerprint_images(unknown, table.images)}
    identities = [fingerprints.get(path, path) for path in cells.cat.categories]
    codes, _ = pd.factorize(np.array(identities, object))
    return np.append(codes, -1)[cells.cat.codes]  # a missing cell's code, -1, picks the last


def fingerprint_later_images(
    paths: list[str], images: Mapping[str, bytes], sha256: str, loc: tuple[str, ...]
) -> dict[str, str]:
    """Hash the pixels of a test file's images.

    The last file's result is cached, since a form checks its spec again at every change.

    Args:
        paths: The images to hash.
        images: The files, by path.
        sha256: The test file's hash, which keys the cache.
        loc: The field that errors point to.

    Returns:
        Each image's hash, by path.

    Raises:
        InputError: If an image is broken or too large.
    """
    if not paths:
        return {}
    key = sha256, hash(tuple(paths))
    with _cache_lock:
        fingerprints = _fingerprint_cache.get(key)
    if fingerprints is None:
        try:
            fingerprints = fingerprint_images(paths, images)
        except InputError as error:
            raise InputError(loc, error.cause) from None
        with _cache_lock:
            _fingerprint_cache.clear()
            _fingerprint_cache[key] = fingerprints
    broken = [path.removeprefix(LATER_PREFIX) for path in paths if path not in fingerprints]
    if broken:
        cause = f"these images are broken, or not JPEG, PNG, WebP, GIF, BMP or TIFF: {format_paths(broken)}"
        raise InputError(loc, f"{cause}. Replace or remove them")
    return fingerprints


def find_repeated_rows(rows: pd.DataFrame, own_rows: int) -> pd.Index:
    """Find the training file's rows that the test file repeats, one for each repeat.

    Rows may be alike by chance, as often as those of the training file are among themselves. If the test file repeats
    no more than that, none is returned.

    Args:
        rows: Inputs and labels, indexed by position in the table.
        own_rows: How many of the table's rows come before the test file's.

    Returns:
        The positions of the repeated rows.
    """
    hashes = pd.util.hash_pandas_object(rows, index=False)
    training, test = hashes[hashes.index < own_rows], hashes[hashes.index >= own_rows]
    if test.isin(training).sum() <= 1.5 * len(test) * training.duplicated(keep=False).mean():
        return training.index[:0]
    repeats = training.map(test.value_counts()).fillna(0)
    return training.index[training.groupby(training).cumcount() < repeats]
