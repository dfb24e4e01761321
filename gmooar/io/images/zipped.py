"""The images of a zip file, and how a table's cells name them."""

import posixpath
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping
from functools import cached_property

from gmooar import limits
from gmooar.io.cells import SPACES
from gmooar.io.formats.base import refuse
from gmooar.io.formats.zips import files_in, parts_of, require_no_password, undamaged

# The last two cannot be read, and so are named as broken and not passed over.
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".avif")
_DEPTH = 8  # the parts of a path that are matched, from its end


def is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def images_among(files: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    """Not those in hidden folders, where programs keep their own copies."""
    images = ((member, parts_of(member.filename)) for member in files if is_image(member.filename))
    return [member for member, parts in images if not any(part.startswith(".") and part != ".." for part in parts)]


def _tidy(path: str) -> str:
    return unicodedata.normalize("NFC", "/".join(parts_of(path)))  # a Mac spells é in two characters


class ZippedImages(Mapping[str, bytes]):
    """Each file's bytes by its path. They stay packed until they are asked for."""

    def __init__(self, archive: zipfile.ZipFile, table: str = "") -> None:
        """`table` is the path of the table that names them."""
        self._archive, self._tables_folder = archive, posixpath.dirname(_tidy(table))
        members = images_among(files_in(archive))
        if sum(member.file_size for member in members) > limits.ZIP_BYTES:
            cause = f"the zip file's images take more than {limits.ZIP_BYTES >> 20:,} MiB unpacked, which is the limit"
            raise refuse(f"{cause}: scale them down, or use a sample")
        self._members: dict[str, zipfile.ZipInfo] = {}
        for member in members:
            require_no_password(member)
            path = member.filename
            if ".." in parts_of(path) or path.startswith(("/", "\\")) or path[1:3] in (":/", ":\\"):
                raise refuse(f"the path {path[-60:]!r} leaves the zip file's folder: pack it again")
            if self._members.setdefault(path if (tidy := _tidy(path)) == path else tidy, member) is not member:
                raise refuse(f"the zip file holds {path[-60:]!r} twice: pack it again")

    def __getitem__(self, path: str) -> bytes:
        member = self._members[path]
        with undamaged(), self._archive.open(member) as file:
            return file.read(member.file_size)

    def __contains__(self, path: object) -> bool:
        return path in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @cached_property
    def _by_ending(self) -> dict[str, str | None]:
        """A path's last parts in any letter case, with or without its suffix. None where several paths share them."""
        found: dict[str, str | None] = {}
        for path in self:
            parts = path.casefold().split("/")[-_DEPTH:]
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                for key in (ending, ending.rpartition(".")[0]):
                    found[key] = None if key in found else path
        return found

    def named_by(self, cell: str, from_above: bool = True) -> str | None:
        """The one image that a cell can mean. With `from_above`, its path may start outside the zip file."""
        path = _tidy(cell.strip(SPACES))
        for exact in (posixpath.normpath(posixpath.join(self._tables_folder, path)), path):
            if exact in self:
                return exact
        if (key := path.casefold()) in self._by_ending or not from_above:
            return self._by_ending.get(key)
        parts = key.split("/")[-_DEPTH:]
        for ending in ("/".join(parts[start:]) for start in range(1, len(parts))):
            if (found := self._by_ending.get(ending)) and self._is_whole(ending, found):
                return found
        return None

    def _is_whole(self, ending: str, path: str) -> bool:
        """The top folder may have been renamed, but train/1.png is never taken for test/1.png."""
        return (path.removeprefix(self._top) if "/" in ending else path).count("/") <= ending.count("/")

    @cached_property
    def _top(self) -> str:
        """The folder that holds the table and all images, if there is one."""
        shared = posixpath.commonpath([self._tables_folder, *map(posixpath.dirname, self)])
        return shared and f"{shared}/"
