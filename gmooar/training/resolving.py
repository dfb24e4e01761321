"""Resolves a run's recipe, once: the defaults that hold for it, with the problem's facts filled in."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch

from gmooar.core.conditioner import build_conditioner
from gmooar.core.problem import Source
from gmooar.io.table import Table
from gmooar.registry import CONDITIONERS
from gmooar.schema.defaults import Rules, defaults
from gmooar.schema.recipe import ModelRecipe, Recipe, Tuning
from gmooar.schema.run import RunSpec
from gmooar.storage.upgrade.format_2 import upgrade_recipe
from gmooar.tabular.pilot import Pilot

_VECTORS_ON = {"joint": "all rows", "per_row": "each row", "per_batch": "one batch"}


class Resolver:
    def __init__(
        self,
        spec: RunSpec,
        source: Source,
        rows: Mapping[str, int],
        rules: Rules | None = None,
        table: Table | None = None,
    ) -> None:
        """`spec` is a checked one, and `rows` is by split. `rules` are an earlier release's, or else today's."""
        self._spec, self._rules = spec, rules
        self._situation = spec.situation(rows.get("train", 0), len(spec.problem.describe().objectives), table)
        self._chosen = self._defaults()
        self.problem = source.configured(self._chosen.get("problem", {}))

    def recipe(self) -> Recipe:
        chosen = {key: value for key, value in self._chosen.items() if key not in ("spec", "pilot", "schedulers")}
        self._loss_scales  # noqa: B018 (measuring them refuses losses that no method could train on)
        training = self._spec.training
        if training.optimizer:
            chosen["optimiser"] = chosen["optimiser"] | {"kind": training.optimizer, "muon_rate": 0}
        if training.max_grad_norm:
            chosen["optimiser"] = chosen["optimiser"] | {"max_grad_norm": training.max_grad_norm}
        if training.scheduler:
            chosen["schedule"] = self._chosen["schedulers"][training.scheduler]
        if training.weight_decay is not None:
            chosen["optimiser"] = chosen["optimiser"] | {"weight_decay": training.weight_decay}
        elif pilot := self._chosen.get("pilot"):
            chosen["optimiser"] = chosen["optimiser"] | {"weight_decay": Pilot(**pilot).weight_decay(self.problem)}
        if training.learning_rate is None:
            chosen["learning_rate"] = self._learning_rate(**self._chosen["spec"]["learning_rate_by_size"])
        chosen["method"] = upgrade_recipe({"method": self._method(chosen.get("method", {}))})["method"]
        return Recipe.model_validate(chosen | self._for_model(chosen["optimiser"]))

    def model_recipe(self) -> ModelRecipe:
        """As much as can be had with no training data."""
        chosen = {key: value for key, value in self._chosen.items() if key in ModelRecipe.model_fields}
        return ModelRecipe.model_validate(chosen | self._for_model(self._chosen["optimiser"]))

    def _learning_rate(self, most: float, up_to_weights: int, least: float) -> float:
        """A layer bears a rate in inverse proportion to its width, whose square is about its size."""
        with torch.random.fork_rng([]):
            weights = sum(weight.numel() for weight in self.problem.build_network().parameters())
        return float(f"{max(most * min(up_to_weights / weights, 1) ** 0.5, least):.2g}")

    def _defaults(self, **otherwise: Any) -> dict[str, Any]:
        return defaults(self._situation._replace(**otherwise), self._rules)

    def _for_model(self, optimiser: dict[str, Any]) -> dict[str, Any]:
        """With every field spelt out, so that a model does not rely on what a missing one means."""
        tuning = self._tuning(optimiser) if self._situation.method == "plug-in" else None
        settings = self.problem.settings.model_dump(mode="json")
        return {"problem": settings, "conditioner": self._conditioner(self._chosen["conditioner"]), "tuning": tuning}

    @cached_property
    def _loss_scales(self) -> list[float]:
        """On GMOOAR's conditioner, so that they are the same for every method."""
        ours = self._defaults(method="gmooar-u")["conditioner"]
        return self.problem.measure_loss_scales(
            lambda: build_conditioner(self.problem.build_network, self._conditioner(ours))
        )

    def _conditioner(self, chosen: dict[str, Any]) -> dict[str, Any]:
        among = chosen.get("layers", {})
        facts = {
            "objectives": lambda: self.problem.objectives,
            "solutions": lambda: self._spec.solutions,
            "layers": lambda: self.problem.layers()[among.get("start") : among.get("stop")],
            "weights": self.problem.steered_weights,
            "tunable": self.problem.tunable,
            "rank": lambda: self._spec.rank,
            "loss_scales": lambda: self._loss_scales,
            "fairness_objective": lambda: self.problem.ideal_is_zero.index(True),
        }
        config = CONDITIONERS[chosen["kind"]].Config
        given = chosen | {name: fact() for name, fact in facts.items() if name in config.model_fields}
        return {"kind": given.pop("kind")} | config.model_validate(given).model_dump(mode="json")

    def _method(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """A rule's smallest range is a multiple of the objective's scale, and a shared floor is divided among all."""
        if "per_objective" not in chosen:
            return chosen
        method = dict(chosen)
        usual, zero = method["per_objective"], self.problem.ideal_is_zero
        if_zero = method.pop("per_objective_with_zero_ideal", usual)
        own = [if_zero if is_zero else usual for is_zero in zero]
        ranges = [each["smallest_range"] * scale or 1e-6 for each, scale in zip(own, self._loss_scales, strict=True)]
        floors = [each["weight_floor"] + each.get("shared_weight_floor", 0) / len(own) for each in own]
        return method | {"per_objective": {"smallest_range": ranges, "weight_floor": floors, "ideal_is_zero": zero}}

    def _tuning(self, optimiser: dict[str, Any]) -> Tuning:
        """In the first release's terms, which have no multipliers and no balanced sum."""
        ours = self._defaults(method="gmooar-u", preset="default", fair_decision=False, scalariser="by range")
        parts, optimiser = self._method(ours["method"]), ours["optimiser"] | optimiser
        sampler, each = parts["sampler"], parts["per_objective"]
        return Tuning(
            scalariser=parts["scalariser"]["kind"],
            weight_floor=each["weight_floor"],
            smallest_range=each["smallest_range"],
            reaches_zero=each["ideal_is_zero"],
            random_vectors=sampler["random_vectors"],
            vectors_on="experts" if parts["loss"]["kind"] == "best_expert" else _VECTORS_ON[sampler["kind"]],
            vector_step_every=sampler.get("learned_every", 1),
            weight_decay=optimiser.get("weight_decay", 0),
            muon_rate=optimiser.get("muon_rate", 0),
            averaged="average" in parts,
            paper_milestones=tuple(self._defaults(preset="paper")["schedule"]["milestones"]),
        )
