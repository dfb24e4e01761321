"""The networks of finished runs, as the routes use them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from pydantic import ValidationError

from gmooar import limits
from gmooar.errors import InputError, format_error
from gmooar.runtime.caching import SharedCache
from gmooar.schema.preference import Preference
from gmooar.schema.preview import Preview, PreviewLayout, View
from gmooar.schema.results import Summary
from gmooar.schema.service import Predictions
from gmooar.storage.slider_files import (
    NOTE_FILE,
    SAMPLES_FILE,
    SLIDER_FILE,
    SLIDER_FILES,
    Arrays,
    SliderNote,
    count_rows,
    limit_samples,
    parse_arrays,
    take_rows,
)
from gmooar_backend.networks import exported
from gmooar_backend.networks.gallery import Gallery
from gmooar_backend.networks.pool import ProcessPool
from gmooar_backend.networks.process import Allowance, NetworkError, NetworkProcess
from gmooar_backend.store.files import Files, read_with_retry
from gmooar_backend.store.models import Models, parse_run_id
from gmooar_backend.store.runs import Runs, StoredModel
from gmooar_backend.store.tables import new_id

if TYPE_CHECKING:
    from gmooar.network.model import NetworkModel

_CACHED = 8
_PREDICTED_SAMPLES = 8
_NOTHING_SENT = (
    "It was published without its exported slider. Publish the model again, from Python, to see its outputs."
)


@dataclass(frozen=True)
class _Shown:
    """What is shown of a run's network. Without a gallery, the layout has a fault or no samples."""

    layout: PreviewLayout
    gallery: Gallery | None = None


@contextmanager
def _report_as(subject: str) -> Iterator[None]:
    """Raise a network's failure as a refusal about `subject`. Asking again would fail again, so it is no outage."""
    try:
        yield
    except NetworkError as error:
        raise InputError(subject, str(error)) from None


def _to_position(summary: Summary, preference: Preference) -> list[float]:
    position, fault = summary.find_preference(preference)
    if fault:
        raise InputError("preference", fault)
    return position


class Networks:
    """Runs each run's network from its exported slider. One that has none runs in PyTorch, if its code is installed.

    Args:
        runs: The runs, which know their models' paths.
        models: The runs' models.
        files: The file store.
        allowance: The limits of each exported network.
    """

    def __init__(self, runs: Runs, models: Models, files: Files, allowance: Allowance) -> None:
        self._runs, self._models, self._files = runs, models, files
        self._pool = ProcessPool(limits.NETWORK_PROCESSES, allowance)
        self._shown = SharedCache[str, _Shown](_CACHED)  # by the model's path, like the pool

    def check_files(self, parts: Mapping[str, bytes], summary: Summary) -> dict[str, bytes]:
        """Try a slider that is being published, on its samples and under the limits.

        Args:
            parts: All the files that were sent, by name.
            summary: The model's summary.

        Returns:
            Those of the slider's files that are to be stored.

        Raises:
            InputError: If the slider is refused or fails, or its other files do not fit it.
        """
        sent = {name: parts[name] for name in SLIDER_FILES if name in parts}
        if not sent:
            return {}
        if summary.description.inputs != "tensors":
            raise InputError("slider", "only your own network is published with one")
        try:
            note = SliderNote.model_validate_json(sent.get(NOTE_FILE, "{}"))
        except ValidationError as error:
            raise InputError("files", f"its {NOTE_FILE} is not valid: {format_error(error)[:300]}") from None
        checked = {NOTE_FILE: note.model_dump_json().encode()}
        if SLIDER_FILE not in sent:
            return checked
        if len(sent[SLIDER_FILE]) > limits.SLIDER_BYTES:
            raise InputError("slider", f"it is larger than {limits.SLIDER_BYTES // 2**20} MiB, which is the limit")
        samples = _parse_samples(sent[SAMPLES_FILE]) if SAMPLES_FILE in sent else None
        key = f"trials/{new_id()}"
        try:
            with _report_as("slider"), self._pool.borrow(key, lambda: sent[SLIDER_FILE]) as process:
                inputs = exported.list_inputs(process, len(summary.description.objectives))
                if samples is not None:
                    run = partial(exported.run_slider, process)
                    Gallery(run, exported.fit_samples(samples, inputs), summary.description, note.classes)
        finally:
            self._pool.discard(lambda each: each == key)
        return sent | checked

    def describe(self, run_id: str) -> PreviewLayout:
        """Return what can be shown of the network of the run `run_id`, or why nothing can."""
        try:
            return self._get_shown(run_id, self._runs.find_model(run_id)).layout
        except NetworkError as error:
            return PreviewLayout(fault=f"Its exported slider failed here: {error}.")

    def preview(
        self, run_id: str, preference: Preference, first: int, views: Mapping[str, View], with_inputs: bool
    ) -> Preview:
        """Draw the outputs of the run `run_id` at a `preference`. `Gallery.draw_page` documents the other arguments.

        Raises:
            InputError: If the network cannot run, has no samples, or fails.
        """
        stored = self._runs.find_model(run_id)
        with _report_as("network"):
            shown = self._get_shown(run_id, stored)
            if shown.gallery is None:
                raise InputError("network", shown.layout.fault or "it was published without `samples` to draw")
            position = _to_position(self._get_summary(run_id, stored), preference)
            return shown.gallery.draw_page(position, first, views, with_inputs)

    def needs_slider(self, run_id: str) -> bool:
        """Return whether the run `run_id` is of a network whose code this server lacks."""
        manifest = self._models.get_manifest(run_id)
        return manifest.summary.description.inputs == "tensors" and manifest.spec.cannot_predict is not None

    def compute_rows(
        self, run_id: str, preference: Preference, rows: Sequence[Mapping[str, Any]] | None
    ) -> tuple[list[float], list[Arrays]]:
        """Run an exported slider on some rows.

        Args:
            run_id: The run's id.
            preference: A position on the slider, or loss weights by name.
            rows: For each row, its values by the names of the graph's inputs. The default is the first samples.

        Returns:
            The position, and for each row its part of each output that has the rows on its first axis.

        Raises:
            InputError: If there is no slider, the rows do not fit it, or it passes a limit.
        """
        stored = self._runs.find_model(run_id)
        position = _to_position(self._get_summary(run_id, stored), preference)
        if not stored.has_slider:
            raise InputError("model", f"it cannot run here. {self.describe(run_id).fault}")
        with _report_as("network"):
            shown = self._get_shown(run_id, stored)
            samples = {} if shown.gallery is None else take_rows(shown.gallery.samples, slice(_PREDICTED_SAMPLES))
            if not rows and shown.gallery is None:
                names = ", ".join(map(repr, shown.layout.input_names))
                raise InputError("inputs", f"the network was published without samples, so give rows that hold {names}")
            with self._borrow(run_id, stored) as process:
                graph_inputs = exported.list_inputs(process, len(position))
                inputs = exported.read_rows(rows, graph_inputs, samples) if rows else samples
                try:
                    outputs = exported.run_slider(process, position, inputs)
                except NetworkError as error:
                    difference = exported.explain_other_shapes(inputs, samples)
                    if difference:
                        raise InputError("inputs", f"{difference}. On that shape, {error}") from None
                    raise
        count = len(rows) if rows else count_rows(inputs)
        by_row = {name: array for name, array in outputs.items() if array.ndim and len(array) == count}
        return position, [{name: array[row] for name, array in by_row.items()} for row in range(count)]

    def predict(self, run_id: str, preference: Preference, rows: Sequence[Mapping[str, Any]] | None) -> Predictions:
        """Return what `compute_rows` does for `run_id`, `preference` and `rows`, as the route `predict` answers."""
        position, outputs = self.compute_rows(run_id, preference, rows)
        if len(outputs) * sum(array.size for array in outputs[0].values()) > limits.PREDICTED_NUMBERS:
            cause = f"their outputs hold over {limits.PREDICTED_NUMBERS:,} numbers, which is the limit: send fewer rows"
            raise InputError("inputs", cause)
        predictions = [{name: {"value": array.tolist()} for name, array in row.items()} for row in outputs]
        return Predictions(preference=position, predictions=predictions)

    def export(self, run_id: str, preference: Preference | None) -> bytes | None:
        """Make a download from a stored slider.

        Args:
            run_id: The run's id.
            preference: The solution to export, or None for the whole slider.

        Returns:
            The ONNX file. It is None if there is no slider, or the network's code can give a smaller file.
        """
        stored = self._runs.find_model(run_id)
        if not stored.has_slider or (preference is not None and not self.needs_slider(run_id)):
            return None
        slider = self._read(run_id, SLIDER_FILE)
        if preference is None:
            return slider
        summary = self._get_summary(run_id, stored)
        position = _to_position(summary, preference)
        return exported.fix_preference(slider, position, summary.to_weights(position))

    def list_cached_runs(self) -> set[str]:
        """Return the ids of the runs that have samples in memory, or a process."""
        paths = [*self._shown.cached_keys(), *self._pool.list_keys()]
        return {parse_run_id(path) for path in paths if path.startswith("runs/")}

    def forget(self, run_id: str) -> None:
        """Drop the samples of the run `run_id` from memory, and end its process."""
        self._shown.discard(lambda path: parse_run_id(path) == run_id)
        self._pool.discard(lambda path: parse_run_id(path) == run_id)

    def close_idle(self) -> None:
        """End the processes that have long been unused."""
        self._pool.close_idle()

    def close(self) -> None:
        """End all processes."""
        self._pool.discard(lambda _: True)

    def _get_summary(self, run_id: str, stored: StoredModel) -> Summary:
        return self._models.get_manifest(run_id, stored.path).summary

    def _read(self, run_id: str, name: str) -> bytes:
        return read_with_retry(lambda: self._runs.model_path(run_id), lambda path: self._files.read(f"{path}/{name}"))

    def _read_if_stored(self, run_id: str, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._read(run_id, name)
        return None

    @contextmanager
    def _borrow(self, run_id: str, stored: StoredModel) -> Iterator[NetworkProcess]:
        with self._pool.borrow(stored.path, lambda: self._read(run_id, SLIDER_FILE)) as process:
            yield process

    def _get_shown(self, run_id: str, stored: StoredModel) -> _Shown:
        return self._shown.get(stored.path, lambda: self._prepare(run_id, stored))

    def _prepare(self, run_id: str, stored: StoredModel) -> _Shown:
        manifest = self._models.get_manifest(run_id, stored.path)
        if manifest.summary.description.inputs != "tensors":
            cause = f"only your own network has this, and the problem is {manifest.spec.problem.kind}"
            raise InputError("preview", cause)
        note = SliderNote.model_validate_json(self._read_if_stored(run_id, NOTE_FILE) or "{}")
        samples = self._read_if_stored(run_id, SAMPLES_FILE)
        has_code = manifest.spec.cannot_predict is None
        if stored.has_slider and (samples is not None or not has_code):
            try:
                return self._prepare_from_slider(run_id, stored, samples, note)
            except NetworkError:
                if not has_code:
                    raise
        if has_code:
            return self._prepare_from_code(run_id, stored, note)
        return _Shown(PreviewLayout(fault=note.fault or _NOTHING_SENT))

    def _prepare_from_slider(self, run_id: str, stored: StoredModel, samples: bytes | None, note: SliderNote) -> _Shown:
        description = self._get_summary(run_id, stored).description

        def run(preference: Sequence[float], inputs: Arrays) -> Arrays:
            with self._borrow(run_id, stored) as process:
                return exported.run_slider(process, preference, inputs)

        with self._borrow(run_id, stored) as process:
            inputs = exported.list_inputs(process, len(description.objectives))
        known = {"has_slider": True, "input_names": [entry.name for entry in inputs]}
        if samples is None:
            return _Shown(PreviewLayout.model_validate(known))
        gallery = Gallery(run, exported.fit_samples(parse_arrays(samples), inputs), description, note.classes)
        return _Shown(gallery.describe().model_copy(update=known), gallery)

    def _prepare_from_code(self, run_id: str, stored: StoredModel, note: SliderNote) -> _Shown:
        """Show a plug-in's network on its first validation rows, where it has no working slider with samples."""
        model = cast("NetworkModel", self._models.get(run_id))
        from gmooar.network import slider_files  # only now, since opening the model has imported torch safely

        try:
            samples = slider_files.take_validation_samples(model)
            gallery = Gallery(
                partial(slider_files.run_on_arrays, model), samples, model.summary.description, note.classes
            )
        except InputError as error:
            return _Shown(PreviewLayout(fault=f"Its outputs on a few validation rows cannot be drawn: {error.cause}."))
        known = {"has_slider": stored.has_slider, "input_names": list(samples)}
        return _Shown(gallery.describe().model_copy(update=known), gallery)


def _parse_samples(content: bytes) -> Arrays:
    try:
        samples = parse_arrays(content)
    except ValueError as error:
        raise InputError("samples", f"their file cannot be read: {error}") from None
    if any(array.dtype.kind not in "biuf" for array in samples.values()):
        raise InputError("samples", "they must hold real numbers")
    is_too_large = len(content) > 2 * limits.SAMPLE_BYTES
    if is_too_large or count_rows(limit_samples(samples)) < count_rows(samples):
        cause = f"{limits.SAMPLE_ROWS} rows or {limits.SAMPLE_BYTES // 2**20} MiB"
        raise InputError("samples", f"they are more than {cause}, which are the limits")
    return samples
