"""Every page under axe-core, in both themes, and the way from a spreadsheet to a shipped model with no mouse."""

import re

import onnxruntime
import pytest
from playwright.sync_api import expect

from tests.support import pages, tables
from tests.support.axe import serious_violations
from tests.support.server import ENDLESS, QUICK, Server

pytestmark = pytest.mark.long


def violations(page, address, last):
    page.goto(address)
    page.locator(last).first.wait_for()
    return [f"{address}, {line}" for line in serious_violations(page)]


def test_no_page_has_a_serious_violation(page, server, loans_run, digits_run):
    client = server.client
    three, many = (client.submit(QUICK | {"problem": {"kind": "dtlz2", "objectives": m}}).wait() for m in (3, 15))
    failed = client.submit(QUICK | {"training": {"steps": 60, "learning_rate": 1e30}}).wait()
    sweep = client.sweep({"spec": QUICK, "seeds": [0, 1], "values": {"training.learning_rate": [0.01, 0.02]}})
    client.pin(loans_run.id, "kept", [1, 1])
    running = server.started(ENDLESS | {"training": {"steps": 100_000}})
    found = violations(page, "/", ".run") + violations(page, f"/runs/{running.id}", "[role=progressbar]")
    client.cancel(running.id)
    for address, last in (
        ("/new", ".drop"),
        (f"/new?dataset={loans_run.spec.problem.dataset}", "#new-state:not([aria-busy]) p"),
        ("/datasets", ".table"),
        ("/compare", "h1"),
        (f"/compare?sweep={sweep.id}", "#compare-replay-0 svg"),
        (f"/runs/{loans_run.id}?tab=training", "#training-front svg"),
        (f"/runs/{loans_run.id}", "#explore-front svg"),
        (f"/runs/{loans_run.id}?section=check", "#why-plot svg"),
        (f"/runs/{loans_run.id}?section=try", "[aria-label=Reasons]"),
        (f"/runs/{loans_run.id}?section=ship", ".file-name"),
        (f"/runs/{loans_run.id}?tab=details", "#recipe"),
        (f"/runs/{digits_run.id}", ".image"),
        (f"/runs/{digits_run.id}?section=check", "#measures table"),
        *((f"/runs/{run.id}", "#explore-front svg") for run in (three, many)),
        (f"/runs/{many.id}?section=try", ".variables"),
        (f"/runs/{failed.id}", ".alert"),
        ("/nowhere", "h1"),
    ):
        found += violations(page, address, last)
    assert not found, "\n".join(found)


def test_nor_have_the_sign_in_page_an_empty_server_and_the_report(browser, tmp_path, fair_model):
    (tmp_path / "report.html").write_text(fair_model.report([1, 1]), "utf-8")
    with Server(tmp_path, "--workers", "0", token="secret") as server, browser.new_context() as context:
        page = context.new_page()
        found = violations(page, (tmp_path / "report.html").as_uri(), "h1") + violations(page, server.address, "form")
        context.set_extra_http_headers({"Authorization": "Bearer secret"})
        assert found + violations(page, server.address, "text=No runs yet") == []


def reach(page, control):
    """Presses Tab until `control` has the focus."""
    expect(control).to_be_visible()
    for _ in range(120):
        if control.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {control}")


def press(page, role, name):
    reach(page, page.get_by_role(role, name=name, exact=True).last)
    page.keyboard.press("Enter")


def answer(page, question, option):
    reach(page, page.get_by_role("combobox", name=question).last)
    for _ in range(15):
        page.keyboard.press("ArrowDown")
        if page.locator("[role=option][data-combobox-selected]:visible").all_inner_texts() == [option]:
            page.keyboard.press("Enter")
            return page.keyboard.press("Escape")
    return pytest.fail(f"the arrows never reach {option}")


def test_from_a_spreadsheet_to_the_export_by_keyboard_alone(page, server, loans, tmp_path):
    (tmp_path / "loans.csv").write_bytes(tables.csv(loans[["income", "debt", "plan", "sex", "approved"]].head(1500)))
    # Playwright starts catching file dialogs some time after the first listener is added, and a key press is faster.
    page.on("filechooser", lambda _: None)
    page.goto("/")
    press(page, "link", "New run")
    reach(page, page.locator(".drop button"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(tmp_path / "loans.csv")
    answer(page, "What should the model predict?", "approved")
    answer(page, "Which outcome is the good one?", "yes")
    answer(page, "Fair to whom?", "sex")
    press(page, "button", "Train")
    page.wait_for_url(re.compile(r"/runs/\w+"))
    reach(page, page.get_by_role("tab", selected=True).first)  # Explore, if the run ended before its page opened
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    # Training may outlast the time that a page gets to answer.
    run = server.client.run(re.search(r"/runs/(\w+)", page.url)[1]).wait(600)
    assert run.status == "succeeded", run.error
    knee = pages.preference(page)
    reach(page, page.get_by_label("Limit on Parity gap"))
    page.keyboard.type("3")
    page.keyboard.press("Enter")
    expect(page.locator("#choosing-result")).to_contain_text("parity gap at most 3.00 points")
    chosen = pages.preference(page, after=knee)
    reach(page, page.get_by_role("tab", name="Choose"))
    page.keyboard.press("End")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Export (ONNX)")).to_have_attribute("href", re.compile(str(chosen[0])))
    exported = pages.download(page, lambda: press(page, "link", "Export (ONNX)"))
    assert onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map["preference"] == str(chosen)
