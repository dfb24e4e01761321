"""Rows reach a model as they did in training, however they are given, and odd ones are named."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest

import gmooar
from gmooar.errors import InputError, UnusualInputWarning
from gmooar.io import numbers
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.preprocessing.unusual_inputs import UnusualInputs, UsualInputs
from tests.support import tables
from tests.support.spellings import workbook

NEW = tables.loans(200, seed=3)
EVEN = {"preference": [1, 1]}


def fitted(data, objectives=(tables.APPROVED, tables.BY_SEX), steps=2, **options):
    return gmooar.fit(gmooar.TableProblem(data, objectives, **options), preset="paper", steps=steps, solutions=2)


def chances(predictions):
    return [prediction["approved"]["probabilities"]["yes"] for prediction in predictions]


def table_in(scored, **spelling):
    return pd.read_csv(io.BytesIO(scored.csv), **spelling)


def as_in_training(model):
    """By row id, what the model gives the held-out rows as training encoded them."""
    problem, family = model.problem, model.conditioned
    outputs = problem.outputs(family.network, family.vectors([[0.5, 0.5]]), problem.held.batch.inputs)[0]
    return pd.Series(chances(problem.decode(outputs)), problem.held_rows.frame["id"].astype(int))


def test_a_frame_of_any_types_is_read_as_in_training():
    frame = NEW[["id", "sex", "approved"]].assign(
        band=pd.cut(NEW.age.where(NEW.id > 1), [0, 30, 50, 99]),
        waited=pd.to_timedelta(NEW.age % 4, "D"),
        month=pd.to_datetime(NEW.joined).dt.to_period("Y"),
        seen=pd.to_datetime(NEW.joined).dt.tz_localize("Asia/Tokyo"),
        count=NEW.age.astype("Int64").where(NEW.id % 9 > 0),
        flag=NEW.age > 40,
        rare=pd.arrays.SparseArray(NEW.age % 2 * 1.234),
    )
    model = fitted(frame, ignore=["id"])
    expected = as_in_training(model).drop(1, errors="ignore")
    rows = frame.set_index("id").loc[expected.index].assign(notes=[[1, 2]] * len(expected))
    assert chances(model.predict(rows, **EVEN)) == pytest.approx(expected.tolist(), abs=1e-12)
    assert table_in(model.score(rows, **EVEN))["P(approved: yes)"].tolist() == pytest.approx(expected.tolist())


def test_a_frame_past_a_files_limits_is_predicted_in_parts(fair_model, monkeypatch):
    expected = fair_model.predict(NEW, **EVEN)
    monkeypatch.setattr("gmooar.limits.ROWS", 70)
    assert fair_model.predict(NEW, **EVEN) == expected
    with pytest.raises(InputError, match="'lots' in row 200"):
        fair_model.predict(NEW.assign(age=[*NEW.age[:-1], "lots"]), **EVEN)


def test_an_array_has_the_inputs_or_all_columns_in_the_tables_order(fair_model):
    expected = fair_model.predict(tables.rows_of(NEW), **EVEN)
    for array in (NEW[tables.INPUTS].to_numpy(), NEW.to_numpy(), NEW.to_records()):
        assert fair_model.predict(array, **EVEN) == expected
    with pytest.raises(InputError, match=r"6 columns 'income', 'debt', 'age', 'city', 'plan', 'joined'.*\(200, 3\)"):
        fair_model.predict(np.zeros((200, 3)), **EVEN)


def test_score_takes_a_path(fair_model, tmp_path):
    (path := tmp_path / "new.csv").write_bytes(tables.csv(NEW.astype({"amount": int})))
    assert fair_model.score(path, **EVEN) == fair_model.score(str(path), **EVEN) == fair_model.score(NEW, **EVEN)


POLISH = NEW.assign(city=NEW.city.replace({"Zürich": "Łódź", "São Paulo": "Gdańsk"})).rename(columns={"age": "Długość"})
THOUSANDS = NEW.assign(income=(NEW.income * 100).map("{:_.0f}".format).str.replace("_", "."), debt=1, amount=1)
DOUBTFUL_DAYS = NEW.assign(joined=[f"0{day.day % 9 + 1}/01/2020" for day in NEW.joined])


def in_cp1250(frame):
    return tables.csv(frame).decode().encode("cp1250")


@pytest.mark.parametrize(
    ("data", "read", "later"),
    [
        (in_cp1250(POLISH), {"encoding": "cp1250"}, in_cp1250(POLISH[:60])),
        (in_cp1250(POLISH), {"encoding": "cp1250"}, tables.csv(POLISH[:60])),
        (workbook(NEW), {"sheet": "data"}, workbook(NEW[:0], later=NEW[:60])),
        (tables.csv(THOUSANDS.assign(rate=0.5), sep="\t"), {"decimal": ","}, None),
        (tables.csv(THOUSANDS, sep="\t"), {"decimal": ","}, tables.csv(THOUSANDS[:60], sep="\t")),
        (tables.csv(DOUBTFUL_DAYS), {"day_first": True}, tables.csv(DOUBTFUL_DAYS[:60])),
    ],
    ids=["encoding", "then UTF-8", "then another sheet", "mixed marks", "decimal", "day_first"],
)
def test_the_training_file_and_one_like_it_are_scored_under_its_options(data, read, later, tmp_path):
    (tmp_path / "table").write_bytes(data)
    model = fitted(tmp_path / "table", ignore=["id"], read=read)
    expected, scored = as_in_training(model), model.score(data, **EVEN)
    found = table_in(scored).set_index("id")["P(approved: yes)"]
    assert found[expected.index].tolist() == pytest.approx(expected.tolist())
    assert scored.warnings == []
    if later:
        assert table_in(model.score(later, **EVEN)).iloc[:, -1].tolist() == pytest.approx(found[:60].tolist())


GERMAN = tables.csv(NEW.assign(amount=NEW.amount + 0.25, note="1,5 or so"), sep=";", decimal=",")


def test_a_scored_file_has_one_decimal_mark(mixed_model):
    preference = [1] * 6
    plain = table_in(mixed_model.score(GERMAN, preference))
    kept = mixed_model.score(GERMAN, preference, keep_format=True)
    pd.testing.assert_frame_equal(table_in(kept, sep=";", decimal=","), plain)
    assert (plain.amount.tolist(), set(plain.note)) == ((NEW.amount + 0.25).tolist(), {"1,5 or so"})
    assert all(map(bytes.startswith, kept.csv.splitlines(), GERMAN.splitlines()))
    assert b"." not in kept.csv


def test_a_column_that_the_model_does_not_read_cannot_change_what_it_reads(fair_model):
    row = NEW.head(1).assign(income=51.234, debt=20)
    scored = table_in(fair_model.score(tables.csv(row.assign(debt="20", amount=1, rooms="1,2")), **EVEN))
    assert scored["P(approved: yes)"].tolist() == pytest.approx(chances(fair_model.predict(row, **EVEN)))


@pytest.mark.parametrize("separator", ["\t", " ", "|"])
def test_other_separators_are_kept_and_a_workbook_has_none(fair_model, separator):
    expected = fair_model.score(tables.csv(NEW.fillna(1)), **EVEN)
    kept = fair_model.score(tables.csv(NEW.fillna(1), sep=separator), **EVEN, keep_format=True)
    pd.testing.assert_frame_equal(table_in(kept, sep=separator), table_in(expected), check_dtype=False)
    assert table_in(fair_model.score(workbook(NEW), **EVEN, keep_format=True)).shape == (200, 15)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"debt": None}, "'debt' is blank in every row"),
        ({"joined": ""}, "'joined' is blank in every row"),
        ({"city": ""}, "'city' is blank, or a category that training never saw, in every row"),
        ({"income": NEW.income * 1000}, r"'income' is typically 5\d,\d00 here, and was 5\d.\d in training"),
        ({"debt": NEW.debt / 100}, "'debt' is typically 0.2"),
    ],
)
def test_a_column_that_is_blank_or_in_another_unit_is_named(fair_model, change, warning):
    with pytest.warns(UserWarning, match=warning) as caught:
        fair_model.predict(NEW.assign(**change), **EVEN)
    assert fair_model.score(tables.csv(NEW.assign(**change)), **EVEN).warnings == [str(one.message) for one in caught]
    assert len(caught) == 1


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("age", [4500, -4500])
def test_a_single_implausible_number_is_named(fair_model, rows, age):
    new = NEW.head(rows).assign(age=[age, *NEW.age[1:rows]])
    with pytest.warns(UnusualInputWarning, match=f"'age' (holds {age:,}, which is far|is typically)") as caught:
        fair_model.predict(new, **EVEN)
    assert len(caught) == 1
    assert fair_model.score(tables.csv(new), **EVEN).warnings == [str(caught[0].message)]


TAILS = {
    "lognormal": lambda random, rows: random.lognormal(5, 3, rows),
    "pareto": lambda random, rows: random.pareto(0.5, rows),
    "cauchy": lambda random, rows: random.standard_cauchy(rows),
    "mostly 0": lambda random, rows: random.lognormal(8, 2, rows) * (random.random(rows) < 0.02),
}


@pytest.mark.parametrize("draw", TAILS.values(), ids=TAILS)
def test_a_heavy_tail_is_not_taken_for_a_mistake(draw):
    random, far_out = np.random.default_rng(0), 0
    for _ in range(30):
        train, held, new = (pd.DataFrame({"amount": draw(random, rows)}) for rows in (700, 300, 20_000))
        encoding = Encoding.fit(train, {"amount": "number"}, bins=16, features_a_kind=100)
        detector = UnusualInputs(encoding, UsualInputs.fit(encoding, encoding.encode_cells(held)), {})
        assert not [each for each in detector.list_warnings(encoding.encode_cells(new)) if "mistake" in each]
        far_out += new.amount.abs().max() > 10 * pd.concat([train, held]).amount.abs().max()
    assert far_out >= 5  # so a fixed factor would have raised false alarms


def test_ordinary_rows_give_no_warning_alone_or_together(fair_model):
    with warnings.catch_warnings(action="error"):
        answers = [fair_model.predict([row], **EVEN)[0] for row in tables.rows_of(NEW)]
        assert chances(answers) == pytest.approx(chances(fair_model.predict(NEW, **EVEN)))


def test_wide_rows_with_numbers_as_text_take_no_more_passes_than_narrow_ones(monkeypatch):
    wide = pd.DataFrame(np.random.default_rng(0).normal(50, 9, (200, 60)).round(2)).add_prefix("x")
    model, rows = fitted(wide.join(NEW[["sex", "approved"]])), wide.head(3).to_dict("records")
    expected, passes, bare = model.predict(rows, **EVEN), [], numbers.normalize
    monkeypatch.setattr(numbers, "normalize", lambda texts: passes.append(len(texts)) or bare(texts))
    assert model.predict([rows[0] | {"x7": str(rows[0]["x7"])}, *rows[1:]], **EVEN) == expected
    assert model.predict(wide.head(3).astype(str).to_dict("records"), **EVEN) == expected
    assert (len(passes), passes[0]) == (2, 3)
    blank = model.score(pd.DataFrame(np.nan, range(3), wide.columns), **EVEN)
    assert (len(blank.warnings), "'x19' and 40 more" in blank.warnings[-1]) == (11, True)
