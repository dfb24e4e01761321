"""The checksum by which format 2 referred to a pretrained model's files."""

import hashlib
import itertools

from gmooar.runtime.hub import ModelFiles

_SETTINGS = (
    "config.json",
    "preprocessor_config.json",
    "modules.json",
    "1_Pooling/config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "generation_config.json",
)
_WEIGHTS = ("model.safetensors.index.json", "model-*.safetensors", "model.safetensors")

HASHED_FILES = (*_SETTINGS, *_WEIGHTS)
"""Patterns for the files that such a checksum covers, in its order."""


def match_old_checksum(files: ModelFiles, checksum: str, revision: str | None) -> ModelFiles | None:
    """Set up a pretrained model's files to give the embeddings that a run of format 2 learned from.

    Args:
        files: The model as it is now.
        checksum: What the run stored.
        revision: The commit on the hub that the run stored, or None for a model in a folder.

    Returns:
        The files as the run saw them, or None if the checksum is not format 2's for them.
    """
    digests = {name: files.hash_file(name) for name in _SETTINGS if files.has(name)}
    weight_files = [path for pattern in _WEIGHTS for path in sorted(files.folder.glob(pattern))]
    weights = b"".join(files.hash_file(path.name) for path in weight_files)
    # Format 2 took a partly filled cache as it was, so its run may have seen only some of a revision's files.
    counts = range(len(digests), 0, -1) if revision else [len(digests)]
    for count in counts:
        for seen in itertools.combinations(digests, count):
            if hashlib.sha256(b"".join(digests[name] for name in seen) + weights).hexdigest() == checksum:
                return files._replace(ignored_settings=frozenset(_SETTINGS) - set(seen), basic_embedding=True)
    return None
