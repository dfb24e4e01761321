"""Writes and reads a saved model's folder. It needs no torch, so the client can use it too."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from gmooar.errors import InputError, explain
from gmooar.runtime import once
from gmooar.runtime.folders import read_committed, replace_files
from gmooar.storage.manifest import MANIFEST_FILE, Manifest


def write_model(folder: Path, files: Mapping[str, bytes], private: bool) -> None:
    """Replaces the model in a folder as one step. With `private`, only their owner may read the files."""
    replace_files(folder, files, _list_model_files, MANIFEST_FILE, private)


def _list_model_files(folder: Path) -> Collection[str]:
    """Lists the files of the model that a folder holds. Another program's `model.json` is no model."""
    try:
        manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
        if {"format_version", "spec", "summary"} <= manifest.keys():
            return {MANIFEST_FILE, *(set(manifest["files"]) & {path.name for path in folder.iterdir()})}
    except (FileNotFoundError, ValueError, AttributeError, KeyError, TypeError):
        pass
    return ()


def read_manifest(folder: Path) -> Manifest:
    """Reads a model's `model.json`. Raises InputError if the folder has none that can be read."""
    try:
        return Manifest.read(read_committed(folder, MANIFEST_FILE))
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError) as error:
        raise InputError("model", f"its folder does not hold a whole saved model ({explain(error)[:300]})") from error


def read_model(folder: Path) -> dict[str, bytes]:
    """Reads a model's files, all from one save even while another process saves over it."""
    while True:
        manifest = read_committed(folder, MANIFEST_FILE)
        try:
            files = {name: read_committed(folder, name) for name in Manifest.read(manifest).files}
        except FileNotFoundError:
            if read_committed(folder, MANIFEST_FILE) == manifest:
                raise
            continue
        if read_committed(folder, MANIFEST_FILE) == manifest:
            return files | {MANIFEST_FILE: manifest}


def write_once(folder: Path, contents: str, write: Callable[[], Mapping[str, bytes]]) -> None:
    """Has one of a shared run's processes write a folder, while the others that ask for the same wait.

    Args:
        folder: Where the files go.
        contents: Identifies what is written, in the same way in every process.
        write: Writes the files, and returns them.
    """

    def work() -> str:
        return json.dumps({name: hashlib.sha256(content).hexdigest() for name, content in write().items()})

    def is_valid(written: str, seen_before: bool) -> bool:
        # Process 0 makes sure of its own disk. Another may be late, and must not undo what process 0 saved since.
        return not (once.leads() or seen_before) or _holds(folder, json.loads(written))

    once.once(f"write/{contents}/{os.path.realpath(folder)}", work, is_valid)


def _holds(folder: Path, checksums: Mapping[str, str]) -> bool:
    try:
        return all(hashlib.sha256((folder / name).read_bytes()).hexdigest() == own for name, own in checksums.items())
    except OSError:
        return False
