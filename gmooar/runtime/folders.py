"""Atomic replacement of a set of files in a folder, which leaves the folder's other files alone.

The new files are written to a hidden folder inside it. Renaming that folder commits them, and they are then moved into
place. A process that is killed before the rename leaves the old files as they were. If it is killed afterwards,
`read_committed` finds the new files, and the next write finishes the move. The folder itself is never replaced, since
it may be a mount point or a shell's working directory.
"""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from gmooar.errors import InputError

_LOCK = ".gmooar-lock"
_STAGED = ".gmooar-staged"
_COMMITTED = ".gmooar-committed"
_PLAN = ".plan.json"


def replace_files(
    folder: Path,
    files: Mapping[str, bytes],
    list_earlier_files: Callable[[Path], Collection[str]],
    index_name: str,
    private: bool = False,
) -> None:
    """Write `files` to a folder, in place of those that an earlier call wrote there.

    Args:
        folder: The folder, which is created if it does not exist.
        files: The contents, by their paths within the folder.
        list_earlier_files: Returns the paths of the files that an earlier call wrote to the folder.
        index_name: The name of the file that a reader opens first. It is absent while the others beside it disagree.
        private: Whether only their owner may read the files.

    Raises:
        InputError: If a file would overwrite one that no earlier call wrote.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _lock(folder):
        _finish_write(folder, index_name)
        earlier = set(list_earlier_files(folder))
        for name in files:
            if name not in earlier and os.path.lexists(folder / name):
                cause = f"{folder / name} was not written by gmooar, and would be overwritten"
                raise InputError("folder", f"{cause}: move it, or name another folder")
        staged = folder / _STAGED
        shutil.rmtree(staged, ignore_errors=True)
        try:
            plan = json.dumps(_list_outdated(folder, files, earlier, index_name)).encode()
            for name, content in {**files, _PLAN: plan}.items():
                _write_durably(staged / name, content, 0o600 if private else 0o666)
            staged.rename(folder / _COMMITTED)
        finally:
            shutil.rmtree(staged, ignore_errors=True)
        _finish_write(folder, index_name)


def read_committed(folder: Path, name: str) -> bytes:
    """Read the file `name` of the last committed write to a `folder`, even if it has not been moved into place."""
    try:
        return (folder / _COMMITTED / name).read_bytes()
    except FileNotFoundError:
        return (folder / name).read_bytes()


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    from filelock import FileLock

    with FileLock(folder / _LOCK):
        try:
            yield
        finally:
            # A waiting FileLock sees that its file is gone, and makes another. On Windows it deletes the file itself.
            with suppress(OSError):
                (folder / _LOCK).unlink()


def _list_outdated(folder: Path, files: Mapping[str, bytes], earlier: set[str], index_name: str) -> list[str]:
    """List the earlier files to delete before the new ones are moved in, with the indexes first."""
    index = folder / index_name
    outdated = set(earlier)
    if index_name in earlier and index.read_bytes() == files[index_name]:
        # Either set of weights fits this index, so a program that reads the folder itself always finds one whole.
        outdated -= {name for name in files if name == index_name or _is_top_level_weights(name)}
    return sorted(outdated, key=lambda name: PurePosixPath(name).name != index_name)


def _is_top_level_weights(name: str) -> bool:
    return "/" not in name and name.endswith(".safetensors")


def _write_durably(path: Path, content: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _finish_write(folder: Path, index_name: str) -> None:
    """Move a committed write's files into place. It can be repeated after a kill at any point."""
    committed = folder / _COMMITTED
    if not committed.exists():
        return
    plan = committed / _PLAN
    if plan.exists():
        for name in json.loads(plan.read_bytes()):
            _delete_within(folder, name)
        plan.unlink()
    names = [path.relative_to(committed).as_posix() for path in committed.rglob("*") if path.is_file()]
    # The weights go first, since they may replace ones that still load. The indexes go last.
    names.sort(key=lambda name: (PurePosixPath(name).name == index_name, not _is_top_level_weights(name)))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (committed / name).replace(folder / name)
    shutil.rmtree(committed)


def _delete_within(folder: Path, name: str) -> None:
    """Delete a file, and the subfolders that this leaves empty."""
    path = folder / name
    if not path.parent.resolve().is_relative_to(folder.resolve()):  # the plan may have come with a copied folder
        return
    path.unlink(missing_ok=True)
    with suppress(OSError):
        for parent in PurePosixPath(name).parents[:-1]:
            (folder / parent).rmdir()
