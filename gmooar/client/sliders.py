"""Prepares what is published beside a user's own network: its exported slider, sample inputs and names of classes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gmooar import limits
from gmooar.errors import InputError
from gmooar.storage.slider_files import Arrays, limit_samples, make_fault_files, make_slider_files

if TYPE_CHECKING:
    from gmooar.network.model import NetworkModel

_FROM_A_FOLDER = (
    "It was published from a folder, which holds no code to export. Open it with `gmooar.load` and publish that "
    "model, or give the file that `export(slider=True)` wrote as `slider`."
)
_LEFT_OUT = "It was published with `slider=False`."


class SliderOptions(NamedTuple):
    """What a user asked to publish with a network. `Client.publish` documents the fields."""

    samples: Any = None
    classes: Iterable[object] | None = None
    slider: bool | bytes | str | Path = True

    @property
    def has_own_file(self) -> bool:
        """Whether the user gave the exported slider themselves."""
        return not isinstance(self.slider, bool)

    def validate(self, is_network: bool) -> "SliderOptions":
        """Check what can be checked before training, and return the options with the classes as a list of names.

        Args:
            is_network: Whether the model is of the user's own network.

        Raises:
            InputError: If an option does not suit the model, or another option.
        """
        given = [name for name in ("samples", "classes") if getattr(self, name) is not None]
        if not is_network and (given or self.has_own_file):
            raise InputError([*given, "slider"][0], "only your own network is published with this")
        if given and self.slider is False:
            raise InputError(given[0], "only the exported slider uses them: leave out `slider=False`")
        if self.classes is None:
            return self
        if isinstance(self.classes, str | Mapping) or not isinstance(self.classes, Iterable):
            raise InputError("classes", "they must be a list of names, in the order of the network's scores")
        names = [str(name)[: limits.NAME_LENGTH] for name in self.classes]
        if len(names) > limits.CLASS_NAMES:
            raise InputError("classes", f"there are more than {limits.CLASS_NAMES:,}, which is the limit")
        return self._replace(classes=names)


def _read_arrays(samples: Any) -> Arrays:
    """Read samples without the network's code, which alone would know a tuple's names."""
    arrays = {}
    for name, value in (samples if isinstance(samples, Mapping) else {"input": samples}).items():
        array = value.detach().cpu().numpy() if hasattr(value, "detach") else value
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            cause = "with a folder, they must be one array of numbers, or a dict of them by the slider's inputs"
            raise InputError("samples", cause)
        arrays[str(name)] = array
    return limit_samples(arrays)


def _read_slider(slider: bytes | str | Path) -> bytes:
    try:
        return slider if isinstance(slider, bytes) else Path(slider).read_bytes()
    except OSError as error:
        raise InputError("slider", f"{slider!s} cannot be read ({error.strerror})") from None


def prepare_slider_files(model: "NetworkModel | None", options: SliderOptions) -> dict[str, bytes]:
    """Make the files that are sent beside a network's own.

    Args:
        model: The model, or None for a folder, whose code is not available.
        options: What `SliderOptions.validate` returned.

    Returns:
        The files by name. Without a slider there is only one, which says why, and no sample.

    Raises:
        InputError: If the network cannot take the samples, or they come with a folder that has no slider.
    """
    classes = [str(name) for name in options.classes or ()]
    if options.slider is False:
        return make_fault_files(_LEFT_OUT)
    if model is None:
        if options.slider is not True:
            samples = None if options.samples is None else _read_arrays(options.samples)
            return make_slider_files(_read_slider(options.slider), samples, classes)
        if options.samples is not None:
            cause = "a folder holds no code to export a slider for them: give `slider` too, or publish the loaded model"
            raise InputError("samples", cause)
        return make_fault_files(_FROM_A_FOLDER)

    from gmooar.network.slider_files import export_slider_files, read_samples  # which need torch

    samples, example = (None, None) if options.samples is None else read_samples(model, options.samples)
    if options.slider is True:
        return export_slider_files(model, samples, classes, example)
    return make_slider_files(_read_slider(options.slider), samples, classes)
