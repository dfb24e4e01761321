"""Finding the pretrained model that a saved model or a checkpoint refers to by name, revision and checksum."""

from contextlib import suppress

from gmooar.errors import InputError
from gmooar.runtime import hub
from gmooar.runtime.downloads import ProgressCallback, ignore_progress
from gmooar.runtime.hub import ModelFiles
from gmooar.storage.upgrade.pretrained import HASHED_FILES, match_old_checksum


def match_files(files: ModelFiles, checksum: str, revision: str | None) -> ModelFiles | None:
    """Return the `files` as the run that stored `checksum` and `revision` saw them, or None if it saw others."""
    return files if files.checksum() == checksum else match_old_checksum(files, checksum, revision)


def find_stored_files(
    name: str, revision: str | None, checksum: str, report: ProgressCallback = ignore_progress
) -> ModelFiles:
    """Find the files that a stored run learned from, and download them if need be.

    The current revision is tried first, so that a model from elsewhere cannot choose what a server fetches.

    Args:
        name: A folder, or a model of the hub.
        revision: The commit on the hub that the run stored, or None for a model in a folder.
        checksum: The files' checksum, as the run stored it.
        report: A callback for a download's progress.

    Raises:
        InputError: If the files cannot be had, or have changed.
    """
    files = hub.find_in_folder(name)
    if files is None:
        cached = [hub.find_in_cache(name, None), hub.find_in_cache(name, revision)]
        for candidate in dict.fromkeys(filter(None, cached)):
            match = match_files(candidate, checksum, revision)
            if match:
                return match
        with suppress(InputError):
            latest = hub.download(name, None, report, HASHED_FILES)
            match = match_files(latest, checksum, revision)
            if match:
                return match
        files = hub.download(name, revision, report, HASHED_FILES)
    match = match_files(files, checksum, revision)
    if match:
        return match
    wanted = f"its revision {revision}" if revision else "the files that it had then"
    raise hub.make_problem_error(
        f"{name} in {files.folder} has changed since this model learned from it: restore {wanted}"
    )
