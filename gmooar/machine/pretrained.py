"""A pretrained model's files: in a folder, in Hugging Face's cache, or downloaded into it. Never a pickle, or code."""

import hashlib
import importlib.util
import io
import json
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from gmooar.errors import InputError
from gmooar.machine.downloads import TIMEOUT_SECONDS, Report, data_folder, unreported

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WEIGHTS, _SHARDS = "model.safetensors", "model.safetensors.index.json"
# In the order of downloading, so that a folder with its weights has the rest too.
_FILES = (
    *("config.json", "preprocessor_config.json", "modules.json", "1_Pooling/config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("chat_template.jinja", "generation_config.json"),
    *(_SHARDS, "model-*.safetensors", _WEIGHTS),
)


class ModelFiles(NamedTuple):
    folder: Path
    revision: str | None
    """Its commit on the hub, if it came from there."""

    def settings(self, file: str) -> Any:
        """Empty if there is no such file."""
        return json.loads(path.read_bytes()) if (path := self.folder / file).is_file() else {}

    @property
    def has_weights(self) -> bool:
        shards = set(self.settings(_SHARDS).get("weight_map", {}).values())
        return all(name.endswith(".safetensors") and (self.folder / name).is_file() for name in shards or [_WEIGHTS])

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for path in (path for pattern in _FILES for path in sorted(self.folder.glob(pattern))):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def refusal(cause: str) -> InputError:
    return InputError("problem", cause)


def require_libraries(*names: str) -> None:
    if absent := [name for name in names if not importlib.util.find_spec(name)]:
        raise refusal(f'pretrained models need {" and ".join(absent)}: run `pip install "gmooar[encoders]"`')


def files_as_before(name: str, revision: str | None, checksum: str, report: Report = unreported) -> ModelFiles:
    """Today's files come first, so that a model from elsewhere cannot choose what a server fetches."""
    with suppress(InputError):
        if (files := model_files(name, None, report)).checksum() == checksum:
            return files
    if (files := model_files(name, revision, report)).checksum() != checksum:
        wanted = f"its revision {revision}" if revision else "the files that it had then"
        raise refusal(f"{name} in {files.folder} has changed since this model learned from it: restore {wanted}")
    return files


def model_files(name: str, revision: str | None = None, report: Report = unreported) -> ModelFiles:
    """`name` is a folder, or a model of the hub, which the data folder's `models` may hold under that name."""
    on_hub, by_hand = _HUB_NAME.fullmatch(name), data_folder() / "models" / name
    for folder in (Path(name).expanduser(), *([by_hand] if on_hub else [])):
        if (folder / "config.json").is_file():
            if not (files := ModelFiles(folder, None)).has_weights:
                raise refusal(f"{folder} has no {_WEIGHTS}, and other formats can hold code: save it as safetensors")
            return files
    if not on_hub:
        raise refusal(f"{name!r} is neither a model's name on Hugging Face nor a folder with a config.json")
    import huggingface_hub as hub

    def cached() -> ModelFiles | None:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        files = ModelFiles(Path(config).parent, Path(config).parent.name) if isinstance(config, str) else None
        return files if files and files.has_weights else None

    try:
        found = cached() or _download(name, revision, report) or cached()
    except InputError:
        raise
    except Exception as error:  # the hub's, its HTTP client's and the disk's have no class in common
        command = f"hf download {name}{f' --revision {revision}' * bool(revision)} --local-dir {by_hand}"
        cause = f"the model {name} could not be downloaded ({type(error).__name__}). Put its files in {by_hand}"
        raise refusal(f"{cause}: on a machine with a network, `{command}` gets them") from error
    if found is None:
        raise refusal(f"{name} has no config.json with its weights: choose a model of transformers or timm")
    return found


def _download(name: str, revision: str | None, report: Report) -> Any:
    import huggingface_hub as hub
    from tqdm import tqdm

    class Reporting(tqdm):  # type: ignore[misc]
        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            if (self.total or 0) > 2**20:
                report(f"Downloading {name}", min(self.n / self.total, 1))

    report(f"Downloading {name}", 0)
    # Asked once and with a deadline, where a download would try again and again.
    there = [file.rfilename for file in hub.model_info(name, revision=revision, timeout=TIMEOUT_SECONDS).siblings or []]
    if _WEIGHTS not in there and _SHARDS not in there:
        raise refusal(f"{name} has no {_WEIGHTS}, and other formats can hold code: choose another model")
    for file in (file for pattern in _FILES for file in there if fnmatchcase(file, pattern)):
        hub.hf_hub_download(name, file, revision=revision, tqdm_class=Reporting)
