"""Turns the filled-in New run form into a request, and the server's errors back into errors at its fields."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from gmooar.client import ApiError
from gmooar.errors import InputError
from gmooar.schema.sweep import Sweep
from gmooar_dashboard.forms import sweep
from gmooar_dashboard.forms.answers import Path
from gmooar_dashboard.forms.base import Objectives
from gmooar_dashboard.forms.errors import FieldErrors, assign_to_fields, list_faults
from gmooar_dashboard.forms.fields import get_path, parse_value
from gmooar_dashboard.forms.numbers import ParseError
from gmooar_dashboard.forms.registry import FORMS


class RunForm:
    """The New run form's values, parsed.

    Args:
        ids: The ids of all fields on the page.
        values: Their values, in the same order.
        dataset_id: The upload, if there is one.

    Attributes:
        paths: The fields' paths, in that order.
        spec: The run's spec as JSON. Blank fields are left out.
        sweep: The sweep's request as JSON, or None if the form asks for one run.
        errors: What is known to be wrong without asking the server.
    """

    def __init__(self, ids: Sequence[Mapping[str, Any]], values: Sequence[Any], dataset_id: str | None) -> None:
        self.paths = [get_path(component_id) for component_id in ids]
        self.spec: dict[str, Any] = {}
        self.errors: FieldErrors = {}
        self._filled: set[Path] = set()
        for path, component_id, value in zip(self.paths, ids, values, strict=True):
            try:
                self._set(path, parse_value(value, component_id["holds"]))
            except ParseError as error:
                self.errors[path] = str(error)

        blocks = {kind: self.spec.pop(form.blocks_key, {}) for kind, form in FORMS.items()}
        self._objectives: Objectives = {}
        form = FORMS.get(self.spec["problem"]["kind"])
        if form is not None:
            self._objectives = form.to_objectives(blocks[form.kind])
            self.spec["problem"] |= {"dataset": dataset_id, "objectives": list(self._objectives.values())}
            if dataset_id:
                self.errors |= form.validate(self._objectives, self.paths)
            else:
                self.errors[()] = "Drop a table first."

        self._sweep_values = self.spec.pop("sweep", {})
        grid, sweep_errors = sweep.parse_grid(self._sweep_values, self.spec.get("seed", 0))
        self.sweep = grid | {"spec": self.spec} if grid else None
        self.errors |= sweep_errors

    def count_runs(self) -> int | None:
        """Count the runs that a valid sweep queues, or return None for any other form.

        Repeated values count once, and a method skips the settings that it lacks.
        """
        if self.errors or not self.sweep:
            return None
        try:
            grid = Sweep.model_validate(self.sweep)
            return len(grid.variants()) * len(grid.all_seeds)
        except (ValidationError, InputError):
            return None

    def locate_errors(self, error: ApiError) -> FieldErrors:
        """Assign the server's refusal of this form's request to the fields at fault."""
        faults = {self._normalize_location(location): message for location, message in list_faults(error).items()}
        if self.sweep and error.details and "" in faults:  # the grid as a whole is invalid
            faults["sweep"] = faults.pop("")
        return assign_to_fields(faults, self._map_locations(), self._filled)

    def _set(self, path: Path, value: Any) -> None:
        if value is None:
            return
        parent = self.spec
        for name in path[:-1]:
            parent = parent.setdefault(name, {})
        parent[path[-1]] = value
        self._filled.add(path)

    def _normalize_location(self, location: str) -> str:
        """Make a location relative to the spec, without the type that pydantic puts after an objective's index."""
        location = re.sub(r"^(spec|values)\.", "", location)
        for index, objective in enumerate(self._objectives.values()):
            parent = f"problem.objectives.{index}"
            tagged = f"{parent}.{objective.get('type')}"
            if f"{location}.".startswith(f"{tagged}."):
                return parent + location.removeprefix(tagged)
        return location

    def _map_locations(self) -> dict[Path, str]:
        """Give each field's dotted location in the spec. A swept setting belongs to the sweep's field alone."""
        indices = {number: index for index, number in enumerate(self._objectives)}
        block_keys = {form.blocks_key for form in FORMS.values()}
        locations = {}
        for path in self.paths:
            if path[0] not in block_keys:
                locations[path] = ".".join(path)
            elif path[1] in indices:
                locations[path] = ".".join(["problem", "objectives", str(indices[path[1]]), *path[2:]])
        swept = sweep.map_locations(self._sweep_values)
        return {path: location for path, location in locations.items() if location not in swept.values()} | swept
