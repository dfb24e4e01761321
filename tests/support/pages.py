"""Things that a person does on the dashboard."""

import itertools
import re

from playwright.sync_api import expect

from gmooar.schema.preference import parse_preference
from gmooar.tabular.results.evidence import RATE
from tests.support.server import until

SHOWN_STEP = "() => Number(document.querySelector('#training-player .hint')?.textContent.replace(/\\D/g, ''))"


def choose(page, label, *options):
    for option in options:
        page.get_by_role("combobox", name=label).last.click()
        page.get_by_role("option", name=option, exact=True).click()
        page.keyboard.press("Escape")


def choose_example(page, title):
    choose(page, "Try an example", title)


def unfold(page, title):
    """Opens the first section with this title, unless it is open."""
    summary = page.locator("summary", has_text=title).first
    if not summary.evaluate("summary => summary.parentElement.open"):
        summary.click()


def correct_kind(page, column, kind):
    unfold(page, "Check how its columns were read")
    choose(page, f"Kind of {column}", kind)


def await_ready(page):
    """Waits until the form has been found ready to train, and nothing is greyed out."""
    expect(page.get_by_text("Ready to train")).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def train(page):
    """Presses Train, and returns the run's id."""
    page.get_by_role("button", name="Train", exact=True).click()
    page.wait_for_url(re.compile(r"/runs/\w+"))
    return re.search(r"/runs/(\w+)", page.url).group(1)


def preference(page, after=None):
    """The preference on Explore, once its exact figures are shown and it is no longer `after`."""
    settled = """before => {
        const explorer = document.getElementById('explore-control')?.explorer;
        const weights = explorer?.choice?.preference;
        const moved = !before || weights?.some((weight, k) => weight !== before[k]);
        return weights && !explorer.awaited && moved && new URLSearchParams(location.search).get('preference');
    }"""
    return parse_preference(page.wait_for_function(settled, arg=after).json_value())


def open_section(page, title):
    """Opens a section of Explore, and waits until it has been asked about the choice."""
    page.get_by_role("tablist", name="Steps").get_by_role("tab", name=title).click()
    page.wait_for_function(
        """() => {
            const { section, awaited } = document.getElementById('explore-control').explorer;
            return document.getElementById(`section-${section}`)?.offsetParent && !awaited;
        }"""
    )


def list_rows_to_try(client, run_id, weights):
    """The cells of the rows that Try it lists, unless the split is switched."""
    split = "test" if client.summary(run_id).cross_fitted else "validation"
    return [example.cells for example in client.evidence(run_id, weights, split, 8).examples]


def format_answer(answer):
    return f"{answer['label']} (probability {RATE.format(answer['probabilities'][answer['label']])})"


def stops(page):
    """The points at which the slider stops."""
    return page.evaluate("document.getElementById('explore-control').explorer.setup.stops")


def expect_uncovered(locator):
    """Its middle is on screen, and nothing lies over it."""
    expect(locator).to_be_in_viewport()
    assert locator.evaluate(
        """node => {
            const { x, y, width, height } = node.getBoundingClientRect();
            const onTop = document.elementFromPoint(x + width / 2, y + height / 2);
            return node.contains(onTop) || Boolean(node.ownerSVGElement?.closest('.plot')?.contains(onTop));
        }"""
    ), locator


def expect_slider_beside(page, result, watched=None):
    """On a laptop and on a phone, the slider is on screen with `result`, and moving it changes `watched` or that."""
    watched, size = watched or result, page.viewport_size
    slider = page.locator("#explore-control input[type=range]").first
    dock = (slider, page.locator(".tiles strong").first, page.locator("#explore-small-front svg"))
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        slider.press("Home")
        weights = preference(page)
        expect(page.locator("[aria-busy=true]:visible")).to_have_count(0)
        page.evaluate("scrollTo(0, 0)")
        before = watched.evaluate("node => node.outerHTML")
        slider.press("End")
        preference(page, after=weights)
        until(lambda: watched.evaluate("node => node.outerHTML") != before)  # noqa: B023
        assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [0, width]
        for part in (*dock, result):
            expect_uncovered(part)
        page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
        for part in dock:
            expect_uncovered(part)
    page.set_viewport_size(size)


def trace(page, plot, role):
    page.wait_for_function("id => !document.getElementById(id).classList.contains('sketched')", arg=plot)
    return page.evaluate("([id, role]) => document.getElementById(id).data.find(t => t.meta === role)", [plot, role])


def expect_figures(page, client, run_id, weights):
    description, point = client.summary(run_id).description, client.evaluate(run_id, weights)
    for metric in (objective.headline for objective in description.objectives):
        tile = page.locator(".tiles > div").filter(has=page.get_by_text(metric.label, exact=True))
        expect(tile.locator("strong")).to_have_text(metric.format(description.measures(point)[metric.key]))
    return point


def named_download(page, click):
    with page.expect_download() as started:
        click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def download(page, click):
    return named_download(page, click)[1]


def drop(page, name, data, zone=".drop"):
    script = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(script, [name, list(data)])
    page.locator(zone).first.dispatch_event("drop", {"dataTransfer": transfer})


def paste(page, field, text):
    """All at once, as a paste arrives."""
    field.fill("")
    page.keyboard.insert_text(text)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def stale(page, selector):
    """The elements of `selector` that are marked as not current."""
    return page.locator(f"[aria-busy=true] {selector}, {selector}[aria-busy=true]")


def slider_agrees_with_its_labels(page):
    preference(page)
    costs = [stop["costs"] for stop in stops(page)]
    steps = list(itertools.pairwise(costs))
    # A front of under ten models also stops at those that tie with them on one figure.
    has_few = len({second for _, second in costs}) < 10
    if has_few:
        return costs[0] != costs[-1] and all(left[0] <= right[0] and left[1] >= right[1] for left, right in steps)
    return all(left[0] < right[0] and left[1] > right[1] for left, right in steps)
