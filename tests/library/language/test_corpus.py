"""From a file in any usual layout to examples, their split and their tokens."""

import gzip
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gmooar import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table, read_verbatim
from gmooar.io.table import TableFile
from gmooar.language.chats import Example
from gmooar.language.corpus import build_corpus
from gmooar.language.spec import LanguageModelSpec
from gmooar.language.tokens import Format
from tests.support import language, tables

IMITATE, PREFER = {"name": "a", "type": "imitate"}, {"name": "a", "type": "prefer"}


def said(role, content):
    return {"role": role, "content": content}


def corpus(data, objectives, **more):
    data = data if isinstance(data, bytes) else language.jsonl(data)
    read_table(data, ReadOptions())  # as an upload
    spec = LanguageModelSpec(**language.problem("any", "file", objectives, **more))
    return build_corpus(spec, read_verbatim(TableFile(data, ReadOptions())))


def examples(found, place=0):
    return [example for _, example in sorted(row for own in found.splits.values() for row in own[place].items())]


QUESTION, YES, NO = said("user", "Q#"), said("assistant", "Y#"), said("assistant", "N#")
LAYOUTS = [
    (IMITATE, {"text": "Y#"}, Example("", ("Y7",))),
    (IMITATE, {"Prompt": "def f#():\n", "Completion": "    return #"}, Example("def f7():\n", ("    return 7",))),
    (IMITATE | {"prompt": False}, {"prompt": "Q#", "completion": "00#"}, Example("", ("007",))),
    (
        IMITATE,
        {"messages": [said("system", "S"), QUESTION, YES]},
        Example([said("system", "S"), said("user", "Q7")], ("Y7",)),
    ),
    (IMITATE, {"prompt": [QUESTION], "completion": [YES]}, Example([said("user", "Q7")], ("Y7",))),
    (
        IMITATE | {"column": "conversations"},
        {"conversations": [{"from": "human", "value": "Q#"}, {"from": "gpt", "value": "Y#"}]},
        Example([said("user", "Q7")], ("Y7",)),
    ),
    (PREFER, {"prompt": "Q#", "chosen": "null", "rejected": "NULL"}, Example("Q7", ("null", "NULL"))),
    (PREFER, {"chosen": [QUESTION, YES], "rejected": [QUESTION, NO]}, Example([said("user", "Q7")], ("Y7", "N7"))),
    (
        PREFER,
        {"prompt": "Q#", "chosen": [QUESTION, YES], "rejected": [QUESTION, NO]},
        Example([said("user", "Q7")], ("Y7", "N7")),
    ),
]


def numbered(record, count=30):
    return [json.loads(json.dumps(record).replace("#", str(number))) for number in range(count)]


@pytest.mark.parametrize("as_file", [language.jsonl, lambda records: pd.DataFrame(records).to_parquet()])
@pytest.mark.parametrize(("objective", "record", "expected"), LAYOUTS)
def test_the_usual_layouts_give_their_cells_unchanged(objective, record, expected, as_file):
    found = corpus(as_file(numbered(record)), [objective, language.STAY])
    assert examples(found)[7] == expected
    assert corpus(as_file(numbered(record)), found.spec.model_dump()["objectives"]) == found


def test_json_as_people_save_it():
    records = [{"prompt": f"å\u2028{number}", "completion": f"line\n{number}"} for number in range(30)]
    clean = language.jsonl(records)
    raw = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    saved = [
        gzip.compress(clean),
        raw.encode("utf-8-sig"),
        raw.encode("utf-16"),
        json.dumps(records, indent=2).encode(),
    ]
    for data in (*saved, b"// exported\n```jsonl\n" + clean + b"```\n", tables.csv(pd.DataFrame(records))):
        assert examples(corpus(data, [IMITATE, language.STAY])) == examples(corpus(clean, [IMITATE, language.STAY]))


def test_a_table_of_numbers_is_the_same_as_jsonl(loans):
    frame = loans.head(200)
    as_json, as_csv = (
        read_table(data, ReadOptions())
        for data in (frame.to_json(orient="records", lines=True, date_format="iso").encode(), tables.csv(frame))
    )
    pd.testing.assert_frame_equal(as_json.frame, as_csv.frame)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (b'{"text": "cut', "line 31 is not JSON"),
        (b"[1]", "row 31 is no JSON object"),
        (b'{"text": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"text": "\\ud83d"}', "row 31 holds a NUL or half"),
        (language.jsonl([{"text": str([QUESTION, YES])}]), "row 31 looks like a chat, but is no JSON"),
        (language.jsonl([{"text": [YES, QUESTION]}]), "row 31 ends with a message of the user"),
        (language.jsonl([{"text": [QUESTION, said("assistant", None)]}]), "row 31 has a message whose"),
        (language.jsonl([{"text": [YES]}]), "row 31 is an answer with no message before it"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_row_is_named(ending, cause):
    with pytest.raises(InputError, match=cause):
        corpus(language.jsonl(numbered({"text": "Y#"})) + ending, [IMITATE, language.STAY])


@pytest.mark.parametrize(
    ("objectives", "more", "cause"),
    [
        ([IMITATE | {"column": "cat"}, language.STAY], {}, "did you mean 'cats'"),
        ([language.PREFER | {"rejected": "cats"}, language.STAY], {}, "names this column twice"),
        ([language.STAY, language.STAY | {"name": "too"}], {}, "add an objective"),
        ([language.PREFER, language.STAY | {"name": "cats.margin"}], {}, "two objectives are named"),
        (language.IMITATING, {"held_out_rows": 35}, "10 of its 80 rows to learn from"),
    ],
)
def test_a_spec_that_does_not_fit(objectives, more, cause):
    with pytest.raises(ValueError, match=cause):
        corpus(language.rows(), objectives, **more)


@given(st.integers(0, 1000), st.sampled_from(["Q{}", "Summarise:", ""]))
def test_no_prompt_or_text_is_both_learned_and_held_out(seed, prompt):
    records = [
        {"prompt": prompt.format(n % 40), "cats" if n % 3 else "ships": f"text {n % 40 if '{' not in prompt else n}"}
        for n in range(240)
    ]
    splits = corpus(records, language.IMITATING, split_seed=seed, held_out_rows=6).splits
    keys = [
        {each.prompt if "{" in prompt else each.answers for rows in own.values() for each in rows.values()}
        for own in splits.values()
    ]
    assert sum(map(len, keys)) == len(set().union(*keys)) == 40
    assert all(len(rows) >= 6 for own in splits.values() for rows in own.values())


@pytest.fixture(scope="module")
def tokenizers(tiny_models):
    from transformers import AutoTokenizer

    return {kind: AutoTokenizer.from_pretrained(folder) for kind, folder in tiny_models.items()}


@pytest.mark.parametrize(
    ("kind", "example", "given_text", "learned"),
    [
        ("gpt2", Example("Tell me:", ("cat",)), "Tell me:", " cat<|end|>"),
        ("gpt2", Example("Tell me:\n", ("cat",)), "Tell me:\n", "cat<|end|>"),
        ("gpt2", Example("", ("Tell me cat", "Tell me ship")), "Tell me", " cat<|end|>"),
        ("gpt2", Example([said("user", "Tell")], ("cat",)), "User: Tell\n\nAssistant:", " cat<|end|>"),
        ("llama", Example("Tell", ("cat",)), "<|user|>Tell<|end|><|assistant|>", "cat<|end|>"),
    ],
)
def test_only_the_answer_is_learned(tokenizers, kind, example, given_text, learned):
    tokens, cut = Format(tokenizers[kind], chat=kind == "llama").encode_example(example, 100)
    parts = tokens.texts[0][: tokens.start], tokens.texts[0][tokens.start :]
    assert (*(tokenizers[kind].decode(part.tolist()) for part in parts), cut) == (given_text, learned, False)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(8, 40))
def test_a_cut_keeps_the_prompts_end_and_the_answers_start(tokenizers, asked, answered, most):
    tokenizer = tokenizers["gpt2"]
    tokens, cut = Format(tokenizer, False).encode_example(Example(" cat" * asked + ":", (" ship" * answered,)), most)
    (text,) = tokens.texts
    assert (len(text), cut) == (min(asked + answered + 2, most), asked + answered + 2 > most)
    assert tokenizer.decode(text[tokens.start - 1 : tokens.start + 1].tolist()) == ": ship"
    assert len(text) - tokens.start >= min(answered + 1, most // 2)
