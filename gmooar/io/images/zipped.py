"""The images of a zip file, and how a table's cells name them."""

import posixpath
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping
from functools import cached_property

from gmooar import limits
from gmooar.io.cells import SPACES
from gmooar.io.formats.base import file_error
from gmooar.io.formats.zips import list_files, reject_damaged_zip, require_no_password, split_path

# The last two cannot be decoded. They are listed so that such files are reported as broken, and not ignored.
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".avif")
_MATCHED_PARTS = 8  # the parts of a path that are matched, from its end


def is_image(path: str) -> bool:
    """Tell whether `path` has an image's suffix."""
    return path.lower().endswith(_SUFFIXES)


def select_images(files: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    """Return the images among `files`, except those in hidden folders, where programs keep their own copies."""
    return [member for member in files if is_image(member.filename) and not _is_hidden(member.filename)]


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in split_path(path))


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", "/".join(split_path(path)))  # a Mac spells é in two characters


class ZippedImages(Mapping[str, bytes]):
    """The bytes of a zip file's images, by path. An image stays packed until it is asked for.

    Args:
        archive: The zip file.
        table: The path of the table that names the images, if there is one.

    Raises:
        InputError: If the images are too large in all or encrypted, or a path is repeated or leaves the zip file.
    """

    def __init__(self, archive: zipfile.ZipFile, table: str = "") -> None:
        self._archive = archive
        self._table_folder = posixpath.dirname(_normalize_path(table))
        members = select_images(list_files(archive))
        if sum(member.file_size for member in members) > limits.ZIP_BYTES:
            cause = f"the zip file's images take more than {limits.ZIP_BYTES >> 20:,} MiB unpacked, which is the limit"
            raise file_error(f"{cause}: scale them down, or use a sample")
        self._members: dict[str, zipfile.ZipInfo] = {}
        for member in members:
            require_no_password(member)
            path = member.filename
            if ".." in split_path(path) or path.startswith(("/", "\\")) or path[1:3] in (":/", ":\\"):
                raise file_error(f"the path {path[-60:]!r} leaves the zip file's folder: pack it again")
            normalized = _normalize_path(path)
            key = path if normalized == path else normalized  # the member's own string, which saves a copy
            if key in self._members:
                raise file_error(f"the zip file holds {path[-60:]!r} twice: pack it again")
            self._members[key] = member

    def __getitem__(self, path: str) -> bytes:
        member = self._members[path]
        with reject_damaged_zip(), self._archive.open(member) as file:
            return file.read(member.file_size)

    def __contains__(self, path: object) -> bool:
        return path in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @cached_property
    def _by_ending(self) -> dict[str, str | None]:
        """Each path by its last parts, in folded case, with and without its suffix. None where paths share them."""
        found: dict[str, str | None] = {}
        for path in self:
            parts = path.casefold().split("/")[-_MATCHED_PARTS:]
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                for key in (ending, ending.rpartition(".")[0]):
                    found[key] = None if key in found else path
        return found

    def resolve(self, cell: str, allow_outer_folders: bool = True) -> str | None:
        """Return the path of the one image that a cell can mean, or None if it names none or several.

        Args:
            cell: A path or its last parts, in any letter case, with or without the suffix.
            allow_outer_folders: Whether the cell's path may start with folders outside the zip file.
        """
        path = _normalize_path(cell.strip(SPACES))
        for exact in (posixpath.normpath(posixpath.join(self._table_folder, path)), path):
            if exact in self:
                return exact
        key = path.casefold()
        if key in self._by_ending or not allow_outer_folders:
            return self._by_ending.get(key)
        parts = key.split("/")[-_MATCHED_PARTS:]
        for ending in ("/".join(parts[start:]) for start in range(1, len(parts))):
            found = self._by_ending.get(ending)
            if found and self._covers_path(ending, found):
                return found
        return None

    def _covers_path(self, ending: str, path: str) -> bool:
        """Tell whether `ending` has all folders of `path`, so that train/1.png is never taken for test/1.png.

        The top folder is excepted, since it may have been renamed.
        """
        if "/" in ending:
            path = path.removeprefix(self._top_folder)
        return path.count("/") <= ending.count("/")

    @cached_property
    def _top_folder(self) -> str:
        """The folder that holds the table and all images, if there is one."""
        shared = posixpath.commonpath([self._table_folder, *map(posixpath.dirname, self)])
        return f"{shared}/" if shared else ""
