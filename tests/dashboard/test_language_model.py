"""From a file of texts to a slider that changes what is written, and an adapter."""

import io
import shutil
import zipfile

import pytest
from playwright.sync_api import expect

from tests.support import language, pages, tables
from tests.support.axe import serious_violations
from tests.support.server import Server, until


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_models):
    shutil.copytree(tiny_models["gpt2"], (home := tmp_path_factory.mktemp("home")) / "data/models/tiny")
    with Server(home, models="tiny") as server:
        yield server


def expect_text(page, pane, text):
    expect(page.get_by_role("region", name=pane).get_by_role("status")).to_contain_text("ended the text")
    assert page.get_by_role("region", name=pane).locator(".written").text_content() == text


def test_upload_train_write_slide_and_download(new_page, server):
    page = new_page(rough=True)
    page.goto("/new?training/learning_rate=0.01")
    pages.drop(page, "texts.jsonl", language.jsonl(language.rows()))
    expect(page.get_by_role("combobox", name="The texts").last).to_have_value("ships")
    pages.await_ready(page)
    assert serious_violations(page) == []
    run_id = pages.train(page)
    run = server.client.run(run_id).wait(300)
    assert run.status == "succeeded", run.error
    assert [(each.column, each.prompt) for each in run.spec.problem.objectives] == [
        ("cats", "prompt"),
        ("ships", "prompt"),
    ]
    page.get_by_role("tab", name="Explore").click()
    pages.preference(page)

    # So briefly trained a model does not spell the ships' markup in every sample.
    seed = next(
        seed
        for seed in range(40)
        if "</b>" in server.client.generate(run_id, "Tell me 7:", preference=[0, 1], seed=seed)
    )

    def written(preference):
        return server.client.generate(run_id, "Tell me 7:", preference=preference, seed=seed)

    page.get_by_label("Prompt", exact=True).fill("Tell me 7:")
    page.get_by_label("Seed").fill(str(seed))
    page.get_by_role("slider").press("Home")
    cats = pages.preference(page)
    page.get_by_role("button", name="Hold this preference").click()
    expect_text(page, "Held", written(cats))
    expect_text(page, "At the slider", written(cats))  # or the next move would cancel this request too

    held_up, asked, cancelled = [], [], []
    page.route("**/generate", lambda route: held_up.append(route), times=1)
    page.on("request", lambda request: request.url.endswith("/generate") and asked.append(request))
    page.on("requestfailed", lambda request: cancelled.append(request))
    page.get_by_role("slider").press("ArrowRight")
    until(lambda: page.wait_for_timeout(20) or held_up)
    page.get_by_role("slider").press("End")
    ships = pages.preference(page, after=cats)
    expect_text(page, "At the slider", written(ships))
    expect_text(page, "Held", written(cats))
    for both in (page.get_by_role("slider"), page.get_by_role("region", name="At the slider")):
        expect(both).to_be_in_viewport()
    outdated, current = asked
    assert (outdated, current.post_data_json["preference"]) == (held_up[0].request, ships)
    # Chromium sometimes reports a stream that was read to its end as aborted. The page has shown that it ended.
    assert [request for request in cancelled if request != current] == [outdated]
    assert language.share_of_cats(written(cats)) > language.share_of_cats(written(ships))
    assert "</b>" in written(ships)  # which markup would have swallowed
    pages.expect_figures(page, server.client, run_id, ships)
    assert serious_violations(page) == []

    # Neither pane keeps a text of the earlier prompt or seed, and a slide writes both anew.
    page.get_by_label("Prompt", exact=True).fill("Tell me 8:")
    page.get_by_label("Seed").fill(str(seed + 1))
    expect(page.locator(".written")).to_have_text(["", ""])
    page.get_by_role("slider").press("ArrowLeft")
    nearer = pages.preference(page, after=ships)
    for pane, preference in (("At the slider", nearer), ("Held", cats)):
        text = server.client.generate(run_id, "Tell me 8:", preference=preference, seed=seed + 1)
        expect(page.get_by_role("region", name=pane).locator(".written")).to_have_text(text)
    page.get_by_role("button", name="Release the held one").click()
    expect(page.get_by_role("region", name="Held")).to_have_count(0)
    pages.expect_slider_beside(page, page.locator(".written").first)

    page.get_by_label("Prompt", exact=True).fill("猫" * 60)
    page.get_by_role("button", name="Write", exact=True).click()
    expect(page.get_by_text("Nothing was written. It has 180 tokens").first).to_be_visible()
    pages.open_section(page, "Ship")
    name, exported = pages.named_download(page, page.get_by_role("link", name="Adapter (PEFT)").click)
    assert name.endswith("-adapter.zip") and exported == server.client.export(run_id, ships)
    assert "adapter_model.safetensors" in zipfile.ZipFile(io.BytesIO(exported)).namelist()


@pytest.mark.long
def test_pairs_are_recognised_and_a_third_objective_survives_a_clone(page, server):
    records = [{"prompt": r["prompt"], "chosen": r["cats"], "rejected": r["ships"]} for r in language.rows()]
    page.goto("/new?training/steps=4")
    pages.drop(page, "pairs.jsonl", language.jsonl(records))
    page.get_by_role("button", name="Add an objective").click()
    expect(page.get_by_role("combobox", name="What should it do?")).to_have_count(3)
    pages.choose(page, "What should it do?", "Write like the texts of a column")
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.get_by_text("Choose a column.").first).to_be_visible()
    pages.choose(page, "The texts", "rejected")
    first = server.client.run(pages.train(page)).wait(300)
    found = [(each.name, each.type, each.prompt) for each in first.spec.problem.objectives]
    assert found == [("chosen", "prefer", "prompt"), ("base", "stay", False), ("rejected", "imitate", "prompt")]
    page.goto(f"/new?clone={first.id}")
    expect(page.get_by_role("combobox", name="What should it do?")).to_have_count(3)
    second = server.client.run(pages.train(page)).wait(300)
    assert (second.spec, second.status) == (first.spec, "succeeded")
    assert server.client.compare([first.id, second.id]).variants


@pytest.mark.long
def test_a_txt_file_is_one_text_a_line(page, server):
    page.goto("/new?training/steps=2")
    pages.drop(page, "cats.txt", "\n".join(f"Dear cat {number}, it naps" for number in range(30)).encode())
    expect(page.get_by_role("combobox", name="What should it do?")).to_have_count(2)
    run = server.client.run(pages.train(page)).wait(300)
    assert (run.status, run.spec.problem.objectives[0].column) == ("succeeded", "text")
    assert sum(server.client.summary(run.id).rows.values()) == 30


@pytest.mark.long
def test_a_label_named_as_in_trl_is_still_a_tables(page, loans):
    page.goto("/new")
    pages.drop(page, "courses.csv", tables.csv(loans.head(100).rename(columns={"approved": "completion"})))
    expect(page.get_by_role("combobox", name="What should the model predict?")).to_be_visible()


@pytest.mark.long
def test_the_slider_reaches_solutions_that_others_beat(page, server):
    same = [row | {"ships": row["cats"]} for row in language.rows()]
    problem = language.problem("tiny", server.client.upload("same.jsonl", language.jsonl(same)).id)
    run = server.client.submit({"problem": problem, "training": {"steps": 30}}).wait(300)
    curve = server.client.summary(run.id).curve
    assert any(point.dominated for point in curve)
    page.goto(f"/runs/{run.id}?tab=explore")
    for steps, point in enumerate(curve):
        page.get_by_role("slider").press("ArrowRight" if steps else "Home")
        assert pages.preference(page) == point.preference
        expect(page.get_by_text("Another model beats this one")).to_have_count(int(point.dominated))
