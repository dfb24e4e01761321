"""The filled-in New run form, as a request. Whatever is wrong with it is laid at a field."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from gmooar.errors import InputError
from gmooar.schema.sweep import Sweep
from gmooar_dashboard.forms import language_questions, sweep, table_questions
from gmooar_dashboard.forms.answers import Path
from gmooar_dashboard.forms.fields import path_of, read
from gmooar_dashboard.forms.mistakes import Mistakes, placed
from gmooar_dashboard.forms.numbers import UnreadableError

_UNION_MEMBER = re.compile(
    r"^(problem\.objectives\.\d+)\.(classification|regression|fairness|recall|worst_class|imitate|prefer|stay)\b"
)
QUESTIONS = {module.KIND: module for module in (table_questions, language_questions)}
"""By kind, what asks for the objectives of a problem on an upload."""


class RunForm:
    def __init__(self, ids: Sequence[Mapping[str, Any]], values: Sequence[Any], dataset_id: str | None) -> None:
        self.paths = [path_of(component_id) for component_id in ids]
        self.spec: dict[str, Any] = {}
        self.mistakes: Mistakes = {}
        self._filled: set[Path] = set()
        for path, component_id, value in zip(self.paths, ids, values, strict=True):
            try:
                self._put(path, read(value, component_id["holds"]))
            except UnreadableError as error:
                self.mistakes[path] = str(error)
        blocks = {kind: self.spec.pop(module.BLOCKS, {}) for kind, module in QUESTIONS.items()}
        self._sweep_fields, self._objectives = self.spec.pop("sweep", {}), {}
        if questions := QUESTIONS.get(kind := self.spec["problem"]["kind"]):
            self._objectives = questions.objectives_of(blocks[kind])
            self.spec["problem"] |= {"dataset": dataset_id, "objectives": list(self._objectives.values())}
            missing: Mistakes = {(): "Drop a table first."}
            self.mistakes |= questions.mistakes_in(self._objectives, self.paths) if dataset_id else missing
        grid, mistakes = sweep.grid_of(self._sweep_fields, self.spec.get("seed", 0))
        self.sweep = grid and grid | {"spec": self.spec}
        self.mistakes |= mistakes

    def _put(self, path: Path, value: Any) -> None:
        if value is not None:
            branch = self.spec
            for parent in path[:-1]:
                branch = branch.setdefault(parent, {})
            branch[path[-1]] = value
            self._filled.add(path)

    def runs(self) -> int | None:
        """How many a sound sweep queues: repeats count once, and a method skips the settings that it lacks."""
        if self.mistakes or not self.sweep:
            return None
        try:
            grid = Sweep.model_validate(self.sweep)
            return len(grid.variants()) * len(grid.all_seeds)
        except (ValidationError, InputError):
            return None

    def _feeds(self) -> dict[Path, str]:
        places, feeds = {number: place for place, number in enumerate(self._objectives)}, {}
        for path in self.paths:
            if path[0] not in (module.BLOCKS for module in QUESTIONS.values()):
                feeds[path] = ".".join(path)
            elif path[1] in places:
                feeds[path] = ".".join(["problem", "objectives", str(places[path[1]]), *path[2:]])
        swept = sweep.feeds(self._sweep_fields)
        return {path: fed for path, fed in feeds.items() if fed not in swept.values()} | swept

    def refused(self, faults: Mapping[str, str]) -> Mistakes:
        causes: dict[str, str] = {}
        for fault, cause in faults.items():
            if fault == "values":  # each line is a fault of one run of the grid
                causes |= {line.partition(": ")[0]: line.partition(": ")[2] for line in cause.splitlines()}
            else:
                causes[re.sub(r"^(spec|values)\.", "", fault)] = cause
        if "" in causes and causes[""].startswith("the grid has"):
            causes["sweep"] = causes.pop("")
        faults = {_UNION_MEMBER.sub(r"\1", fault): cause for fault, cause in causes.items()}
        return placed(faults, self._feeds(), self._filled)
