"""Writing and reading a saved model's folder. This module needs no torch, so the client can use it too."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from gmooar.errors import InputError, format_error
from gmooar.runtime import once
from gmooar.runtime.folders import read_committed, replace_files
from gmooar.storage.manifest import MANIFEST_FILE, Manifest


def write_model(folder: Path, files: Mapping[str, bytes], private: bool) -> None:
    """Replace the model in a folder atomically.

    Args:
        folder: The model's folder, which is created if it does not exist.
        files: The contents of the model's files, by name.
        private: Whether only their owner may read the files.

    Raises:
        InputError: If a file that is not part of a saved model would be overwritten.
    """
    replace_files(folder, files, _list_model_files, MANIFEST_FILE, private)


def _list_model_files(folder: Path) -> Collection[str]:
    """List the files of the model that a folder holds. Another program's `model.json` does not count as a model."""
    try:
        manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
        if {"format_version", "spec", "summary"} <= manifest.keys():
            return {MANIFEST_FILE, *(set(manifest["files"]) & {path.name for path in folder.iterdir()})}
    except (FileNotFoundError, ValueError, AttributeError, KeyError, TypeError):
        pass
    return ()


def _refuse_adapter(folder: Path) -> None:
    """Raise InputError if a `folder` holds an exported adapter and no saved model."""
    if (folder / "adapter_config.json").is_file() and not (folder / MANIFEST_FILE).exists():
        raise InputError(
            "model",
            "its folder holds a PEFT adapter, which is one solution: load it with "
            "`peft.PeftModel.from_pretrained(base, folder)`. For the whole slider, give a folder from `model.save`",
        )


def read_manifest(folder: Path) -> Manifest:
    """Read the `model.json` in a `folder`.

    Raises:
        InputError: If the folder has none that can be read.
    """
    _refuse_adapter(folder)
    try:
        return Manifest.read(read_committed(folder, MANIFEST_FILE))
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            "model", f"its folder does not hold a whole saved model ({format_error(error)[:300]})"
        ) from error


def read_model(folder: Path) -> dict[str, bytes]:
    """Read the files of the model in a `folder`, by name: all from one save, even while another process saves."""
    _refuse_adapter(folder)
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
    """Let one process of a distributed run write a folder, while the others that ask for the same wait.

    Args:
        folder: Where the files go.
        contents: A key for what is written, which is the same in every process.
        write: Writes the files, and returns their contents by name.
    """

    def work() -> str:
        return json.dumps({name: hashlib.sha256(content).hexdigest() for name, content in write().items()})

    def is_valid(checksums: str, seen_before: bool) -> bool:
        # Rank 0 checks the files on its own disk. Another rank may be late, and must not undo a later save by rank 0.
        if once.is_main_process() or seen_before:
            return _has_files(folder, json.loads(checksums))
        return True

    once.run_once(f"write/{contents}/{os.path.realpath(folder)}", work, is_valid)


def _has_files(folder: Path, checksums: Mapping[str, str]) -> bool:
    try:
        return all(
            hashlib.sha256((folder / name).read_bytes()).hexdigest() == checksum for name, checksum in checksums.items()
        )
    except OSError:
        return False
