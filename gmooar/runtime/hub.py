"""A pretrained model's files: in a folder, in Hugging Face's cache, or downloaded into that cache.

Pickled weights and a model's own code are never used.
"""

import hashlib
import importlib.util
import io
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from weakref import WeakSet

from gmooar.errors import InputError
from gmooar.runtime.downloads import TIMEOUT_SECONDS, ProgressCallback, get_data_folder, ignore_progress

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
)
_SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")  # transformers applies one that it finds
TRANSFORMER_SETTINGS = tuple(
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
"""Where sentence-transformers looks for its first module's settings, in its order."""


class ModelFiles(NamedTuple):
    """The folder that holds a pretrained model."""

    folder: Path
    revision: str | None
    """Its commit on the hub, if it came from there."""
    ignored_settings: frozenset[str] = frozenset()
    """Files that read as empty, although the folder may have them."""
    basic_embedding: bool = False
    """Whether an encoder takes only the simplest settings, and not all that its publisher does around the network."""

    def has(self, file: str) -> bool:
        """Say whether the folder has a `file`, which is given by its relative path."""
        return (self.folder / file).is_file()

    def settings(self, file: str) -> Any:
        """Read a JSON `file` of the model. One that is missing or ignored reads as an empty dict."""
        if file in self.ignored_settings or not self.has(file):
            return {}
        return json.loads((self.folder / file).read_bytes())

    @property
    def is_timm(self) -> bool:
        """Whether the model is one of timm's, and not of transformers."""
        return "pretrained_cfg" in self.settings("config.json")

    @property
    def reads_images(self) -> bool:
        """Whether the model takes images, and not text."""
        return self.is_timm or bool(self.settings("preprocessor_config.json"))

    @property
    def reads_text(self) -> bool:
        """Whether the model takes text. One that writes text may take images too, as Gemma 3 does."""
        architectures = self.settings("config.json").get("architectures") or [""]
        return not self.reads_images or architectures[0].endswith(("ForCausalLM", "ForConditionalGeneration"))

    def _list_weight_names(self) -> list[str]:
        """List the files that transformers loads the weights from: one, or an index and the shards that it names."""
        usual = _SHARD_INDEX if self.has(_SHARD_INDEX) and not self.has(WEIGHTS) else WEIGHTS
        first = WEIGHTS if self.is_timm else self.settings("config.json").get("transformers_weights", usual)
        if not first.endswith(".index.json"):
            return [first]
        return [first, *sorted(set(self.settings(first).get("weight_map", {}).values()))]

    @property
    def weight_files(self) -> list[Path]:
        """The paths of the files that should hold the weights. They need not exist."""
        return [self.folder / name for name in self._list_weight_names() if not name.endswith(".index.json")]

    @property
    def has_weights(self) -> bool:
        """Whether all of the weight files exist, and are safetensors."""
        paths = self.weight_files
        return bool(paths) and all(path.suffix == ".safetensors" and path.is_file() for path in paths)

    def list_relevant_files(self) -> list[str]:
        """List the files that decide the model's outputs, whether or not the folder has them.

        Some files name others, so the list can grow as files are downloaded.
        """
        if self.is_timm:
            return ["config.json", WEIGHTS]
        names = ["config.json", "preprocessor_config.json"]
        if self.reads_text:
            names += [*_TOKENIZER_FILES, "generation_config.json", "modules.json"]
            if not self.has("tokenizer.json"):
                names += _SENTENCEPIECE_FILES
            names += self._list_module_files()
        return [*names, *filter(self.has, _ADAPTER_FILES), *self._list_weight_names()]

    def _list_module_files(self) -> list[str]:
        """List what sentence-transformers adds to a model of transformers."""
        modules = self.settings("modules.json")
        if not modules:
            return []
        present = [file for file in TRANSFORMER_SETTINGS if self.has(file)]
        names = ["config_sentence_transformers.json"]
        names += present or TRANSFORMER_SETTINGS
        for folder in (module["path"] for module in modules if module["path"]):
            names += [str(PurePosixPath(folder, file)) for file in ("config.json", WEIGHTS)]
        return names

    def hash_file(self, file: str) -> bytes:
        """Return the SHA-256 digest of a `file` of the model."""
        with (self.folder / file).open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").digest()

    def checksum(self) -> str:
        """Hash the name and content of every file that decides the model's outputs."""
        digests = {name: self.hash_file(name).hex() for name in self.list_relevant_files() if self.has(name)}
        return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def make_problem_error(cause: str) -> InputError:
    """Make an InputError with the message `cause`, at the spec's `problem`."""
    return InputError("problem", cause)


def require_libraries(*names: str) -> None:
    """Raise InputError, with the command to install them, if any of the libraries `names` is missing."""
    absent = [name for name in names if not importlib.util.find_spec(name)]
    if absent:
        raise make_problem_error(f'pretrained models need {" and ".join(absent)}: run `pip install "gmooar[encoders]"`')


def fetch_model_files(
    name: str,
    revision: str | None = None,
    report: ProgressCallback = ignore_progress,
    check_config: Callable[[ModelFiles], None] | None = None,
) -> ModelFiles:
    """Find all of a model's files, and download those that the cache lacks.

    Args:
        name: A folder, or a model of the hub, which the data folder's `models` may hold under that name.
        revision: A commit on the hub. By default, the one in the cache or else the latest.
        report: A callback for a download's progress.
        check_config: May refuse a model by its config, before the rest of it is downloaded.

    Raises:
        InputError: If the model cannot be had whole, or its weights are not safetensors.
    """
    files = find_in_folder(name)
    if files:
        return files
    files = find_in_cache(name, revision)
    if files and _is_complete(name, files):
        return files
    return download(name, revision, report, check_config=check_config)


def find_local_files(name: str) -> ModelFiles | None:
    """Find the config and weights of the model `name` without the network, or None. Its other files may be missing."""
    with suppress(ImportError, OSError, ValueError):  # an InputError is a ValueError
        return find_in_folder(name) or find_in_cache(name, None)
    return None


def _get_manual_folder(name: str) -> Path:
    """Return the folder in which a user can put the files of a hub model, in place of a download."""
    return get_data_folder() / "models" / name


def find_in_folder(name: str) -> ModelFiles | None:
    """Find a model in a folder.

    Args:
        name: A folder, or a model of the hub, which the data folder's `models` may hold under that name.

    Returns:
        The model's files, or None if it is to be looked for on the hub.

    Raises:
        InputError: If the name is neither such a folder nor one for the hub, or the weights are not safetensors.
    """
    on_hub = _HUB_NAME.fullmatch(name)
    folders = [Path(name).expanduser()]
    if on_hub:
        folders.append(_get_manual_folder(name))
    for folder in folders:
        if (folder / "config.json").is_file():
            files = ModelFiles(folder, None)
            if not files.has_weights:
                raise make_problem_error(
                    f"{folder} has no {WEIGHTS}, and other formats can hold code: save it as safetensors"
                )
            return files
    if not on_hub:
        raise make_problem_error(f"{name!r} is neither a model's name on Hugging Face nor a folder with a config.json")
    return None


def find_in_cache(name: str, revision: str | None) -> ModelFiles | None:
    """Find a model in Hugging Face's cache.

    Other programs fill the cache too, each with only the files that it reads, so some settings may be missing.

    Args:
        name: The model's name on the hub.
        revision: A commit on the hub, or None for the main branch as the cache knows it.

    Returns:
        The cached snapshot, or None unless it has the config and the weights.

    Raises:
        InputError: If the name is not a valid one for the hub.
    """
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
    except hub.errors.HFValidationError as error:
        raise make_problem_error(f"{name!r} is no model's name on Hugging Face: {error}") from None
    if not isinstance(config, str):
        return None
    files = ModelFiles(Path(config).parent, Path(config).parent.name)
    return files if files.has_weights else None


def _is_complete(name: str, files: ModelFiles) -> bool:
    """Say whether the cache records, for each of `list_relevant_files` that it lacks, that the hub lacks it too."""
    import huggingface_hub as hub

    lacking = {file for file in files.list_relevant_files() if not files.has(file)}
    try:
        return lacking.isdisjoint(file.path for file in hub.get_cached_repo_tree(name, revision=files.revision))
    except hub.errors.CachedRepoTreeNotFoundError:
        # The cache answers None for a file that nobody has asked the hub for.
        return all(hub.try_to_load_from_cache(name, file, revision=files.revision) is not None for file in lacking)


def download(
    name: str,
    revision: str | None,
    report: ProgressCallback,
    also: Sequence[str] = (),
    check_config: Callable[[ModelFiles], None] | None = None,
) -> ModelFiles:
    """Download those of a model's `list_relevant_files` that Hugging Face's cache lacks.

    Args:
        name: The model's name on the hub.
        revision: A commit on the hub, or None for the latest.
        report: A callback for the progress.
        also: Glob patterns for further files to download.
        check_config: May refuse a model by its config, before the rest of it is downloaded.

    Raises:
        InputError: If the download fails, or the model has no config or no safetensors weights.
    """
    import huggingface_hub as hub

    report(f"Downloading {name}", 0)
    try:
        # This request is tried once and has a timeout, so it fails quickly where a download would keep retrying.
        info = hub.model_info(name, revision=revision, timeout=TIMEOUT_SECONDS)
        listed = [file.rfilename for file in info.siblings or []]
        if WEIGHTS not in listed and _SHARD_INDEX not in listed:
            raise make_problem_error(f"{name} has no {WEIGHTS}, and other formats can hold code: choose another model")
        if "config.json" not in listed:
            raise make_problem_error(
                f"{name} has no config.json with its weights: choose a model of transformers or timm"
            )
        # This also leaves the revision's list of files in the cache, by which `_is_complete` needs no network.
        bar = _make_progress_bar(name, report)
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns="config.json", tqdm_class=bar))
        files = ModelFiles(folder, folder.name)
        if check_config:
            check_config(files)
        further = [file for file in listed if any(fnmatchcase(file, pattern) for pattern in also)]
        if WEIGHTS not in listed:
            further.append(_SHARD_INDEX)
        while True:
            # A downloaded file may name others, so the list is made again after each one.
            lacking = [file for file in files.list_relevant_files() + further if file in listed and not files.has(file)]
            if not lacking:
                break
            listed.remove(lacking[0])
            hub.hf_hub_download(name, lacking[0], revision=files.revision, tqdm_class=bar)
    except InputError:
        raise
    except Exception as error:  # the hub, its HTTP client and the disk have no exception class in common
        raise make_problem_error(_explain_failed_download(name, revision, error)) from error
    if not files.has_weights:
        raise make_problem_error(f"{name} lacks a safetensors file that its {_SHARD_INDEX} names: choose another model")
    return files


def _explain_failed_download(name: str, revision: str | None, error: Exception) -> str:
    import huggingface_hub as hub

    if isinstance(error, hub.errors.GatedRepoError):
        return (
            f"the model {name} is gated. Accept its licence at https://huggingface.co/{name}, and set HF_TOKEN to an "
            "access token of that account, for the server and its workers if you use them"
        )
    folder = _get_manual_folder(name)
    command = f"hf download {name} --revision {revision}" if revision else f"hf download {name}"
    remedy = f"Put its files in {folder}: on a machine with a network, `{command} --local-dir {folder}` gets them"
    if isinstance(error, hub.errors.RepositoryNotFoundError):
        remedy = f"Check its name, and set HF_TOKEN if it is private. {remedy}"
    elif find_in_cache(name, revision):
        remedy = f"The cache has its weights, but may lack settings that change its outputs. {remedy}"
    return f"the model {name} could not be downloaded ({type(error).__name__}). {remedy}"


def _make_progress_bar(name: str, report: ProgressCallback) -> Any:
    """Make a class of tqdm that prints nothing, and reports the progress of large files."""
    from tqdm import tqdm

    class ReportingBar(tqdm):  # type: ignore[misc]
        # Its own set, or bars that the hub leaves open would push ours down the screen.
        _instances: WeakSet[Any] = WeakSet()

        def __init__(self, *items: Any, **settings: Any) -> None:
            super().__init__(*items, **settings | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            if (self.total or 0) > 2**20:
                report(f"Downloading {name}", min(self.n / self.total, 1))

    return ReportingBar
