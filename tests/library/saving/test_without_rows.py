"""A saved model holds no rows. What it still does is checked against the model that has them."""

import json
import shutil
import stat

import numpy as np
import pytest

import gmooar
from gmooar.errors import MissingDataError, WrongDataError
from tests.support import language, media, tables
from tests.support.commands import gmooar_command
from tests.support.kinds import MIXED
from tests.support.tiers import long

LATER = tables.loans(600, seed=5).assign(income=lambda rows: rows["income"] + 10)
OFF_THE_CURVE = [0.61803, 0.38197]
LIMITED = {"maximize": "approved.accuracy", "at_most": {"fairness.gap": 0.2}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, loans):
    folder = tmp_path_factory.mktemp("rowless")
    weighted = loans.assign(weight=1 + loans["id"] % 3)
    (folder / "loans.csv").write_bytes(tables.csv(weighted))
    return folder


@pytest.fixture(scope="module")
def fitted(folder):
    problem = tables.problem(dataset=str(folder / "loans.csv"), weights="weight", split={"validation": 0.3})
    model = gmooar.fit(problem, steps=60)
    model.save(folder / "model")
    return model


@pytest.fixture(scope="module")
def rowless(folder, fitted):
    return gmooar.load(folder / "model")


def test_it_predicts_scores_and_exports_the_same(fitted, rowless):
    assert (fitted.has_data, rowless.has_data) == (True, False)
    assert rowless.predict(LATER, preference=OFF_THE_CURVE) == fitted.predict(LATER, preference=OFF_THE_CURVE)
    assert rowless.export(OFF_THE_CURVE) == fitted.export(OFF_THE_CURVE)
    in_cents = LATER.assign(income=LATER["income"] * 100, debt=np.nan)
    scored = rowless.score(in_cents, OFF_THE_CURVE)
    assert scored == fitted.score(in_cents, OFF_THE_CURVE)
    assert ["another unit" in scored.warnings[0], "blank in every row" in scored.warnings[1]] == [True, True]


@pytest.mark.parametrize(
    "goal",
    [
        {},
        LIMITED,
        LIMITED | {"confidence": 0},
        {"maximize": "approved.auc", "at_least": {"fairness.ratio": 0.6}, "confidence": 0.8},
        {"maximize": "approved.accuracy", "at_most": {"fairness.gap": 0.001}, "confidence": 0.9},
        {"minimize": "fairness.gap", "within": {"approved.accuracy": 0.02}},
    ],
)
def test_it_selects_the_same(fitted, rowless, goal):
    ours, theirs = rowless.select(**goal), fitted.select(**goal)
    assert ours.model_dump(exclude={"test"}) == theirs.model_dump(exclude={"test"})
    assert ours.test.metrics == pytest.approx(theirs.test.metrics)
    assert bool(ours.bounds) == (bool(goal.keys() & {"at_most", "at_least"}) and goal.get("confidence") != 0)


def test_it_audits_the_same_at_a_selected_preference(fitted, rowless):
    ours, theirs = rowless.audit(LATER, goal=LIMITED), fitted.audit(LATER, goal=LIMITED)
    assert ours.model_dump(exclude={"on_test"}) == theirs.model_dump(exclude={"on_test"})
    assert ours.on_test == pytest.approx(theirs.on_test)
    assert (ours.drift[0].column, ours.drift[0].level) == ("income", "major")


def test_off_the_curve_an_audit_is_exact_and_says_whose_test_figures_it_shows(fitted, rowless):
    ours, theirs = (model.audit(LATER, OFF_THE_CURVE, LIMITED) for model in (rowless, fitted))
    assert (ours.preference, ours.measures, ours.limits) == (theirs.preference, theirs.measures, theirs.limits)
    assert ours.score_drift[0].psi == pytest.approx(theirs.score_drift[0].psi, abs=0.02)
    assert "nearest stored preference" in ours.warnings[-1] and ours.warnings[:-1] == theirs.warnings


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.evaluate(OFF_THE_CURVE),
        lambda model: model.evidence(OFF_THE_CURVE),
        lambda model: model.importances(OFF_THE_CURVE),
        lambda model: model.reasons(LATER.head(1), preference=OFF_THE_CURVE),
        lambda model: model.score(LATER.head(3), OFF_THE_CURVE, reasons=2),
        lambda model: model.report(OFF_THE_CURVE),
        lambda model: model.with_threshold(0.7).front(),
        lambda model: model.with_threshold(0.7).select(),
        lambda model: model.with_threshold(0.7).to_files()["figures.json"],
        lambda model: model.to_files(include_data=True).keys(),
    ],
)
def test_what_needs_rows_says_so_and_is_the_same_once_they_are_back(folder, fitted, rowless, ask):
    with pytest.raises(MissingDataError, match=r"gmooar.load\(folder, data=...\)"):
        ask(rowless)
    assert ask(gmooar.load(folder / "model", data=folder / "loans.csv")) == ask(fitted)


def test_at_a_moved_cut_off_it_predicts_exports_and_audits_and_shows_no_stale_figure(fitted, rowless):
    ours, theirs = rowless.with_threshold(0.7), fitted.with_threshold(0.7)
    assert ours.score(LATER, OFF_THE_CURVE) == theirs.score(LATER, OFF_THE_CURVE) != rowless.score(LATER, OFF_THE_CURVE)
    assert ours.export(OFF_THE_CURVE) == theirs.export(OFF_THE_CURVE)
    audited = ours.audit(LATER, OFF_THE_CURVE, LIMITED)
    assert (audited.measures, audited.on_test) == (theirs.audit(LATER, OFF_THE_CURVE, LIMITED).measures, {})
    assert ours.summary.curve == ours.summary.validation.points == ours.summary.challengers == []


def test_the_challengers_are_fitted_again_with_the_rows(folder, fitted):
    restored = gmooar.load(folder / "model", data=folder / "loans.csv")
    assert restored.with_threshold(0.7).summary.challengers == fitted.with_threshold(0.7).summary.challengers != []


def test_the_rows_may_come_back_in_another_format(folder, fitted, loans):
    same = loans.assign(weight=1 + loans["id"] % 3, id=-loans["id"])
    assert gmooar.load(folder / "model", data=same).evaluate(OFF_THE_CURVE) == fitted.evaluate(OFF_THE_CURVE)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.iloc[:-1],
        lambda rows: rows.iloc[::-1],
        lambda rows: rows.drop(columns="debt"),
        lambda rows: rows.assign(income=rows["income"].mask(rows["id"] <= 20, 50)),
        lambda rows: rows.assign(weight=1),
    ],
)
def test_other_data_is_refused(folder, fitted, loans, change):
    with pytest.raises(WrongDataError):
        gmooar.load(folder / "model", data=change(loans.assign(weight=1 + loans["id"] % 3)))


def test_rows_are_saved_on_request_for_their_owner_alone(fitted, rowless, tmp_path):
    fitted.save(tmp_path, include_data=True)
    ours, theirs = gmooar.load(tmp_path).evidence(OFF_THE_CURVE), fitted.evidence(OFF_THE_CURVE)
    assert (ours.headline, ours.groups) == (theirs.headline, theirs.groups)
    assert ours.examples[0].cells == {
        name: theirs.examples[0].cells[name] for name in [*tables.INPUTS, "sex", "approved"]
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    rowless.save(tmp_path)
    assert not gmooar.load(tmp_path).has_data
    assert gmooar.load(tmp_path).select(**LIMITED, confidence=0.9) == rowless.select(**LIMITED, confidence=0.9)


@pytest.mark.long
def test_a_test_file_and_three_objectives(tmp_path):
    rows, test = tables.loans(500), tables.loans(200, seed=1)
    model = gmooar.fit(gmooar.TableProblem(rows, MIXED, ignore=["id", "grade"], test_dataset=test), steps=30)
    model.save(tmp_path)
    assert "best of its stored points" in gmooar.load(tmp_path).select().warnings[-1]
    with pytest.raises(gmooar.InputError, match="test_data"):
        gmooar.load(tmp_path, data=rows)
    assert gmooar.load(tmp_path, data=rows, test_data=test).select() == model.select()


@pytest.mark.parametrize("fine_tune", [False, long(True)])
def test_images_come_back_and_a_changed_one_is_refused(tmp_path, monkeypatch, fine_tune):
    monkeypatch.setenv("GMOOAR_HOME", str(tmp_path))
    files, encoders = media.shapes(90), {"image": media.tiny_vit(tmp_path / "vit")}
    (tmp_path / "shapes.zip").write_bytes(media.zipped(files))
    objectives = [media.LABEL, media.OVALS]
    model = gmooar.fit(
        gmooar.TableProblem(tmp_path / "shapes.zip", objectives, encoders=encoders, fine_tune=fine_tune), steps=8
    )
    model.save(tmp_path / "model")
    rowless, later = gmooar.load(tmp_path / "model"), media.zipped(media.shapes(12, start=90))
    assert rowless.score(later, OFF_THE_CURVE) == model.score(later, OFF_THE_CURVE)
    assert "The drift of 'image' is left out" in rowless.audit(later, OFF_THE_CURVE).warnings[-1]
    restored = gmooar.load(tmp_path / "model", data=tmp_path / "shapes.zip")
    ours, theirs = restored.evidence(OFF_THE_CURVE), model.evidence(OFF_THE_CURVE)
    assert ours.point.objectives == pytest.approx(theirs.point.objectives, rel=1e-4)
    assert [each.thumbnails for each in ours.examples] == [each.thumbnails for each in theirs.examples]
    files[ours.examples[0].cells["image"]] = media.file_of(media.drawn("square", 999))
    with pytest.raises(WrongDataError):
        gmooar.load(tmp_path / "model", data=media.zipped(files))


def test_a_language_model_writes_selects_and_exports_without_its_texts(tiny_models, tmp_path):
    (tmp_path / "texts.jsonl").write_bytes(language.jsonl(language.rows()))
    model = gmooar.fit(language.problem(tiny_models["gpt2"], tmp_path / "texts.jsonl"), steps=5)
    model.save(tmp_path / "model")
    rowless = gmooar.load(tmp_path / "model")
    assert (rowless.summary.prompts, rowless.select(minimize="cats")) == ([], model.select(minimize="cats"))
    assert rowless.generate("Tell", preference=OFF_THE_CURVE) == model.generate("Tell", preference=OFF_THE_CURVE)
    for name, each in {"ours": rowless, "theirs": model}.items():
        each.save_adapter(tmp_path / name, OFF_THE_CURVE)
    weights = {(tmp_path / name / "adapter_model.safetensors").read_bytes() for name in ("ours", "theirs")}
    card = (tmp_path / "ours" / "README.md").read_text()
    assert (len(weights), "| 0.61803 |" in card, "of the nearest solution" in card) == (1, True, True)
    with pytest.raises(MissingDataError):
        rowless.evaluate(OFF_THE_CURVE)
    restored = gmooar.load(tmp_path / "model", data=tmp_path / "texts.jsonl")
    assert (restored.evaluate(OFF_THE_CURVE), restored.summary) == (model.evaluate(OFF_THE_CURVE), model.summary)
    with pytest.raises(WrongDataError):
        gmooar.load(tmp_path / "model", data=language.jsonl(language.rows(seed=1)))


@pytest.mark.long
def test_the_commands_find_the_file_that_train_read(tmp_path, monkeypatch):
    (tmp_path / "loans.csv").write_bytes(tables.csv(tables.loans(500)))
    (tmp_path / "later.csv").write_bytes(tables.csv(LATER))
    spec = {"problem": tables.problem(dataset="loans.csv"), "training": {"steps": 20}}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    monkeypatch.chdir(tmp_path)
    assert gmooar_command("train", "spec.json", "--out", "model").exit_code == 0
    assert gmooar_command("train", "spec.json", "--out", "whole", "--include-data").exit_code == 0
    assert [gmooar.load(name).has_data for name in ("model", "whole")] == [False, True]

    monkeypatch.chdir(tmp_path.parent)
    model, later, chosen = tmp_path / "model", tmp_path / "later.csv", ["--preference", "0.7,0.3"]
    assert gmooar_command("ship", model, "--out", tmp_path / "first", *chosen).exit_code == 0
    assert "reason 1" in gmooar_command("predict", model, later, *chosen, "--reasons", 1, "--threshold", 0.6).stdout

    shutil.copy(tmp_path / "loans.csv", tmp_path / "kept.csv")
    shutil.copy(later, tmp_path / "loans.csv")
    assert gmooar_command("predict", model, later, *chosen).exit_code == 0
    audited = gmooar_command("audit", model, later, *chosen)
    assert (audited.exit_code, "has changed since training" in audited.stderr) == (0, True)
    ship = ["ship", model, "--out", tmp_path / "second", *chosen]
    refused = gmooar_command(*ship)
    assert (refused.exit_code, "--data" in refused.stderr, (tmp_path / "second").exists()) == (2, True, False)
    assert gmooar_command(*ship, "--data", tmp_path / "kept.csv").exit_code == 0
    assert (tmp_path / "second/report.html").read_text() == (tmp_path / "first/report.html").read_text()


@pytest.mark.parametrize("saved_again", ["in capitals", "without its ignored column", "without leading zeros"])
def test_the_data_is_recognized_as_other_programs_save_it(folder, fitted, loans, saved_again):
    rows = loans.assign(weight=1 + loans["id"] % 3)
    if saved_again == "in capitals":
        rows = rows.rename(columns=str.upper)
    elif saved_again == "without its ignored column":
        rows = rows.drop(columns="id")
    else:
        rows["plan"] = rows["plan"].str.lstrip("0")
    assert gmooar.load(folder / "model", data=rows).evaluate(OFF_THE_CURVE) == fitted.evaluate(OFF_THE_CURVE)
