"""Turns a corpus into a problem, by loading its base model and tokenizing its examples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from gmooar.errors import InputError
from gmooar.language.base_model import find_current_revision, load_base_model
from gmooar.language.chats import Example, InvalidCellError, as_chat
from gmooar.language.corpus import Corpus, Examples
from gmooar.language.problem import LanguageProblem, Stored
from gmooar.language.settings import LanguageSettings
from gmooar.language.tokens import Format, Tokens
from gmooar.runtime.devices import choose_encoder_device
from gmooar.runtime.downloads import ProgressCallback, ignore_progress

_SHOWN_PROMPTS = 8
_SHOWN_LENGTH = 2_000
_OPENING_WORDS = 6
_MIN_ROWS_TO_QUOTE = 100


def _get_example_prompt(example: Example) -> str:
    """Return a prompt to show: the last message of the example's prompt, or else the first words of its answer."""
    messages = as_chat(example.prompt)
    return messages[-1]["content"] if messages else " ".join(example.answers[0].split()[:_OPENING_WORDS])


def _list_examples(examples: Examples) -> list[Example]:
    return [example for by_row in examples.values() for example in by_row.values()]


@dataclass(frozen=True)
class CorpusSource:
    """A corpus that is split but not yet tokenized.

    Attributes:
        corpus: The examples of each split.
        reading_warnings: Warnings about how the file was read.
        device: Where the base model runs, as a run's spec names it.
        report: Is told of downloads and of tokenizing.
    """

    corpus: Corpus
    reading_warnings: list[str]
    device: str = "cpu"
    report: ProgressCallback = ignore_progress

    @property
    def rows(self) -> dict[str, int]:
        """The number of the table's rows in each split. A row that several objectives use counts once."""
        return {split: len(set().union(*examples.values())) for split, examples in self.corpus.splits.items()}

    def with_device(self, device: str, report: ProgressCallback) -> Self:
        """Return a copy that loads the base model on `device`, and tells `report` its progress."""
        return replace(self, device=device, report=report)

    def configure(self, settings: Mapping[str, Any]) -> LanguageProblem:
        """Load the base model, and build the problem from the tokenized examples.

        Args:
            settings: The recipe's `problem` part. If it pins no base model, the present revision is used and recorded.

        Raises:
            InputError: If a row does not fit the model's chat template, or has no token to predict.
        """
        spec, splits, device = self.corpus.spec, self.corpus.splits, choose_encoder_device(self.device)
        used, files = LanguageSettings.model_validate(settings).base, None
        if used is None:
            used, files = find_current_revision(spec.model, self.report)
        base = load_base_model(used, device, self.report, files)
        prompts = [example.prompt for examples in splits.values() for example in _list_examples(examples)]
        has_chats = any(isinstance(prompt, list) for prompt in prompts)
        has_template = bool(base.tokenizer.chat_template)
        text_format = Format(base.tokenizer, chat=has_chats or (has_template and any(prompts)))
        tokens, notes = self._tokenize(text_format, min(spec.max_length, base.context))
        if has_chats and not has_template:
            notes.append(f"{spec.model} has no chat template, so messages are written as `User: …` and `Assistant: …`.")
        distinct = dict.fromkeys(_get_example_prompt(example) for example in _list_examples(splits["validation"]))
        stored = Stored(
            base=used,
            chat=text_format.chat,
            rows=self.rows,
            notes=self.corpus.notes + notes,
            prompts=[prompt for prompt in distinct if len(prompt) <= _SHOWN_LENGTH][:_SHOWN_PROMPTS],
        )
        return LanguageProblem(spec, stored, tokens, base).configure({**settings, "base": used})

    def _tokenize(self, text_format: Format, max_tokens: int) -> tuple[dict[str, dict[int, list[Tokens]]], list[str]]:
        """Return the tokens by split and by the objective's index, and warnings about truncated or too few rows."""
        splits, notes = self.corpus.splits, []
        tokens: dict[str, dict[int, list[Tokens]]] = {
            split: {index: [] for index in examples} for split, examples in splits.items()
        }
        for index in splits["train"]:
            name, truncated = self.corpus.spec.objectives[index].name, 0
            rows = [(split, row, example) for split in splits for row, example in splits[split][index].items()]
            for done, (split, row, example) in enumerate(rows):
                self.report(f"Tokenising {name}", done / len(rows))
                try:
                    encoded, was_truncated = text_format.encode_example(example, max_tokens)
                except InvalidCellError as error:
                    raise InputError(("problem", "objectives", index), f"row {row} {error}") from None
                if min(map(len, encoded.texts)) <= encoded.start:
                    raise InputError(("problem", "objectives", index), f"row {row} has no token to predict")
                tokens[split][index].append(encoded)
                if was_truncated:
                    truncated += 1
            if truncated:
                notes.append(f"{name}: {truncated:,} of {len(rows):,} rows were cut to {max_tokens:,} tokens.")
        fewest = min(len(by_row) for split in ("validation", "test") for by_row in splits[split].values())
        if fewest < _MIN_ROWS_TO_QUOTE:
            notes.append(
                f"Some figures are means over only {fewest:,} rows. That is enough to rank preferences, but raise "
                "`held_out_rows` before you quote one."
            )
        return tokens, notes
