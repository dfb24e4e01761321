"""Columns of images: made from a zip file's folders, found among a table's, and checked."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from gmooar.spec import limits
from gmooar.spec.datasets import Thumbnail
from gmooar.spec.wording import listed
from gmooar.tables.cells import as_text, category_key
from gmooar.tables.formats.base import Columns, refuse
from gmooar.tables.images import decoding
from gmooar.tables.images.decoding import TooManyPixelsError, UnfitImageError
from gmooar.tables.images.zipped import ZippedImages, is_image

_SAMPLE = 200
_THUMBNAILS = 8
_NAMED = 20
_DEPTHS_TRIED = 4

Folder = tuple[str, ...]


def files_listed(paths: list[str]) -> str:
    return listed(paths, _NAMED, lambda path: repr(path[-80:]))


def _class_folders(folders: list[Folder]) -> dict[Folder, str]:
    """Each with its label. They lie at the depth where most images are sorted into several folders."""
    depths = Counter(map(len, folders))
    levels = ({folder for folder in folders if len(folder) == depth} for depth, _ in depths.most_common(_DEPTHS_TRIED))
    classes = next((level for level in levels if len(level) > 1), set())
    # The innermost name that differs, as in cats/images/1.jpg.
    differing = [place for place, names in enumerate(zip(*classes, strict=True)) if len(set(names)) > 1]
    return {folder[: differing[-1] + 1]: folder[differing[-1]] for folder in classes}


def from_folders(images: ZippedImages) -> Columns:
    """With no `label`, unless folders part the images."""
    paths = sorted(images)
    folders = [tuple(path.split("/")[:-1]) for path in paths]
    if not (classes := _class_folders(folders)):
        return Columns(pd.DataFrame({"image": paths}, dtype="str"), [], {"image": "image"})
    depth, warnings = len(next(iter(classes))), []
    labels = [classes.get(folder[:depth], "") for folder in folders]
    if len(pooled := sorted({"/".join(folder[:-1]) for folder in classes})) > 1:
        warnings.append(
            f"Each image's label is the folder that holds it, so those under {listed(pooled, 5)} are pooled and split "
            "anew. To keep a test set apart, upload it as a zip file of its own."
        )
    if loose := [path for path, label in zip(paths, labels, strict=True) if not label]:
        warnings.append(f"In no class's folder, and so without a label: {files_listed(loose)}.")
    frame = pd.DataFrame({"image": paths, "label": labels}, dtype="str")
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


def broken_among(paths: list[str], images: Mapping[str, bytes]) -> list[str]:
    require_few_pixels(paths, images)

    def is_whole(path: str) -> bool:
        with suppress(UnfitImageError):
            return bool(decoding.decoded(images[path], at_least=(1, 1)))
        return False

    return [path for path in paths if not is_whole(path)]


def previews(column: str, paths: pd.Series, images: Mapping[str, bytes]) -> list[Thumbnail]:
    present = paths.dropna()
    shown = dict.fromkeys(present.iloc[np.linspace(0, len(present) - 1, _THUMBNAILS).astype(int)])
    return [Thumbnail(column=column, file=p, image=decoding.data_url(decoding.thumbnail(images[p]))) for p in shown]
