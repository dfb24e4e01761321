"""Compares our tokens and loss mask with those of TRL's `SFTTrainer`, on each chat template that TRL ships.

python -m benchmarks.language.templates
"""

import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from gmooar.language.chats import Chat, InvalidCellError, parse_example
from gmooar.language.cutting import Tokens
from gmooar.language.tokens import Format

IGNORED = -100
EQUAL, DIFFERENT, TRL_REFUSES = "equal", "different", "TRL refuses it, and we do not"

Labelled = tuple[list[int], list[int]]
"""A chat's token ids, and its labels."""


def _make_chat(*contents: str) -> Chat:
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(contents)]


_REASONED = "<think>\nTwo and two make four.\n</think>\n\nIt is 4."
CHATS: dict[str, Chat] = {
    "one turn": _make_chat("Where is my parcel?", "It left the depot today."),
    "three turns": _make_chat("Hello.", "Hello.", " Où est le colis ?\n", "\nIl arrive. 🙂 ", "Thanks.", "Gladly."),
    "a system message": [{"role": "system", "content": "Be brief."}, *_make_chat("Why?", "So.", "Sure?", "Yes.")],
    "reasoning": _make_chat("What is 2 + 2?", _REASONED),
    "reasoning in each turn": _make_chat("What is 2 + 2?", _REASONED, "Again?", _REASONED),
    "reasoning in a field": [
        *_make_chat("What is 2 + 2?"),
        {"role": "assistant", "content": "It is 4.", "reasoning_content": "Two and two make four."},
    ],
}


def read_templates() -> dict[str, str]:
    """Read the models' own templates from the installed TRL, by name. Its training copies are left out."""
    import trl

    paths = sorted((Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))
    return {path.stem: path.read_text("utf-8") for path in paths if not path.stem.endswith("_training")}


def build_tokenizer(templates: dict[str, str]) -> Any:
    """Train a small byte-level tokenizer, with each tag of the `templates` as a token of its own."""
    import tokenizers
    import transformers

    inner = tokenizers.ByteLevelBPETokenizer()
    texts = [f"assistant\n\n{message['content']}\n\n" for chat in CHATS.values() for message in chat]
    inner.train_from_iterator(texts * 2, 400, special_tokens=["<s>", "</s>"], show_progress=False)
    inner.add_tokens(sorted(set(re.findall(r"<[^<>\s'\"\\{}]+>|\[/?[A-Z_]+\]", "".join(templates.values())))))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner._tokenizer, bos_token="<s>", eos_token="</s>")


def label(tokens: Tokens) -> Labelled:
    """Return an example's ids, and its labels as transformers takes them."""
    (text,) = tokens.texts
    labels = np.array(text)
    for start, end in [(0, tokens.start), *tokens.gaps]:
        labels[start:end] = IGNORED
    return text.tolist(), labels.tolist()


def _fits_template(tokenizer: Any, chat: Chat) -> bool:
    try:
        tokenizer.apply_chat_template(chat, tokenize=False)
    except Exception:  # a template may raise anything
        return False
    return True


def label_with_trl(tokenizer: Any) -> dict[str, Labelled]:
    """Return what `SFTTrainer` makes of each of `CHATS` that it takes, under the template of the `tokenizer`."""
    import datasets
    import transformers
    from trl import SFTConfig, SFTTrainer

    datasets.disable_progress_bars()
    chats = {name: chat for name, chat in CHATS.items() if _fits_template(tokenizer, chat)}
    if not chats:
        return {}
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=1
    )
    data = datasets.Dataset.from_list([{"messages": chat} for chat in chats.values()])
    with tempfile.TemporaryDirectory() as folder:
        settings = SFTConfig(folder, assistant_only_loss=True, max_length=None, use_cpu=True, bf16=False, report_to=[])
        try:
            trainer = SFTTrainer(transformers.GPT2LMHeadModel(config), settings, None, data, processing_class=tokenizer)
        except ValueError:  # it has no training copy of the template
            return {}
    return {name: (row["input_ids"], row["labels"]) for name, row in zip(chats, trainer.train_dataset, strict=True)}


def compare(tokenizer: Any, expected: dict[str, Labelled]) -> dict[str, str]:
    """Return the outcome for each of `CHATS`: `EQUAL`, `DIFFERENT`, `TRL_REFUSES` or the cause of our refusal.

    Args:
        tokenizer: Holds the template.
        expected: What `label_with_trl` returned.
    """
    text_format, outcomes = Format(tokenizer, chat=True), {}
    for name, chat in CHATS.items():
        try:
            (tokens,) = text_format.encode_example(parse_example("", [json.dumps(chat)]), 10_000).windows
        except InvalidCellError as error:
            outcomes[name] = f"refused{'' if name in expected else ', as by TRL'}: it {error}"
        else:
            outcomes[name] = (
                TRL_REFUSES if name not in expected else EQUAL if label(tokens) == expected[name] else DIFFERENT
            )
    return outcomes


def main() -> None:
    """Print the templates by outcome."""
    templates = read_templates()
    tokenizer = build_tokenizer(templates)
    by_outcome: dict[str, list[str]] = defaultdict(list)
    for name, template in templates.items():
        tokenizer.chat_template = template
        outcomes = compare(tokenizer, label_with_trl(tokenizer))
        others = {chat: outcome for chat, outcome in outcomes.items() if outcome != EQUAL}
        chats = "all chats" if len(others) == len(CHATS) else ", ".join(others)
        by_outcome[f"{'; '.join(dict.fromkeys(others.values()))} ({chats})" if others else EQUAL].append(name)
    print(f"{len(templates)} templates")
    for outcome, listed in sorted(by_outcome.items(), key=lambda item: -len(item[1])):
        print(f"{len(listed):4} {outcome}: {' '.join(listed)}")


if __name__ == "__main__":
    main()
