"""Loads base models. A process holds one copy of each on a device, however many runs and models use it."""

from weakref import WeakValueDictionary

import torch

from gmooar.language.language_model import LanguageModel
from gmooar.runtime.caching import KeyedLock
from gmooar.runtime.downloads import ProgressCallback, ignore_progress
from gmooar.runtime.hub import ModelFiles, fetch_model_files, require_libraries
from gmooar.schema.pretrained import UsedModel
from gmooar.storage.pretrained import find_stored_files

_loaded_models: WeakValueDictionary[tuple[str, str, torch.device], LanguageModel] = WeakValueDictionary()
_loading_lock = KeyedLock()


def find_current_revision(name: str, report: ProgressCallback) -> tuple[UsedModel, ModelFiles]:
    """Find a model's present revision, and download it if need be.

    Args:
        name: The model's name on the hub, or its folder.
        report: Is told of the download's progress.

    Returns:
        The record that pins this revision, and the model's files.
    """
    files = fetch_model_files(name, None, report)
    return UsedModel(model=name, revision=files.revision, checksum=files.checksum()), files


def load_base_model(
    used: UsedModel, device: torch.device, report: ProgressCallback = ignore_progress, files: ModelFiles | None = None
) -> LanguageModel:
    """Return this process's copy of a base model on a device, and load it if there is none.

    Args:
        used: The model's name, revision and checksum.
        device: Where it runs.
        report: Is told of downloading and loading.
        files: The files of `used`, if they have been found already.
    """
    key = (used.model, used.checksum, device)  # with the name, since a stored checksum may not tell two models apart
    with _loading_lock.hold(key):
        model = _loaded_models.get(key)
        if model is None:
            require_libraries("transformers")
            files = files or find_stored_files(used.model, used.revision, used.checksum, report)
            report(f"Loading {used.model}", 0)
            _loaded_models[key] = model = LanguageModel(used.model, files, device)
        return model
