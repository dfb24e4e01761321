"""From a file in any usual layout to examples, their split and their tokens."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.language import templates
from gmooar import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table, read_verbatim
from gmooar.io.table import TableFile
from gmooar.language.chats import Example, parse_example
from gmooar.language.corpus import build_corpus
from gmooar.language.cutting import find_spans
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
ASKED, INSTRUCTED = Example([said("user", "Q7")], ("Y7",)), Example([said("system", "S"), said("user", "Q7")], ("Y7",))
TWO_TURNS = Example([said("user", "Q7"), said("assistant", "N7"), said("user", "Q7")], ("Y7",))
PEOPLE = '[{"name": "Ann #", "role": "user"}, {"value": 3}]'
LAYOUTS = [
    (IMITATE, {"messages": [{"id": 1} | QUESTION, {"id": 2} | YES]}, ASKED),
    (IMITATE, {"messages": [{"Role": "User", "Content": "Q#"}, {"Role": "Model", "Content": "Y#"}]}, ASKED),
    (
        IMITATE,
        {"messages": [{"name": "Ann"} | QUESTION, YES]},
        Example([said("user", "Q7") | {"name": "Ann"}], ("Y7",)),
    ),
    (
        IMITATE,
        {
            "messages": [
                said(role, [{"type": "text", "text": each} for each in text])
                for role, text in map(dict.values, (QUESTION, YES))
            ]
        },
        ASKED,
    ),
    (IMITATE, {"prompt": "Q#", "completion": YES}, ASKED),
    (IMITATE, {"prompt": "Q#", "completion": PEOPLE}, Example("Q7", (PEOPLE.replace("#", "7"),))),
    (IMITATE, {"System": "S", "messages": [QUESTION, YES]}, INSTRUCTED),
    (IMITATE, {"system": "S", "messages": [said("system", "S"), QUESTION, YES]}, INSTRUCTED),
    (IMITATE, {"system": "S", "prompt": "Q#", "completion": "Y#"}, INSTRUCTED),
    (IMITATE | {"prompt": "system"}, {"system": "S", "messages": [QUESTION, YES]}, INSTRUCTED),
    (IMITATE, {"prompt": [said("system", "S")], "messages": [QUESTION, YES]}, INSTRUCTED),
    (IMITATE, {"system": "Linux", "text": "Y#"}, Example("", ("Y7",))),
    (IMITATE, {"messages": [QUESTION, NO, QUESTION, YES, QUESTION]}, TWO_TURNS._replace(learned_turns=(1,))),
    (IMITATE, {"prompt": [QUESTION, NO, QUESTION], "completion": [YES]}, TWO_TURNS),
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
        (language.jsonl([{"text": [QUESTION, YES | {"tool_calls": [{}]}]}]), "row 31 has a message whose `role` or"),
        (language.jsonl([{"text": [said("user", [{"type": "image"}]), YES]}]), "row 31 has a message whose `role`"),
        (language.jsonl([{"text": [QUESTION, said("tool", "4"), YES]}]), "row 31 has a message of 'tool'"),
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


def test_chats_that_open_alike_stay_in_one_split():
    chats = [
        [said("user", f"Q{n % 40}"), YES, said("user", f"And {n}?"), said("assistant", f"{n}")] for n in range(120)
    ]
    splits = corpus([{"messages": chat} for chat in chats], [IMITATE, language.STAY]).splits
    openings = [{example.prompt[0]["content"] for example in own[0].values()} for own in splits.values()]
    assert sum(map(len, openings)) == 40


@pytest.mark.parametrize(("rows", "now", "at_first"), [(20, 5, 4), (100, 20, 4), (1000, 100, 40), (4000, 160, 160)])
def test_enough_rows_are_held_out_and_an_earlier_run_keeps_its_split(rows, now, at_first):
    found = corpus(numbered({"text": "Y#"}, rows), [IMITATE, language.STAY])
    table = read_verbatim(TableFile(language.jsonl(numbered({"text": "Y#"}, rows)), ReadOptions()))
    earlier = build_corpus(found.spec.with_resume_state({"design_version": 1}), table)
    assert [len(each.splits[split][0]) for each in (found, earlier) for split in ("validation", "test")] == [
        now,
        now,
        at_first,
        at_first,
    ]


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
    (tokens,), cut, _ = Format(tokenizers[kind], chat=kind == "llama").encode_example(example, 100)
    parts = tokens.texts[0][: tokens.start], tokens.texts[0][tokens.start :]
    assert (*(tokenizers[kind].decode(part.tolist()) for part in parts), cut) == (given_text, learned, False)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(8, 40))
def test_a_cut_keeps_the_prompts_end_and_the_answers_start(tokenizers, asked, answered, most):
    tokenizer = tokenizers["gpt2"]
    (tokens,), cut, _ = Format(tokenizer, False).encode_example(
        Example(" cat" * asked + ":", (" ship" * answered,)), most
    )
    (text,) = tokens.texts
    assert (len(text), cut) == (min(asked + answered + 2, most), asked + answered + 2 > most)
    assert tokenizer.decode(text[tokens.start - 1 : tokens.start + 1].tolist()) == ": ship"
    assert len(text) - tokens.start >= min(answered + 1, most // 2)


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30), st.booleans()), max_size=5), st.integers(16, 80))
def test_each_turn_of_a_long_chat_is_learned_once_after_the_system_message(tokenizers, turns, most):
    tokenizer, chat, expected = tokenizers["llama"], [said("system", " milk")], []
    for asked, answered, is_learned in [*turns, (1, 1, True)]:
        chat += [said("user", " cat" * asked), said("assistant", " ship" * answered) | {"weight": int(is_learned)}]
        expected += [" ship" * answered + "<|end|>"] if is_learned else []
    windows = Format(tokenizer, True).encode_example(parse_example("", [json.dumps(chat)]), most).windows
    learned = []
    for ids, labels in map(templates.label, windows):
        assert len(ids) <= most and tokenizer.decode(ids).startswith("<|system|> milk<|end|><|user|>")
        learned += [ids[start:end] for start, end in find_spans(np.array(labels) >= 0)]
    for tokens, text in zip(learned, expected, strict=True):
        whole = tokenizer.encode(text)
        assert tokens == whole[: len(tokens)] and len(tokens) >= min(len(whole), most // 2)


@given(st.sampled_from(["gpt2", "llama"]), st.integers(0, 40), st.integers(0, 90), st.integers(8, 40))
def test_a_cut_pair_keeps_where_its_answers_differ(tokenizers, kind, asked, common, most):
    tokenizer, answers = tokenizers[kind], (" cat" * common + " ship" * 30, " cat" * common + " milk")
    (tokens,), _, _ = Format(tokenizer, kind == "llama").encode_example(Example(" naps" * asked + ":", answers), most)
    chosen, rejected = (tokenizer.decode(text[tokens.start :].tolist()) for text in tokens.texts)
    assert "ship" in chosen and "milk" in rejected and tokens.longest <= most
    assert tokens.texts[0][: tokens.start].tolist() == tokens.texts[1][: tokens.start].tolist()
