"""Columns of images: made from a zip file's folders, found among a table's, and checked."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.formatting import listed
from gmooar.io.cells import TEXT, as_text, category_key
from gmooar.io.datasets import Thumbnail
from gmooar.io.formats.base import Columns, refuse
from gmooar.io.images import decoding
from gmooar.io.images.decoding import TooManyPixelsError, UnfitImageError
from gmooar.io.images.folders import find_labels
from gmooar.io.images.zipped import ZippedImages, is_image

_SAMPLE = 200
_THUMBNAILS = 8
_NAMED = 20
_LEAST_SIDE = 64


def files_listed(paths: list[str]) -> str:
    return listed(paths, _NAMED, lambda path: repr(path[-80:]))


def from_folders(images: ZippedImages) -> Columns:
    """Makes the columns `image` and `label`. There is no `label` unless folders sort the images into classes."""
    paths = sorted(images)
    found = find_labels(paths)
    if found is None:
        return Columns(pd.DataFrame({"image": paths}, dtype=TEXT), [], {"image": "image"})
    warnings = []
    if found.subfolders:
        warnings.append(
            f"Each image's label is its outer folder ({listed(sorted(set(found.labels) - {''}), 3)}), and not the "
            f"one inside ({listed(found.subfolders, 3)}). For other labels, add a table that names the images."
        )
    if loose := [path for path, label in zip(paths, found.labels, strict=True) if not label]:
        warnings.append(f"In no class's folder, and so without a label: {files_listed(loose)}.")
    frame = pd.DataFrame({"image": paths, "label": found.labels}, dtype=TEXT)
    return Columns(frame, warnings, {"image": "image", "label": "category"})


def naming_columns(frame: pd.DataFrame, images: ZippedImages) -> list[str]:
    """Names without a suffix count only in the one column that gives each row its own: a count may look alike."""
    spelt_out, bare = [], []
    for name, cells in frame.iloc[:: max(len(frame) // _SAMPLE, 1)].items():
        texts = [text for text in map(as_text, cells) if category_key(text)]
        found = {path for text in texts if (path := images.named_by(text))}
        if found and sum(is_image(text.strip()) for text in texts) > len(texts) / 2:
            spelt_out.append(name)
        elif len(found) > 0.8 * len(cells):
            bare.append(name)
    return spelt_out or bare * (len(bare) == 1)


def named_images(cells: pd.Series, images: ZippedImages) -> tuple[pd.Series, dict[int, str]]:
    """Each cell's path and, by row number, the cells that name no image or several."""
    texts = cells.map(as_text).astype(object)
    found = {text: category_key(text) and images.named_by(text) for text in texts.unique()}
    claims = Counter(found.values())  # /a/1.png and /b/1.png cannot both be 1.png
    found |= {
        text: images.named_by(text, from_above=False) for text, path in found.items() if path and claims[path] > 1
    }
    paths = texts.map(found)
    return paths.where(paths != "").astype("category"), texts[paths.isna()].to_dict()


def require_few_pixels(paths: Iterable[str], images: Mapping[str, bytes]) -> None:
    """By their headers, so before any is decoded."""
    total = 0
    for path in paths:
        try:
            total += int(np.prod(decoding.size_of(images[path])))
        except TooManyPixelsError as error:
            raise refuse(f"{path[-80:]!r} {error}: scale it down") from None
        except UnfitImageError:
            continue
        if total > limits.ZIP_PIXELS:
            raise refuse(
                f"the images have over {limits.ZIP_PIXELS:,} pixels in all, which is the limit: scale them down"
            )


def fingerprint_images(paths: list[str], images: Mapping[str, bytes]) -> dict[str, str]:
    """Decodes each image, and returns a hash of its pixels by its path. A broken image is left out."""
    require_few_pixels(paths, images)
    fingerprints = {}
    for path in paths:
        with suppress(UnfitImageError):
            fingerprints[path] = decoding.fingerprint(images[path])
    return fingerprints


def least_default_side(paths: list[str], images: Mapping[str, bytes]) -> int:
    """Returns twice a typical image's side, or the least side that is ever the default if the files are not at hand."""
    sides = [max(decoding.size_of(images[path])) for path in paths if path in images]
    return max(2 * int(np.median(sides)), _LEAST_SIDE) if sides else _LEAST_SIDE


def previews(column: str, paths: pd.Series, images: Mapping[str, bytes]) -> list[Thumbnail]:
    present = paths.dropna()
    shown = dict.fromkeys(present.iloc[np.linspace(0, len(present) - 1, _THUMBNAILS).astype(int)])
    return [Thumbnail(column=column, file=p, image=decoding.data_url(decoding.thumbnail(images[p]))) for p in shown]
