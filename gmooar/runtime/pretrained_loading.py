"""Loading pretrained models from their files: from safetensors alone, and without running any code that they ship."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gmooar.errors import InputError
from gmooar.runtime.hub import ModelFiles, make_problem_error
from gmooar.runtime.memory import is_out_of_memory

_SAFE_OPTIONS = {"trust_remote_code": False, "local_files_only": True}
_loading_lock = threading.Lock()
"""transformers imports its models as they are first used, which two threads must not do at once."""


@contextmanager
def guard_loading(name: str) -> Iterator[None]:
    """Hold the lock for loading a pretrained model, and report a failure inside as an InputError.

    Args:
        name: The model's name, for the message.

    Raises:
        InputError: If the code inside raises anything but an out-of-memory error, which is passed on.
    """
    with _loading_lock:
        try:
            yield
        except Exception as error:  # the libraries have no exception class in common
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise make_problem_error(f"{name} cannot be loaded: {type(error).__name__}: {str(error)[:300]}") from error


@contextmanager
def _silence_transformers() -> Iterator[Any]:
    """Yield the transformers module with its logging silenced. It would list the weights of a head that is left out."""
    import transformers
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    try:
        with warnings.catch_warnings(action="ignore"):
            logging.disable_progress_bar()
            yield transformers
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def load_pretrained(
    files: ModelFiles, kind: str, dtype: torch.dtype, may_lack: str | None = None
) -> tuple[Any, list[str]]:
    """Load a model with transformers.

    Args:
        files: The model's files.
        kind: The name of the class of transformers that loads it, such as "AutoModel".
        dtype: The type of its weights.
        may_lack: Weights whose names contain this may be missing from the files.

    Returns:
        The model, and the names of the weights that were missing.

    Raises:
        ValueError: If any other weight is missing.
    """
    with _silence_transformers() as transformers:
        model, loaded = getattr(transformers, kind).from_pretrained(
            files.folder, dtype=dtype, output_loading_info=True, use_safetensors=True, **_SAFE_OPTIONS
        )
    absent = sorted(name for name in loaded["missing_keys"] if may_lack is None or may_lack not in name)
    if absent:
        raise ValueError(f"its file lacks the weight {absent[0]}, which would be random")
    return model, list(loaded["missing_keys"])


def load_tokenizer(files: ModelFiles) -> Any:
    """Load the tokenizer from a model's `files`."""
    with _silence_transformers() as transformers:
        return transformers.AutoTokenizer.from_pretrained(files.folder, **_SAFE_OPTIONS)


def load_image_processor(files: ModelFiles) -> Any:
    """Load the image processor from a model's `files`."""
    with _silence_transformers() as transformers:
        return transformers.AutoImageProcessor.from_pretrained(files.folder, **_SAFE_OPTIONS)
