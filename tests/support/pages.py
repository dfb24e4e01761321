"""Things that a person does on the dashboard."""

import itertools
import re

from playwright.sync_api import expect

from gmooar.schema.preference import parse_preference

SHOWN_STEP = "() => Number(document.querySelector('#training-player .hint')?.textContent.replace(/\\D/g, ''))"


def choose(page, label, *options):
    for option in options:
        page.get_by_role("combobox", name=label).last.click()
        page.get_by_role("option", name=option, exact=True).click()
        page.keyboard.press("Escape")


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
    stops = page.evaluate("document.getElementById('explore-control').explorer.setup.curve.map(stop => stop.plotted)")
    return len(stops) > 1 and all(
        left[0] < right[0] and left[1] > right[1] for left, right in itertools.pairwise(stops)
    )
