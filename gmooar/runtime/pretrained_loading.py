"""Pretrained models from their files: from safetensors alone, and with none of their own code."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gmooar.errors import InputError
from gmooar.runtime.hub import ModelFiles, refusal
from gmooar.runtime.memory import is_out_of_memory

_SAFELY = {"trust_remote_code": False, "local_files_only": True}
_in_turn = threading.Lock()
"""transformers imports its models as they are first used, which two threads must not do at once."""


@contextmanager
def loading(name: str) -> Iterator[None]:
    with _in_turn:
        try:
            yield
        except Exception as error:  # the libraries have no class of error in common
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise refusal(f"{name} cannot be loaded: {type(error).__name__}: {str(error)[:300]}") from error


@contextmanager
def _quietly() -> Iterator[Any]:
    """transformers, which would list the weights of a head that we leave out."""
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


def weights_in(files: ModelFiles, kind: str, dtype: torch.dtype, may_lack: str | None = None) -> tuple[Any, list[str]]:
    """The model, as a class of transformers loads it, and the weights of the part `may_lack` that its file lacks."""
    with _quietly() as transformers:
        model, loaded = getattr(transformers, kind).from_pretrained(
            files.folder, dtype=dtype, output_loading_info=True, use_safetensors=True, **_SAFELY
        )
    if absent := sorted(name for name in loaded["missing_keys"] if may_lack is None or may_lack not in name):
        raise ValueError(f"its file lacks the weight {absent[0]}, which would be random")
    return model, list(loaded["missing_keys"])


def tokenizer_in(files: ModelFiles) -> Any:
    with _quietly() as transformers:
        return transformers.AutoTokenizer.from_pretrained(files.folder, **_SAFELY)


def image_processor_in(files: ModelFiles) -> Any:
    with _quietly() as transformers:
        return transformers.AutoImageProcessor.from_pretrained(files.folder, **_SAFELY)
