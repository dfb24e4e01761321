"""The problem of tuning a language model. It holds the base model itself, and its network is the adapters alone."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from gmooar.core.capabilities import ChoosesDevice, Distributable, SavesData, TunesPretrainedModels
from gmooar.core.problem import BaseProblem, Scores, Source
from gmooar.core.tensor_problem import iterate_shuffled_rows
from gmooar.errors import InputError, MissingDataError, WrongDataError
from gmooar.formatting import summarize_reading
from gmooar.io.reading import read_verbatim, to_table_file
from gmooar.io.table import Table
from gmooar.io.table_data import TableData
from gmooar.language.base_model import load_base_model
from gmooar.language.chat_template import PLAIN_TEMPLATE
from gmooar.language.corpus import build_corpus
from gmooar.language.cutting import Tokens
from gmooar.language.language_model import LanguageModel, Updates
from gmooar.language.losses import Texts
from gmooar.language.scoring import score_examples
from gmooar.language.settings import LanguageSettings
from gmooar.language.spec import DESIGN_VERSION, LanguageModelSpec, StaySpec
from gmooar.language.tokens import Format
from gmooar.runtime.caching import shared_property
from gmooar.runtime.devices import CPU
from gmooar.schema.pretrained import UsedModel
from gmooar.schema.results import Front, Split
from gmooar.schema.scaled_weights import ScaledWeights

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.language.adapters import Adapters

METADATA_FILE, _HELD_OUT_FILE = "language.json", "held-out.json"


class Stored(BaseModel):
    """What a saved model records about its problem, beside the held-out tokens."""

    base: UsedModel
    chat: bool
    """Whether a prompt that is text is formatted as a user's message."""
    rows: dict[str, int]
    notes: list[str]
    prompts: list[str]
    """A few validation prompts, to show as examples."""
    checksum: str | None = None
    """The checksum of the held-out tokens, in a model that is saved without them."""
    design_version: int = DESIGN_VERSION
    """The version of the rules that split and tokenized the rows."""
    dropped_prefill: str = ""
    """Text that the chat template ends a prompt with, but that the training examples lacked."""
    end_token: int | None = None
    """The token that ended the assistant's turn in training."""
    opens_prompts: bool = False
    """Whether a prompt that is text follows the start token, as the training examples did."""


def _read_tokens(rows: list[Any]) -> list[Tokens]:
    return [Tokens([np.array(text, np.int32) for text in texts], *others) for texts, *others in rows]


def _write_tokens(examples: list[Tokens]) -> list[Any]:
    """Return `examples` as lists. Those of the first design have no group, and its checksums know only two fields."""
    return [each[:2] if each.group is None else each for each in examples]


class LanguageProblem(BaseProblem, Distributable, ChoosesDevice, TunesPretrainedModels, SavesData):
    """Tokenized texts, and the frozen language model whose adapters learn from them.

    Args:
        spec: The problem's spec, with its columns filled in.
        stored: The facts that are saved with a model.
        tokens: The examples by split, and then by the objective's index. A loaded model has only the held-out splits,
            or none.
        base: The base model, if it is loaded already. Otherwise it is loaded on the CPU when it is first needed.
    """

    Settings = LanguageSettings
    settings: LanguageSettings = LanguageSettings()

    def __init__(
        self,
        spec: LanguageModelSpec,
        stored: Stored,
        tokens: Mapping[str, Mapping[int, list[Tokens]]],
        base: LanguageModel | None = None,
    ) -> None:
        self.spec, self.stored, self._tokens, self._loaded_base = spec, stored, tokens, base
        self.description = spec.describe()

    @classmethod
    def from_spec(cls, spec: LanguageModelSpec, table: Table | None) -> Source:
        """Split the table's examples. The source that is returned tokenizes them when it is configured."""
        from gmooar.language.tokenized import CorpusSource

        assert table is not None
        return CorpusSource(build_corpus(spec, table), summarize_reading(table.profile.warnings))

    @classmethod
    def from_files(cls, spec: LanguageModelSpec, files: Mapping[str, bytes]) -> Source:
        """Read the stored facts, and the held-out tokens if they were saved, without loading the base model."""
        tokens = {}
        for split, by_objective in json.loads(files.get(_HELD_OUT_FILE, "{}")).items():
            tokens[split] = {int(index): _read_tokens(rows) for index, rows in by_objective.items()}
        return cls(spec, Stored.model_validate_json(files[METADATA_FILE]), tokens)

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        """Write the stored facts, with the held-out tokens and example prompts, or else with only a checksum."""
        if include_data:
            return {METADATA_FILE: self.stored.model_dump_json().encode(), _HELD_OUT_FILE: self._dump_held_out()}
        facts = self.stored.model_copy(update={"prompts": [], "checksum": self._checksum})
        return {METADATA_FILE: facts.model_dump_json().encode()}

    def _dump_held_out(self) -> bytes:
        held_out = {
            split: {index: _write_tokens(examples) for index, examples in self._get_held_out(split).items()}
            for split in get_args(Split)
        }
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
        """Whether it holds its tokenized texts."""
        return bool(self._tokens)

    def describe_saved_rows(self) -> str:
        """Say in words which texts `to_files` holds with `include_data`."""
        return f"the prompts and texts of {self.rows['validation'] + self.rows['test']:,} validation and test rows"

    def with_data(
        self, spec: LanguageModelSpec, data: "TableData | None", test_data: "TableData | None"
    ) -> "LanguageProblem":
        """Split and tokenize `data` again, and raise WrongDataError unless it gives the same held-out tokens."""
        assert data is not None
        spec = spec.with_resume_state({"design_version": self.stored.design_version})
        try:
            source = self.from_spec(spec, read_verbatim(to_table_file(data, spec.read)._replace(was_accepted=True)))
        except InputError as error:
            raise WrongDataError(error.cause) from None
        problem = source.configure(dict(self.settings) | {"base": self.stored.base})
        if not isinstance(problem, LanguageProblem) or problem._checksum != self._checksum:
            raise WrongDataError("its texts differ, or its rows are in another order")
        return problem

    @shared_property
    def base(self) -> LanguageModel:
        """The frozen language model. It is loaded on first use, since a saved model's stored figures do not need it."""
        return self._loaded_base or load_base_model(self.stored.base, CPU)

    @property
    def format(self) -> Format:
        """The way in which prompts and answers become the base model's tokens."""
        return Format(
            self.base.tokenizer,
            self.stored.chat,
            self.settings.date,
            dropped_prefill=self.stored.dropped_prefill,
            end_token=self.stored.end_token,
            opens_prompts=self.stored.opens_prompts,
        )

    @property
    def own_template(self) -> str | None:
        """The chat template that an adapter must bring with it, or None if the base model's own will do."""
        return PLAIN_TEMPLATE if self.stored.chat and not self.base.tokenizer.chat_template else None

    @property
    def scoring_device(self) -> torch.device:
        """The device of the base model that the problem was built with, or else the CPU."""
        return self._loaded_base.device if self._loaded_base else CPU

    def runs_well_on(self, gpu: torch.device) -> bool:
        """Return True: any GPU is preferred to the CPU."""
        return True

    @property
    def rows(self) -> dict[str, int]:
        """The number of the table's rows in each split."""
        return self.stored.rows

    @property
    def notes(self) -> list[str]:
        """Warnings from splitting and tokenizing the texts."""
        return self.stored.notes

    @property
    def base_model(self) -> UsedModel:
        """The base model's name, revision and checksum."""
        return self.stored.base

    @property
    def prompts(self) -> list[str]:
        """A few validation prompts to show as examples, or none in a model that was saved without its data."""
        return self.stored.prompts

    @property
    def ideal_is_zero(self) -> list[bool]:
        """Whether each objective is a `stay`, whose KL divergence is 0 at the base model."""
        return [isinstance(objective, StaySpec) for objective in self.spec.objectives]

    def build_network(self) -> nn.Module:
        """Return an empty module, since the base model is held outside the network."""
        return nn.Identity()

    def describe_tunable_weights(self) -> dict[str, Any]:
        """Return the shapes of the base model's matrices, and the objectives that the base model is the best at."""
        return {"matrices": self.base.matrices, "at_base": self.ideal_is_zero}

    def get_summary_fields(self, fronts: Sequence[Front] = ()) -> dict[str, Any]:
        """Return the base model, the example prompts, the rows behind a confidence bound, and the loss weights."""
        return {
            "base_model": self.base_model,
            "prompts": self.prompts,
            "certifying_rows": self.rows["validation"],
            "weight_map": ScaledWeights(kind="exact", scales=[1.0] * len(self.description.objectives)),
        }

    def _count_rows_per_objective(self, batch_size: int | None) -> int:
        """Return each objective's share of a batch's rows."""
        return max((batch_size or 1) // len(self._tokens["train"]), 1)

    def count_batches(self, batch_size: int | None) -> int:
        """Return the number of batches in which the objective with the most rows sees each of them once."""
        most_rows = max(len(examples) for examples in self._tokens["train"].values())
        return math.ceil(most_rows / self._count_rows_per_objective(batch_size))

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Texts]:
        """Yield batches that the objectives share evenly. Each goes through its examples in an order of its own."""
        train, share = self._tokens["train"], self._count_rows_per_objective(batch_size)
        orders = [
            iterate_shuffled_rows(len(examples), share, seed * self.objectives + index, start, CPU)
            for index, examples in train.items()
        ]
        for rows_by_objective in zip(*orders, strict=True):
            batch = []
            for index, rows in zip(train, rows_by_objective, strict=True):
                batch += [(index, train[index][row]) for row in rows.tolist()]
            yield Texts(self.base, self.spec.objectives, batch)

    def sample_data(self) -> list[Tensor]:
        """Return the tokens of each objective's first validation examples."""
        by_objective = self._tokens["validation"].values()
        return [torch.from_numpy(example.texts[0]) for examples in by_objective for example in examples[:8]]

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Texts) -> Tensor:
        """Return the batch's mean losses, over tokens or over pairs, from one pass for each vector."""
        adapters = cast("Adapters", network)

        def compute_shard_losses(rows: slice) -> Tensor:
            return torch.stack([batch.take(rows).compute_sums(adapters, vector).losses for vector in vectors[:, None]])

        return self.processes.by_rows(len(batch.counts), compute_shard_losses, 1).sum(dim=1) / batch.counts.sum(dim=0)

    def compute_row_losses(self, network: "Conditioner", vectors: Tensor, batch: Texts) -> Tensor:
        """Compute each example's losses under a vector of its own, in one pass.

        Args:
            network: The adapters.
            vectors: A vector for each example, shape (examples, objectives).
            batch: The examples.

        Returns:
            The losses, shape (examples, objectives), scaled so that their mean over the examples is the batch's loss.
        """

        def compute_shard_losses(rows: slice) -> Tensor:
            return batch.take(rows).compute_sums(cast("Adapters", network), vectors[rows]).losses

        return self.processes.by_rows(len(vectors), compute_shard_losses) / batch.counts.mean(dim=0)

    @torch.no_grad()
    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score solutions on the first `rows` examples of each objective, with accuracy, perplexity and margin."""
        held_out = self._get_held_out(split)
        examples = [(index, example) for index in held_out for example in held_out[index][:rows]]
        # A checkpoint is recognized by its scores, so one of the first design keeps the rounding that they had.
        exact = self.stored.design_version > 1
        return score_examples(self.base, self.spec.objectives, examples, cast("Adapters", network), vectors, exact)

    def build_updates(self, network: "Conditioner", vector: Tensor) -> Updates:
        """Build each layer's update for the solution of the adapters `network` at `vector`, on the model's device."""

        def build_update(lora_b: Tensor, lora_a: Tensor) -> Callable[[Tensor], Tensor]:
            lora_b, lora_a = lora_b.to(self.base.device), lora_a.to(self.base.device)
            return lambda inputs: inputs.to(lora_a.dtype) @ lora_a.T @ lora_b.T

        factors = cast("Adapters", network).adapter(vector)
        return {name: build_update(lora_b, lora_a) for name, (lora_b, lora_a) in factors.items()}

    @torch.no_grad()
    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> Tensor:
        """Return the logits, shape (rows, tokens, vocabulary), for `inputs`: token ids of shape (rows, tokens)."""
        if not (isinstance(inputs, Tensor) and inputs.ndim == 2 and inputs.dtype in (torch.int32, torch.int64)):
            raise InputError(
                "inputs", "for a language model's text, use `generate`; for logits, give a tensor of tokens"
            )
        return self.base.run(inputs, self.build_updates(network, vector), in_float32="logits").logits.float().cpu()
