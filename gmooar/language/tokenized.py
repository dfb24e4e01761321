"""Turns a corpus into a problem, by loading its base model and tokenizing its examples."""

import datetime
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gmooar.errors import InputError
from gmooar.language.base_model import find_current_revision, load_base_model
from gmooar.language.chats import Example, InvalidCellError, as_chat
from gmooar.language.corpus import Corpus, Examples
from gmooar.language.cutting import Tokens
from gmooar.language.problem import LanguageProblem, Stored
from gmooar.language.settings import LanguageSettings
from gmooar.language.tokens import Format
from gmooar.runtime.devices import choose_encoder_device
from gmooar.runtime.downloads import ProgressCallback, ignore_progress

_SHOWN_PROMPTS = 8
_SHOWN_LENGTH = 2_000
_OPENING_WORDS = 6
_FEW_ROWS = 30

_SplitTokens = dict[str, dict[int, list[Tokens]]]
"""Tokens by split, and then by the objective's index."""


def _get_example_prompt(example: Example) -> str:
    """Return a prompt to show: the message before the example's first answer, or else the first words of that."""
    messages = as_chat(example.prompt)
    asked = messages[: min(example.learned_turns, default=None)] or messages
    return asked[-1]["content"] if asked else " ".join(example.answers[0].split()[:_OPENING_WORDS])


def _list_examples(examples: Examples) -> list[Example]:
    return [example for by_row in examples.values() for example in by_row.values()]


def _find_unlearned_prefill(text_format: Format, train: Mapping[int, list[Tokens]]) -> str:
    """Return the text that the template ends a prompt with, such as `<think>`, if most of an objective's rows lack it.

    After that text, the model would write as its base does, and not as it was taught.
    """
    prefill = text_format.training_template.find_prefill()
    wanted = np.array(prefill, np.int32).tobytes()
    shares = [np.mean([wanted in each.texts[0].tobytes() for each in examples]) for examples in train.values()]
    return "" if min(shares) > 0.5 else text_format.tokenizer.decode(prefill[1:], clean_up_tokenization_spaces=False)


def _find_added_start(text_format: Format, train: Mapping[int, list[Tokens]]) -> bool:
    """Tell whether most of every objective's rows begin with a start token that the tokenizer does not add itself.

    The adapters have then hardly seen a text without it, so a prompt needs it too.
    """
    if text_format.chat or text_format.first_design or text_format.tokenizer.encode(""):
        return False
    start = text_format.start_token
    return all(np.mean([each.texts[0][0] == start for each in examples]) > 0.5 for examples in train.values())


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
            settings: The recipe's `problem` part. What it does not pin yet, such as the base model's revision and the
                date, is as it is now, and is recorded.

        Raises:
            InputError: If a row does not fit the model's chat template or has no token to predict, or if the template
                is needed and TRL is not installed.
        """
        spec, splits, device = self.corpus.spec, self.corpus.splits, choose_encoder_device(self.device)
        pinned = LanguageSettings.model_validate(settings)
        used, files = (pinned.base, None) if pinned.base else find_current_revision(spec.model, self.report)
        base = load_base_model(used, device, self.report, files)
        prompts = [example.prompt for examples in splits.values() for example in _list_examples(examples)]
        has_chats = any(isinstance(prompt, list) for prompt in prompts)
        has_template = bool(base.tokenizer.chat_template)
        chat = has_chats or (has_template and any(prompts))
        finds_turns = chat and not spec.has_first_design
        date = pinned.date or datetime.date.today()
        text_format = Format(base.tokenizer, chat, date, first_design=spec.has_first_design)
        tokens, notes = self._tokenize(text_format, min(spec.max_length, base.context))
        if has_chats and not has_template:
            notes.append(f"{spec.model} has no chat template, so messages are written as `User: …` and `Assistant: …`.")
        distinct = dict.fromkeys(_get_example_prompt(example) for example in _list_examples(splits["validation"]))
        stored = Stored(
            base=used,
            chat=chat,
            rows=self.rows,
            notes=self.corpus.notes + notes,
            prompts=[prompt for prompt in distinct if len(prompt) <= _SHOWN_LENGTH][:_SHOWN_PROMPTS],
            design_version=spec.design_version,
            dropped_prefill=_find_unlearned_prefill(text_format, tokens["train"]) if finds_turns else "",
            end_token=text_format.training_template.find_end_token() if finds_turns else None,
            opens_prompts=_find_added_start(text_format, tokens["train"]),
        )
        recorded = {**settings, "base": used, "date": date}
        return LanguageProblem(spec, stored, tokens, base).configure(recorded)

    def _tokenize(self, text_format: Format, max_tokens: int) -> tuple[_SplitTokens, list[str]]:
        """Return the tokens, and warnings about the rows that are cut, left out or too few."""
        splits, notes = self.corpus.splits, []
        tokens: _SplitTokens = {split: {index: [] for index in examples} for split, examples in splits.items()}
        for index in splits["train"]:
            name, loc = self.corpus.spec.objectives[index].name, ("problem", "objectives", index)
            rows = [(split, row, example) for split in splits for row, example in splits[split][index].items()]
            remarks: Counter[str] = Counter()
            for done, (split, row, example) in enumerate(rows):
                self.report(f"Tokenising {name}", done / len(rows))
                try:
                    encoded = text_format.encode_example(example, max_tokens)
                except InvalidCellError as error:
                    raise InputError(loc, f"row {row} {error}") from None
                tokens[split][index] += [each._replace(group=self.corpus.groups.get(row)) for each in encoded.windows]
                remarks[f"were cut to {max_tokens:,} tokens"] += encoded.is_cut
                remarks["are pairs that the model reads as one text, and are left out"] += not encoded.windows
                remarks["have reasoning that the model's chat template keeps it from learning"] += (
                    encoded.lacks_reasoning
                )
            if not all(tokens[split][index] for split in splits):
                raise InputError(loc, "the model reads the two texts of nearly every pair as the same tokens")
            notes += [f"{name}: {count:,} of {len(rows):,} rows {what}." for what, count in remarks.items() if count]
        fewest = min(len(by_row) for split in ("validation", "test") for by_row in splits[split].values())
        if fewest < _FEW_ROWS:
            notes.append(f"Some figures are means over only {fewest:,} rows, so read them with their intervals.")
        return tokens, notes
