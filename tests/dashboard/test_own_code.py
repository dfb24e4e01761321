"""A plug-in installed with pip, and models that were fitted elsewhere."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from playwright.sync_api import expect

import gmooar
from gmooar.schema.description import format_significant
from tests.support import pages
from tests.support.functions import FUNCTIONS
from tests.support.server import Server

pytestmark = pytest.mark.long
PLUGIN = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Only the server has the plug-in. So this process is also a client that lacks it."""
    folder = tmp_path_factory.mktemp("plugin")
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", folder, PLUGIN]
    subprocess.run([sys.executable, *install], check=True)
    (folder / "broken-1.dist-info").mkdir()
    (folder / "broken-1.dist-info" / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (folder / "broken-1.dist-info" / "entry_points.txt").write_text("[gmooar.problems]\nbroken = not_there:at_all\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        with Server(tmp_path_factory.mktemp("home")) as server:
            yield server


def test_a_plug_ins_problem_and_method_from_the_form_to_the_slider(page, server):
    catalog = server.client.catalog()
    assert (catalog.problems[-1].kind, catalog.methods[-1].kind) == ("noisy-digits", "random-weights")
    page.goto("/new")
    pages.choose_example(page, "Noisy digits")
    page.get_by_text("Settings of Noisy digits").click()
    page.get_by_role("textbox", name="Code").fill("3")
    page.get_by_text("Method and numbers").click()
    pages.choose(page, re.compile("^Method$"), "Random weights")
    page.get_by_role("textbox", name="Concentration").fill("0.5")
    run = server.client.run(pages.train(page)).wait(180)
    assert (run.status, run.spec.problem.code, run.spec.method.concentration) == ("succeeded", 3, 0.5), run.error
    assert run.spec.reference_point == server.client.front(run.id).reference_point

    page.get_by_role("tab", name="Explore").click()
    weights = pages.preference(page)
    page.get_by_role("slider", name="Lowest naming to Lowest cleaning").press("End")
    weights = pages.preference(page, after=weights)
    pages.expect_figures(page, server.client, run.id, weights)
    first = server.client.predict(run.id, preference=weights).predictions[0]["output"]["value"][0]
    page.get_by_label("Show “output” as").select_option("numbers")
    expect(page.locator("[data-column='at the slider'] .numbers").first).to_contain_text(format_significant(first))
    assert server.client.preview_layout(run.id).has_slider
    assert (
        len(
            server.client.predict(run.id, [{"input": [0.5] * 64}], preference=weights).predictions[0]["output"]["value"]
        )
        == 74
    )

    pages.open_section(page, "Ship")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export (ONNX)").click()
    (exported,) = onnxruntime.InferenceSession(download.value.path()).run(None, {"input": np.full((1, 64), 0.5, "f")})
    (predicted,) = server.client.predict(run.id, [{"input": [0.5] * 64}], preference=weights).predictions
    np.testing.assert_allclose(exported[0], predicted["output"]["value"], atol=1e-4)
    with page.expect_download() as download:
        page.get_by_role("link", name="Report (HTML)").click()
    with page.expect_download() as slider:
        page.get_by_role("link", name="Whole slider (ONNX)").click()
    feeds = {"input": np.full((1, 64), 0.5, "f"), "preference": np.array(weights, "f")}
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(slider.value.path()).run(None, feeds)[0], exported, atol=1e-4
    )
    assert "so does a new instance" in Path(download.value.path()).read_text()
    assert len(server.http.post(f"/runs/{run.id}/outputs", json={"preference": weights}).content) < 2_000


def test_a_published_model_of_a_plug_in_predicts(server, tmp_path):
    code = "import gmooar; m = gmooar.fit('noisy-digits', epochs=1); m.save('m'); print(m.predict(preference=[1, 2]))"
    local = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).replace("'", '"'))
    run = server.client.publish(tmp_path / "m")
    assert (run.cannot_predict, server.client.predict(run.id, preference=[1, 2]).predictions) == (None, local)
    assert not server.client.preview_layout(run.id).has_slider  # so it is drawn from the plug-in's code
    (drawn, *_) = server.client.preview(run.id, [1, 2], views={"output": "numbers"}).outputs["output"]
    assert drawn.numbers == pytest.approx(local[0]["output"]["value"][:12], abs=1e-5)


def test_a_published_front_in_pieces_whose_code_the_server_lacks(page, server):
    problem = gmooar.FunctionProblem(FUNCTIONS["broken curve"], [0] * 30, [1] * 30, ["a", "b"])
    model = gmooar.fit(problem, "gmooar-hv", steps=1000)
    run = server.client.publish(model, "in pieces")
    assert (server.client.front(run.id), server.client.snapshots(run.id).items) == (model.front(), model.snapshots)
    with pytest.raises(gmooar.ApiError, match="only weights travel"):
        server.client.predict(run.id, preference=[1, 1])

    page.goto(f"/runs/{run.id}")
    weights = pages.preference(page)
    pages.expect_figures(page, server.client, run.id, weights)
    line = pages.trace(page, "explore-front", "curve")["x"]
    assert line.count(None) == 4
    assert max(abs(b - a) for a, b in itertools.pairwise(line) if None not in (a, b)) < 0.09  # the narrowest gap
    assert page.get_by_role("slider", name="Lowest a to Lowest b").get_attribute("max") == str(len(line) - 5)
    pieces = [(0, 0.083), (0.182, 0.258), (0.409, 0.454), (0.618, 0.653), (0.823, 0.852)]
    assert all(any(low - 0.02 < a < high + 0.02 for low, high in pieces) for a in line if a is not None)

    pages.open_section(page, "Try it")
    expect(page.get_by_text("This server cannot run the model")).to_be_visible()

    page.get_by_role("tab", name="Training").click()
    page.get_by_role("slider", name="Snapshot").fill("80")
    assert pages.trace(page, "training-front", "solutions")["x"] == [a for a, _ in model.snapshots[-1].plotted]
