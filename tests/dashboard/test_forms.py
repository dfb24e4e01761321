"""Forms keep their answers and point at mistakes, and lists keep their place."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import language, media, pages, spellings, tables
from tests.support.server import QUICK, Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Nothing here needs to train."""
    with Server(tmp_path_factory.mktemp("home"), "--workers", "0") as server:
        yield server


def field(page, name):
    return page.get_by_role("textbox", name=name, exact=True, include_hidden=True)


def press_train(page):
    page.get_by_role("button", name="Train", exact=True).click()


def expect_marked(page, control, words):
    expect(control).to_be_visible()
    expect(control).to_have_attribute("aria-invalid", "true")
    expect(control).to_have_accessible_description(re.compile(words))
    expect(control).not_to_have_accessible_description(re.compile(r"Input should|Value error|[_`]|[a-z]\.[a-z]"))


@pytest.mark.long
def test_answers_outlast_another_method_kind_of_column_or_group_and_a_reload(page, server, loans):
    dataset = server.client.upload("loans.csv", tables.csv(loans))
    page.goto(f"/new?dataset={dataset.id}")
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Which columns should it not use?", "grade", "amount")
    pages.choose(page, "Fair to whom?", "age")
    page.get_by_label("Cut age into bands at").first.press_sequentially("30,5 60")
    pages.choose(page, "Fair to whom?", "sex")
    page.get_by_text("Method and numbers").click()
    field(page, "Region min angle").fill("10")
    for method, summary in (("COSMOS", "Ruchte"), ("GMOOAR, hypervolume", "enclose the most")):
        pages.choose(page, re.compile("^Method$"), method)
        expect(page.get_by_text(summary)).to_be_visible()
    pages.correct_kind(page, "debt", "text")
    expect(page.get_by_text("debt: Free text")).to_be_visible()
    expect(page.locator("#new-advice .caution").first).to_be_visible()

    def expect_spec():
        spec = server.client.run(pages.train(page)).spec
        task, fairness = spec.problem.objectives
        assert (task.favourable, fairness.groups, fairness.bands) == ("yes", ["age", "sex"], {"age": [30.5, 60]})
        assert (spec.problem.ignore, spec.method.kind, spec.method.region.min_angle) == (
            ["id", "grade", "amount"],
            "gmooar-hv",
            10,
        )

    expect_spec()
    expect(page.get_by_role("tab", name="Training")).to_be_visible()
    page.go_back()
    page.reload()
    expect(field(page, "Region min angle")).to_have_value("10")
    expect(page.get_by_label("Cut age into bands at")).to_have_value("30,5 60")
    expect_spec()

    page.get_by_role("link", name="Clone").click()
    expect(field(page, "Region min angle")).to_be_visible()
    expect(page.get_by_label("Cut age into bands at")).to_be_visible()
    expect_spec()

    page.get_by_role("link", name="Clone").click()
    pages.choose(page, "What should the model predict?", "grade")
    expect(page.get_by_role("combobox", name="Which outcome")).to_have_value("")
    pages.choose(page, "Which outcome is the good one?", "A")
    pages.drop(page, "next.csv", tables.csv(loans))
    expect(page.get_by_text("debt is read as number here. You chose text")).to_be_visible()
    pages.unfold(page, "Check how its columns were read")
    expect(page.get_by_role("combobox", name="Kind of debt")).to_have_value("number")
    assert server.client.run(pages.train(page)).name == "grade against fairness"


@pytest.mark.long
def test_an_identifier_that_is_chosen_as_an_input_is_no_longer_ignored(page, server, loans):
    dataset = server.client.upload("loans.csv", tables.csv(loans.head(300)))
    page.goto(f"/new?dataset={dataset.id}")
    pages.unfold(page, "Identifiers")
    pages.choose(page, "Learn from an identifier after all?", "id")
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "sex")
    problem = server.client.run(pages.train(page)).spec.problem
    assert (problem.include, problem.ignore) == (["id"], [])


@pytest.mark.long
def test_one_click_after_a_reference_point_trains(page, server):
    page.goto("/new?kind=dtlz2")
    page.get_by_text("Method and numbers").click()
    page.get_by_label("Reference point").first.press_sequentially("3, 2.5")
    assert server.client.run(pages.train(page)).spec.reference_point == [3, 2.5]


@pytest.mark.long
@pytest.mark.parametrize(("address", "button", "runs"), [("/new?kind=dtlz2", "Train", 1), ("/compare", "Run it", 3)])
def test_a_double_click_queues_once(page, server, address, button, runs):
    before = server.client.runs().total
    page.goto(address)
    control = page.get_by_role("button", name=button, exact=True)
    expect(control).to_be_visible()
    # The second comes when the first has been answered, and the next page is still on its way.
    held = []
    page.route(
        "**/_dash-update-component*",
        lambda r: held.append(r) if "_pages_content" in r.request.post_data else r.fallback(),
    )
    for _ in range(2):
        with page.expect_response(lambda response: "n_clicks" in (response.request.post_data or "")):
            control.click()
    assert server.client.runs().total == before + runs


def answer_loans(page, server, frame):
    page.goto(f"/new?dataset={server.client.upload('loans.csv', tables.csv(frame)).id}")
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "sex")
    expect(page.get_by_text("Ready to train")).to_be_visible()


def set_folds(page, is_open):
    page.evaluate("open => document.querySelectorAll('details').forEach(fold => fold.open = open)", is_open)


@pytest.mark.long
@pytest.mark.parametrize("width", [1280, 390])
def test_after_a_drop_the_file_its_first_question_and_train_are_in_view(page, loans, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto("/new")
    expect(page.get_by_role("combobox")).to_have_count(1)
    pages.drop(page, "loans.csv", tables.csv(loans.head(300)))
    for part in (
        page.get_by_role("heading", name="loans.csv"),
        page.get_by_role("combobox", name="What should the model predict?"),
        page.get_by_role("button", name="Train", exact=True),
    ):
        expect(part).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("Next: What should the model predict?")).to_be_visible()
    expect(page.locator("[aria-invalid=true]")).to_have_count(0)


def test_all_mistakes_show_at_once_at_their_fields_and_each_clears_when_it_is_fixed(page, server, loans):
    dataset, before = server.client.upload("loans.csv", tables.csv(loans.head(400))), server.client.runs().total
    # The form, pydantic's fields, its validators, the table and the method each find one of these.
    mistakes = {
        "What share gets it?": ("objectives/0/selection_rate=85", "Type 85% or 0.85"),
        "Epochs": ("training/epochs=-1", "Type a number of at least 1"),
        "Share to choose on": ("problem/split/validation=0.9", "leaves no rows to train on"),
        "The ratio compares with": ("objectives/1/reference=X", "never holds 'X'"),
        "Region min angle": ("method/region/min_angle=70", "“Region min angle” must be at most 45"),
    }
    answers = ["objectives/0/column=approved", 'objectives/1/groups=["sex"]', *(each for each, _ in mistakes.values())]
    page.goto(f"/new?dataset={dataset.id}&{'&'.join(answers)}")
    expect(page.get_by_role("alert")).to_contain_text("5 things to fix")
    set_folds(page, False)
    press_train(page)
    outcome = page.get_by_role("combobox", name="Which outcome")
    expect_marked(page, outcome, "Choose the good outcome")
    expect(outcome).to_be_focused()
    for name, (_, words) in mistakes.items():
        expect_marked(page, field(page, name), words)

    pages.choose(page, "Which outcome is the good one?", "yes")
    for left, name in zip(range(len(mistakes), 0, -1), mistakes, strict=True):
        expect(page.locator("input[aria-invalid=true]")).to_have_count(left)
        field(page, name).fill("")
    expect(page.get_by_text("Ready to train")).to_be_visible()
    expect(page.locator("[aria-invalid=true], [role=alert]")).to_have_count(0)
    assert server.client.runs().total == before


@pytest.mark.long
def test_a_mistake_marks_its_own_fields_and_no_others(page, server, loans):
    answer_loans(page, server, loans.head(400))
    set_folds(page, True)
    for typed, marked, words in (
        ({"Share to train on": "0,9"}, None, "must add up to 100%"),
        (
            {"Share to train on": "80%", "Share to choose on": "x", "Share to test on": "5%"},
            ["Share to choose on"],
            "no",
        ),
        ({"Epochs": "3", "Steps": "1.000"}, None, "Give epochs or steps"),
        ({"Give it above this probability": "0.4", "What share gets it?": "30%"}, None, "give only one"),
        ({"Cost of wrongly giving it": "-1"}, None, "Type a number of at least 0"),
        ({"Of the decisions named": "nobody"}, None, "Type approved"),
        ({"Reference point": "2,5"}, None, "Type 2.5 or 2; 5"),
        ({"Reference point": "1 2 3"}, None, "Needs 2 numbers"),
        ({"Solutions": "2,5"}, None, "no whole number"),
    ):
        for name, text in typed.items():
            field(page, name).fill(text)
        for name in marked or typed:
            expect_marked(page, field(page, name), words)
        expect(page.locator("input[aria-invalid=true]")).to_have_count(len(marked or typed))
        for name in typed:
            field(page, name).fill("")
        expect(page.get_by_text("Ready to train")).to_be_visible()


@pytest.mark.long
def test_the_form_asks_for_a_whole_policy_and_a_clone_keeps_it(page, server, loans):
    answer_loans(page, server, loans)
    page.get_by_role("button", name="Predict something else too").click()
    expect(page.get_by_role("combobox", name="What should the model predict?")).to_have_count(2)
    pages.choose(page, "What should the model predict?", "amount")
    pages.choose(page, "What sort of number is it?", "A count (Poisson)")
    page.get_by_role("button", name="Add a fairness objective").click()
    expect(page.get_by_role("combobox", name="Fair to whom?")).to_have_count(2)
    pages.choose(page, "Fair to whom?", "city")
    page.get_by_role("button", name="Favour a class").click()
    pages.choose(page, "Whose recall matters most?", "no, against the other classes")
    page.get_by_role("button", name="Remove one class").click()
    set_folds(page, True)
    pages.choose(page, "Compare only these groups", "Zürich", "New York")
    for name, text in (
        ("What share gets it?", "35%"),
        ("Cost of wrongly giving it", "3"),
        ("Cost of wrongly refusing it", "1"),
    ):
        field(page, name).fill(text)
    pages.choose(page, "Direction of income", "more never harms")
    page.get_by_role("radio", name="It is told the group").click()
    run = server.client.run(pages.train(page))
    approved, _, amount, by_city = run.spec.problem.objectives
    assert (approved.selection_rate, approved.costs.false_positive, amount.loss) == (0.35, 3, "poisson")
    assert by_city.compare == ["Zürich", "New York"]
    assert (run.spec.problem.group_use, run.spec.problem.monotone) == ("known", {"income": 1})

    page.goto(f"/new?clone={run.id}")
    expect(page.get_by_text("Ready to train")).to_be_visible()
    expect(field(page, "Epochs")).to_be_hidden()  # none of those was changed
    assert server.client.run(pages.train(page)).spec == run.spec


def test_no_answer_outlasts_the_column_that_it_was_about(page, server, loans):
    frame = loans.head(400).assign(late=loans.approved[::-1].to_numpy()[:400], score=loans.id % 12)
    dataset = server.client.upload("loans.csv", tables.csv(frame), {"kinds": {"score": "category"}})
    page.goto(f"/new?dataset={dataset.id}&objectives/0/column=approved&objectives/0/favourable=yes")
    outcome = page.get_by_role("combobox", name="Which outcome")
    expect(outcome).to_have_value("yes")
    pages.choose(page, "What should the model predict?", "late")  # which has a "yes" too
    expect(outcome).to_have_value("")

    pages.choose(page, "What should the model predict?", "score")
    pages.choose(page, "Which outcome is the good one?", "3")
    pages.correct_kind(page, "score", "number")
    expect(page.get_by_role("combobox", name="Predict it as")).to_have_value("a number")
    expect(outcome).to_have_count(0)


@pytest.mark.long
def test_no_answer_outlasts_the_file_that_it_was_about(page, server, loans):
    page.goto("/new")
    pages.drop(page, "texts.jsonl", language.jsonl(language.rows()))
    expect(page.get_by_role("combobox", name="The base model")).to_be_visible()
    pages.drop(page, "shapes.zip", media.zipped(media.shapes(90)))
    pages.choose(page, "Whose recall matters most?", "oval, against the other classes")
    pages.drop(page, "loans.csv", tables.csv(loans.head(400)))
    expect(page.get_by_text("Next: What should the model predict?")).to_be_visible()
    expect(page.get_by_role("combobox", name="Whose recall")).to_have_count(0)

    # A later file with the same label, and a column more, keeps them.
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "sex")
    pages.drop(page, "later.csv", tables.csv(loans.tail(400).assign(branch="north")))
    expect(page.locator("#new-state")).to_contain_text("later.csvReady to train")
    assert server.client.run(pages.train(page)).name == "approved against fairness"


@pytest.mark.long
def test_a_table_of_texts_and_labels_trains_with_defaults(page, server):
    frame = media.reviews()[["review", "liked"]].set_axis(["text", "label"], axis=1)
    page.goto("/new")
    pages.drop(page, "reviews.csv", tables.csv(frame))
    expect(page.get_by_text("Ready to train")).to_be_visible()
    run = server.client.run(pages.train(page))
    assert (run.name, run.spec.problem.encoders) == ("label against worst class", {"text": media.MINILM})

    expect(page.get_by_role("tab", name="Training")).to_be_visible()
    page.go_back()
    page.get_by_role("radio", name="Tuning a language model").click()
    expect(page.get_by_role("combobox", name="The texts")).to_have_value("text")
    expect(page).to_have_url(re.compile("kind=language-model"))
    page.reload()
    expect(page.get_by_role("combobox", name="The texts")).to_have_value("text")


@pytest.mark.long
def test_a_file_of_lines_and_a_system_column_are_taken(page, server):
    page.goto("/new")
    pages.drop(page, "lines.txt", "\n".join(row["cats"] for row in language.rows()).encode())
    expect(page.get_by_text("Ready to train")).to_be_visible()
    assert server.client.run(pages.train(page)).name == "text against base"

    chats = server.client.upload(
        "chats.jsonl", language.jsonl([row | {"system": "Be brief."} for row in language.rows()])
    )
    for choice, system in (((), "system"), (("none",), False)):
        page.goto(f"/new?dataset={chats.id}")
        pages.choose(page, "System messages are in", *choice)
        expect(page.get_by_text("Ready to train")).to_be_visible()
        assert server.client.run(pages.train(page)).spec.problem.system == system


@pytest.mark.long
def test_sheets_are_a_list_and_corrections_outlast_the_choice(page, server, loans):
    older = loans.head(70).drop(columns="age")
    page.goto("/new")
    pages.drop(page, "book.xlsx", spellings.workbook(loans.head(100), older=older))
    expect(page.get_by_text("Several sheets of this workbook could be the table")).to_be_visible()
    pages.choose(page, "Sheet", "data")
    for column in ("debt", "age"):
        pages.correct_kind(page, column, "text")
        expect(page.get_by_text(f"{column}: Free text")).to_be_visible()
    expect(page.get_by_role("combobox", name="Sheet")).to_have_value("data")
    pages.choose(page, "Sheet", "older")
    expect(page.get_by_text("70 rows, 10 columns")).to_be_visible()
    options = server.client.datasets().items[0].options
    assert (options.sheet, options.kinds) == ("older", {"debt": "text"})


@pytest.mark.long
def test_a_test_files_sheet_is_chosen_from_a_list(page, server, loans):
    book = spellings.workbook(loans.head(200), later=loans.tail(80))
    page.goto(f"/new?dataset={server.client.upload('years.xlsx', book, {'sheet': 'data'}).id}")
    pages.choose(page, "What should the model predict?", "approved")
    pages.unfold(page, "Rows to train and test on")
    pages.drop(page, "years.xlsx", book, ".attach")
    expect(page.get_by_text("Several sheets of this workbook could be the table")).to_be_visible()
    pages.choose(page, "Sheet", "later")
    chosen = page.get_by_role("combobox", name="A separate file to test on")
    expect(chosen).to_have_value("years.xlsx, sheet later (80 rows)")


@pytest.mark.long
@pytest.mark.parametrize("name", [None, "mine"])
def test_a_clone_of_a_sweeps_run_is_not_named_after_its_place_in_the_sweep(page, server, name):
    sweep = server.client.sweep({"spec": QUICK | {"name": name}, "methods": ["cosmos", "gmooar-u"], "seeds": [1]})
    assert sweep.runs[0].name.endswith("(cosmos, seed 1)")
    page.goto(f"/new?clone={sweep.runs[0].id}")
    expect(field(page, "Name of the run")).to_have_value(name or "")
    pages.choose(page, re.compile("^Method$"), "PHN-LS")
    expect(page.get_by_text("follows a weighted sum")).to_be_visible()
    assert server.client.run(pages.train(page)).name == server.client.check(QUICK | {"name": name}).spec.name


def test_a_deleted_run_is_no_longer_ticked_or_compared(page, server):
    runs = [server.client.submit(QUICK | {"name": f"tick {name}"}) for name in ("Bravo", "alpha", "charlie")]
    page.goto(f"/?search=tick&order=name&ticked={runs[0].id},{runs[1].id}")
    expect(page.locator(".run strong")).to_have_text(["tick alpha", "tick Bravo", "tick charlie"])
    expect(page.get_by_text("Ticked: tick Bravo, tick alpha.")).to_be_visible()
    page.get_by_role("link", name="tick Bravo").click()
    page.wait_for_url(re.compile("/runs/"))
    server.client.delete(runs[0].id)
    page.go_back()
    expect(page.get_by_text("Ticked: tick alpha.")).to_be_visible()
    page.get_by_label("Compare tick charlie").check()
    page.get_by_role("button", name="Compare the ticked").click()
    page.wait_for_url(f"**/compare?runs={runs[1].id},{runs[2].id}")

    server.client.delete(runs[1].id)
    page.reload()
    expect(page.get_by_text("Left out, as deleted: 1 run.")).to_be_visible()


@pytest.mark.long
def test_a_sweep_drops_no_value_counts_its_runs_and_is_cancelled_and_deleted_whole(page, server):
    other = server.client.submit(QUICK)
    page.goto("/new?kind=dtlz2&sweep=1")
    values = page.get_by_label("The setting's values").first
    values.fill("0.1 0.2")
    press_train(page)
    expect_marked(page, page.get_by_role("combobox", name="A setting to vary"), "Choose the setting")
    pages.choose(page, "A setting to vary", "Vector learning rate")
    for text, words in (
        ("0.1 fast", "'fast' is no number"),
        ("0.1 -1", "Type a number of at least 0"),
        ("", "Type the values"),
    ):
        values.fill(text)
        press_train(page)
        expect_marked(page, values, words)

    values.fill("0,01; 0.1 0.10")
    pages.choose(page, "Methods to compare", "GMOOAR, uniformity", "COSMOS")
    page.get_by_label("Seeds of each").fill("300")
    press_train(page)
    expect_marked(page, page.get_by_label("Seeds of each"), "the limit is 500")
    page.get_by_label("Seeds of each").fill("2")
    expect(page.get_by_text("This queues 6 runs.")).to_be_visible()  # COSMOS has no such rate
    press_train(page)
    page.wait_for_url(re.compile("sweep=[0-9a-f]{12}"))
    sweep = page.url.rpartition("=")[2]
    rates = [run.spec.training.vector_learning_rate for run in server.client.runs(order="oldest", sweep=sweep).items]
    assert rates == [0.01, 0.1, None] * 2

    page.get_by_role("button", name="Cancel the sweep").click()
    expect(page.get_by_text("is left out")).to_be_visible()
    assert {run.status for run in server.client.runs(sweep=sweep).items} == {"cancelled"}
    page.get_by_role("button", name="Delete the sweep").click()
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    assert (server.client.runs(sweep=sweep).total, server.client.run(other.id).status) == (0, "queued")


@pytest.mark.long
def test_a_search_ignores_spaces_case_and_accents_and_survives_back(page, server):
    server.client.submit(QUICK | {"name": "Crédit à ZÜRICH"})
    server.client.submit(QUICK)
    page.goto("/")
    search = page.get_by_label("Search by name")
    search.fill("  credit a zürich ")
    expect(page.locator(".run strong")).to_have_text(["Crédit à ZÜRICH"])
    page.locator(".run").click()
    expect(page.get_by_role("tab", name="Training")).to_be_visible()
    page.go_back()
    expect(search).to_have_value("  credit a zürich ")
    expect(page.locator(".run")).to_have_count(1)
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(search).to_have_value("")


@pytest.mark.long
def test_a_list_that_shrinks_moves_to_its_last_page(page, server):
    for number in range(21 - server.client.datasets().total):
        server.client.upload(f"table {number}.csv", b"a,b\n1,2\n3,4\n")
    last = server.client.datasets(1, 20).items[0]
    for run in last.runs:
        server.client.delete(run.id)
    page.goto("/datasets")
    page.get_by_role("button", name="2", exact=True).click()
    rows = page.get_by_role("region", name="Datasets").locator("tbody tr")
    expect(rows).to_have_count(1)
    rows.get_by_role("button", name="Delete").click()
    expect(rows).to_have_count(20)
