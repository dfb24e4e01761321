"""A corpus on its way to being a problem: its base model is loaded, and its examples become tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from gmooar.errors import InputError
from gmooar.language.base_model import as_it_is_today, base_model
from gmooar.language.chats import Example, UnfitCellError, as_chat
from gmooar.language.corpus import Corpus
from gmooar.language.problem import LanguageProblem, Stored
from gmooar.language.settings import LanguageSettings
from gmooar.language.tokens import Format, Tokens
from gmooar.runtime.devices import for_encoders
from gmooar.runtime.downloads import Report, unreported

_SHOWN_PROMPTS = 8
_SHOWN_LENGTH = 2_000
_OPENING_WORDS = 6
_ROWS_TO_QUOTE = 100


def _opening(example: Example) -> str:
    asked = as_chat(example.prompt)
    return asked[-1]["content"] if asked else " ".join(example.answers[0].split()[:_OPENING_WORDS])


@dataclass(frozen=True)
class CorpusSource:
    """A corpus that is split but not yet tokenized.

    Attributes:
        corpus: The examples of each split.
        reading_warnings: On how the file was read.
        device: Where the base model runs, as a run's spec names it.
        report: Is told of downloads and of tokenizing.
    """

    corpus: Corpus
    reading_warnings: list[str]
    device: str = "cpu"
    report: Report = unreported

    @property
    def rows(self) -> dict[str, int]:
        return {name: len(set().union(*own.values())) for name, own in self.corpus.splits.items()}

    def with_device(self, device: str, report: Report) -> Self:
        return replace(self, device=device, report=report)

    def configure(self, settings: Mapping[str, Any]) -> LanguageProblem:
        spec, splits, device = self.corpus.spec, self.corpus.splits, for_encoders(self.device)
        used, files = LanguageSettings.model_validate(settings).base, None
        if used is None:
            used, files = as_it_is_today(spec.model, self.report)
        base = base_model(used, device, self.report, files)
        prompts = [each.prompt for own in splits.values() for rows in own.values() for each in rows.values()]
        has_chats, has_template = (
            any(isinstance(prompt, list) for prompt in prompts),
            bool(base.tokenizer.chat_template),
        )
        form = Format(base.tokenizer, chat=has_chats or (has_template and any(prompts)))
        tokens, notes = self._tokenised(form, min(spec.max_length, base.context))
        if has_chats and not has_template:
            notes.append(f"{spec.model} has no chat template, so messages are written as `User: …` and `Assistant: …`.")
        openings = dict.fromkeys(_opening(each) for rows in splits["validation"].values() for each in rows.values())
        stored = Stored(
            base=used,
            chat=form.chat,
            rows=self.rows,
            notes=self.corpus.notes + notes,
            prompts=[prompt for prompt in openings if len(prompt) <= _SHOWN_LENGTH][:_SHOWN_PROMPTS],
        )
        return LanguageProblem(spec, stored, tokens, base).configure({**settings, "base": used})

    def _tokenised(self, form: Format, most: int) -> tuple[dict[str, dict[int, list[Tokens]]], list[str]]:
        splits, notes = self.corpus.splits, []
        tokens: dict[str, dict[int, list[Tokens]]] = {
            name: {place: [] for place in own} for name, own in splits.items()
        }
        for place in splits["train"]:
            name, cut = self.corpus.spec.objectives[place].name, 0
            examples = [(split, *each) for split, own in splits.items() for each in own[place].items()]
            for done, (split, row, example) in enumerate(examples):
                self.report(f"Tokenising {name}", done / len(examples))
                try:
                    own, was_cut = form.example(example, most)
                except UnfitCellError as error:
                    raise InputError(("problem", "objectives", place), f"row {row} {error}") from None
                if min(map(len, own.texts)) <= own.start:
                    raise InputError(("problem", "objectives", place), f"row {row} has no token to predict")
                tokens[split][place].append(own)
                cut += was_cut
            if cut:
                notes.append(f"{name}: {cut:,} of {len(examples):,} rows were cut to {most:,} tokens.")
        fewest = min(len(rows) for split in ("validation", "test") for rows in splits[split].values())
        if fewest < _ROWS_TO_QUOTE:
            notes.append(
                f"Some figures are means over only {fewest:,} rows. That is enough to rank preferences, but raise "
                "`held_out_rows` before you quote one."
            )
        return tokens, notes
