"""The Compare page names every line, keeps its colour, and says what the paper found."""

import re
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

import gmooar
from tests.support import pages
from tests.support.server import QUICK


def lines(page, plot="compare-fronts"):
    """By name, the colour of each."""
    data = page.wait_for_function("id => document.getElementById(id)?.data", arg=plot).json_value()
    return {trace["name"]: trace["marker"]["color"] for trace in data if trace["meta"] == "solutions"}


def test_published_models_and_named_runs_each_have_a_line_and_a_colour_of_their_own(page, server):
    def published(name, title, seed, shift):
        def parabolas(x):
            return (x - x.new_tensor([0, shift])).square()

        problem = gmooar.FunctionProblem(parabolas, [-2], [2], ["near", "far"], title=title)
        return server.client.publish(gmooar.fit(problem, steps=20, seed=seed), name)

    models = [
        published(*model) for model in (("a", "One", 0, 1), ("b", "One", 0, 2), ("c", "One", 1, 1), ("d", "Two", 0, 1))
    ]
    runs = [
        server.client.submit(QUICK | {"name": name, "seed": seed}).wait(120) for seed, name in enumerate(("old", "new"))
    ]
    for group in (models, runs):
        page.goto(f"/compare?runs={','.join(run.id for run in group)}")
        colours = lines(page)
        assert (list(colours), len(set(colours.values()))) == ([run.name for run in group], len(group))
        for index, run in enumerate(group):
            expect(
                page.get_by_role("region", name="Results").get_by_role("link", name=run.name, exact=True)
            ).to_be_visible()
            assert lines(page, f"compare-replay-{index}") == {"Solutions": colours[run.name]}

    page.goto(f"/compare?runs={runs[1].id}")
    assert list(lines(page).values()) == [colours["new"]]
    page.goto(f"/runs/{runs[1].id}")
    pages.preference(page)
    assert lines(page, "explore-front") == {"Solutions": colours["new"]}
    page.goto("/?search=new")
    low, high = (f(point[0] for point in runs[1].thumbnail) for f in (min, max))
    first = runs[1].spec.problem.describe().objectives[0].plotted
    expect(page.locator(".run")).to_contain_text(f"{first.label}: {first.format(low)} to {first.format(high)}")
    assert colours["new"] in unquote(page.locator(".run img").get_attribute("src"))

    page.goto(f"/compare?runs={models[0].id},{runs[0].id}")
    expect(page.get_by_role("alert")).to_contain_text("'a' has the kind 'own', and 'old' has 'dtlz2'")


@pytest.mark.long
def test_a_papers_experiment_shows_the_published_values_its_warnings_and_caveats(page, server):
    spec = {"problem": {"kind": "adult", "protocol": "paper"}, "preset": "paper", "training": {"steps": 5}}
    sweep = server.client.sweep({"spec": spec, "methods": ["cosmos", "gmooar-u"]})
    page.emulate_media(color_scheme="dark")
    page.goto(f"/compare?sweep={sweep.id}")
    results = page.get_by_role("region", name="Results")
    expect(results.locator("td:nth-child(4)")).to_have_text(["3.336 ± 0.006", "3.344 ± 0.004"])
    expect(page.get_by_text("Unlike the paper, these runs have steps = 5.")).to_be_visible()
    expect(page.get_by_text("do not confirm the published ranking")).to_be_visible()
    expect(page.get_by_text(f"Every run: {server.client.run(sweep.runs[0].id).warnings[0]}")).to_be_visible()

    # Light text would be lost on the white page that a saved plot is for.
    expect(page.locator("#compare-fronts .xtitle")).to_have_css("fill", "rgb(226, 229, 235)")
    name, drawing = pages.named_download(page, page.get_by_role("button", name="Download SVG: Fronts").click)
    assert name == "compare-adult-as-in-the-paper-fronts.svg"
    assert set(re.findall(rb'<text class="xtitle"[^>]*fill: ([^;]+);', drawing)) == {b"rgb(31, 36, 48)"}


@pytest.mark.long
def test_a_replay_ends_at_the_state_that_was_kept_and_says_so(page, server):
    # COSMOS's random vectors make its front wander, so its best state comes early.
    sweep = server.client.sweep({"spec": QUICK, "methods": ["cosmos"], "seeds": [0, 1]})
    kept_step, run_id = min(
        (server.client.summary(server.client.run(run.id).wait(120).id).best_step, run.id) for run in sweep.runs
    )
    assert kept_step < 40
    page.goto(f"/compare?runs={run_id}")
    expect(page.get_by_text(f"Ends at step {kept_step} of 40")).to_be_visible()
    lines(page, "compare-replay-0")
    end, front = (pages.trace(page, plot, "solutions") for plot in ("compare-replay-0", "compare-fronts"))
    assert sorted(end["x"]) == pytest.approx(sorted(front["x"]), rel=1e-3)
