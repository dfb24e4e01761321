"""From a zip of images, and from a table with text, to a prediction on a new input and an export."""

import base64
import json

import pytest
from playwright.sync_api import expect

from tests.support import media, pages, tables
from tests.support.axe import serious_violations


def explored(page, server):
    run_id = pages.train(page)
    run = server.client.run(run_id).wait(600)
    assert run.status == "succeeded", run.error
    page.get_by_role("tab", name="Explore").click()
    return run_id, pages.preference(page)


def expect_decision(page, answer):
    expect(page.locator("#editor-decision strong")).to_have_text(pages.format_answer(answer))


def test_images_in_folders(page, server, tmp_path):
    page.goto("/new")
    pages.drop(page, "shapes.zip", media.zipped(media.shapes(240) | {"shapes/oval/<b>cut.png": b"\x89PNG"}))
    expect(page.locator(".thumbnails img")).to_have_count(8)
    expect(page.get_by_text("'shapes/oval/<b>cut.png'")).to_be_visible()
    pages.choose(page, "Whose recall matters most?", "oval, against the other classes")
    with page.expect_response(lambda r: all(part in (r.request.post_data or "") for part in ("new-mistakes", '"32"'))):
        page.get_by_label("Scale images to").fill("32")
    pages.await_ready(page)
    assert serious_violations(page) == []
    run_id, knee = explored(page, server)

    (tmp_path / "new.jpg").write_bytes(photo := media.on_its_side(media.drawn("square", 999, side=200)))
    row = {"image": base64.b64encode(photo).decode()}
    pages.drop(page, "new.jpg", photo, "#editor .drop")
    expect_decision(page, server.client.predict(run_id, [row], preference=knee).predictions[0]["label"])
    page.get_by_role("button", name="Compare with this preference").click()
    # Of 24 validation rows, all that flip may do so on one side of the knee.
    stops = pages.stops(page)
    flips = {
        key: server.client.evidence(run_id, stop["preference"], "validation", against=knee).changed
        for key, stop in (("Home", stops[0]), ("End", stops[-1]))
    }
    page.get_by_role("slider").press(max(flips, key=flips.get))
    end = pages.preference(page, after=knee)
    (prediction,) = server.client.predict(run_id, [row], preference=end).predictions
    expect_decision(page, prediction["label"])
    found = server.client.evidence(run_id, end, "validation", 12, against=knee)
    expect(page.locator("#flips .finding")).to_contain_text(f"{found.changed} of {found.rows} validation decisions")
    flipped = [example.cells["image"] for example in found.examples if example.changed]
    assert page.locator("#flips img").evaluate_all("all => all.map(image => image.alt)") == flipped != []
    page.get_by_role("button", name="Edit row 1", exact=True).click()
    expect_decision(page, server.client.evidence(run_id, end, "validation").examples[0].prediction["label"])
    assert serious_violations(page) == []

    pages.open_section(page, "Ship")
    name, exported = pages.named_download(page, page.get_by_role("link", name="Export (ONNX)").click)
    assert page.locator("#shipping-example").text_content() == media.example_in(exported).replace("model.onnx", name)
    assert media.largest_difference(media.run_example(exported, [{"image": "new.jpg"}], tmp_path), [prediction]) < 1e-4

    page.goto(f"/new?clone={run_id}")
    expect(page.get_by_role("combobox", name="Whose recall")).to_have_value("oval, against the other classes")
    expect(page.get_by_role("combobox", name="Read image with")).to_have_value(media.RESNET)


@pytest.mark.long
def test_a_column_of_text(page, server, tmp_path):
    frame = media.reviews()
    page.goto("/new")
    pages.drop(page, "reviews.csv", tables.csv(frame.assign(review="<img src=x onerror=alert(1)> " + frame.review)))
    pages.choose(page, "What should the model predict?", "liked")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "age")
    pages.choose(page, "Read review with", media.MINILM)
    run_id, knee = explored(page, server)

    row = {"review": "Gorgeous, I wear it every day.", "price": 20, "shop": "web"}
    page.locator("#editor").get_by_label("review").fill(row["review"])
    page.locator("#editor").get_by_label("price").fill("20")
    pages.choose(page, "shop", "web")
    page.get_by_role("slider").press("End")
    end = pages.preference(page, after=knee)
    (prediction,) = server.client.predict(run_id, [row], preference=end).predictions
    expect_decision(page, prediction["liked"])
    if not server.client.summary(run_id).cross_fitted:
        page.get_by_text("test", exact=True).click()
    first = server.client.evidence(run_id, end, "test").examples[0]
    expect(page.locator("#flips blockquote").first).to_have_text(first.cells["review"])
    long_row = row | {"review": "Gorgeous. " * 600}
    page.locator("#editor").get_by_label("review").fill(long_row["review"])
    warnings = server.client.predict(run_id, [long_row], preference=end).warnings
    expect(page.locator("#editor-warnings p")).to_have_text(warnings)
    assert warnings
    pages.open_section(page, "Ship")
    exported = pages.download(page, page.get_by_role("link", name="Export (ONNX)").click)
    assert media.largest_difference(media.run_example(exported, [row], tmp_path), [prediction]) < 1e-4
    assert json.dumps(media.MINILM).encode() in exported
