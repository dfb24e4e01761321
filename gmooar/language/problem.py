"""A language model's problem. Its base model is no part of the network, which is the adapters alone."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from gmooar.core.capabilities import ChoosesDevice, Distributable, SavesData, TunesPretrainedModels
from gmooar.core.problem import BaseProblem, Scores, Source
from gmooar.core.tensor_problem import shuffled_rows
from gmooar.errors import InputError, MissingDataError, WrongDataError
from gmooar.formatting import summarize_reading
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_verbatim
from gmooar.io.table import Table, TableFile
from gmooar.io.table_data import TableData, file_bytes
from gmooar.language.base_model import base_model
from gmooar.language.corpus import corpus_of
from gmooar.language.language_model import LanguageModel, Updates
from gmooar.language.losses import Texts
from gmooar.language.settings import LanguageSettings
from gmooar.language.spec import ImitateSpec, LanguageModelSpec, PreferSpec, StaySpec
from gmooar.language.tokens import Format, Tokens
from gmooar.runtime.caching import shared_property
from gmooar.runtime.cancellation import stop_if_caller_left
from gmooar.runtime.devices import CPU
from gmooar.schema.pretrained import UsedModel
from gmooar.schema.results import Front, Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.language.adapters import Adapters

_FACTS, _HELD_OUT = "language.json", "held-out.json"
_SCORED_TOKENS = {"cpu": 512, "gpu": 2_048}
"""In one pass. A token's logits take 200 kB or more."""


class Stored(BaseModel):
    base: UsedModel
    chat: bool
    rows: dict[str, int]
    notes: list[str]
    prompts: list[str]
    checksum: str | None = None
    """Of the held-out tokens, in a model that is saved without them."""


class LanguageProblem(BaseProblem, Distributable, ChoosesDevice, TunesPretrainedModels, SavesData):
    """Tokenized texts, and the frozen language model whose adapters learn from them."""

    Settings = LanguageSettings

    def __init__(
        self,
        spec: LanguageModelSpec,
        stored: Stored,
        tokens: Mapping[str, Mapping[int, list[Tokens]]],
        base: LanguageModel | None = None,
    ) -> None:
        """`tokens` are by split, and then by the objective's place."""
        self.spec, self.stored, self._tokens, self._loaded = spec, stored, tokens, base
        self.description = spec.describe()

    @classmethod
    def from_spec(cls, spec: LanguageModelSpec, table: Table | None) -> Source:
        from gmooar.language.tokenized import CorpusSource

        assert table is not None
        return CorpusSource(corpus_of(spec, table), summarize_reading(table.profile.warnings))

    @classmethod
    def from_files(cls, spec: LanguageModelSpec, files: Mapping[str, bytes]) -> Source:
        tokens = {
            split: {
                int(place): [Tokens([np.array(text, np.int32) for text in texts], start) for texts, start in rows]
                for place, rows in own.items()
            }
            for split, own in json.loads(files.get(_HELD_OUT, "{}")).items()
        }
        return cls(spec, Stored.model_validate_json(files[_FACTS]), tokens)

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        if include_data:
            return {_FACTS: self.stored.model_dump_json().encode(), _HELD_OUT: self._dump_held_out()}
        facts = self.stored.model_copy(update={"prompts": [], "checksum": self._checksum})
        return {_FACTS: facts.model_dump_json().encode()}

    def _dump_held_out(self) -> bytes:
        held_out = {split: self._get_held_out(split) for split in get_args(Split)}
        return json.dumps(held_out, default=np.ndarray.tolist, separators=(",", ":")).encode()

    def _get_held_out(self, split: Split) -> Mapping[int, list[Tokens]]:
        if not self.has_rows:
            raise MissingDataError("this")
        return self._tokens[split]

    @property
    def _checksum(self) -> str | None:
        return hashlib.sha256(self._dump_held_out()).hexdigest() if self.has_rows else self.stored.checksum

    @property
    def has_rows(self) -> bool:
        return bool(self._tokens)

    def describe_saved_rows(self) -> str:
        return f"the prompts and texts of {self.rows['validation'] + self.rows['test']:,} validation and test rows"

    def with_data(
        self, spec: LanguageModelSpec, data: "TableData | None", test_data: "TableData | None"
    ) -> "LanguageProblem":
        assert data is not None
        try:
            source = self.from_spec(spec, read_verbatim(TableFile(file_bytes(data), spec.read or ReadOptions())))
        except InputError as error:
            raise WrongDataError(error.cause) from None
        problem = source.configure({"base": self.stored.base})
        if not isinstance(problem, LanguageProblem) or problem._checksum != self._checksum:
            raise WrongDataError("its texts differ, or its rows are in another order")
        return problem

    @shared_property
    def base(self) -> LanguageModel:
        """A saved model's stored figures need none."""
        return self._loaded or base_model(self.stored.base, CPU)

    @property
    def format(self) -> Format:
        return Format(self.base.tokenizer, self.stored.chat)

    @property
    def scoring_device(self) -> torch.device:
        return self._loaded.device if self._loaded else CPU

    def runs_well_on(self, gpu: torch.device) -> bool:
        return True

    @property
    def rows(self) -> dict[str, int]:
        return self.stored.rows

    @property
    def notes(self) -> list[str]:
        return self.stored.notes

    @property
    def base_model(self) -> UsedModel:
        return self.stored.base

    @property
    def prompts(self) -> list[str]:
        return self.stored.prompts

    @property
    def ideal_is_zero(self) -> list[bool]:
        return [isinstance(objective, StaySpec) for objective in self.spec.objectives]

    def build_network(self) -> nn.Module:
        return nn.Identity()

    def describe_tunable_weights(self) -> dict[str, Any]:
        return {"matrices": self.base.matrices, "at_base": self.ideal_is_zero}

    def get_summary_fields(self, fronts: Sequence[Front] = ()) -> dict[str, Any]:
        return {"base_model": self.base_model, "prompts": self.prompts}

    def _share(self, batch_size: int | None) -> int:
        """Each objective's rows in a batch."""
        return max((batch_size or 1) // len(self._tokens["train"]), 1)

    def count_batches(self, batch_size: int | None) -> int:
        return math.ceil(max(map(len, self._tokens["train"].values())) / self._share(batch_size))

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Texts]:
        train, share = self._tokens["train"], self._share(batch_size)
        orders = [shuffled_rows(len(own), share, seed * self.objectives + p, start, CPU) for p, own in train.items()]
        for chosen in zip(*orders, strict=True):
            examples = [(p, train[p][row]) for p, rows in zip(train, chosen, strict=True) for row in rows.tolist()]
            yield Texts(self.base, self.spec.objectives, examples)

    def sample_data(self) -> list[Tensor]:
        return [torch.from_numpy(each.texts[0]) for own in self._tokens["validation"].values() for each in own[:8]]

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Texts) -> Tensor:
        def sums(own: slice) -> Tensor:
            return torch.stack([batch.take(own).sums(cast("Adapters", network), v).losses for v in vectors[:, None]])

        return self.processes.by_rows(len(batch.counts), sums, 1).sum(dim=1) / batch.counts.sum(dim=0)

    def compute_row_losses(self, network: "Conditioner", vectors: Tensor, batch: Texts) -> Tensor:
        def sums(own: slice) -> Tensor:
            return batch.take(own).sums(cast("Adapters", network), vectors[own]).losses

        return self.processes.by_rows(len(vectors), sums) / batch.counts.mean(dim=0)

    @torch.no_grad()
    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        examples = [(place, each) for place, own in self._get_held_out(split).items() for each in own[:rows]]
        totals, counts = torch.zeros(len(vectors), 3, self.objectives).double(), torch.zeros(self.objectives).double()
        for batch in self._in_passes(examples):
            counts += batch.counts.sum(dim=0).cpu()
            for total, vector in zip(totals, vectors[:, None], strict=True):
                stop_if_caller_left()
                total += torch.stack(batch.sums(cast("Adapters", network), vector)).sum(dim=1).cpu()
        losses, hits, margins = (totals / counts).unbind(1)
        metrics: dict[str, Tensor] = {}
        for place, objective in enumerate(self.spec.objectives):
            own = {"accuracy": hits[:, place]} if isinstance(objective, ImitateSpec | PreferSpec) else {}
            own |= {"perplexity": losses[:, place].clamp(max=80).exp()} if isinstance(objective, ImitateSpec) else {}
            own |= {"margin": margins[:, place]} if isinstance(objective, PreferSpec) else {}
            metrics |= {f"{objective.name}.{key}": values.to(vectors) for key, values in own.items()}
        return Scores(losses.to(vectors), metrics, torch.zeros(len(vectors), dtype=torch.bool))

    def _in_passes(self, examples: list[tuple[int, Tokens]]) -> Iterator[Texts]:
        """The longest first, so that little is padding."""
        left = iter(sorted(examples, key=lambda each: -max(map(len, each[1].texts))))
        most = _SCORED_TOKENS["cpu" if self.base.device == CPU else "gpu"]
        for first in left:
            fitting = most // (max(map(len, first[1].texts)) * len(first[1].texts))
            yield Texts(self.base, self.spec.objectives, [first, *itertools.islice(left, max(fitting - 1, 0))])

    def updates_at(self, network: "Conditioner", vector: Tensor) -> Updates:
        """One solution's, on the base model's device."""

        def update(up: Tensor, down: Tensor) -> Any:
            return lambda inputs: inputs.to(down.dtype) @ down.T @ up.T

        factors = cast("Adapters", network).adapter(vector)
        return {name: update(*(each.to(self.base.device) for each in own)) for name, own in factors.items()}

    @torch.no_grad()
    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> Tensor:
        if not (isinstance(inputs, Tensor) and inputs.ndim == 2 and inputs.dtype in (torch.int32, torch.int64)):
            raise InputError(
                "inputs", "for a language model's text, use `generate`; for logits, give a tensor of tokens"
            )
        return self.base.run(inputs, self.updates_at(network, vector)).logits.float().cpu()
