"""Build columns of images from a zip file's folders, find them among a table's columns, and check their images."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.formatting import format_list
from gmooar.io.cells import TEXT, as_text, category_key
from gmooar.io.datasets import Thumbnail
from gmooar.io.formats.base import Columns, file_error
from gmooar.io.images import decoding
from gmooar.io.images.decoding import TooManyPixelsError, UnreadableImageError
from gmooar.io.images.folders import find_labels
from gmooar.io.images.zipped import ZippedImages, is_image

_SAMPLE_ROWS = 200
_THUMBNAILS = 8
_MOST_PATHS_LISTED = 20
_LEAST_SIDE = 64


def format_paths(paths: list[str]) -> str:
    """Format the first few `paths` for a message, keeping the end of a long one."""
    return format_list(paths, _MOST_PATHS_LISTED, lambda path: repr(path[-80:]))


def build_folder_table(images: ZippedImages) -> Columns:
    """Build a table of `images` with the column `image` and, if folders sort them into classes, `label`."""
    paths = sorted(images)
    found = find_labels(paths)
    if found is None:
        return Columns(pd.DataFrame({"image": paths}, dtype=TEXT), [], {"image": "image"})
    warnings = []
    if found.subfolders:
        warnings.append(
            f"Each image's label is its outer folder ({format_list(sorted(set(found.labels) - {''}), 3)}), and not the "
            f"one inside ({format_list(found.subfolders, 3)}). For other labels, add a table that names the images."
        )
    unlabelled = [path for path, label in zip(paths, found.labels, strict=True) if not label]
    if unlabelled:
        warnings.append(f"In no class's folder, and so without a label: {format_paths(unlabelled)}.")
    frame = pd.DataFrame({"image": paths, "label": found.labels}, dtype=TEXT)
    return Columns(frame, warnings, {"image": "image", "label": "category"})


def find_image_columns(frame: pd.DataFrame, images: ZippedImages) -> list[str]:
    """Find the columns of `frame` whose cells name `images`, going by a sample of the rows.

    Names without a file suffix could as well be counts. So they are accepted only if no column has suffixes, and just
    one column gives nearly every row an image of its own.
    """
    with_suffix, without_suffix = [], []
    sample = frame.iloc[:: max(len(frame) // _SAMPLE_ROWS, 1)]
    for name, cells in sample.items():
        texts = [text for text in map(as_text, cells) if category_key(text)]
        found = {path for path in map(images.resolve, texts) if path}
        if found and sum(is_image(text.strip()) for text in texts) > len(texts) / 2:
            with_suffix.append(name)
        elif len(found) > 0.8 * len(cells):
            without_suffix.append(name)
    if with_suffix:
        return with_suffix
    return without_suffix if len(without_suffix) == 1 else []


def resolve_image_paths(cells: pd.Series, images: ZippedImages) -> tuple[pd.Series, dict[int, str]]:
    """Find the path among `images` that each of `cells` names.

    Returns:
        The paths as a categorical series and, by row number, the cells that name no image or several.
    """
    texts = cells.map(as_text).astype(object)
    # A blank cell gives "", and one that names no single image gives None.
    found = {text: images.resolve(text) if category_key(text) else "" for text in texts.unique()}
    claims = Counter(found.values())
    for text, path in list(found.items()):
        if path and claims[path] > 1:  # /a/1.png and /b/1.png cannot both be 1.png
            found[text] = images.resolve(text, allow_outer_folders=False)
    paths = texts.map(found)
    return paths.where(paths != "").astype("category"), texts[paths.isna()].to_dict()


def require_few_pixels(paths: Iterable[str], images: Mapping[str, bytes]) -> None:
    """Check the pixel limits from the images' headers, before any image is decoded.

    Args:
        paths: The images to check. Broken ones are skipped.
        images: The files, by path.

    Raises:
        InputError: If one image, or all together, have too many pixels.
    """
    total = 0
    for path in paths:
        try:
            total += int(np.prod(decoding.read_size(images[path])))
        except TooManyPixelsError as error:
            raise file_error(f"{path[-80:]!r} {error}: scale it down") from None
        except UnreadableImageError:
            continue
        if total > limits.ZIP_PIXELS:
            raise file_error(
                f"the images have over {limits.ZIP_PIXELS:,} pixels in all, which is the limit: scale them down"
            )


def fingerprint_images(paths: list[str], images: Mapping[str, bytes]) -> dict[str, str]:
    """Decode the `images` at `paths`, and return a hash of each one's pixels by path. A broken image is left out.

    Raises:
        InputError: If one image, or all together, have too many pixels.
    """
    require_few_pixels(paths, images)
    fingerprints = {}
    for path in paths:
        with suppress(UnreadableImageError):
            fingerprints[path] = decoding.fingerprint(images[path])
    return fingerprints


def estimate_default_side(paths: list[str], images: Mapping[str, bytes]) -> int:
    """Estimate the side in pixels to which an encoder scales images by default.

    Args:
        paths: The images to measure.
        images: The files, by path.

    Returns:
        Twice the median of their longer sides, but at least the smallest default. Without the files, that default.
    """
    sides = [max(decoding.read_size(images[path])) for path in paths if path in images]
    return max(2 * int(np.median(sides)), _LEAST_SIDE) if sides else _LEAST_SIDE


def build_thumbnails(column: str, paths: pd.Series, images: Mapping[str, bytes]) -> list[Thumbnail]:
    """Build thumbnails of a few images, evenly spaced over a column.

    Args:
        column: The column's name.
        paths: Its cells.
        images: The files, by path.
    """
    present = paths.dropna()
    positions = np.linspace(0, len(present) - 1, _THUMBNAILS).astype(int)
    return [
        Thumbnail(column=column, file=path, image=decoding.to_data_url(decoding.make_thumbnail(images[path])))
        for path in dict.fromkeys(present.iloc[positions])
    ]
