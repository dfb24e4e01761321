"""Turns the filled-in New run form into a request, and the server's refusal back into mistakes at its fields."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gmooar.client import ApiError
from gmooar.io.datasets import Dataset
from gmooar_dashboard.forms import sweep
from gmooar_dashboard.forms.answers import Path
from gmooar_dashboard.forms.base import Objectives
from gmooar_dashboard.forms.errors import Fault, list_faults, to_sentence, use_labels
from gmooar_dashboard.forms.fields import ValueType, parse_value
from gmooar_dashboard.forms.mistakes import Mistake
from gmooar_dashboard.forms.numbers import ParseError
from gmooar_dashboard.forms.registry import FORMS


class Field(NamedTuple):
    """A field as it stands on the page."""

    value: Any
    holds: ValueType
    label: str | None


class RunForm:
    """The New run form's values, parsed.

    Args:
        fields: All fields on the page, by path.
        dataset: The upload, if there is one.

    Attributes:
        fields: As given.
        dataset: As given.
        spec: The run's spec as JSON. Blank and unreadable fields are left out.
        sweep: The sweep's request as JSON, or None if the form asks for one run.
        mistakes: Those that show without asking the server.
    """

    def __init__(self, fields: Mapping[Path, Field], dataset: Dataset | None) -> None:
        self.fields = fields
        self.dataset = dataset
        self.spec: dict[str, Any] = {}
        self.mistakes: list[Mistake] = []
        self._filled: set[Path] = set()
        for path, field in fields.items():
            try:
                self._set(path, parse_value(field.value, field.holds))
            except ParseError as error:
                self.mistakes.append(Mistake([path], str(error)))

        blocks = {kind: self.spec.pop(form.blocks_key, {}) for kind, form in FORMS.items()}
        self._objectives: Objectives = {}
        form = FORMS.get(self.spec["problem"]["kind"])
        if form is not None and dataset is not None:
            self._objectives = form.to_objectives(blocks[form.kind])
            self.spec["problem"] |= {"dataset": dataset.id, "objectives": list(self._objectives.values())}
            self.mistakes += form.validate(self._objectives, list(fields), dataset)

        self._sweep_values = self.spec.pop("sweep", {})
        grid, sweep_mistakes = sweep.parse_grid(self._sweep_values, self.spec.get("seed", 0))
        self.sweep = grid | {"spec": self.spec} if grid else None
        self.mistakes += sweep_mistakes

    def _set(self, path: Path, value: Any) -> None:
        if value is None:
            return
        parent = self.spec
        for name in path[:-1]:
            parent = parent.setdefault(name, {})
        parent[path[-1]] = value
        self._filled.add(path)

    def is_filled(self, path: Path) -> bool:
        """Tell whether the field at `path` holds a value."""
        return path in self._filled

    def list_in_page_order(self) -> list[Path]:
        """List the fields' paths from the top of the page. Dash lists them in the order in which they were built."""
        block_keys = {form.blocks_key for form in FORMS.values()}

        def find_section(path: Path) -> tuple[int, int]:
            if path[0] in block_keys:
                return 0, int(path[1])
            return {"problem": 1, "method": 3, "sweep": 4}.get(path[0], 2), 0

        return sorted(self.fields, key=find_section)

    def with_values(self, values: Mapping[Path, Any]) -> "RunForm":
        """Return the form as it would be with these `values` in its fields."""
        fields = {path: field._replace(value=values.get(path, field.value)) for path, field in self.fields.items()}
        return RunForm(fields, self.dataset)

    def reword(self, text: str) -> str:
        """Put the fields' labels in place of their names in a `text` from the server."""
        labels: dict[str, str] = {}
        for path, field in self.fields.items():
            # Fields such as ("problem", "encoders", column) are keyed by a column, and go by their parent's name.
            is_by_column = path[-2:-1] in [("bands",), ("encoders",), ("monotone",)]
            if field.label:
                labels.setdefault(path[-2] if is_by_column else path[-1], field.label)
        return use_labels(text, labels)

    def locate(self, error: ApiError) -> list[Mistake]:
        """Turn the server's refusal of this form's request into mistakes at its fields."""
        locations = self._map_locations()
        return [self._locate_fault(fault, locations) for fault in list_faults(error)]

    def _locate_fault(self, fault: Fault, locations: Mapping[Path, str]) -> Mistake:
        paths = [path for given in fault.locations for path in _find_fields(self._normalize(given), locations)]
        message = to_sentence(self.reword(fault.message))
        if fault.code == "missing" and paths:  # half of a pair, such as the two costs
            others = [path for path in self.fields if len(path) > 2 and path[:-1] == paths[0][:-1]]
            return Mistake(paths, message, is_omission=True, stand_ins=dict.fromkeys(others))
        filled = [path for path in paths if self.is_filled(path)]
        return Mistake(filled or paths, message, stand_ins=dict.fromkeys(paths))

    def _normalize(self, location: str) -> str:
        """Make a location relative to the spec, without the type that pydantic puts after an objective's index."""
        location = re.sub(r"^(spec|values)\.", "", location)
        for index, objective in enumerate(self._objectives.values()):
            parent = f"problem.objectives.{index}"
            tagged = f"{parent}.{objective.get('type')}"
            if f"{location}.".startswith(f"{tagged}."):
                return parent + location.removeprefix(tagged)
        return "method.kind" if location == "methods" and "methods" in self._sweep_values else location

    def _map_locations(self) -> dict[Path, str]:
        """Give each field's dotted location in the spec. A swept setting belongs to the sweep's field alone."""
        indices = {number: index for index, number in enumerate(self._objectives)}
        block_keys = {form.blocks_key for form in FORMS.values()}
        locations = {}
        for path in self.fields:
            if path[0] not in block_keys:
                locations[path] = ".".join(path)
            elif path[1] in indices:
                locations[path] = ".".join(["problem", "objectives", str(indices[path[1]]), *path[2:]])
        swept = sweep.map_locations(self._sweep_values)
        return {path: location for path, location in locations.items() if location not in swept.values()} | swept


def _find_fields(location: str, locations: Mapping[Path, str]) -> list[Path]:
    """Find the fields that fill a location, or a part of it. An objective is represented by its opening question."""
    exact = [path for path, own in locations.items() if f"{location}.".startswith(f"{own}.")]
    if exact or location in ("", "problem", "problem.objectives"):
        return exact
    objective = re.match(r"problem\.objectives\.[0-9]+", location)
    below = [path for path, own in locations.items() if own.startswith(f"{location}.")]
    if objective and (location == objective[0] or not below):
        return [path for path, own in locations.items() if own.startswith(f"{objective[0]}.")][:1]
    return below
