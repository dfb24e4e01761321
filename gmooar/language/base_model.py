"""A process holds one copy of a base model on a device, however many runs and models use it."""

from weakref import WeakValueDictionary

import torch

from gmooar.language.language_model import LanguageModel
from gmooar.runtime.caching import KeyedLock
from gmooar.runtime.downloads import Report, unreported
from gmooar.runtime.hub import ModelFiles, model_files, require_libraries
from gmooar.schema.pretrained import UsedModel
from gmooar.storage.pretrained import find_stored_files

_held: WeakValueDictionary[tuple[str, str, torch.device], LanguageModel] = WeakValueDictionary()
_loading = KeyedLock()


def as_it_is_today(name: str, report: Report) -> tuple[UsedModel, ModelFiles]:
    files = model_files(name, None, report)
    return UsedModel(model=name, revision=files.revision, checksum=files.checksum()), files


def base_model(
    used: UsedModel, device: torch.device, report: Report = unreported, files: ModelFiles | None = None
) -> LanguageModel:
    """`files` are those of `used`, if they have been found already."""
    key = (used.model, used.checksum, device)  # with the name, since a stored checksum may not tell two models apart
    with _loading.holding(key):
        if (model := _held.get(key)) is None:
            require_libraries("transformers")
            files = files or find_stored_files(used.model, used.revision, used.checksum, report)
            report(f"Loading {used.model}", 0)
            _held[key] = model = LanguageModel(used.model, files, device)
        return model
